//! loom runs the shared-memory ring's own code over every order of a sender and a receiver.

use fabric_shm::ring::{CELL, INLINE, LINE, Memory, Place, Receiver, Sender};
use loom::sync::Arc;
use loom::sync::atomic::{AtomicU64, Ordering};
use std::ptr::NonNull;

const CELLS: usize = 2;
const BULK_LINES: usize = 8;
const LINES: usize = CELLS * CELL / LINE + BULK_LINES;
const BLOCK: usize = 2 * LINE;

/// The bytes are plain memory. Each line has a cell of loom's beside it, which is touched when
/// the line is handed out, so that loom fails the test if two uses of a line are not ordered.
struct Shared {
    stamps: [AtomicU64; CELLS],
    consumed: AtomicU64,
    witnesses: [loom::cell::UnsafeCell<()>; LINES],
    bytes: std::cell::UnsafeCell<[u8; LINES * LINE]>,
    /// Takes the order out of every access, to show that the model can fail.
    weakened: bool,
}

/// The one block of two rings.
struct Block {
    witness: loom::cell::UnsafeCell<()>,
    bytes: std::cell::UnsafeCell<[u8; BLOCK]>,
}

#[derive(Clone)]
struct Model(Arc<Shared>, std::rc::Rc<Block>);

impl Model {
    fn pair(weakened: bool) -> [Self; 2] {
        let block = std::rc::Rc::new(Block { witness: Default::default(), bytes: [0; _].into() });
        [(); 2].map(|()| {
            let shared = Shared {
                stamps: Default::default(),
                consumed: AtomicU64::new(0),
                witnesses: Default::default(),
                bytes: [0; _].into(),
                weakened,
            };
            Self(Arc::new(shared), block.clone())
        })
    }

    fn order(&self, order: Ordering) -> Ordering {
        if self.0.weakened { Ordering::Relaxed } else { order }
    }

    fn bytes(
        &self,
        place: Place,
        len: usize,
        touch: fn(&loom::cell::UnsafeCell<()>),
    ) -> NonNull<[u8]> {
        let start = match place {
            Place::Cell(cell) => cell as usize * CELL,
            Place::Tail(cell) => cell as usize * CELL + LINE,
            Place::Bulk(offset) => CELLS * CELL + offset as usize,
        };
        self.0.witnesses[start / LINE..(start + len).div_ceil(LINE)].iter().for_each(touch);
        let start = NonNull::new(self.0.bytes.get().cast::<u8>().wrapping_add(start)).unwrap();
        NonNull::slice_from_raw_parts(start, len)
    }
}

impl Memory for Model {
    fn cells(&self) -> u32 {
        CELLS as u32
    }

    fn bulk_size(&self) -> u32 {
        (BULK_LINES * LINE) as u32
    }

    fn overwrites_cells(&self) -> bool {
        true
    }

    fn load_stamp(&self, cell: u32, order: Ordering) -> u64 {
        self.0.stamps[cell as usize].load(self.order(order))
    }

    fn store_stamp(&self, cell: u32, stamp: u64, order: Ordering) {
        self.0.stamps[cell as usize].store(stamp, self.order(order));
    }

    fn load_consumed(&self, order: Ordering) -> u64 {
        self.0.consumed.load(self.order(order))
    }

    fn store_consumed(&self, position: u64, order: Ordering) {
        self.0.consumed.store(position, self.order(order));
    }

    fn bytes_to_write(&self, place: Place, len: usize) -> NonNull<[u8]> {
        self.bytes(place, len, |witness| witness.with_mut(|_| ()))
    }

    fn bytes_to_read(&self, place: Place, len: usize) -> NonNull<[u8]> {
        self.bytes(place, len, |witness| witness.with(|_| ()))
    }

