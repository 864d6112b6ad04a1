//! Host lists and host files, in Hydra's dialect (`host:4`) and Open MPI's (`host slots=4`).

use std::net::Ipv6Addr;
use std::path::Path;

use anyhow::{Context, bail, ensure};

use super::binding::BindTo;
use super::placement::MOST_RANKS;
use super::text_file;

/// A host, and how many ranks in a row it takes.
#[derive(Clone, Debug, PartialEq)]
pub struct Slots {
    pub host: String,
    pub count: u32,
    /// Open MPI's `max_slots`: the most that it takes in all.
    pub limit: Option<u32>,
    /// Hydra's `binding`, which overrules the flag.
    pub binding: Option<BindTo>,
}

impl Slots {
    pub fn new(host: String, count: u32) -> Self {
        Self { host, count, limit: None, binding: None }
    }
}

pub fn own_name() -> String {
    nix::unistd::gethostname().map_or("localhost".into(), |name| name.to_string_lossy().into())
}

/// Whether `host` is the host called `own_name`. No resolver is asked: it may be slow, or wrong.
pub fn is_local(host: &str, own_name: &str) -> bool {
    let is_short_for = |short: &str, long: &str| {
        long.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(short))
    };
    ["localhost", "127.0.0.1", "::1", own_name].iter().any(|name| name.eq_ignore_ascii_case(host))
        || is_short_for(host, own_name)
        || is_short_for(own_name, host)
}

/// Reads `a,b:2`. A host without a count has that of its first line in `file`, or else one slot.
pub fn parse_list(list: &str, file: &[Slots]) -> anyhow::Result<Vec<Slots>> {
    let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    let parse = |entry| {
        let (host, count) = parse_host(entry).context("in the list of hosts")?;
        let listed = file.iter().find(|slots| slots.host.eq_ignore_ascii_case(&host));
        let listed = listed.cloned().unwrap_or_else(|| Slots::new(host, 1));
        Ok(Slots { count: count.unwrap_or(listed.count), ..listed })
    };
    let slots = entries.map(parse).collect::<anyhow::Result<Vec<_>>>()?;
    ensure!(!slots.is_empty(), "the list of hosts is empty");
    Ok(slots)
}

pub fn read_file(path: &Path) -> anyhow::Result<Vec<Slots>> {
    let slots = text_file::read(path).and_then(|text| parse_file(&text));
    slots.with_context(|| format!("host file {}", path.display()))
}

fn parse_file(text: &str) -> anyhow::Result<Vec<Slots>> {
    let mut slots = Vec::new();
    for (line, number) in text_file::lines(text) {
        slots.extend(parse_line(line).with_context(|| format!("line {number}"))?);
    }
    ensure!(!slots.is_empty(), "it names no host");
    Ok(slots)
}

fn parse_line(line: &str) -> anyhow::Result<Option<Slots>> {
    let line = text_file::close_up(line, &["=", ":"]);
    let mut words = line.split_whitespace();
    let Some(first) = words.next() else { return Ok(None) };
    let (mut host, mut count) = parse_host(first)?;
    let (mut limit, mut binding) = (None, None);
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or_default();
        match key.to_lowercase().as_str() {
            "slots" | "cpu" | "count" => {
                ensure!(count.is_none(), "the slots of {host} are given twice");
                count = Some(parse_count(value)?);
            }
            "max_slots" | "max-slots" => limit = Some(parse_count(value)?),
            "user" | "username" => host = parse_host(&format!("{value}@{host}"))?.0,
            "binding" => binding = Some(value.parse().map_err(anyhow::Error::msg)?),
            // Hydra's. Keel finds a working interface by itself.
            "ifhn" => {}
            _ => bail!("{word:.60?} is not understood; write `host`, `host:4` or `host slots=4`"),
        }
    }
    let count = count.or(limit).unwrap_or(1);
    ensure!(limit.is_none_or(|limit| count <= limit), "{host} has more slots than its max_slots");
    Ok(Some(Slots { host, count, limit, binding }))
}

