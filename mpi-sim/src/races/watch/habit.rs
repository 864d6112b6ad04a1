//! Whether a read may be polling, from the machine code around it.
//!
//! A poll that succeeds at once runs just like a load that races. What tells them apart is that a
//! poll's value decides a branch, and that a loop would have repeated it.

use super::code::{Code, Flow, MOST_FOLLOWED, Taint, flow};
use super::objects::Frames;
use crate::races::act::Habit;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

/// The instructions that are searched for a loop. Beyond them one is assumed.
const MOST_SEARCHED: usize = 8192;
/// A compiler may put a loop's first test before it. The loop then closes within so many.
const NEAR: usize = 96;
/// The registers that a call preserves: rbx, rbp and r12 to r15.
const PRESERVED: u64 = 0xf028;

#[derive(Default)]
pub(super) struct Habits {
    loops: FxHashMap<usize, Loops>,
    uses: FxHashMap<u64, Use>,
}

/// What follows an address, within its function.
#[derive(Clone, Copy)]
struct Loops {
    comes_again: bool,
    has_one_near: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    /// The branch at this address depends on the value.
    Tested(usize),
    /// A conditional move may drop it, so the source may not have asked for it.
    Speculative,
    Other,
}

/// `None` in doubt.
fn search(start: usize) -> Option<Loops> {
    let code = Code::around(start)?;
    let (mut seen, mut queue) = (FxHashSet::default(), VecDeque::from([start]));
    let mut has_one_near = false;
    while let Some(address) = queue.pop_front() {
        let decoded = code.at(address).filter(|_| seen.len() < MOST_SEARCHED)?;
        let ways = match flow(&decoded) {
            Flow::Next | Flow::Call => [Some(decoded.1), None],
            Flow::Branch(target) => [Some(decoded.1), Some(target)],
            Flow::Jump(target) => [Some(target), None],
            Flow::Leaves => [None; 2],
            Flow::Unknown => return None,
        };
        // A call that never returns may be the last of the segment.
        for next in ways.into_iter().flatten().filter(|next| code.0.contains(next)) {
            if next == start {
                return Some(Loops { comes_again: true, has_one_near: true });
            } else if seen.insert(next) {
                queue.push_back(next);
            }
            has_one_near |= start < next && next <= address && seen.len() < NEAR;
        }
    }
    Some(Loops { comes_again: false, has_one_near })
}

/// Follows the value of the load at `start`, into the callers at `returns` too.
fn trace(start: usize, mut returns: &[usize]) -> Option<Use> {
    let (mut code, mut address, mut taint) = (Code::around(start)?, start, Taint::default());
    // Once the value has been stored or passed on, the program has used it.
    let mut is_used = false;
    for step in 0..MOST_FOLLOWED {
        let decoded = code.at(address)?;
        let was_compared = taint.flags;
        let reads = taint.follow(&decoded, step == 0);
        is_used |= was_compared || !taint.memory.is_empty();
        if decoded.0.opcode().is_cmovcc() && reads && !is_used {
            return Some(Use::Speculative);
        }
        address = match flow(&decoded) {
            Flow::Branch(_) if was_compared => return Some(Use::Tested(address)),
            Flow::Next | Flow::Branch(_) => decoded.1,
            Flow::Jump(target) => target,
            Flow::Call => {
                (taint.registers, taint.flags, is_used) =
                    (taint.registers & PRESERVED, false, true);
                decoded.1
            }
            Flow::Leaves | Flow::Unknown => {
                let back = *returns.split_off_first()?;
                (code, taint.memory) = (Code::around(back)?, Vec::new());
                back
            }
        };
    }
    None
}

impl Habits {
    fn loops(&mut self, address: usize) -> Loops {
        let doubt = Loops { comes_again: true, has_one_near: true };
        *self.loops.entry(address).or_insert_with(|| search(address).unwrap_or(doubt))
    }

    fn is_in_loop(&mut self, frames: &Frames) -> bool {
        let mut addresses = frames.list().iter().enumerate();
        let trap = |at| usize::from(at == 0 && frames.is_trap);
        frames.is_cut || addresses.any(|(at, address)| self.loops(address - trap(at)).comes_again)
    }

    /// Whether a loop may repeat a call, or one like it.
    pub fn is_repeated(&mut self, frames: &Frames) -> bool {
        self.is_in_loop(frames) || frames.list().iter().any(|&it| self.loops(it).has_one_near)
    }

    /// `None` for a load that the compiler may have made up.
    pub fn of_load(&mut self, frames: &Frames) -> Option<Habit> {
        let used = match frames.list() {
            [load, returns @ ..] if frames.is_trap => {
                let trace = || trace(load - 1, returns).unwrap_or(Use::Other);
                *self.uses.entry(frames.code()).or_insert_with(trace)
            }
            _ => Use::Other,
        };
        match (used, self.is_in_loop(frames)) {
            (Use::Speculative, _) => None,
            (Use::Tested(_), true) => Some(Habit::Polls),
            (Use::Tested(branch), _) if self.loops(branch).has_one_near => Some(Habit::Polls),
            (Use::Tested(_), _) | (_, true) => Some(Habit::Maybe),
            (Use::Other, false) => Some(Habit::Once),
        }
    }
}
