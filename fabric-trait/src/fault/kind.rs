//! The table of faults: their names for `--faults`, and which of them a job can survive.

use crate::FabricKind;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

macro_rules! faults {
    ($($kind:ident $name:literal $survivable:literal $meaning:literal;)*) => {
        /// A family of [`Effect`](super::Effect)s, as users name it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum FaultKind {
            $(#[doc = $meaning] #[serde(rename = $name)] $kind,)*
        }

        impl FaultKind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => $name,)* }
            }

            /// Whether a correct program must finish after it.
            pub fn survivable(self) -> bool {
                match self { $(Self::$kind => $survivable,)* }
            }

            pub fn meaning(self) -> &'static str {
                match self { $(Self::$kind => $meaning,)* }
            }
        }
    };
}

faults! {
    RetryExc "retry-exc" true "A post ends in RETRY_EXC, delivered or not, with one end told or both";
    LostCompletion "lost-completion" true "A send or receive completion never comes";
    CreditStarvation "credit-starvation" true "The frames that return credit are lost or held back";
    LateCompletion "late-completion" true "Send completions come late";
    Overrun "overrun" true "A completion queue overruns, which breaks all of its links";
    ReceiverNotReady "receiver-not-ready" true "The shared receive pool runs dry";
    PortFlap "port-flap" true "A port goes down and comes back";
    Outage "outage" true "No RDMA packet passes between two hosts for a while";
    Partition "partition" true "RDMA packets pass one way only";
    Loss "loss" true "Some RDMA packets are dropped";
    LargeFramesDropped "large-frames-dropped" true "Only small RDMA packets pass";
    PulledCable "pulled-cable" true "A host is cut off for a while, TCP and control included";
    ConnectionReset "connection-reset" true "A TCP connection is reset";
    FailedRegistration "failed-registration" true "Memory cannot be pinned";
    SlowRank "slow-rank" true "A rank gets little processor time";
    PausedRank "paused-rank" true "A rank is stopped for a while";
    SlowControl "slow-control" true "Control messages come late";
    BrokenControl "broken-control" true "Control messages are lost for a while";
    DeadPath "dead-path" false "RDMA between two hosts stops for good";
    DeadRank "dead-rank" false "A rank is killed";
    DeadHost "dead-host" false "A host stops answering for good";
}

impl FaultKind {
    /// Whether a post on `path` can set off a fault of this kind.
    pub fn can_hit(self, path: FabricKind) -> bool {
        match self {
            Self::SlowRank | Self::PausedRank | Self::DeadRank => true,
            Self::PulledCable | Self::DeadHost | Self::SlowControl | Self::BrokenControl => {
                path != FabricKind::Shm
            }
            Self::ConnectionReset => path == FabricKind::Tcp,
            _ => path == FabricKind::Verbs,
        }
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A set of fault kinds: `none`, `all`, or names with commas.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultList(Vec<FaultKind>);

impl FaultList {
    pub fn none() -> Self {
        Self(Vec::new())
    }

    /// Every fault that a job can survive. The others must be asked for by name.
    pub fn all() -> Self {
        Self(FaultKind::ALL.iter().copied().filter(|kind| kind.survivable()).collect())
    }

    pub fn of(kinds: &[FaultKind]) -> Self {
        Self(FaultKind::ALL.iter().copied().filter(|kind| kinds.contains(kind)).collect())
    }

    pub fn kinds(&self) -> &[FaultKind] {
        &self.0
    }
}

impl Default for FaultList {
    fn default() -> Self {
        Self::all()
    }
}

impl fmt::Display for FaultList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = Self::all();
        let has_all = all.0.iter().all(|kind| self.0.contains(kind));
        let others = self.0.iter().filter(|kind| !has_all || !kind.survivable());
        let names: Vec<_> =
            has_all.then_some("all").into_iter().chain(others.map(|kind| kind.name())).collect();
        f.write_str(&if names.is_empty() { "none".to_owned() } else { names.join(",") })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no fault is called {0:?}; use none, all, or any of: {names}", names = names())]
pub struct UnknownFault(String);

fn names() -> String {
    FaultKind::ALL.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(", ")
}

impl FromStr for FaultList {
    type Err = UnknownFault;

    fn from_str(list: &str) -> Result<Self, UnknownFault> {
        let mut kinds = Vec::new();
        for word in list.split(',').map(str::trim) {
            match word.to_lowercase().replace('_', "-").as_str() {
                "none" => {}
                "all" => kinds.extend(Self::all().0),
                name => {
                    let kind = FaultKind::ALL.iter().find(|kind| kind.name() == name);
                    kinds.push(*kind.ok_or_else(|| UnknownFault(word.to_owned()))?);
                }
            }
        }
        Ok(Self::of(&kinds))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_written_as_it_is_read() {
        for list in ["none", "all", "all,dead-rank", "retry-exc,lost-completion"] {
            assert_eq!(list.parse::<FaultList>().unwrap().to_string(), list);
        }
        assert_eq!("RETRY_EXC, loss".parse::<FaultList>().unwrap().to_string(), "retry-exc,loss");
    }

    #[test]
    fn an_unknown_name_is_refused_with_the_known_ones() {
        let error = "retry-exc,lost".parse::<FaultList>().unwrap_err().to_string();
        assert!(error.contains("\"lost\"") && error.contains("lost-completion"), "{error}");
    }
}
