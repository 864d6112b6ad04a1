//! The table of processes can grow. Two bare engines run on a simulated network.

use fabric_sim::{Hardware, Numbering, Renamed, Rig, SimFabric, Timing};
use fabric_trait::{FabricKind, Rank};
use mpi_core::{
    Buffer, Communicator, Config, Engine, Instant, Inward, Name, Output, Outward, Pattern, SendMode,
};

const MILLISECOND: u64 = 1_000_000;

struct Pair {
    rig: Rig,
    engines: Vec<Engine<Renamed<SimFabric>>>,
    now: u64,
}

impl Pair {
    /// Runs for two seconds, and returns how many control messages each engine sent.
    fn run(&mut self) -> [u32; 2] {
        let mut sent = [0; 2];
        for _ in 0..2000 {
            self.now += MILLISECOND;
            for (me, sent) in (0..).map(Rank).zip(&mut sent) {
                let engine = &mut self.engines[me.index()];
                engine.tick(Instant(self.now));
                assert!((0..1000).any(|_| !engine.poll()));
                while let Some(output) = self.engines[me.index()].next_output() {
                    match output {
                        Output::OtherJob(Name(to), Outward::Meet { rank, .. }) => {
                            self.engines[me.index()].p2p.fabrics()[0]
                                .numbering
                                .meet(rank, Rank(to as u32));
                        }
                        Output::OtherJob(Name(to), Outward::Message(message)) => {
                            self.engines[to as usize]
                                .on_other_job(Name(me.0.into()), Inward::Message(message));
                            *sent += 1;
                        }
                        _ => {}
                    }
                }
            }
            assert!((0..1000).any(|_| !self.rig.step()));
        }
        sent
    }
}

#[test]
fn a_process_of_another_job_is_ignored_until_it_is_introduced() {
    for kind in [FabricKind::Verbs, FabricKind::Tcp] {
        let (rig, fabrics) = Rig::new(kind, 2, Hardware::default(), Timing::default(), Vec::new());
        let engine = |(me, fabric): (u32, _)| {
            let numbering = Numbering::new(me..me + 1);
            let fabric =
                Renamed { fabric, numbering, reaches_own_job: false, reaches_other_jobs: true };
            let mut engine = Engine::new(Config::new(Rank(0), 1), Vec::new());
            engine.peers.set_job(Name(me.into()), String::new());
            engine.dynamic().open(Vec::new(), Some(fabric));
            engine
        };
        let mut pair = Pair { rig, engines: (0..).zip(fabrics).map(engine).collect(), now: 0 };
        let context = pair.engines[0].dynamic().fresh_context();
        let join = |pair: &mut Pair, me: usize| {
            let other = pair.engines[1 - me].dynamic().introduction().cloned().unwrap();
            let comm =
                pair.engines[me].dynamic().join(&Communicator::only(Rank(0)), &[other], context);
            pair.run();
            comm.unwrap()
        };
        let (mut sent, mut received) = ([[1_u8; 20_000], [2; 20_000]], [[0; 20_000]; 2]);
        let mut start = |pair: &mut Pair, from: usize, comm: &Communicator| {
            let [data, room] = [&mut sent[from], &mut received[from]].map(|bytes| {
                // SAFETY: the bytes are left alone until the requests are complete.
                unsafe { Buffer::contiguous(bytes.as_mut_ptr(), bytes.len()) }
            });
            let send = pair.engines[from].p2p.send(comm, 0, 0, &data, SendMode::Standard);
            let (any, to) = (Pattern::new(context, None, None), 1 - from);
            let requests = [(from, send), (to, pair.engines[to].p2p.receive(any, &room))];
            move |pair: &Pair| requests.map(|(at, id)| pair.engines[at].p2p.is_complete(id))
        };

        let second = join(&mut pair, 1);
        let are_complete = start(&mut pair, 1, &second);
        let [answers, calls] = pair.run();
        assert!(answers == 0 && calls > 0, "{answers} answers to {calls} calls on {kind}");
        assert_eq!(are_complete(&pair), [false; 2]);

        let first = join(&mut pair, 0);
        assert_eq!(are_complete(&pair), [true; 2]);
        let are_complete = start(&mut pair, 0, &first);
        pair.run();
        assert_eq!(are_complete(&pair), [true; 2]);
        assert!(received == sent);
    }
}
