//! The program's frames on the calling thread's stack.

use mpi_runtime::images::Image;
use mpi_runtime::own_code::is_layer;
use std::ffi::{c_int, c_void};

/// Variables of frames beyond these are not checked.
const MOST_FRAMES: usize = 64;
/// A stack is taken to be no deeper than this.
const DEEPEST: usize = 1 << 30;
const FRAME_POINTER: c_int = if cfg!(target_arch = "aarch64") { 29 } else { 6 };

type Context = *mut c_void;

// The `backtrace` crate wraps these too, but gives no registers.
unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(Context, *mut c_void) -> c_int,
        state: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(context: Context) -> usize;
    fn _Unwind_GetCFA(context: Context) -> usize;
    fn _Unwind_GetGR(context: Context, register: c_int) -> usize;
}

#[derive(Clone, Copy)]
pub struct Frame {
    /// Where it goes on when its callee returns.
    pub resumes_at: usize,
    pub stack_pointer: usize,
    pub frame_pointer: usize,
    /// Its caller's stack pointer.
    pub end: usize,
}

/// A word on the stack, which stays as it is until a call returns.
#[derive(Clone, Copy)]
pub struct ReturnAddress {
    pub slot: usize,
    pub value: usize,
}

/// An address in the caller's own frame.
#[inline(always)]
pub fn here() -> usize {
    let mark = 0u8;
    std::hint::black_box(&raw const mark).addr()
}

pub fn may_hold(address: usize) -> bool {
    address.wrapping_sub(here()) < DEEPEST
}

/// # Safety
/// It must be an aligned address on this thread's stack.
pub unsafe fn word_at(slot: usize) -> usize {
    // SAFETY: as the caller promised.
    unsafe { std::ptr::with_exposed_provenance::<usize>(slot).read_volatile() }
}

/// Innermost first, from the one that called MPI.
pub fn frames(images: &[Image]) -> Vec<Frame> {
    unsafe extern "C" fn add(context: Context, frames: *mut c_void) -> c_int {
        // SAFETY: the unwinder gives a frame, and `frames` is the list below.
        unsafe {
            let (frames, stack_pointer) =
                (&mut *frames.cast::<Vec<Frame>>(), _Unwind_GetCFA(context));
            frames.last_mut().into_iter().for_each(|callee| callee.end = stack_pointer);
            frames.push(Frame {
                resumes_at: _Unwind_GetIP(context),
                stack_pointer,
                frame_pointer: _Unwind_GetGR(context, FRAME_POINTER),
                end: stack_pointer,
            });
            (frames.len() == 2 * MOST_FRAMES).into()
        }
    }
    let mut frames = Vec::<Frame>::with_capacity(MOST_FRAMES);
    // SAFETY: `add` takes such a list.
    unsafe { _Unwind_Backtrace(add, (&raw mut frames).cast()) };
    let keel = images.iter().find(|image| image.is_keel());
    let is_own = |frame: &&Frame| {
        keel.is_some_and(|keel| keel.holds(frame.resumes_at)) || is_layer(frame.resumes_at)
    };
    frames.iter().skip_while(is_own).take(MOST_FRAMES).copied().collect()
}

impl Frame {
    /// Where its callee keeps the address at which it resumes. It is near the top of that frame,
    /// but on aarch64 at the bottom.
    pub fn return_address(&self) -> Option<ReturnAddress> {
        self.stack_pointer.checked_sub(here()).filter(|&depth| depth < DEEPEST)?;
        let slots = (here().next_multiple_of(8)..self.stack_pointer & !7).step_by(8).rev();
        // SAFETY: it lies between two frames of this thread.
        let slot = slots.take(1024).find(|&slot| unsafe { word_at(slot) } == self.resumes_at)?;
        Some(ReturnAddress { slot, value: self.resumes_at })
    }
}
