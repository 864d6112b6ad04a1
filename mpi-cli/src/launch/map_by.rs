//! Reads the values of `--map-by` and `--rank-by`, in Hydra's and Open MPI's forms.

use std::path::PathBuf;
use std::str::FromStr;

use super::binding::{CpuList, count, keyword};
use super::placement::MOST_RANKS;
use super::topology::Unit;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Policy {
    #[default]
    Slot,
    Node,
    /// One rank for each line of a host file.
    Sequence,
    RankFile,
    Units(Unit, usize),
    PerHost(u32),
    PerUnit(u32, Unit),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Qualifier {
    Elements(usize),
    Oversubscribe(bool),
    NoLocal,
    CountThreads(bool),
    File(PathBuf),
    CpuSet(CpuList),
    Ordered,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MapBy {
    pub policy: Option<Policy>,
    pub qualifiers: Vec<Qualifier>,
}

impl FromStr for MapBy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = text.split(':').peekable();
        let (first, mut qualifiers) = (words.next().unwrap_or_default(), Vec::new());
        let (name, value) = first.split_once('=').unwrap_or((first, ""));
        let known = "slot round_robin node sequential rankfile rank_file ppr pe-list";
        let policy = match (keyword(name, known), Unit::named(name)) {
            _ if first.is_empty() => None,
            _ if name.eq_ignore_ascii_case("pe") => {
                qualifiers.push(qualifier(first)?);
                None
            }
            (Some("slot" | "round_robin"), None) => Some(Policy::Slot),
            (Some("node"), None) => Some(Policy::Node),
            (Some("sequential"), None) => Some(Policy::Sequence),
            (Some("rankfile" | "rank_file"), None) => Some(Policy::RankFile),
            (Some("pe-list"), None) => {
                qualifiers.push(Qualifier::CpuSet(value.parse()?));
                Some(Policy::Slot)
            }
            (Some("ppr"), None) => {
                let ranks = words.next().and_then(|it| it.parse().ok());
                let ranks = ranks.filter(|ranks| (1..=MOST_RANKS).contains(ranks));
                let per = |(ranks, unit): (u32, &str)| match unit.eq_ignore_ascii_case("node") {
                    true => Some(Policy::PerHost(ranks)),
                    false => Unit::named(unit).map(|unit| Policy::PerUnit(ranks, unit)),
                };
                Some(ranks.zip(words.next()).and_then(per).ok_or("write it as ppr:2:socket")?)
            }
            (None, Some(unit)) => {
                let width =
                    words.next_if(|it| it.starts_with(|first: char| first.is_ascii_digit()));
                Some(Policy::Units(unit, width.map_or(Ok(1), count)?))
            }
            _ => return Err(format!("use slot, node, seq, rankfile, ppr:N:UNIT, {}", Unit::NAMES)),
        };
        for word in words {
            // Open MPI 4 puts commas between these.
            let is_file = word.to_lowercase().starts_with("file=");
            for word in word.split(|mark| mark == ',' && !is_file).filter(|word| !word.is_empty()) {
                if keyword(word, "inherit noinherit").is_none() {
                    qualifiers.push(qualifier(word)?);
                }
            }
        }
        Ok(Self { policy, qualifiers })
    }
}

fn qualifier(word: &str) -> Result<Qualifier, String> {
    let (name, value) = word.split_once('=').unwrap_or((word, ""));
    let known = "pe span oversubscribe nooversubscribe nolocal hwtcpus corecpus file ordered";
    Ok(match keyword(name, known).unwrap_or_default() {
        "pe" => Qualifier::Elements(count(value)?),
        "span" => return Err("span is refused: use node, or ppr:N:socket, to spread ranks".into()),
        "oversubscribe" => Qualifier::Oversubscribe(true),
        "nooversubscribe" => Qualifier::Oversubscribe(false),
        "nolocal" => Qualifier::NoLocal,
        "hwtcpus" => Qualifier::CountThreads(true),
        "corecpus" => Qualifier::CountThreads(false),
        "file" => Qualifier::File(value.into()),
        "ordered" => Qualifier::Ordered,
        _ => {
            return Err(format!(
                "`{word:.40}` is none of PE=N, nolocal, nooversubscribe, hwtcpus and file="
            ));
        }
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RankBy {
    Slot,
    Node,
    Fill,
    Units(Unit),
}

impl FromStr for RankBy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (keyword(text, "slot node fill"), Unit::named(text)) {
            (Some("slot"), None) => Ok(Self::Slot),
            (Some("node"), None) => Ok(Self::Node),
            (Some(_), None) | (None, Some(Unit::Core | Unit::Thread)) => Ok(Self::Fill),
            (None, Some(unit)) => Ok(Self::Units(unit)),
            _ => {
                Err("use slot, node, fill or the unit of --map-by; for any other order, --rankfile")
            }
        }
    }
}
