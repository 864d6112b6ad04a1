//! Open MPI's rank files, whose lines are such as `rank 0=host slot=1:0-2`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};

use super::binding::Seat;
use super::placement::MOST_RANKS;
use super::{hosts, text_file};

#[derive(Debug, PartialEq)]
pub struct Line {
    pub host: String,
    /// None if it names no cores.
    pub seats: Vec<Seat>,
}

/// One for each rank, in order. `+n2` in the file is the third of `hosts`.
pub fn read(path: &Path, hosts: &[String]) -> anyhow::Result<Vec<Line>> {
    let lines = text_file::read(path).and_then(|text| parse(&text, hosts));
    lines.with_context(|| format!("rank file {}", path.display()))
}

fn parse(text: &str, hosts: &[String]) -> anyhow::Result<Vec<Line>> {
    let mut lines = BTreeMap::new();
    for (line, number) in text_file::lines(text) {
        let parsed = parse_line(line, hosts).with_context(|| format!("line {number}"))?;
        if let Some((rank, line)) = parsed {
            ensure!(
                lines.insert(rank, line).is_none(),
                "line {number}: rank {rank} is placed twice"
            );
        }
    }
    ensure!(!lines.is_empty(), "it places no rank");
    if let Some((missing, _)) = (0..).zip(lines.keys()).find(|(place, rank)| place != *rank) {
        bail!("it has no line for rank {missing}");
    }
    Ok(lines.into_values().collect())
}

fn parse_line(line: &str, hosts: &[String]) -> anyhow::Result<Option<(u32, Line)>> {
    let line = text_file::close_up(line, &["=", ":", ",", ";"]);
    let unknown =
        || anyhow!("{:.60?} is not understood; write `rank 0=host slot=0-3`", line.trim());
    let (placed, slot) = match line.split_whitespace().collect::<Vec<_>>()[..] {
        [] => return Ok(None),
        [word, placed] if word.eq_ignore_ascii_case("rank") => (placed, None),
        [word, placed, slot] if word.eq_ignore_ascii_case("rank") => (placed, Some(slot)),
        _ => return Err(unknown()),
    };
    let (rank, host) = placed.split_once('=').ok_or_else(unknown)?;
    let rank = rank.parse().ok().filter(|&rank| rank < MOST_RANKS).ok_or_else(unknown)?;
    let host = match host.strip_prefix("+n").or(host.strip_prefix("+N")) {
        Some(index) => {
            let named = hosts.get(index.parse::<usize>().map_err(|_| unknown())?);
            named
                .with_context(|| format!("there is no host {host}: the job has {}", hosts.len()))?
                .clone()
        }
        None => match hosts::parse_host(host)? {
            (host, None) => host,
            _ => return Err(unknown()),
        },
    };
    let seats = match slot.map(|slot| slot.split_once('=').unwrap_or_default()) {
        Some((key, list)) if ["slot", "slots"].contains(&&*key.to_lowercase()) => {
            parse_seats(list).map_err(anyhow::Error::msg)?
        }
        Some(_) => return Err(unknown()),
        None => Vec::new(),
    };
    Ok(Some((rank, Line { host, seats })))
}

/// A socket holds for the numbers after it, up to a `;` or the next socket.
fn parse_seats(text: &str) -> Result<Vec<Seat>, String> {
    let list = |text: &str| if text == "*" { Ok(None) } else { text.parse().map(Some) };
    let mut seats = Vec::new();
    for group in text.split(';') {
        let mut sockets = None;
        for item in group.split(',') {
            let elements = match item.split_once(':') {
                Some((socket, elements)) => {
                    sockets = Some(socket.parse()?);
                    elements
                }
                None => item,
            };
            seats.push(Seat { sockets: sockets.clone(), elements: list(elements)? });
        }
    }
    Ok(seats)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parsed(text: &str) -> Result<Vec<Line>, String> {
        parse(text, &["a".into(), "b".into()]).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_file_reads_alike_however_it_is_typed() {
        let clean = parsed("rank 0=a slot=1:0-2\nrank 1=b slot=0,1\n").unwrap();
        for text in [
            "# two\r\n\r\nRANK 1 = b  Slot = 0, 1 # last\r\n\trank\t0=a slot=1 : 0-2",
            "rank 0=+n0 slots=1:0-2\rrank 1=+n1 slot=0;1\r",
        ] {
            assert_eq!(parsed(text).unwrap(), clean, "{text:?}");
        }
    }

    #[test]
    fn a_bad_line_is_named_by_its_number() {
        for bad in [
            "rank 0=b",
            "rank 1",
            "rank -1=b",
            "rank 1=+n2",
            "rank 1=-v",
            "rank 1=b slot=",
            "rank 1=b slot=3-1",
            "rank 1=b slot=0:0:1",
            "rank 1=b core=1",
            "b slots=2",
        ] {
            let message = parsed(&format!("rank 0=a\n\n{bad}")).unwrap_err();
            assert!(message.starts_with("line 3: "), "{bad}: {message}");
        }
        assert_eq!(parsed("rank 0=a\nrank 2=a").unwrap_err(), "it has no line for rank 1");
    }

    proptest! {
        #![proptest_config(crate::launch::seeded_cases(2000))]

        #[test]
        fn any_text_is_read_or_refused_with_its_cause(
            text in r"((rank |.{0,2})[0-2]?=(\+n)?[a01é]( slot=[-0-9:,;*]{0,6}|.{0,3})[\r\n]){0,3}",
        ) {
            match parsed(&text) {
                Ok(lines) => prop_assert!(lines.len() <= text.matches("rank").count()),
                Err(cause) => prop_assert!(cause.starts_with("line ") || cause.starts_with("it ")),
            }
        }
    }
}
