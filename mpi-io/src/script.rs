//! Collective calls as `async` functions, which the engine resumes in any wait of the rank's.

use bytemuck::Pod;
use mpi_core::{
    Buffer, CollectiveKind, Communicator, Error, ErrorClass, Next, RequestId, Result, Round,
};
use mpi_runtime::{Call, Mutex, Process};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

/// The room in which a rank tells the others its error.
const ERROR_WORDS: usize = 128;
const LONGEST_MESSAGE: usize = ERROR_WORDS * size_of::<usize>() - 16;

/// A script's way to the other ranks.
pub(crate) struct Rounds {
    pub rank: u32,
    pub size: u32,
    next: Arc<Mutex<Option<Round>>>,
}

/// # Safety
/// The values must stay where they are, and be left alone, while the buffer is in use.
pub(crate) unsafe fn buffer_of<T: Pod>(values: &mut [T]) -> Buffer {
    // SAFETY: as the caller promised.
    unsafe { Buffer::contiguous(values.as_mut_ptr().cast(), size_of_val(values)) }
}

impl Rounds {
    async fn take(&self, round: Round) {
        let mut round = Some(round);
        poll_fn(|_| {
            let Some(round) = round.take() else { return Poll::Ready(()) };
            *self.next.held() = Some(round);
            Poll::Pending
        })
        .await
    }

    pub async fn exchange(&self, sends: Vec<(u32, Buffer)>, receives: Vec<(u32, Buffer)>) {
        if !sends.is_empty() || !receives.is_empty() {
            self.take(Round::Exchange { sends, receives }).await
        }
    }

    pub async fn allgather<T: Pod>(&self, own: T) -> Vec<T> {
        let mut all = vec![own; self.size as usize];
        // SAFETY: a script goes on only once its round is over.
        self.take(Round::Allgather(unsafe { buffer_of(&mut all) })).await;
        all
    }

    async fn maximum(&self, mut values: Vec<usize>) -> Vec<usize> {
        // SAFETY: as in `allgather`.
        self.take(Round::Maximum(unsafe { buffer_of(&mut values) })).await;
        values
    }

    /// The highest of all ranks' values at each place. If any rank has an error, all get one.
    pub async fn agree<const N: usize>(&self, own: Result<[usize; N]>) -> Result<[usize; N]> {
        let mark = (self.size - self.rank) as usize;
        let mut values = own.as_ref().map_or([0; N], |values| *values).to_vec();
        values.push(if own.is_err() { mark } else { 0 });
        let values = self.maximum(values).await;
        if values[N] == 0 {
            return Ok(std::array::from_fn(|at| values[at]));
        }
        // The others give zeros, so the maximum is what the lowest rank with an error gives.
        let mut words = vec![0; ERROR_WORDS];
        if let (Err(error), true) = (&own, values[N] == mark) {
            let message = error
                .message
                .char_indices()
                .take_while(|(at, _)| *at < LONGEST_MESSAGE)
                .map(|(_, it)| it)
                .collect::<String>();
            let _ = postcard::to_slice(
                &Error::new(error.class, message),
                bytemuck::cast_slice_mut(&mut words),
            );
        }
        let words = self.maximum(words).await;
        let told = postcard::from_bytes::<Error>(bytemuck::cast_slice(&words));
        let mut told =
            told.unwrap_or_else(|error| Error::new(ErrorClass::Internal, error.to_string()));
        if !told.message.starts_with("rank ") {
            told.message = format!("in rank {}, {}", self.size as usize - values[N], told.message);
        }
        own.and(Err(told))
    }
}

/// Starts the collective `call`, whose first round must be one that all ranks take part in.
pub(crate) fn start<'a, F: Future<Output = Result<usize>> + Send + 'static>(
    process: &'a Process,
    call: &'static str,
    kind: CollectiveKind,
    comm: &Arc<Communicator>,
    script: impl FnOnce(Rounds) -> F,
) -> (Call<'a>, RequestId) {
    let next = Arc::new(Mutex::new(None));
    let rounds = Rounds { rank: comm.rank(), size: comm.size(), next: next.clone() };
    let mut future = Box::pin(script(rounds));
    let mut resume = move || match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => Next::Done(outcome),
        Poll::Pending => Next::Round(next.held().take().expect("a script awaits only rounds")),
    };
    let Next::Round(first) = resume() else { unreachable!("every script has a round") };
    let mut call = process.enter(call);
    let request = call.collectives().start_script(kind, comm.clone(), first, Box::new(resume));
    (call, request)
}

/// The ranks of a file, in one blocking call.
pub(crate) struct Meeting<'a> {
    pub process: &'a Process,
    pub call: &'static str,
    pub kind: CollectiveKind,
    pub comm: &'a Arc<Communicator>,
}

impl Meeting<'_> {
    fn run<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        script: impl FnOnce(Rounds) -> F,
    ) -> Result<T> {
        let slot = Arc::new(Mutex::new(None));
        let kept = slot.clone();
        let (mut call, request) = start(self.process, self.call, self.kind, self.comm, |rounds| {
            let script = script(rounds);
            async move { script.await.map(|value| *kept.held() = Some(value)).and(Ok(0)) }
        });
        call.finish(request)?;
        Ok(slot.held().take().expect("the script has ended well"))
    }

    /// See [`Rounds::agree`].
    pub fn agree<const N: usize>(&self, own: Result<[usize; N]>) -> Result<[usize; N]> {
        self.run(|rounds| async move { rounds.agree(own).await })
    }

    /// Fails on every rank unless all give the same for `what`.
    pub fn require_same(&self, what: &str, own: Result<usize>) -> Result<usize> {
        let [highest, lowest] = self.agree(own.map(|value| [value, !value]))?;
        if highest != !lowest {
            bail!(NotSame, "the ranks differ in {what}");
        }
        Ok(highest)
    }

    /// The first rank does `work`, and all wait for it and get what comes of it.
    pub fn by_first_rank<const N: usize>(
        &self,
        work: impl FnOnce() -> Result<[usize; N]>,
    ) -> Result<[usize; N]> {
        self.agree(if self.comm.rank() == 0 { work() } else { Ok([0; N]) })
    }

    pub fn allgather(&self, own: usize) -> Result<Vec<usize>> {
        self.run(|rounds| async move { Ok(rounds.allgather(own).await) })
    }
}