    fn block(&self, number: u8, len: usize) -> NonNull<[u8]> {
        assert!(number == 0 && len <= BLOCK);
        self.1.witness.with_mut(|_| ());
        NonNull::slice_from_raw_parts(NonNull::new(self.1.bytes.get().cast()).unwrap(), len)
    }
}

fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(value) => return value,
            None => loom::thread::yield_now(),
        }
    }
}

fn send_and_check(lengths: &'static [usize], overwrites: &'static [u8], weakened: bool) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let [memory, _] = Model::pair(weakened);
        let (mut sender, mut receiver) = (Sender::new(memory.clone()), Receiver::new(memory));
        let sending = loom::thread::spawn(move || {
            for (number, &len) in (1..).zip(lengths) {
                // SAFETY: loom runs one thread at a time, and the slice is gone before it switches.
                unsafe { until(|| sender.reserve(len)).as_mut() }.fill(number);
                sender.publish(len, overwrites.contains(&number));
                if len > INLINE {
                    sender.claim_ahead(1);
                }
            }
        });
        for (number, &len) in (1..).zip(lengths) {
            let frame = until(|| {
                let frame = receiver.peek();
                if frame.is_none() {
                    receiver.overwrite_behind(1);
                }
                frame
            });
            // SAFETY: as above.
            assert_eq!(unsafe { frame.as_ref() }, vec![number; len]);
            receiver.release();
        }
        sending.join().unwrap();
        assert!(receiver.peek().is_none());
    });
}

/// Sends frame `number` in the block if this end holds it, and returns whether it did.
fn send(sender: &mut Sender<Model>, back: &mut Receiver<Model>, number: u8) -> bool {
    let Some(block) = sender.reserve_block(back, BLOCK) else {
        // SAFETY: loom runs one thread at a time, and the slice is gone before it switches.
        unsafe { until(|| sender.reserve(BLOCK)).as_mut() }.fill(number);
        sender.publish(BLOCK, false);
        return false;
    };
    // SAFETY: as above.
    unsafe { block.bytes().as_mut() }.fill(number);
    sender.publish_block(block);
    true
}

/// In each round both ends send, and then receive. Returns the rounds that this end had the block.
fn exchange(mut sender: Sender<Model>, mut receiver: Receiver<Model>) -> Vec<u8> {
    let mut rounds = vec![1, 2, 3];
    rounds.retain(|&round| {
        let had_block = send(&mut sender, &mut receiver, round);
        // SAFETY: as in `send`.
        assert_eq!(unsafe { until(|| receiver.peek()).as_ref() }, [round; BLOCK]);
        receiver.release();
        had_block
    });
    rounds
}

#[test]
fn a_block_is_used_by_one_end_at_a_time_as_it_goes_there_and_back() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(|| {
        let [there, back] = Model::pair(false);
        let (sender, mut receiver) = (Sender::new(there.clone()), Receiver::new(back.clone()));
        receiver.add_blocks(0..1);
        let other = loom::thread::spawn(|| exchange(Sender::new(back), Receiver::new(there)));
        assert_eq!([exchange(sender, receiver), other.join().unwrap()], [[2], [3]]);
    });
}

#[test]
fn short_frames_arrive_whole_and_in_order_as_the_cells_wrap() {
    send_and_check(&[LINE, 0, INLINE, 1], &[], false);
}

#[test]
fn long_frames_arrive_whole_and_in_order_as_the_bulk_wraps() {
    send_and_check(&[4 * LINE, INLINE + 1, 4 * LINE, 2 * LINE + 1], &[], false);
}

#[test]
fn a_receiver_overwrites_no_line_that_it_has_given_back() {
    send_and_check(&[4 * LINE, 2 * LINE, 4 * LINE, 4 * LINE], &[1, 2, 3], false);
    send_and_check(&[4 * LINE, 8, 4 * LINE, 2 * LINE], &[1, 2, 4], false);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn the_model_fails_without_the_ring_s_orderings() {
    send_and_check(&[8], &[], true);
}
