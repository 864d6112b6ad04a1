//! Keeps the program's output from waiting in a buffer, where the end of the job would lose it.
//!
//! A launcher gives a rank a pipe, for which C and Python buffer whole blocks. A terminal in its
//! place would make programs write other bytes, such as colours.

use crate::images::function;
use std::ffi::{CStr, c_char, c_int, c_void};

/// What a launcher adds to each rank's variables, unless they are set. They act from the start of
/// the process, before this library is loaded.
pub const UNBUFFERED: [(&str, &str); 2] =
    [("PYTHONUNBUFFERED", "1"), ("GFORTRAN_UNBUFFERED_PRECONNECTED", "y")];

const LONGEST_WHOLE_LINE: usize = 1 << 16;

unsafe extern "C" {
    static mut stdin: *mut libc::FILE;
    static mut stdout: *mut libc::FILE;
    fn ftrylockfile(stream: *mut libc::FILE) -> c_int;
    fn funlockfile(stream: *mut libc::FILE);
    fn __fbufsize(stream: *mut libc::FILE) -> usize;
    fn __flbf(stream: *mut libc::FILE) -> c_int;
    fn __fpending(stream: *mut libc::FILE) -> usize;
}

/// Has each line written as it ends. It is called once, as the library is loaded, so a program
/// that calls `setvbuf` itself has the last word.
pub fn buffer_by_line() {
    static mut BUFFER: [c_char; LONGEST_WHOLE_LINE] = [0; LONGEST_WHOLE_LINE];
    // A terminal has its lines already, and `/dev/null` needs none.
    if fabric_trait::descriptor::file_type(1).is_none_or(|it| it == libc::S_IFCHR) {
        return;
    }
    // SAFETY: the C library never frees its standard streams, and only it uses the buffer, which is
    // in a library that is never unloaded.
    unsafe {
        // An unbuffered stream has one byte.
        if libc::fileno(stdout) == 1 && __flbf(stdout) == 0 && __fbufsize(stdout) != 1 {
            libc::setvbuf(stdout, (&raw mut BUFFER).cast(), libc::_IOLBF, LONGEST_WHOLE_LINE);
        }
        // A read of such a stream first shows the prompt. One in use may be locked by a reader.
        if __fbufsize(stdin) == 0 {
            libc::setvbuf(stdin, std::ptr::null_mut(), libc::_IOLBF, 0);
        }
    }
    buffer_python_by_line();
}

/// Python has buffers of its own, and other launchers do not set [`UNBUFFERED`].
fn buffer_python_by_line() {
    const CODE: &CStr = c"try: __import__('sys').__stdout__.reconfigure(line_buffering=True)\n\
                          except Exception: pass";
    type Callback = extern "C" fn(*mut c_void) -> c_int;
    extern "C" fn reconfigure(run: *mut c_void) -> c_int {
        type Run = unsafe extern "C" fn(*const c_char, *mut c_void) -> c_int;
        // SAFETY: it is `PyRun_SimpleStringFlags`, and Python holds its lock in a pending call.
        unsafe {
            std::mem::transmute::<*mut c_void, Run>(run)(CODE.as_ptr(), std::ptr::null_mut())
        };
        0
    }
    type IsReady = unsafe extern "C" fn() -> c_int;
    type Defer = unsafe extern "C" fn(Callback, *mut c_void) -> c_int;
    // SAFETY: these are the signatures in Python's C interface, and neither call needs its lock.
    unsafe {
        if let Some(is_ready) = function::<IsReady>(c"Py_IsInitialized")
            && let Some(defer) = function::<Defer>(c"Py_AddPendingCall")
            && let Some(run) = function(c"PyRun_SimpleStringFlags")
            && is_ready() != 0
        {
            defer(reconfigure, run);
        }
    }
}

/// Writes what C still holds of standard output, unless another thread is using it.
pub fn flush() {
    // SAFETY: the C library never frees `stdout`, and the stream is locked while it is flushed.
    unsafe {
        if ftrylockfile(stdout) == 0 {
            libc::fflush(stdout);
            funlockfile(stdout);
        }
    }
}

/// For a rank that goes to sleep in a wait, from which it may never return.
pub(crate) fn flush_unfinished_line() {
    // SAFETY: the C library never frees `stdout`, and both calls only read it.
    if unsafe { __flbf(stdout) != 0 && __fpending(stdout) > 0 } {
        flush();
    }
}
