//! Puts and gets to a target that makes no call meanwhile.

use crate::{Table, finished, wire};
use fabric_sim::Machine;
use mpi_core::{Access, Basic, Buffer, Communicator, Lock, Target};
use mpi_runtime::{Process, WindowMemory};
use mpi_sim::{Closure, Record, Schedule, Subject};
use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

const SIZES: [usize; 3] = [8, 64 << 10, 1 << 20];
const ROUNDS: u32 = 20;
const COMPUTING: Duration = Duration::from_secs(1);

fn rank(process: &Process, times: &RefCell<Vec<f64>>) -> mpi_core::Result<()> {
    let (world, longest) = (Arc::new(Communicator::world(process.rank(), 2)), SIZES[2]);
    // SAFETY: no memory is given.
    let window = unsafe {
        process.enter("MPI_Win_allocate").create_window(&world, WindowMemory::Allocated, longest, 1)
    }?;
    let (until, mut memory) = (process.now() + COMPUTING, vec![0_u8; longest]);
    if world.rank() == 1 {
        while process.now() < until {}
    } else {
        let mut call = process.enter("MPI_Win_lock");
        call.rma().lock(window.id, 1, Lock::Shared).and_then(|lock| call.finish(lock))?;
        drop(call);
        for (count, access) in SIZES
            .into_iter()
            .flat_map(|len| [Access::Put, Access::Get].map(|it: fn(_) -> _| (len, it)))
        {
            // SAFETY: the memory outlives each flush.
            let access = access(unsafe { Buffer::contiguous(memory.as_mut_ptr(), count) });
            let target = Target { rank: 1, displacement: 0, count, datatype: &Basic::Byte.into() };
            let round = |_| {
                process.enter("an access").rma().access(window.id, target, &access, false)?;
                let mut call = process.enter("MPI_Win_flush");
                call.rma()
                    .flush_window(window.id, Some(1), false)
                    .and_then(|it| call.finish_synchronising(it))
            };
            round(0)?;
            let began = process.now();
            (0..ROUNDS).try_for_each(round)?;
            times.borrow_mut().push((process.now().0 - began.0) as f64 / f64::from(ROUNDS));
        }
        assert!(process.now() < until, "the target must still be computing");
        let mut call = process.enter("MPI_Win_unlock");
        call.rma().unlock(window.id, 1).and_then(|unlock| call.finish(unlock))?;
    }
    let mut call = process.enter("MPI_Win_free");
    call.leave_window(&window)?;
    // SAFETY: it has been left, and is not used again.
    unsafe { call.release_window(&window) };
    Ok(())
}

pub fn measure(machine: &Machine, table: &mut Table) {
    let times = RefCell::default();
    let rank = |process: &Arc<Process>| rank(process, &times).map_err(|error| error.to_string());
    finished(Closure::new(rank).run(&Schedule::timed(machine, 2, 2), Record::Verdict));
    let cases = SIZES.into_iter().flat_map(|len| [(len, "put"), (len, "get")]);
    for ((len, name), time) in cases.zip(times.take()) {
        let fixed = machine.post_ns + 2 * machine.latency_ns + machine.completion_ns;
        let bare = f64::from(fixed) + wire(machine, len);
        table.row(&format!("{name} of {len} B and flush"), [time, bare], 1.2, "");
    }
}
