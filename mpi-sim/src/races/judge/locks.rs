//! What a window's locks order, and whether `MPI_MODE_NOCHECK` is true of them.

use super::LAST_RANK;
use super::clock::{Clock, Moment, Past, Stamp};
use crate::races::finding::{Deed, Finding};
use fabric_trait::Rank;
use std::collections::BTreeMap;

/// `None` is every target, as for `MPI_Win_lock_all`.
type Target = Option<Rank>;
/// Whether a lock is exclusive, and whether it has `MPI_MODE_NOCHECK`.
type Kind = [bool; 2];

#[derive(Default)]
pub(super) struct Locks {
    /// The last lock of each kind that each origin took on each target.
    taken: BTreeMap<(Target, Rank, Kind), Taken>,
    /// By origin.
    held: BTreeMap<(Rank, Target), Kind>,
    last_exclusive: BTreeMap<Rank, Moment>,
    all_exclusive: Past,
    shared: BTreeMap<Target, Past>,
    /// The kinds so far, which spares most programs the search for a false assertion.
    kinds: Kind,
}

struct Taken {
    deed: Deed,
    released: Option<Stamp>,
}

impl Locks {
    pub fn acquire(
        &mut self,
        target: Target,
        kind @ [is_exclusive, no_check]: Kind,
        deed: Deed,
        clock: &mut Clock,
    ) -> Option<Finding> {
        match target {
            _ if no_check => {}
            None => clock.learn_all(&self.all_exclusive),
            Some(rank) => {
                self.last_exclusive.get(&rank).inspect(|last| clock.learn(last));
                let shared = [target, None].map(|target| self.shared.get(&target));
                shared.iter().flatten().filter(|_| is_exclusive).for_each(|it| clock.learn_all(it));
            }
        }
        let origin = clock.now().rank;
        self.kinds = [self.kinds[0] || is_exclusive, self.kinds[1] || no_check];
        let finding = self.rival(target, kind, clock).map(|(other, theirs)| {
            let mut pair = [(origin, &deed), (other, theirs)];
            pair.rotate_left(usize::from(!no_check));
            let [(with, one), (rival, other)] = pair;
            let summary = format!(
                "rank {with} asserts MPI_MODE_NOCHECK, but rank {rival} may want the lock meanwhile"
            );
            Finding::false_assertion(summary).by(with, one).by(rival, other)
        });
        self.held.insert((origin, target), kind);
        self.taken.insert((target, origin, kind), Taken { deed, released: None });
        finding
    }

    /// A conflicting lock that is not known to be released, where one of the two is not checked.
    fn rival(&self, target: Target, own: Kind, clock: &Clock) -> Option<(Rank, &Deed)> {
        if self.kinds != [true; 2] {
            return None;
        }
        let on = |first, last| {
            self.taken.range((first, Rank(0), [false; 2])..=(last, LAST_RANK, [true; 2]))
        };
        let named = on(target.or(Some(Rank(0))), target.or(Some(LAST_RANK)));
        named.chain(on(None, None)).find_map(|(&(_, origin, kind), taken)| {
            let is_rival = (own[0] || kind[0]) && (own[1] || kind[1]) && origin != clock.now().rank;
            let is_over = taken.released.is_some_and(|released| clock.knows(released));
            (is_rival && !is_over).then_some((origin, &taken.deed))
        })
    }

    pub fn release(&mut self, target: Target, clock: &mut Clock) {
        let (origin, moment) = (clock.now().rank, clock.moment());
        let Some(kind) = self.held.remove(&(origin, target)) else { return };
        self.taken.entry((target, origin, kind)).and_modify(|it| it.released = Some(moment.stamp));
        match (kind, target) {
            ([_, true], _) => {}
            ([true, _], Some(target)) => {
                self.all_exclusive.add(&moment);
                self.last_exclusive.insert(target, moment);
            }
            _ => self.shared.entry(target).or_default().add(&moment),
        }
    }

    /// Whether `origin` holds a lock for an access to `target`.
    pub fn covers(&self, origin: Rank, target: Rank, clock: &mut Clock) -> bool {
        let Some([_, no_check]) = self.held.get(&(origin, None)) else {
            return self.held.contains_key(&(origin, Some(target)));
        };
        // `MPI_Win_lock_all` may leave each lock until its first access.
        self.last_exclusive.get(&target).filter(|_| !no_check).inspect(|last| clock.learn(last));
        true
    }

    pub fn holder(&self, target: Rank) -> Option<(Rank, &Deed)> {
        let (&(origin, target), &kind) = self.held.iter().find(|it| it.0.1 == Some(target))?;
        Some((origin, &self.taken.get(&(target, origin, kind))?.deed))
    }
}
