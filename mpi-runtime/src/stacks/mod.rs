//! Where in the program an MPI call was made.
//!
//! Noting a call only walks the stack. `native.rs` and `python.rs` make frames of it when a report
//! or a rule needs them, and `format.rs` picks those that a report shows.

mod format;
mod mpi4py;
mod names;
mod native;
mod objects;
mod python;
mod script;

pub use names::demangle;

pub use format::place;
pub(crate) use python::{find_interpreter, is_interpreter};
pub use script::Script;

use mpi_core::report::{Code, Frame, Stack};
use native::Native;
use std::collections::BTreeMap;
use std::sync::Arc;

/// How far up the stack the program's own frames are looked for.
const FRAMES: usize = 256;
/// The most distinct stacks that are remembered. Later ones get no source line.
const STACKS: usize = 1 << 16;

/// How much of a stack is worked out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// Libraries and offsets, for which no file is read. A Rust program's include Keel's own.
    Libraries,
    Lines,
}

/// A stack as it was walked, innermost first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Walk {
    returns: Vec<usize>,
    python: Vec<python::Call>,
    /// A load or store by a script, for which libraries such as numpy only work.
    is_scripts_access: bool,
}

/// The stacks that a process has noted, each under a number above 0.
#[derive(Default)]
pub struct CallSites {
    numbers: BTreeMap<Arc<Walk>, u64>,
    walks: Vec<Arc<Walk>>,
    resolved: BTreeMap<(usize, Depth), Native>,
}

/// The calling thread's stack.
pub fn current() -> Stack {
    let mut sites = CallSites::default();
    let site = sites.note();
    sites.stack(site, Depth::Lines)
}

impl CallSites {
    /// The number of the calling thread's stack, or 0 if there is no room for it.
    pub fn note(&mut self) -> u64 {
        let mut returns = Vec::with_capacity(64);
        backtrace::trace(|frame| {
            returns.push(frame.ip() as usize);
            returns.len() < FRAMES
        });
        self.number(Walk { returns, python: python::calls(FRAMES), is_scripts_access: false })
    }

    /// The same for return addresses, and the text of a [`Script`], that were taken earlier.
    pub fn note_earlier(&mut self, returns: &[usize], script: &str) -> u64 {
        let (python, is_scripts_access) = (script::calls(script), !script.is_empty());
        self.number(Walk { returns: returns.to_vec(), python, is_scripts_access })
    }

    fn number(&mut self, walk: Walk) -> u64 {
        if let Some(&known) = self.numbers.get(&walk) {
            return known;
        } else if self.walks.len() == STACKS {
            return 0;
        }
        let walk = Arc::new(walk);
        self.walks.push(walk.clone());
        *self.numbers.entry(walk).or_insert(self.walks.len() as u64)
    }

    pub fn stack(&mut self, site: u64, depth: Depth) -> Stack {
        let Some(walk) = self.walks.get((site as usize).wrapping_sub(1)) else { return Vec::new() };
        let (mut stack, mut script) = (Stack::new(), walk.python.iter().map(python::Call::frame));
        for &address in &walk.returns {
            let resolve = || native::resolve(address, depth);
            match self.resolved.entry((address, depth)).or_insert_with(resolve) {
                Native::Calls(frames) => stack.extend(frames.iter().cloned()),
                // The script's calls stand where the interpreter's first does.
                Native::Interpreter => stack.extend(&mut script),
                Native::Base => break,
            }
        }
        stack.extend(script);
        if walk.is_scripts_access
            && let Some(own) = stack.iter().position(|it| it.code == Code::Program)
        {
            stack[..own].iter_mut().for_each(|frame| frame.code = Code::Wrapper);
        }
        stack
    }
}

/// The innermost call that does more than pass an MPI call on.
pub fn culprit(stack: &[Frame]) -> Option<&Frame> {
    stack.iter().find(|frame| frame.code != Code::Wrapper)
}
