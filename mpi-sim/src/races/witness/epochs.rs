//! The rules of epochs and assertions that a rank can break by itself (MPI 4.1, section 12.5).

use super::State;
use crate::races::finding::{Deed, Finding};
use fabric_trait::Rank;
use mpi_core::report::Check;
use mpi_runtime::Synchronisation;
use std::collections::BTreeMap;

pub(super) type Call = Synchronisation<Rank, Vec<Rank>>;

#[derive(Default)]
pub(super) struct Epochs {
    /// The first store to the rank's own part since its last synchronisation.
    pub store: Option<Deed>,
    is_fenced: bool,
    /// The first access in the epoch that the last fence opened.
    unfenced: Option<Deed>,
    post: Option<Deed>,
    start: Option<Deed>,
    locks: BTreeMap<Option<Rank>, Deed>,
}

impl Epochs {
    /// Returns whether its epoch is passive.
    pub fn note_access(&mut self, deed: &Deed) -> bool {
        if self.is_fenced {
            self.unfenced.get_or_insert_with(|| deed.clone());
        }
        !self.locks.is_empty()
    }

    fn check(&self, rank: Rank, call: &Call, deed: &Deed) -> Option<Finding> {
        let false_assertion = |what: &str, other: &Deed| {
            let summary = format!("rank {rank} asserts {what}");
            Some(Finding::false_assertion(summary).by(rank, deed).by(rank, other))
        };
        match (call, &self.store, &self.unfenced) {
            (Call::Fence(it) | Call::Post(_, it), Some(store), _) if it.no_store => {
                false_assertion("MPI_MODE_NOSTORE, and has updated its window", store)
            }
            (Call::Fence(it), _, Some(access)) if it.no_precede => {
                false_assertion("MPI_MODE_NOPRECEDE, and has an access to complete", access)
            }
            (Call::Start(..) | Call::Lock { .. } | Call::Free, _, Some(access)) => {
                Some(open_epoch(rank, deed, access))
            }
            _ => None,
        }
    }

    fn follow(&mut self, call: &Call, deed: &Deed) {
        self.store = None;
        if let Call::Fence(_) | Call::Start(..) | Call::Lock { .. } = call {
            (self.is_fenced, self.unfenced) = (matches!(call, Call::Fence(_)), None);
        }
        match call {
            Call::Post(..) => self.post = Some(deed.clone()),
            Call::Wait => self.post = None,
            Call::Start(..) => self.start = Some(deed.clone()),
            Call::Complete => self.start = None,
            Call::Lock { target, .. } => drop(self.locks.insert(*target, deed.clone())),
            Call::Unlock(target) => drop(self.locks.remove(target)),
            Call::Fence(_) | Call::Flush { .. } | Call::Sync | Call::Free => {}
        }
    }
}

impl State {
    pub(super) fn begin_synchronising(&mut self, at: usize, call: &Call, deed: &Deed) {
        let window = &mut self.windows.all[at];
        let (id, finding) = (window.id, window.epochs.check(self.rank, call, deed));
        window.epochs.follow(call, deed);
        finding.into_iter().for_each(|finding| self.find(finding));
        match *call {
            Call::Fence(_) | Call::Free | Call::Complete => self.settle_accesses(id, None),
            Call::Unlock(target) | Call::Flush { target, .. } => self.settle_accesses(id, target),
            _ => {}
        }
    }

    pub(super) fn check_epochs_at_finalize(&mut self) {
        for window in std::mem::take(&mut self.windows).all {
            let Epochs { unfenced, start, post, locks, .. } = window.epochs;
            for open in [unfenced, start, post].into_iter().flatten().chain(locks.into_values()) {
                self.find(open_epoch(self.rank, &self.deed("MPI_Finalize"), &open));
            }
        }
    }
}

fn open_epoch(rank: Rank, call: &Deed, open: &Deed) -> Finding {
    let summary =
        format!("rank {rank} calls {} with the epoch of an {} open", call.name, open.name);
    let advice = "End each epoch first, with a fence, a complete, a wait or an unlock.";
    Finding::new(Check::OpenEpoch, summary, advice).by(rank, open).by(rank, call)
}
