//! Several threads of one rank that all communicate.

use crate::{Communicator, Error, Result};

impl Communicator<'_> {
    /// Runs `body` on `count` threads at once, and returns when all have. Each gets its own handle
    /// to this communicator, and its number. If one returns an error or panics, the job ends.
    ///
    /// A real job must have been started by [`run_threaded`](crate::run_threaded). In a
    /// [`Simulation`](crate::Simulation) the threads take turns at calls to Keel, so one must not
    /// block on a lock that another holds during such a call.
    pub fn threads(
        &self,
        count: u32,
        body: &(dyn Fn(&Communicator<'_>, u32) -> Result<()> + Sync),
    ) -> Result<()> {
        let (job, members) = (self.job, &self.members);
        if !job.is_threaded {
            return Err(Error::Argument("threads need `keel::run_threaded`, not `run`".into()));
        }
        mpi_sim::concurrently((0..count).map(|number| {
            let run = move || body(&Communicator::new(job, members.clone()), number);
            Box::new(move || job.succeed(run)) as Box<dyn FnOnce() + Send>
        }));
        Ok(())
    }
}
