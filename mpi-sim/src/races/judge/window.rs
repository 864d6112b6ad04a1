//! What a window's fences and post-start epochs complete and order, and what they assert of other
//! ranks (MPI 4.1, section 12.5).

use super::clock::{Clock, Moment, Past};
use super::history::{End, Way};
use super::locks::Locks;
use super::{Fetch, LAST_RANK};
use crate::races::finding::{Deed, Finding};
use fabric_trait::Rank;
use mpi_core::report::Check;
use mpi_runtime::{Assertions, Synchronisation};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

type Call = Synchronisation<Rank, Vec<Rank>>;

#[derive(Default)]
pub(super) struct Window {
    members: FxHashMap<Rank, Member>,
    /// No rank is more than one fence ahead of another, so two take turns.
    fences: [Fence; 2],
    /// By target and origin.
    posts: FxHashMap<(Rank, Rank), VecDeque<Rc<Notice>>>,
    locks: Locks,
    freed: usize,
}

#[derive(Default)]
struct Member {
    base: u64,
    unit: u64,
    /// By target.
    batches: BTreeMap<Rank, Batch>,
    /// The fetches that synchronising calls wait for, and how many threads are in such calls.
    settling: (Vec<Rc<Fetch>>, u32),
    fences: u64,
    /// The last two fences, if they had `MPI_MODE_NOPUT`.
    no_put: [Option<Deed>; 2],
    start: Option<Notice>,
    /// The post of each target of that start.
    targets: BTreeMap<Rank, Rc<Notice>>,
    exposure: Option<Deed>,
    /// The origins that have completed since, with what the wait completes.
    completed: Vec<(Moment, Option<End>)>,
}

/// An origin's accesses to one target since the last that were completed there.
#[derive(Default)]
pub(super) struct Batch {
    pub here: End,
    pub there: End,
    pub fetches: Vec<Rc<Fetch>>,
}

#[derive(Default)]
struct Fence {
    number: u64,
    past: Past,
    first: Option<(Rank, Assertions, Deed)>,
}

/// A post or a start.
struct Notice {
    moment: Moment,
    assertions: Assertions,
    deed: Deed,
}

impl Window {
    pub fn join(&mut self, rank: Rank, base: u64, unit: u64) {
        self.members.insert(rank, Member { base, unit, ..Member::default() });
    }

    pub fn is_freed(&self) -> bool {
        self.freed == self.members.len()
    }

    /// Where a rank's part starts, and its unit of displacement.
    pub fn part(&self, rank: Rank) -> Option<(u64, u64)> {
        self.members.get(&rank).map(|member| (member.base, member.unit))
    }

    fn member(&mut self, rank: Rank) -> &mut Member {
        self.members.entry(rank).or_default()
    }

    pub fn batch(&mut self, origin: Rank, target: Rank) -> &mut Batch {
        self.member(origin).batches.entry(target).or_default()
    }

    /// The kind of epoch that an access is in.
    pub fn admit(&mut self, origin: Rank, target: Rank, clock: &mut Clock) -> Way {
        if self.locks.covers(origin, target, clock) { Way::Passive } else { Way::Active }
    }

    pub fn check_put(&mut self, origin: Rank, target: Rank, put: &Deed) -> Option<Finding> {
        let (own, other) = (self.members.get(&origin)?, self.members.get(&target)?);
        let promise = match own.targets.get(&target) {
            Some(post) => post.assertions.no_put.then_some(&post.deed),
            None => other.no_put[own.fences as usize % 2].as_ref(),
        }?;
        let summary =
            format!("rank {target} asserts MPI_MODE_NOPUT, and rank {origin} updates its window");
        Some(Finding::false_assertion(summary).by(target, promise).by(origin, put))
    }

    /// The call is about to let other ranks go on.
    pub fn begin(&mut self, call: Call, deed: Deed, clock: &mut Clock, found: &mut Vec<Finding>) {
        let rank = clock.now().rank;
        self.member(rank).settling.1 += 1;
        match call {
            Call::Fence(assertions) => found.extend(self.enter_fence(assertions, deed, clock)),
            Call::Free => drop(self.enter_fence(Assertions::default(), deed, clock)),
            Call::Post(origins, assertions) => {
                found.extend(self.locks.holder(rank).map(|it| locked_and_exposed(rank, &deed, it)));
                self.member(rank).exposure = Some(deed.clone());
                let post = Rc::new(Notice { moment: clock.moment(), assertions, deed });
                for origin in origins {
                    self.posts.entry((rank, origin)).or_default().push_back(post.clone());
                }
            }
            Call::Start(targets, assertions) => {
                let is_unposted = |target: &Rank| {
                    let post = self.posts.get(&(*target, rank)).and_then(VecDeque::front);
                    !post.is_some_and(|post| clock.knows(post.moment.stamp))
                };
                if let Some(target) = targets.into_iter().find(is_unposted)
                    && assertions.no_check
                {
                    let summary = format!(
                        "rank {rank} asserts MPI_MODE_NOCHECK, but cannot know that rank {target} \
                         has posted"
                    );
                    found.push(Finding::false_assertion(summary).by(rank, &deed));
                }
                self.member(rank).start = Some(Notice { moment: clock.moment(), assertions, deed });
            }
            Call::Complete => {
                let member = self.member(rank);
                member.complete(None, true, clock);
                let (mut batches, moment) = (std::mem::take(&mut member.batches), clock.moment());
                for target in std::mem::take(&mut member.targets).into_keys() {
                    let end = batches.remove(&target).map(|batch| batch.there);
                    self.member(target).completed.push((moment.clone(), end));
                }
            }
            Call::Unlock(target) => {
                self.member(rank).complete(target, false, clock);
                self.locks.release(target, clock);
            }
            Call::Flush { target, is_local } => self.member(rank).complete(target, is_local, clock),
            Call::Wait | Call::Lock { .. } | Call::Sync => {}
        }
    }

