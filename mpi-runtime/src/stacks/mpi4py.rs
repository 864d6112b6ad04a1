//! mpi4py's name for a call, which is often not that of the MPI function it waits in.
//!
//! Distributions strip the module's symbols. But Python finds each method through a `PyMethodDef`
//! in the module's data, which starts with its name and its function.

use crate::images::Image;
use libc::{PF_R, PF_W, PT_LOAD};
use mpi_core::report::{Code, Frame};
use std::ffi::c_void;

pub(super) const LIBRARY: &str = "mpi4py";
const WORD: usize = size_of::<usize>();
const LONGEST_NAME: usize = 64;

unsafe extern "C" {
    fn _Unwind_FindEnclosingFunction(return_address: *mut c_void) -> *mut c_void;
}

/// `None` if `object` is not mpi4py's. Only the frame of a method has a function.
pub(super) fn frame(object: &Image, address: usize) -> Option<Frame> {
    object.loaded_as().contains("/mpi4py/MPI.").then(|| Frame {
        library: LIBRARY.to_owned(),
        offset: Some(address.wrapping_sub(object.bias) as u64),
        function: method(object, address),
        source: None,
        code: Code::Wrapper,
    })
}

fn method(object: &Image, address: usize) -> Option<String> {
    // SAFETY: it only looks the address up in the unwinder's tables.
    let function = unsafe { _Unwind_FindEnclosingFunction(address as *mut c_void) } as usize;
    let mut places =
        object.segments(PT_LOAD, PF_R | PF_W).filter(|_| function != 0).flat_map(|data| {
            (data.start.next_multiple_of(WORD)..data.end.saturating_sub(2 * WORD)).step_by(WORD)
        });
    places.find_map(|place| {
        // SAFETY: it lies in the module's data, and Python never unloads a module. A word that
        // another thread changes meanwhile is no part of a method's definition.
        let [name, pointer] = unsafe { (place as *const [usize; 2]).read_volatile() };
        identifier(object, (pointer == function).then_some(name)?)
    })
}

/// The C string at `start`, if there is one and it could be a method's name.
fn identifier(object: &Image, start: usize) -> Option<String> {
    let end = object.segments(PT_LOAD, PF_R).find(|it| it.contains(&start))?.end;
    // SAFETY: each byte lies in a segment that can be read.
    let bytes = (start..end).map(|at| unsafe { (at as *const u8).read_volatile() });
    let name: String = bytes.take(LONGEST_NAME).take_while(|&it| it != 0).map(char::from).collect();
    let is_name =
        !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    is_name.then_some(name)
}
