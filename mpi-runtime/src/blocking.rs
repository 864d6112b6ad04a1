//! The blocking calls, for every language. Each tries to do without a request, and then waits.

use mpi_core::{Buffer, Collective, Communicator, Pattern, RequestId, Result, SendMode, Status};
use mpi_core::{Known, PartitionedId, PersistentTag, Start, Wait};

use crate::Call;
use std::time::Duration;

const PAUSE_OVER_BUDGET: Duration = Duration::from_micros(100);
const LONG_SEND: usize = 64 << 10;

impl Call<'_> {
    /// Returns once the buffer may be used again.
    #[inline(always)]
    pub fn blocking_send(
        &mut self,
        comm: &Communicator,
        dest: u32,
        tag: i32,
        data: &Buffer,
        mode: SendMode,
    ) -> Result<()> {
        let request = self.p2p.send(comm, dest, tag, data, mode);
        self.finish(request)
    }

    /// A program that starts many long sends spends long registering them. So each makes progress,
    /// or credit would run out with its renewal lying unread.
    #[inline(always)]
    pub fn start_send(
        &mut self,
        comm: &Communicator,
        dest: u32,
        tag: i32,
        data: &Buffer,
        mode: SendMode,
    ) -> RequestId {
        let request = self.p2p.send(comm, dest, tag, data, mode);
        if request != RequestId::DONE && data.len() >= LONG_SEND {
            fabric_trait::hint::out_of_line(|| self.poll());
        }
        request
    }

    /// Gives `deliver` how it ended, so that a status need not be moved.
    #[inline(always)]
    pub fn blocking_receive<T>(
        &mut self,
        pattern: Pattern,
        room: &Buffer,
        deliver: impl FnOnce(Status) -> T,
    ) -> T {
        match self.spinning(
            #[inline(always)]
            |engine, spin| engine.p2p.receive_or_start(pattern, room, spin),
        ) {
            Ok(received) => deliver(received.into()),
            Err(request) => deliver(self.wait_out_of_line(request)),
        }
    }

    pub fn blocking_collective(&mut self, comm: &Communicator, it: &Collective) -> Result<()> {
        let request = self.start_any_collective(comm, it.known(), Start::Blocking)?;
        self.finish(request)
    }

    /// Starts a collective, or a `persistent` one once more.
    pub fn start_collective(
        &mut self,
        comm: &Communicator,
        it: &Collective,
        persistent: Option<PersistentTag>,
    ) -> Result<RequestId> {
        let how = persistent.map_or(Start::Immediate, Start::Persistent);
        self.start_any_collective(comm, it.known(), how)
    }

    #[inline(never)]
    fn start_any_collective(
        &mut self,
        comm: &Communicator,
        it: Known,
        how: Start,
    ) -> Result<RequestId> {
        self.start_known_collective(comm, it, how)
    }

    /// The same, compiled apart for the caller's one collective.
    ///
    /// Ranks that call it together hear from each other sooner than steps could be kept for later,
    /// so even one that must not wait polls for about that long.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn start_known_collective(
        &mut self,
        comm: &Communicator,
        it: Known,
        how: Start,
    ) -> Result<RequestId> {
        self.spinning(
            #[inline(always)]
            |engine, spin| {
                spin.is_brief = !matches!(how, Start::Blocking);
                engine.collectives().start(comm, it, how, spin)
            },
        )
    }

    /// Waits for a request, frees it, and returns its error.
    #[inline(always)]
    pub fn finish(&mut self, request: RequestId) -> Result<()> {
        if request == RequestId::DONE {
            return Ok(());
        }
        self.wait_out_of_line(request).error.map_or(Ok(()), |error| Err(*error))
    }

    /// Lets a request go on with nobody waiting for it. No wait will slow a program that frees its
    /// sends, so one to a receiver that is over its budget costs a pause here.
    pub fn detach(&mut self, request: RequestId) {
        if self.p2p.is_over_budget(request) {
            self.pause(PAUSE_OVER_BUDGET);
        }
        self.p2p.detach(request);
    }

    /// Makes progress, and says whether a partition of the receive in `round` is whole.
    pub fn has_arrived(
        &mut self,
        receive: PartitionedId,
        round: Option<RequestId>,
        partition: u32,
    ) -> Result<bool> {
        let forced = round.and_then(|_| self.forced_test());
        while let (false, Some(round)) = (self.p2p.has_arrived(receive, partition)?, round)
            && forced != Some(false)
        {
            if self.look(Wait::All(&[round])) || forced.is_none() {
                break;
            }
        }
        let has_arrived = self.p2p.has_arrived(receive, partition)? && forced != Some(false);
        if round.is_some() {
            self.note_test(has_arrived);
        }
        if has_arrived {
            round
                .into_iter()
                .for_each(|round| self.p2p.return_partition(receive, round, partition));
            self.diagnosis().note_fruitful();
        }
        Ok(has_arrived)
    }

    #[inline(never)]
    fn wait_out_of_line(&mut self, request: RequestId) -> Status {
        self.wait_for(request)
    }
}
