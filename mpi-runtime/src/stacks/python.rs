//! The calling thread's frames in CPython 3.9 to 3.14, read as `faulthandler` does.
//!
//! mpi4py lets go of the interpreter's lock around a wait, and to take it while the engine is held
//! could deadlock. None is needed: a thread's own frames cannot change while it is inside MPI or a
//! trap, and they keep their code and its names alive. Nothing is written, not even a reference count.

use crate::images::{Image, address_of, function};
use mpi_core::report::{Code, Frame};
use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

/// The most characters of a file's or a function's name.
const LONGEST: isize = 4096;
/// Where any object has its type.
const TYPE: usize = 8;
/// Frames with an owner from this on are the interpreter's own, and run no code of the program's.
const OWNED_BY_INTERPRETER: u8 = 3;
/// Since 3.14 a frame's reference to its code has flags in these bits.
const TAGS: usize = 3;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Call {
    pub file: String,
    pub function: String,
    pub line: u32,
}

/// A string of the interpreter's, which lives until the thread runs on.
pub(super) struct Name<'a>(&'a Interpreter, usize);

/// Offsets in one version's structures, which its patch releases keep.
struct Layout {
    /// The pointers that lead from a thread's state to its innermost frame.
    innermost: &'static [usize],
    previous: usize,
    code: usize,
    owner: Option<usize>,
    file: usize,
    function: usize,
}

const fn layout(minor: u32) -> Option<Layout> {
    let (innermost, previous, code, owner): (&[usize], _, _, _) = match minor {
        9 | 10 => (&[24], 24, 32, None),
        11 => (&[56, 8], 48, 32, Some(69)),
        12 => (&[56, 0], 8, 0, Some(70)),
        13 => (&[72], 8, 0, Some(70)),
        14 => (&[72], 8, 0, Some(74)),
        _ => return None,
    };
    let (file, function) = if minor < 11 { (104, 112) } else { (112, 128) };
    Some(Layout { innermost, previous, code, owner, file, function })
}

/// In 3.11, a frame's pointer to its last instruction, and the start of a code's instructions.
const INSTRUCTIONS: (usize, usize) = (56, 184);

enum Lines {
    OfFrame(unsafe extern "C" fn(usize) -> c_int),
    OfCode(unsafe extern "C" fn(usize, c_int) -> c_int),
}

/// Functions that only read, and what their results mean.
pub(super) struct Interpreter {
    layout: Layout,
    code_type: usize,
    is_initialised: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> usize,
    length: unsafe extern "C" fn(usize) -> isize,
    character: unsafe extern "C" fn(usize, isize) -> u32,
    lines: Lines,
}

/// # Safety
/// There is a `T` at this place.
unsafe fn read<T>(object: usize, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { ((object + offset) as *const T).read() }
}

/// Whether this is Python's executable or its library.
pub(crate) fn is_interpreter(object: &Image) -> bool {
    let is_named_so = ["python", "libpython"].iter().any(|name| object.name().starts_with(name));
    let Some(runtime) = found().runtime else { return false };
    is_named_so || !object.is_executable() && object.holds(runtime)
}

/// Innermost first. There are none in another language, or once the interpreter has ended.
pub(super) fn calls(most: usize) -> Vec<Call> {
    let call = |(line, names): (u32, [Name; 2])| {
        let [file, function] = names.map(|name| name.chars().collect());
        Call { file, function, line }
    };
    interpreter().map_or_else(Vec::new, |it| it.calls(most).map(call).collect())
}

pub(super) fn interpreter() -> Option<&'static Interpreter> {
    found().interpreter.as_ref()
}

struct Found {
    runtime: Option<usize>,
    interpreter: Option<Interpreter>,
}

fn found() -> &'static Found {
    static FOUND: OnceLock<Found> = OnceLock::new();
    FOUND.get_or_init(|| {
        let runtime = address_of(c"_PyRuntime");
        Found { runtime, interpreter: runtime.and_then(|_| Interpreter::find()) }
    })
}

/// To be called before the engine is first held. The search takes the loader's lock, under which
/// another thread's `dlopen` may run a constructor that calls MPI.
pub(crate) fn find_interpreter() {
    found();
}

