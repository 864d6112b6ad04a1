//! Large jobs: their time and memory, what each peer adds to a rank, and start-up's messages.

use procfs_core::{FromRead, process::Status};
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};
use std::time::Instant;

use keel::{Communicator, Op};
use mpi_sim::Schedule;

const RANKS_ON_A_HOST: u32 = 16;
const MESSAGE_BYTES: usize = 1024;
const ROUNDS: u32 = 4;
const PEERS: (u32, u32) = (2, 18);
const MOST_KIB_FOR_A_PEER: f64 = 16.0;

static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static HEAP: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(bytes: isize) {
    if IS_COUNTING.load(Relaxed) {
        PEAK.fetch_max(HEAP.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }
}

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promise is passed on.
        unsafe { System.dealloc(start, layout) }
    }
}

/// Exchanges messages with `peers` ranks, all on other hosts.
fn greet(world: &Communicator<'_>, peers: u32) -> keel::Result<()> {
    let (me, size) = (world.rank(), world.size());
    for hosts in (0..ROUNDS).flat_map(|_| 1..=peers / 2) {
        let shift = hosts * RANKS_ON_A_HOST;
        let (ahead, behind) = ((me + shift) % size, (me + size - shift) % size);
        for (to, from) in [(ahead, behind), (behind, ahead)] {
            let mut got = [0; MESSAGE_BYTES];
            world.send_receive(&[me as u8; MESSAGE_BYTES], to, &mut got, from, 0)?;
            assert_eq!(got, [from as u8; MESSAGE_BYTES]);
        }
    }
    Ok(())
}

fn schedule(ranks: u32) -> Schedule {
    let mut schedule = Schedule::calm(ranks);
    schedule.placement.iter_mut().for_each(|host| *host /= RANKS_ON_A_HOST);
    schedule
}

/// The most heap that the job ever holds, the model of its network included, in KiB for each rank.
fn heap_of_a_rank(ranks: u32, peers: u32) -> f64 {
    [&HEAP, &PEAK].iter().for_each(|bytes| bytes.store(0, Relaxed));
    IS_COUNTING.store(true, Relaxed);
    super::simulate(&schedule(ranks), |world| greet(world, peers));
    IS_COUNTING.store(false, Relaxed);
    PEAK.load(Relaxed) as f64 / 1024.0 / f64::from(ranks)
}

fn peak_resident() -> String {
    let status = Status::from_file("/proc/self/status").expect("this is Linux");
    format!("{} kB", status.vmhwm.expect("the kernel tells the peak"))
}

pub fn measure() {
    let sizes = [1000, 10_000];
    for ranks in sizes {
        let began = Instant::now();
        let outcome = super::simulate(&schedule(ranks), |world| {
            greet(world, 2)?;
            let mut sum = [u64::from(world.rank())];
            world.all_reduce_in_place(&mut sum, &Op::SUM)?;
            assert_eq!(sum, [u64::from(ranks) * u64::from(ranks - 1) / 2]);
            Ok(())
        });
        println!(
            "{ranks} ranks: start-up, exchange and allreduce in {:.2?}, {} resident; \
             {} control messages in start-up, {} in all",
            began.elapsed(),
            peak_resident(),
            outcome.startup_control_messages,
            outcome.control_messages
        );
    }
    for ranks in sizes {
        let (few, many) = (heap_of_a_rank(ranks, PEERS.0), heap_of_a_rank(ranks, PEERS.1));
        let each = (many - few) / f64::from(PEERS.1 - PEERS.0);
        println!(
            "{ranks} ranks: {few:.1} KiB a rank with {} peers, {many:.1} with {}: {each:.1} a peer",
            PEERS.0, PEERS.1
        );
        assert!(each <= MOST_KIB_FOR_A_PEER);
    }
}
