//! The kinds of value that a setting can have. An error says what was expected.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

pub(super) type Parsed<T> = Result<T, String>;

/// Keeps sums of times far from overflow.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// Which fabrics a job may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FabricChoice {
    /// Shared memory within a host; between hosts RDMA where it works, and TCP where not.
    Auto,
    /// Shared memory only, so one host only.
    Shm,
    /// TCP between all ranks.
    Tcp,
    /// Shared memory within a host, and only RDMA between hosts.
    Verbs,
}

impl fmt::Display for FabricChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Shm => "shm",
            Self::Tcp => "tcp",
            Self::Verbs => "verbs",
        })
    }
}

pub(super) fn fabric(text: &str) -> Parsed<FabricChoice> {
    use FabricChoice::{Auto, Shm, Tcp, Verbs};
    let mut choices = [Auto, Shm, Tcp, Verbs].into_iter();
    choices
        .find(|choice| text.eq_ignore_ascii_case(&choice.to_string()))
        .ok_or_else(|| "auto, shm, tcp or verbs".to_owned())
}

/// Ranks may start in different folders.
pub(super) fn path(text: &str) -> Parsed<String> {
    text.starts_with('/')
        .then(|| text.to_owned())
        .ok_or_else(|| "a path that starts with /".to_owned())
}

pub(super) fn switch(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "on" | "1" | "yes" | "true" => Ok(true),
        "off" | "0" | "no" | "false" => Ok(false),
        _ => Err("on or off".to_owned()),
    }
}

pub(super) fn ring_use(text: &str) -> Parsed<mpi_core::RingUse> {
    use mpi_core::RingUse::{Always, Never, WhereSafe};
    match (text.to_ascii_lowercase().as_str(), switch(text)) {
        ("auto", _) | (_, Ok(true)) => Ok(WhereSafe),
        ("force", _) => Ok(Always),
        (_, Ok(false)) => Ok(Never),
        _ => Err("auto, off or force".to_owned()),
    }
}

/// A decimal or `0x` hexadecimal number in `range`.
pub(super) fn number<T: TryFrom<u64>>(range: RangeInclusive<u64>) -> impl Fn(&str) -> Parsed<T> {
    move |text| {
        let number = match text.to_ascii_lowercase().strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => text.parse(),
        };
        let allowed = number.ok().filter(|number| range.contains(number));
        allowed
            .and_then(|number| number.try_into().ok())
            .ok_or_else(|| format!("a whole number from {} to {}", range.start(), range.end()))
    }
}

pub(super) fn bytes(text: &str) -> Parsed<usize> {
    let size = parse_size::Config::new().with_binary().parse_size(text).ok();
    size.filter(|&size| size <= 1 << 40)
        .and_then(|size| size.try_into().ok())
        .ok_or_else(|| "a size such as 4096, 64K or 1MiB, up to 1TiB".to_owned())
}

/// A time, where a bare number counts seconds.
fn time(text: &str) -> Parsed<Duration> {
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    time.filter(|&time| time <= LONGEST)
        .ok_or_else(|| "a time such as 30, 500ms or 2min, up to a year".to_owned())
}

pub(super) fn deadline(text: &str) -> Parsed<Duration> {
    let time = time(text)?;
    if time.is_zero() { Err("a time above zero".to_owned()) } else { Ok(time) }
}

/// A rank that spins is not yet seen to wait, so a long spin would hide a deadlock.
pub(super) fn spin(text: &str) -> Parsed<Duration> {
    let time = time(text).ok().filter(|time| time.as_millis() <= 100);
    time.ok_or_else(|| "a time such as 0 or 200us, up to 100ms".to_owned())
}

pub(super) fn mtu(text: &str) -> Parsed<u32> {
    let size = text.parse().ok().filter(|size| [256, 512, 1024, 2048, 4096].contains(size));
    size.ok_or_else(|| "256, 512, 1024, 2048 or 4096".to_owned())
}

pub(super) fn name(text: &str) -> Parsed<String> {
    if text.len() <= 64 && text.bytes().all(|byte| byte.is_ascii_graphic()) {
        Ok(text.to_owned())
    } else {
        Err("one name of up to 64 characters, with no spaces".to_owned())
    }
}

/// Lets `auto` stand for a value that Keel picks.
pub(super) fn or_auto<T>(parse: impl Fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<Option<T>> {
    or_word("auto", parse)
}

pub(super) fn or_none<T>(parse: impl Fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<Option<T>> {
    or_word("none", parse)
}

fn or_word<T>(
    word: &'static str,
    parse: impl Fn(&str) -> Parsed<T>,
) -> impl Fn(&str) -> Parsed<Option<T>> {
    move |text| {
        if text.eq_ignore_ascii_case(word) {
            return Ok(None);
        }
        parse(text).map(Some).map_err(|expected| format!("{word}, or {expected}"))
    }
}
