//! Jobs written down as snapshots, for the tests of proofs and of the detector.

mod detector;
mod proofs;

use super::*;
use crate::collective::CollectiveKind;
use fabric_trait::Rank;

fn operation(action: Action, needs: impl IntoIterator<Item = Need>) -> Operation {
    let scope = Scope { name: "MPI_COMM_WORLD".into(), ..Scope::default() };
    Operation { action, scope, needs: needs.into_iter().collect() }
}

fn receive(source: u32, tag: i32) -> Operation {
    operation(Action::Receive { source: Some(source), tag: Some(tag) }, [Need::Rank(Rank(source))])
}

fn wildcard(size: u32) -> Operation {
    operation(Action::Receive { source: None, tag: None }, [Need::AnyOf(Members::all(size))])
}

fn collective(call: &str, root: Option<u32>, needs: u32) -> Operation {
    let call = CollectiveCall {
        call: call.into(),
        kind: if call == "MPI_Barrier" { CollectiveKind::Barrier } else { CollectiveKind::Bcast },
        has_slack: false,
        persistent: None,
        is_nonblocking: false,
        is_in_place: false,
        communicator: "MPI_COMM_WORLD".into(),
        place: Some((1, Rank(0), 0)),
        root,
        operation: None,
        bytes: None,
        types: None,
        site: None,
    };
    operation(Action::Collective(call), [Need::Rank(Rank(needs))])
}

/// Builds a job one rank at a time.
#[derive(Default)]
struct Job(Vec<Snapshot>);

impl Job {
    fn rank(mut self, activity: Activity) -> Self {
        let rank = self.0.len() as u32;
        self.0.push(Snapshot { activity, ..Snapshot::new(Rank(rank), format!("node{rank}")) });
        self
    }

    fn waits(self, call: &str, operations: impl IntoIterator<Item = Operation>) -> Self {
        let (operations, any) = (operations.into_iter().collect(), call == "MPI_Waitany");
        let wait = Lingering {
            number: 0,
            call: call.into(),
            site: None,
            age: None,
            any,
            polls: false,
            operations,
        };
        self.rank(Activity::Blocked).with(|rank| rank.waits.push(wait))
    }

    fn receives(self, source: u32, tag: i32) -> Self {
        self.waits("MPI_Recv", [receive(source, tag)])
    }

    fn with(mut self, change: impl FnOnce(&mut Snapshot)) -> Self {
        change(self.0.last_mut().unwrap());
        self
    }

    fn holding(self, from: u32, context: u64, tag: i32) -> Self {
        let message = Arrival { from: Rank(from), message: 0, context, tag, bytes: 4 };
        self.with(|rank| rank.unmatched = [message].into_iter().collect())
    }

    fn traffic(self, peer: u32, sent: u64, processed: u64, busy: bool) -> Self {
        let (fabric, trouble, credits) = (None, None, None);
        let peer = PeerState {
            rank: Rank(peer),
            sent,
            processed,
            busy,
            fabric,
            trouble,
            credits,
            limit: None,
        };
        self.with(|rank| rank.peers.push(peer))
    }

    fn finding(mut self) -> Option<Finding> {
        let size = self.0.len() as u32;
        for snapshot in &mut self.0 {
            for operation in snapshot.waits.iter_mut().flat_map(|wait| &mut wait.operations.items) {
                (operation.scope.rank, operation.scope.size) = (snapshot.rank.0, size);
            }
        }
        prove(&self.0)
    }

    fn stuck(self) -> Vec<u32> {
        self.finding().map_or(Vec::new(), |found| found.stuck.iter().map(|rank| rank.0).collect())
    }

    fn text(self) -> String {
        self.finding().unwrap().report.to_string()
    }
}

fn job() -> Job {
    Job::default()
}
