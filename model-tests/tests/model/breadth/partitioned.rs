//! Partitioned sends deliver what a plain array holds, and one that cannot end is named.

use super::data::{Oracle, UNTOUCHED, Words};
use fabric_trait::fault::FaultList;
use mpi_core::report::Verdict;
use mpi_core::{Communicator, Event, PartitionedId, RequestId, Wait};
use mpi_runtime::Process;
use mpi_sim::Schedule;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const ROUNDS: u32 = 3;
const TAG: i32 = 4;

/// One of several operations with one envelope, from each rank to the same distance on.
struct Channel {
    oracle: Oracle,
    /// The sender's partitions and the receiver's.
    partitions: [usize; 2],
    words: usize,
    memory: [Words; 2],
    ends: [PartitionedId; 2],
}

impl Channel {
    fn new(oracle: Oracle, process: &Process, world: &Communicator, [to, from]: [u32; 2]) -> Self {
        let partitions = ["sent", "received"].map(|end| 1 + oracle.below(end, 6));
        let words = partitions[0] * partitions[1] * oracle.pick("words", &[0, 1, 5, 130, 900]);
        let memory =
            [0, 1].map(|end| Words::new(&vec![UNTOUCHED; words], 1 + oracle.below(end, 2)));
        let [sent, received] = partitions.map(|count| count as u32);
        let p2p = &mut process.enter("MPI_Psend_init").p2p;
        let ends = [
            p2p.make_partitioned_send(world, (to, TAG), &memory[0].all(), sent),
            p2p.make_partitioned_receive(world, (from, TAG), &memory[1].all(), received),
        ];
        Self { oracle, partitions, words, memory, ends }
    }

    fn send(&self, process: &Process, round: u32) -> RequestId {
        let oracle = self.oracle.about((process.rank(), round));
        Words::new(&oracle.values("data", self.words), 1).all().copy_to(&self.memory[0].all());
        let request = process.enter("MPI_Start").p2p.start_partitioned(self.ends[0]).unwrap();
        let mut runs: Vec<_> = (0..self.partitions[0] as u32).map(|at| at..at + 1).collect();
        runs.sort_by_key(|run| oracle.about(run.start).0);
        for runs in runs.chunks(1 + oracle.below("at once", 3)) {
            let mut call = process.enter("MPI_Pready_list");
            call.poll();
            call.p2p.mark_ready(self.ends[0], runs).unwrap();
        }
        request
    }

    /// One partition must be whole as soon as it is said to be, and all of them in the end.
    fn receive(&self, process: &Process, request: RequestId, sender: (fabric_trait::Rank, u32)) {
        let expected = self.oracle.about(sender).values("data", self.words);
        let watched = self.oracle.below(sender, self.partitions[1]);
        let arrived = || {
            process.enter("MPI_Parrived").has_arrived(self.ends[1], Some(request), watched as u32)
        };
        while !arrived().unwrap() {}
        let each = self.words / self.partitions[1];
        let part = watched * each..(watched + 1) * each;
        assert_eq!(self.memory[1].values()[part.clone()], expected[part]);
        let status = process.enter("MPI_Wait").wait_for(request);
        assert_eq!((status.tag, status.len, status.error), (TAG, 8 * self.words, None));
        self.memory[1].check(&expected, &sender);
    }
}

#[test]
fn partitions_in_any_order_fill_receives_that_are_cut_otherwise() {
    super::check("partitioned", 4, |oracle, process| {
        let (me, size) = (process.rank().0, process.size());
        let world = Communicator::world(process.rank(), size);
        let distance = oracle.below("distance", size as usize) as u32;
        let peers = [(me + distance) % size, (me + size - distance) % size];
        let mut channels: Vec<_> =
            (0..3).map(|at| Channel::new(oracle.about(at), process, &world, peers)).collect();
        for round in 0..ROUNDS {
            // They were matched as they were made, so each rank may start them in its own order.
            channels.sort_by_key(|channel| channel.oracle.about((me, round)).0);
            let start = |channel: &Channel| {
                process.enter("MPI_Start").p2p.start_partitioned(channel.ends[1]).unwrap()
            };
            let early = oracle.says((me, round)).then(|| channels.iter().map(start).collect());
            let sends: Vec<_> = channels.iter().map(|it| it.send(process, round)).collect();
            let receives: Vec<_> = early.unwrap_or_else(|| channels.iter().map(start).collect());
            for (channel, request) in channels.iter().zip(receives) {
                channel.receive(process, request, (world.peer(peers[1]), round));
            }
            sends.into_iter().for_each(|id| process.enter("MPI_Wait").finish(id).unwrap());
        }
        for id in channels.iter().flat_map(|channel| channel.ends) {
            process.enter("MPI_Request_free").p2p.free_partitioned(id).unwrap();
        }
    });
}

#[test]
fn partitions_that_are_never_ready_are_named_at_either_end() {
    for seed in 0..16 {
        let sender_waits_for_round = seed % 2 == 0;
        let outcome = mpi_sim::run(&Schedule::draw(seed, 2, &FaultList::all()), |process| {
            let world = Communicator::world(process.rank(), 2);
            let (memory, mut call) = (Words::new(&[0; 800], 1), process.enter("MPI_Wait"));
            let id = match world.rank() {
                0 => call.p2p.make_partitioned_send(&world, (1, TAG), &memory.all(), 8),
                _ => call.p2p.make_partitioned_receive(&world, (0, TAG), &memory.all(), 2),
            };
            let request = call.p2p.start_partitioned(id).unwrap();
            if world.rank() == 0 {
                call.p2p.mark_ready(id, &[0..2, 3..5]).unwrap();
                if !sender_waits_for_round {
                    let answer = mpi_core::Pattern::new(world.context(), Some(1), Some(TAG));
                    call.blocking_receive(answer, &mpi_core::Buffer::empty(), drop);
                }
            }
            call.wait(Wait::All(&[request]));
            Ok(())
        });
        let report = outcome.report.to_string();
        assert_eq!(outcome.verdict(), Verdict::Deadlock, "seed {seed}: {report}");
        let whose = if sender_waits_for_round { "" } else { "the sender's " };
        let words = format!("with {whose}partitions 2 and 5-7 of 8 not ready");
        assert!(report.contains(&words), "seed {seed}: {report}");
    }
}

#[test]
fn a_listener_hears_of_each_send_once_whatever_the_faults() {
    super::check("listener", 2, |_, process| {
        let world = Communicator::world(process.rank(), process.size());
        let (heard, next) = (Arc::new(AtomicU64::new(0)), (world.rank() + 1) % world.size());
        let (count, mut call) = (heard.clone(), process.enter("MPI_Sendrecv"));
        call.p2p.listen(move |event| {
            count.fetch_add(matches!(event, Event::Sent { tag: TAG, .. }).into(), Relaxed);
        });
        let [out, room] = [0, 1].map(|_| Words::new(&[7; 3000], 1));
        for _ in 0..20 {
            let send = call.p2p.send(&world, next, TAG, &out.all(), mpi_core::SendMode::Standard);
            let any = mpi_core::Pattern::new(world.context(), None, Some(TAG));
            call.blocking_receive(any, &room.all(), drop);
            call.finish(send).unwrap();
        }
        assert_eq!(heard.load(Relaxed), 20);
    });
}
