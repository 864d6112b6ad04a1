use super::*;
use crate::diagnosis::detector::Detector;
use crate::diagnosis::survey::Question;
use crate::report::{Report, Verdict};
use crate::time::Instant;
use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

/// Detectors on a control channel that takes no time.
struct Network {
    ranks: Vec<(Detector, Snapshot)>,
    silent: Vec<u32>,
    /// What happens to a rank each time it is asked.
    drift: fn(&mut Snapshot),
    now: Instant,
    messages: usize,
    pairs: BTreeSet<(Rank, Rank)>,
    deepest: Detail,
    reports: Vec<Report>,
}

impl Network {
    fn of(Job(snapshots): Job) -> Self {
        let size = snapshots.len() as u32;
        Self {
            ranks: snapshots.into_iter().map(|one| (Detector::new(one.rank, size), one)).collect(),
            silent: Vec::new(),
            drift: |_| {},
            now: Instant(0),
            messages: 0,
            pairs: BTreeSet::new(),
            deepest: Detail::Waits,
            reports: Vec::new(),
        }
    }

    /// Every rank that waits suspects a hang. It runs until all detectors are at rest.
    fn run(mut self, stalled: bool) -> Self {
        for (detector, _) in self.ranks.iter_mut().filter(|(_, one)| !one.waits.is_empty()) {
            detector.suspect(stalled, self.now);
        }
        for _ in 0..10_000 {
            let awake = (0..).zip(&self.ranks).filter(|(rank, _)| !self.silent.contains(rank));
            let due: Vec<_> =
                awake.filter_map(|(rank, one)| Some((one.0.next_deadline()?, rank))).collect();
            let Some(&(now, _)) = due.iter().min() else { return self };
            self.now = now;
            due.iter().filter(|due| due.0 <= now).for_each(|due| self.deliver(Rank(due.1)));
        }
        panic!("the detectors never came to rest");
    }

    /// Ticks `first`, and carries every message that follows from it.
    fn deliver(&mut self, first: Rank) {
        let mut inbox = VecDeque::from([(first, None)]);
        while let Some((to, message)) = inbox.pop_front() {
            let sent = self.turn(to, message).into_iter();
            let heard = sent.filter(|(next, _)| !self.silent.contains(&next.0));
            inbox.extend(heard.map(|(next, message)| (next, Some((to, message)))));
        }
    }

    fn turn(&mut self, rank: Rank, message: Option<(Rank, Message)>) -> Vec<(Rank, Message)> {
        let (detector, snapshot) = &mut self.ranks[rank.index()];
        let mut witness = |question: &Question| {
            self.deepest = self.deepest.max(question.detail);
            (self.drift)(snapshot);
            snapshot.clone()
        };
        match message {
            Some((from, message)) => detector.receive(from, message, self.now, &mut witness),
            None => detector.tick(self.now, &mut witness),
        }
        self.reports.extend(detector.reports.drain(..));
        self.messages += detector.outbox.len();
        self.pairs.extend(detector.outbox.iter().map(|(to, _)| (rank, *to)));
        detector.outbox.drain(..).collect()
    }

    fn verdicts(&self) -> Vec<Verdict> {
        self.reports.iter().map(|report| report.verdict).collect()
    }
}

fn ring(size: u32) -> Job {
    (0..size).fold(job(), |job, rank| job.receives((rank + 1) % size, 0))
}

#[test]
fn a_thousand_ranks_prove_their_deadlock_once_along_a_tree() {
    let network = Network::of(ring(1000)).run(false);
    assert_eq!(network.verdicts(), [Verdict::Deadlock]);
    assert!(network.messages < 20 * 1000, "{} messages", network.messages);
    assert_eq!(network.pairs.len(), 2 * 999);
}

#[test]
fn the_detector_goes_round_silent_ranks_even_the_first() {
    let running = (0..298).fold(job(), |job, _| job.rank(Activity::Running));
    let mut network = Network::of(running.receives(299, 0).receives(298, 0));
    network.silent = [0, 20].into_iter().chain(280..298).collect();
    let network = network.run(false);
    assert_eq!(network.verdicts(), [Verdict::Deadlock]);
    assert!(network.now - Instant(0) <= Duration::from_secs(3), "{:?}", network.now);
}

#[test]
fn a_cycle_through_a_silent_rank_is_only_a_stall() {
    let mut network = Network::of(ring(40));
    network.silent = vec![17];
    let network = network.run(true);
    assert_eq!(network.verdicts(), [Verdict::Stalled]);
    assert!(network.reports[0].summary.ends_with("no answer comes from rank 17"));
}

#[test]
fn waits_or_counts_that_change_between_snapshots_prove_nothing() {
    let new_wait: fn(&mut Snapshot) = |one| one.waits[0].number += 1;
    let new_frames: fn(&mut Snapshot) = |one| {
        one.peers[0].sent += 1;
        one.peers[0].processed += 1;
    };
    for drift in [new_wait, new_frames] {
        let pair =
            job().receives(1, 0).traffic(1, 0, 0, false).receives(0, 0).traffic(0, 0, 0, false);
        let network = Network { drift, ..Network::of(pair) }.run(false);
        assert_eq!((network.verdicts(), network.deepest), (vec![], Detail::Counts));
    }
}

#[test]
fn a_long_correct_wait_is_asked_only_who_waits_for_whom() {
    let waiting = (0..99).fold(job(), |job, _| job.receives(99, 0));
    let network = Network::of(waiting.rank(Activity::Running)).run(false);
    assert_eq!((network.verdicts(), network.deepest), (vec![], Detail::Waits));
}

#[test]
fn many_objections_make_one_report_that_names_the_odd_rank_out() {
    let calling = |root| {
        let Action::Collective(call) = collective("MPI_Bcast", Some(root), 0).action else {
            return Vec::new();
        };
        vec![call]
    };
    let objection = Objection {
        stack: None,
        report: Report::new(Verdict::Mismatch, "alone"),
        from: Rank(77),
        about: About::Part { context: 1, number: 0, bytes: 4, expected: Some(4) },
    };
    let job = (0..300).fold(job(), |job, rank| {
        job.receives(0, 0).with(|one| {
            one.collectives = calling(u32::from(rank == 77));
            one.objection = (rank > 200).then(|| objection.clone());
        })
    });
    let network = Network::of(job).run(false);
    assert_eq!(network.verdicts(), [Verdict::Mismatch]);
    let [most, odd] = &network.reports[0].evidence[..] else { panic!("{}", network.reports[0]) };
    assert!(most.starts_with("ranks 0-76, 78-299") && most.contains("root=0"), "{most}");
    assert!(odd.starts_with("rank 77") && odd.contains("root=1"), "{odd}");
}

#[test]
fn status_reaches_every_rank_behind_a_silent_host() {
    let mut network = Network::of((0..5000).fold(job(), |job, _| job.rank(Activity::Running)));
    network.silent = (0..128).collect();
    let canvass = |network: &mut Network| {
        let (detector, own) = &mut network.ranks[700];
        detector.canvass(network.now, &mut |_| own.clone())
    };
    assert_eq!(canvass(&mut network), None);
    network.deliver(Rank(700));
    let mut network = network.run(false);
    let answers = canvass(&mut network).unwrap();
    assert!(answers.iter().map(|one| one.rank.0).eq(128..5000));
    assert!(network.now - Instant(0) <= Duration::from_secs(8), "{:?}", network.now);
}