    /// Returns the fetches whose results the program may now look at.
    pub fn end(
        &mut self,
        (call, deed): (Call, Deed),
        clock: &mut Clock,
        found: &mut Vec<Finding>,
    ) -> Vec<Rc<Fetch>> {
        let rank = clock.now().rank;
        match call {
            Call::Fence(_) | Call::Free => {
                self.freed += usize::from(matches!(call, Call::Free));
                let turn = self.member(rank).fences as usize % 2;
                clock.learn_all(&self.fences[turn].past);
            }
            Call::Start(targets, _) => {
                found.extend(targets.into_iter().filter_map(|it| self.match_post(it, clock)));
            }
            Call::Wait => {
                self.member(rank).exposure = None;
                for (moment, end) in std::mem::take(&mut self.member(rank).completed) {
                    clock.learn(&moment);
                    end.inspect(|end| end.set(Some(clock.now())));
                }
            }
            Call::Lock { target, is_exclusive, no_check } => {
                let exposure =
                    |target| Some((target, self.members.get(&target)?.exposure.as_ref()?));
                if let Some((target, post)) = target.and_then(exposure) {
                    found.push(locked_and_exposed(target, post, (rank, &deed)));
                }
                found.extend(self.locks.acquire(target, [is_exclusive, no_check], deed, clock));
            }
            Call::Post(..) | Call::Complete | Call::Unlock(_) | Call::Flush { .. } | Call::Sync => {
            }
        }
        let (fetches, threads) = &mut self.member(rank).settling;
        *threads = threads.saturating_sub(1);
        if *threads == 0 { std::mem::take(fetches) } else { fetches.clone() }
    }

    fn enter_fence(&mut self, own: Assertions, deed: Deed, clock: &mut Clock) -> Option<Finding> {
        let rank = clock.now().rank;
        let member = self.member(rank);
        member.complete(None, false, clock);
        member.fences += 1;
        let number = member.fences;
        member.no_put[number as usize % 2] = own.no_put.then(|| deed.clone());
        let fence = &mut self.fences[number as usize % 2];
        if fence.number != number {
            *fence = Fence { number, ..Fence::default() };
        }
        fence.past.add(&clock.moment());
        let (other, theirs, their_deed) = fence.first.get_or_insert((rank, own, deed.clone()));
        let (name, is_own) = match (own.no_precede, own.no_succeed) {
            // Fences that do not pair up are a mismatch, which the ranks find.
            _ if their_deed.name != deed.name => return None,
            (is_own, _) if is_own != theirs.no_precede => ("MPI_MODE_NOPRECEDE", is_own),
            (_, is_own) if is_own != theirs.no_succeed => ("MPI_MODE_NOSUCCEED", is_own),
            _ => return None,
        };
        let mut pair = [(rank, &deed), (*other, &*their_deed)];
        pair.rotate_left(usize::from(!is_own));
        let [(with, one), (without, other)] = pair;
        let summary = format!("rank {with} gives a fence {name}, and rank {without} does not");
        let advice = "All ranks of a window must give that assertion, or none.";
        Some(
            Finding { advice, ..Finding::false_assertion(summary) }
                .by(with, one)
                .by(without, other),
        )
    }

    fn match_post(&mut self, target: Rank, clock: &mut Clock) -> Option<Finding> {
        let rank = clock.now().rank;
        let post = self.posts.get_mut(&(target, rank))?.pop_front()?;
        clock.learn(&post.moment);
        let member = self.member(rank);
        member.targets.insert(target, post.clone());
        let start = member.start.as_ref()?;
        (start.assertions.no_check != post.assertions.no_check).then(|| {
            let summary = format!(
                "only one of rank {rank}'s start and rank {target}'s post has MPI_MODE_NOCHECK"
            );
            let advice = "A post and all of its starts must give that assertion, or none.";
            let finding = Finding { advice, ..Finding::false_assertion(summary) };
            finding.by(rank, &start.deed).by(target, &post.deed)
        })
    }
}

impl Member {
    /// Completes the accesses to one target or all: here, and unless `is_local` there too.
    fn complete(&mut self, target: Option<Rank>, is_local: bool, clock: &Clock) {
        let targets = target.map_or(Rank(0)..=LAST_RANK, |target| target..=target);
        for (_, batch) in self.batches.range_mut(targets) {
            std::mem::take(&mut batch.here).set(Some(clock.now()));
            self.settling.0.append(&mut batch.fetches);
            if !is_local {
                batch.there.set(Some(clock.now()));
            }
        }
        match target {
            _ if is_local => {}
            Some(target) => drop(self.batches.remove(&target)),
            None => self.batches.clear(),
        }
    }
}

fn locked_and_exposed(target: Rank, post: &Deed, (origin, lock): (Rank, &Deed)) -> Finding {
    let summary = format!("rank {origin} holds the lock of rank {target}, which has posted");
    let advice = "A window must not be locked and exposed at once. Synchronise between the epochs.";
    Finding::new(Check::OpenEpoch, summary, advice).by(origin, lock).by(target, post)
}
