//! What hang reports need to know of this process: its host, its threads and its source lines.

use mpi_core::diagnosis::Surroundings;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_void;

use crate::own_code::{is_layer, object_of};
use crate::procfs;

/// How far up the stack the program's own frames are looked for.
const FRAMES: usize = 40;
/// The most distinct stacks that are remembered. Later ones get no source line.
const STACKS: usize = 4096;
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

/// Below this frame lies the simulator's stack, not a rank's.
const COROUTINE_BASE: &str = "stack_init_trampoline";

/// The [`Surroundings`] of a real process. Noting a call site only walks the stack; debug
/// information is not read until a report needs it.
pub struct ThisProcess {
    host: String,
    thread_multiple: bool,
    /// Return addresses, innermost first, and the number that stands for them.
    stacks: RefCell<BTreeMap<Vec<usize>, u64>>,
}

impl ThisProcess {
    pub fn new(host: String, thread_multiple: bool) -> Self {
        Self { host, thread_multiple, stacks: RefCell::default() }
    }
}

impl Surroundings for ThisProcess {
    fn host(&self) -> String {
        self.host.clone()
    }

    fn process(&self) -> Option<u32> {
        Some(std::process::id())
    }

    fn call_site(&self) -> u64 {
        let mut stack = Vec::with_capacity(FRAMES);
        backtrace::trace(|frame| {
            stack.push(frame.ip() as usize);
            stack.len() < FRAMES
        });
        self.site_of(&stack)
    }

    fn site_of(&self, frames: &[usize]) -> u64 {
        let mut stacks = self.stacks.borrow_mut();
        if stacks.len() == STACKS {
            return stacks.get(frames).copied().unwrap_or(0);
        }
        let next = stacks.len() as u64 + 1;
        *stacks.entry(frames.to_vec()).or_insert(next)
    }

    fn locate(&self, call_site: u64) -> Option<String> {
        let stacks = self.stacks.borrow();
        let (stack, _) = stacks.iter().find(|(_, number)| **number == call_site)?;
        // As a shared library Keel's frames are known by address, which spares reading its own
        // debug information. Linked into a Rust program they are known by name.
        let keel = object_of(object_of as *const () as usize);
        // SAFETY: `getauxval` has no preconditions.
        let program = object_of(unsafe { libc::getauxval(libc::AT_PHDR) } as usize);
        let outside = stack.iter().filter(|&&frame| keel == program || object_of(frame) != keel);
        let outside = outside.filter(|&&frame| !is_layer(frame));
        // Nor is the C library's read, or the loader's, whose frames only start or end the thread.
        // SAFETY: as above.
        let loader = unsafe { libc::getauxval(libc::AT_BASE) } as usize;
        let system = [libc::getauxval as *const () as usize, loader].map(object_of);
        let is_systems = |object: Option<usize>| {
            object.is_some() && object != program && system.contains(&object)
        };
        let outside = outside.take_while(|&&frame| !is_systems(object_of(frame)));
        let places = outside.flat_map(|&frame| places(frame));
        let mut places =
            places.take_while(|it| !matches!(it, Place::Function(name) if name == COROUTINE_BASE));
        // Most programs call MPI through a wrapper or a library, so the caller's line says more.
        let call = match places.next()? {
            Place::Line(line) => Some(line),
            Place::Function(name) => Some(format!("in {name}")),
            Place::Unknown => None,
        };
        let caller = places.find_map(|place| match place {
            Place::Line(line) => Some(format!("from {line}")),
            _ => None,
        });
        [call, caller].into_iter().flatten().reduce(|call, caller| format!("{call}, {caller}"))
    }

    fn threads(&self) -> Option<u32> {
        if self.thread_multiple { program_threads() } else { Some(1) }
    }

    fn allow_threads(&mut self) {
        self.thread_multiple = true;
    }
}

/// The kernel's count holds at one instant, whereas a listing may miss threads that come and go.
pub(crate) fn program_threads() -> Option<u32> {
    fabric_trait::own_threads::others(|| Some(procfs::living_threads(&procfs::stat("self").ok()?)))
}

/// The most that is known of where a call was made.
enum Place {
    Line(String),
    Function(String),
    Unknown,
}

/// The program's calls in one frame, innermost first: several where they were inlined, and none if
/// the frame is Keel's own.
fn places(frame: usize) -> Vec<Place> {
    let (mut resolved, mut places) = (false, Vec::new());
    backtrace::resolve(frame as *mut c_void, |symbol| {
        resolved = true;
        let name = symbol.name().map(|name| format!("{name:#}"));
        if name.as_deref().is_some_and(is_own) || is_own_file(symbol) || is_fortran_entry(symbol) {
            return;
        }
        let line = symbol.filename().and_then(|path| path.file_name()).zip(symbol.lineno());
        let line =
            line.map(|(file, line)| Place::Line(format!("{}:{line}", file.to_string_lossy())));
        places.push(line.or(name.map(Place::Function)).unwrap_or(Place::Unknown));
    });
    if resolved { places } else { vec![Place::Unknown] }
}

/// gfortran makes up a `main` that calls the program, and gives it one of the program's lines.
fn is_fortran_entry(symbol: &backtrace::Symbol) -> bool {
    let ending = symbol.filename().and_then(|path| path.extension()?.to_str());
    symbol.name().is_some_and(|name| name.as_bytes() == b"main")
        && ending.is_some_and(|ending| ending.starts_with(['f', 'F']))
}

fn is_own(function: &str) -> bool {
    let path = function.trim_start_matches(['<', '&']).split_once("::");
    // `catch_unwind` leaves a frame with no path.
    function == "__rust_try" || path.is_some_and(|(name, _)| OWN_CRATES.contains(&name))
}

/// With line tables alone, an inlined function has a file but no path in its name.
fn is_own_file(symbol: &backtrace::Symbol) -> bool {
    let Some(file) = symbol.filename().and_then(|path| path.to_str()) else { return false };
    let folders = [
        "mpi-core/src/",
        "mpi-io/src/",
        "mpi-runtime/src/",
        "mpi-rust/src/",
        "mpi-sim/src/",
        "/backtrace-",
        "/corosensei-",
        "/rustc/",
    ];
    file.ends_with(".rs") && folders.iter().any(|folder| file.contains(folder))
}

/// The name that this process was started by, without its folder.
pub fn program() -> String {
    let path = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