pub fn parse_host(entry: &str) -> anyhow::Result<(String, Option<u32>)> {
    let (host, count) = match entry.rsplit_once(':') {
        Some((host, count)) if !is_ipv6(entry) => (host, Some(count)),
        _ => (entry, None),
    };
    let (user, name) = host.split_once('@').map_or((None, host), |(user, name)| (Some(user), name));
    // The first character matters most: a name that starts with a dash would be an option of ssh.
    let is_name = |name: &str| {
        name.len() <= 255
            && name.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
            && name.chars().all(|other| other.is_ascii_alphanumeric() || "-._".contains(other))
    };
    let shown: String = host.chars().take(60).collect();
    ensure!(
        user.is_none_or(is_name) && (is_name(name) || is_ipv6(name)),
        "{shown:?} is not a host name"
    );
    let name = name.trim_matches(['[', ']']).to_owned();
    let host = user.map_or(name.clone(), |user| format!("{user}@{name}"));
    Ok((host, count.map(parse_count).transpose()?))
}

fn is_ipv6(name: &str) -> bool {
    let bare = name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name);
    bare.parse::<Ipv6Addr>().is_ok()
}

fn parse_count(text: &str) -> anyhow::Result<u32> {
    let count = text.parse().ok().filter(|count| (1..=MOST_RANKS).contains(count));
    count.with_context(|| format!("`{text:.60}` is not a number of slots from 1 to {MOST_RANKS}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(slots: anyhow::Result<Vec<Slots>>) -> String {
        let show = |slots: &Slots| format!("{}*{}", slots.host, slots.count);
        match slots {
            Ok(slots) => slots.iter().map(show).collect::<Vec<_>>().join(" "),
            Err(error) => format!("{error:#}"),
        }
    }

    #[test]
    fn both_dialects_read_alike() {
        for text in [
            "a:4\nb\n",
            "a slots=4\nb",
            "# rack 1\r\n\r\n  a : 4  # fast\r\n\tb\r\n",
            "a\tSLOTS = 4 max_slots=8\rb max-slots=1\r",
            "a:4 ifhn=10.0.0.1\nb\u{a0}\n",
        ] {
            assert_eq!(shown(parse_file(text)), "a*4 b*1", "{text:?}");
        }
        assert_eq!(shown(parse_file("fe80::1\n[::2]:3\nc user=me")), "fe80::1*1 ::2*3 me@c*1");
    }

    #[test]
    fn byte_order_marks_are_not_part_of_the_first_name() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for bytes in [&b"\xef\xbb\xbfa:2\r\n"[..], b"\xff\xfea\0:\x002\0\r\0\n\0"] {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(shown(read_file(file.path())), "a*2");
        }
    }

    #[test]
    fn a_bad_line_is_named_by_its_number() {
        for bad in ["b:0", "b:x", "b slots=-1", "b 4", "b:2 slots=2", "b,c", "b:99999999999", "b:"]
        {
            let message = shown(parse_file(&format!("a\r\n\r\n{bad}\r\n")));
            assert!(message.starts_with("line 3: "), "{bad}: {message}");
        }
        assert_eq!(shown(parse_file("# nothing\n")), "it names no host");
    }

    #[test]
    fn no_host_name_can_be_an_option_or_a_command() {
        for bad in ["-oProxyCommand=x", "-v", "me@-v", "-l@a", "a;b", "$(a)", "`a`", "a/b"] {
            assert!(shown(parse_list(bad, &[])).ends_with("is not a host name"), "{bad}");
        }
        assert!(shown(parse_file("a user=-v")).ends_with("is not a host name"));
    }

    #[test]
    fn a_list_takes_missing_counts_from_the_file() {
        let file = parse_file("a:4\nb:4\nc:4").unwrap();
        assert_eq!(shown(parse_list("c, a:2,d,", &file)), "c*4 a*2 d*1");
    }

    proptest::proptest! {
        #![proptest_config(crate::launch::seeded_cases(2000))]

        #[test]
        fn any_text_gives_hosts_with_slots_or_a_cause(
            text in r"(([a-b@:\[\]]{1,4}|.{0,3})( (slots|max_slots|user|binding)=([0-2]|user:[-0-9+x,]{0,5}|.{0,2})){0,2}[\r\n]){0,3}",
        ) {
            match parse_file(&text) {
                Ok(all) => assert!(all.iter().all(|it| it.count > 0 && !it.host.starts_with('-'))),
                Err(cause) => assert!(matches!(&cause.to_string()[..3], "lin" | "it ")),
            }
        }
    }

    #[test]
    fn this_host_is_known_by_its_long_and_short_names() {
        assert!(
            is_local("N1", "n1.site") && is_local("n1.site", "n1") && is_local("localhost", "n1")
        );
        assert!(!is_local("n1.other", "n1.site") && !is_local("n10", "n1"));
    }
}
