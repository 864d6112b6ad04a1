//! From what ranks saw of their links to faults that the simulator can make.

use super::stored::{Breakage, Note};
use crate::schedule::stored::Stores;
use fabric_trait::fault::{Effect, Fault, Span};
use fabric_trait::{FabricKind, Label, Rank};
use std::collections::BTreeMap;

/// A link fails only once its path has been silent for a while, which no rank can time.
const UNSEEN: u64 = 1_000_000;
/// Well within a path's deadline, in microseconds.
const LONGEST: u64 = 60_000_000;

/// One link that broke, as both of its ends saw it.
struct Loss {
    from: u32,
    to: u32,
    fabric: FabricKind,
    cause: Breakage,
    at: Option<Label>,
    /// Known once the outage has had an outcome.
    span: Option<Span>,
    small_mtu: Option<u32>,
}

#[derive(Default)]
pub(super) struct Faults {
    /// By the lower rank, the higher, and the link's epoch.
    losses: BTreeMap<(u32, u32, u16), Loss>,
    /// The epoch that each rank last lost to each peer.
    latest: BTreeMap<(u32, u32), u16>,
}

impl Faults {
    pub fn add(&mut self, rank: u32, note: Note) {
        let pair = |peer: u32, epoch| (rank.min(peer), rank.max(peer), epoch);
        let peer = match note {
            Note::LinkLost { peer, fabric, epoch, cause, unanswered } => {
                let at: Option<Label> = unanswered.load().ok().flatten();
                let at = at.map(|label| Label { attempt: 0, ..label });
                let (from, to, span, small_mtu) = (rank, peer, None, None);
                let new = Loss { from, to, fabric, cause, at, span, small_mtu };
                let loss = self.losses.entry(pair(peer, epoch)).or_insert(new);
                // The end that found the fault knows its cause, and which frame met it.
                let has_found_it = loss.cause == Breakage::Other && cause != Breakage::Other;
                if at.is_some() && (loss.at.is_none() || has_found_it) {
                    (loss.from, loss.to, loss.at) = (rank, peer, at);
                }
                loss.cause = if has_found_it { cause } else { loss.cause };
                self.latest.insert((rank, peer), epoch);
                return;
            }
            Note::Recovered { peer, .. }
            | Note::Abandoned { peer }
            | Note::Returned { peer }
            | Note::SmallMtu { peer, .. } => peer,
            Note::Started(_) | Note::Cut => return,
        };
        let epoch = self.latest.get(&(rank, peer));
        let Some(loss) = epoch.and_then(|&it| self.losses.get_mut(&pair(peer, it))) else { return };
        loss.span = Some(match note {
            Note::Recovered { micros, .. } => Span::Micros(micros.min(LONGEST) + UNSEEN),
            Note::Returned { .. } => Span::Micros(LONGEST / 4),
            Note::SmallMtu { passes, .. } => {
                loss.small_mtu = Some(passes);
                Span::Forever
            }
            _ => Span::Forever,
        });
    }

    /// Links also break as ranks leave or die. So one that had no outcome counts only if it fell
    /// silent, in a job where `no_rank_failed`.
    pub fn finish(self, no_rank_failed: bool) -> Vec<Fault> {
        let counts = |it: &Loss| it.span.is_some() || no_rank_failed && it.cause != Breakage::Other;
        self.losses.into_values().filter(counts).map(Loss::fault).collect()
    }
}

impl Loss {
    fn fault(self) -> Fault {
        let span = self.span.unwrap_or(Span::Micros(UNSEEN));
        // One that lasts and has no place would be there from the start, and stop start-up.
        let effect = match (self.fabric, self.cause, self.at, self.small_mtu) {
            (FabricKind::Verbs, _, Some(_), Some(above)) => {
                Effect::LargeFramesDropped { above, span }
            }
            (FabricKind::Verbs, Breakage::Overrun, ..) => Effect::Overrun,
            (FabricKind::Verbs, Breakage::LostCompletion, ..) => Effect::LostCompletion,
            (FabricKind::Verbs, Breakage::ReceiverNotReady, Some(_), _) => {
                Effect::ReceiverNotReady { span }
            }
            (FabricKind::Verbs, _, Some(_), _) => Effect::Outage { span },
            (FabricKind::Verbs, ..) => Effect::RetryExceeded { delivered: false, both_told: false },
            (_, Breakage::Silence, Some(_), _) => Effect::PulledCable { span },
            _ => Effect::ConnectionReset,
        };
        Fault { from: Rank(self.from), to: Rank(self.to), at: self.at, effect }
    }
}