impl Interpreter {
    fn find() -> Option<Self> {
        // Builds that are free-threaded, or trace references, have other layouts.
        let others = [c"_Py_DecRefShared", c"PyModule_Create2TraceRefs"];
        if others.into_iter().any(|name| address_of(name).is_some()) {
            return None;
        }
        // SAFETY: these are the functions' types in Python's headers, with pointers as numbers, and
        // the version is a C string that may be asked for at any time.
        unsafe {
            let version: unsafe extern "C" fn() -> *const c_char = function(c"Py_GetVersion")?;
            let version = CStr::from_ptr(version()).to_str().ok()?;
            let minor = version.strip_prefix("3.")?.split('.').next()?.parse().ok()?;
            Some(Self {
                layout: layout(minor)?,
                code_type: address_of(c"PyCode_Type")?,
                is_initialised: function(c"Py_IsInitialized")?,
                thread_state: function(c"PyGILState_GetThisThreadState")?,
                length: function(c"PyUnicode_GetLength")?,
                character: function(c"PyUnicode_ReadChar")?,
                lines: match minor {
                    ..11 => Lines::OfFrame(function(c"PyFrame_GetLineNumber")?),
                    11 => Lines::OfCode(function(c"PyCode_Addr2Line")?),
                    _ => Lines::OfFrame(function(c"PyUnstable_InterpreterFrame_GetLine")?),
                },
            })
        }
    }

    /// The line, file and function of each.
    pub fn calls(&self, most: usize) -> impl Iterator<Item = (u32, [Name<'_>; 2])> {
        // SAFETY: both may be called at any time, and by a thread that Python does not know.
        let state = unsafe { if (self.is_initialised)() != 0 { (self.thread_state)() } else { 0 } };
        let follow = |object: usize, offset: usize| {
            // SAFETY: this thread's state and frames are alive, and have a pointer at each offset.
            Some(unsafe { read::<usize>(object, offset) }).filter(|&it| it != 0)
        };
        let mut path = self.layout.innermost.iter();
        let state = Some(state).filter(|&it| it != 0);
        let innermost = state.and_then(|state| path.try_fold(state, |it, &at| follow(it, at)));
        let frames = std::iter::successors(innermost, move |&it| follow(it, self.layout.previous));
        // SAFETY: each is a frame of this thread's.
        frames.take(most).filter_map(|frame| unsafe { self.call(frame) })
    }

    /// # Safety
    /// `frame` is one that the calling thread runs.
    unsafe fn call(&self, frame: usize) -> Option<(u32, [Name<'_>; 2])> {
        let layout = &self.layout;
        // SAFETY: the layout is this version's, and the code is read only if its type is right.
        unsafe {
            if layout.owner.is_some_and(|at| read::<u8>(frame, at) >= OWNED_BY_INTERPRETER) {
                return None;
            }
            let code = read::<usize>(frame, layout.code) & !TAGS;
            (code != 0 && read::<usize>(code, TYPE) == self.code_type).then_some(())?;
            let line = match self.lines {
                Lines::OfFrame(line) => line(frame),
                Lines::OfCode(line) => {
                    let last = read::<usize>(frame, INSTRUCTIONS.0);
                    line(code, last.wrapping_sub(code + INSTRUCTIONS.1) as c_int)
                }
            };
            let names = [layout.file, layout.function].map(|at| Name(self, read(code, at)));
            Some((line.try_into().ok()?, names))
        }
    }
}

impl Name<'_> {
    pub fn chars(&self) -> impl Iterator<Item = char> {
        let &Self(Interpreter { length, character, .. }, text) = self;
        // SAFETY: it is a string that a running frame keeps alive.
        let len = unsafe { length(text) }.min(LONGEST);
        // SAFETY: the same, and each index is within it.
        let numbers = (0..len).map(move |at| unsafe { character(text, at) });
        numbers.map(|it| char::from_u32(it).unwrap_or(char::REPLACEMENT_CHARACTER))
    }
}

impl Call {
    pub fn frame(&self) -> Frame {
        let folders = ["/site-packages/", "/dist-packages/"];
        let installed = folders.iter().find_map(|folder| self.file.rsplit_once(folder));
        let package = installed.and_then(|(_, path)| path.split(['/', '.']).next());
        let is_pythons = self.file.starts_with("<frozen ")
            || ["/lib/python3.", "/lib64/python3."].iter().any(|it| self.file.contains(it));
        let (library, code) = match package {
            Some("mpi4py") => ("mpi4py", Code::Wrapper),
            Some(package) => (package, Code::Library),
            None if is_pythons => ("python", Code::Wrapper),
            None => ("__main__", Code::Program),
        };
        Frame {
            library: library.to_owned(),
            offset: None,
            function: Some(self.function.clone()),
            source: Some((self.file.clone(), self.line)),
            code,
        }
    }
}
