//! The calls of compiled code at one return address.

use super::{Depth, demangle, mpi4py, python};
use crate::images::Image;
use mpi_core::report::{Code, Frame};
use std::ffi::c_void;

/// Functions of these crates stand between a Rust program and its wait.
const OWN_CRATES: &[&str] = &[
    "backtrace",
    "corosensei",
    "mpi_core",
    "mpi_io",
    "mpi_runtime",
    "mpi_sim",
    "keel",
    "core",
    "alloc",
    "std",
];
/// With line tables alone, an inlined function has a file but no path in its name.
const OWN_FOLDERS: &[&str] = &[
    "mpi-core/src/",
    "mpi-io/src/",
    "mpi-runtime/src/",
    "mpi-rust/src/",
    "mpi-sim/src/",
    "/backtrace-",
    "/corosensei-",
    "/rustc/",
];
/// The languages' own libraries, and those that only give MPI another form.
const WRAPPER_LIBRARIES: &[&str] =
    &["libstdc++.", "libc++.", "libgomp", "libomp.", "libgfortran", "libffi", "libboost_mpi"];
/// The same for code that headers put into the program.
const WRAPPER_HEADERS: &[&str] = &["/usr/include/", "/include/c++/", "/boost/mpi/", "/mpicxx"];
/// Below this frame lies the simulator's stack, not a rank's.
const COROUTINE_BASE: &str = "stack_init_trampoline";

pub(super) enum Native {
    /// Innermost first: several where they were inlined, and none of Keel's or the C library's.
    Calls(Vec<Frame>),
    /// Python's, which stands for the calls of a script.
    Interpreter,
    Base,
}

pub(super) fn resolve(address: usize, depth: Depth) -> Native {
    // As a shared library Keel's frames are known by address, which spares reading its own debug
    // information. Linked into a Rust program they are known by name.
    let object = Image::holding(address).filter(|it| !it.is_keels() && !it.is_systems());
    let Some(object) = object else { return Native::Calls(Vec::new()) };
    if python::is_interpreter(&object) {
        return Native::Interpreter;
    } else if let Some(frame) = mpi4py::frame(&object, address) {
        return Native::Calls(vec![frame]);
    }
    let code = match object.is_executable() {
        true => Code::Program,
        false if WRAPPER_LIBRARIES.iter().any(|name| object.is_named(name)) => Code::Wrapper,
        false => Code::Library,
    };
    let offset = Some(address.wrapping_sub(object.bias) as u64);
    let bare = Frame { library: object.name(), offset, code, ..Frame::default() };
    let (mut symbols, mut frames) = (0, Vec::new());
    if depth == Depth::Lines {
        backtrace::resolve(address as *mut c_void, |symbol| {
            symbols += 1;
            frames.extend(described(symbol, &bare));
        });
    }
    if frames.iter().any(|frame| frame.function.as_deref() == Some(COROUTINE_BASE)) {
        return Native::Base;
    }
    Native::Calls(if symbols == 0 { vec![bare] } else { frames })
}

/// `None` for a function that the user did not write.
fn described(symbol: &backtrace::Symbol, bare: &Frame) -> Option<Frame> {
    let name = symbol.name().map(|name| format!("{name:#}"));
    let file = symbol.filename().map(|path| path.to_string_lossy().into_owned());
    let (function, path) = (name.as_deref().unwrap_or(""), file.as_deref().unwrap_or(""));
    if is_own(function, path) || is_made_up(function, path) {
        return None;
    }
    let is_header = WRAPPER_HEADERS.iter().any(|part| path.contains(part));
    Some(Frame {
        function: name.as_deref().map(demangle),
        source: file.zip(symbol.lineno()),
        code: if is_header { Code::Wrapper } else { bare.code },
        ..bare.clone()
    })
}

/// gfortran makes up a `main` that calls the program, and gives it one of the program's lines.
fn is_made_up(function: &str, file: &str) -> bool {
    let is_fortran = file.rsplit_once('.').is_some_and(|(_, it)| it.starts_with(['f', 'F']));
    function == "_start" || function == "main" && is_fortran
}

fn is_own(function: &str, file: &str) -> bool {
    let path = function.trim_start_matches(['<', '&']).split_once("::");
    // `catch_unwind` leaves a frame with no path.
    function == "__rust_try"
        || path.is_some_and(|(name, _)| OWN_CRATES.contains(&name))
        || file.ends_with(".rs") && OWN_FOLDERS.iter().any(|folder| file.contains(folder))
}
