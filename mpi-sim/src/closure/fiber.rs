//! One thread of one rank, as a coroutine.

use crate::rank::turn::Pause;
use corosensei::stack::{DefaultStack, Stack, StackPointer};
use corosensei::{Coroutine, CoroutineResult, Yielder};
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Only the pages that a rank touches take memory.
const STACK_BYTES: usize = 1 << 20;
const SPARE_STACKS: usize = 64;
/// How often a program may catch the unwinding that ends it.
const MOST_UNWINDINGS: u32 = 64;
const STUCK: &str = "A rank cannot be unwound, so the process aborts. A destructor must not call \
                     Keel while `std::thread::panicking()`.";

pub(super) type Panic = Box<dyn Any + Send>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Resumption {
    Run,
    Unwind,
}

/// What a fiber is unwound with when its job has ended.
struct JobEnded;

thread_local! {
    /// The way out of the fiber that is running.
    static YIELDER: Cell<*const Yielder<Resumption, Pause>> = const { Cell::new(std::ptr::null()) };
    /// The report of the job whose fibers are being unwound.
    pub(super) static ENDING: Cell<Option<String>> = const { Cell::new(None) };
    static STACKS: RefCell<Vec<Staggered>> = const { RefCell::new(Vec::new()) };
}

/// Stacks start at different places in their pages, or all would share a few sets of the cache.
struct Staggered(DefaultStack);

// SAFETY: it is the same stack with the same guard page, less some aligned bytes of its first page.
unsafe impl Stack for Staggered {
    fn base(&self) -> StackPointer {
        let base = self.0.base().get();
        StackPointer::new(base - (base >> 12) % 4 * 1024).expect("the stack lies below it")
    }

    fn limit(&self) -> StackPointer {
        self.0.limit()
    }
}

/// Dropping it unwinds it, or aborts the process if it will not be unwound.
pub(super) struct Fiber<'a> {
    coroutine: Option<Coroutine<Resumption, Pause, Result<(), Panic>, Staggered>>,
    borrows: PhantomData<&'a ()>,
}

impl<'a> Fiber<'a> {
    pub fn new(body: impl FnOnce() + 'a) -> io::Result<Self> {
        let spare = STACKS.with_borrow_mut(Vec::pop);
        let stack = spare.map_or_else(|| DefaultStack::new(STACK_BYTES).map(Staggered), Ok)?;
        let enter = move |yielder: &Yielder<Resumption, Pause>, _| {
            YIELDER.set(yielder);
            catch_unwind(AssertUnwindSafe(body))
        };
        // SAFETY: the coroutine is only resumed through this value, which cannot outlive `'a`.
        let coroutine = unsafe { Coroutine::with_stack_unchecked(stack, enter) };
        Ok(Self { coroutine: Some(coroutine), borrows: PhantomData })
    }

    /// Runs it until it pauses or ends. It must not have ended.
    #[inline(always)]
    pub fn resume(&mut self) -> CoroutineResult<Pause, Result<(), Panic>> {
        self.resume_with(Resumption::Run)
    }

    #[inline(always)]
    fn resume_with(&mut self, resumption: Resumption) -> CoroutineResult<Pause, Result<(), Panic>> {
        let outer = YIELDER.get();
        let result = self.coroutine.as_mut().expect("it is only taken on drop").resume(resumption);
        YIELDER.set(outer);
        result
    }

    fn is_suspended(&self) -> bool {
        self.coroutine.as_ref().is_some_and(|it| it.started() && !it.done())
    }
}

impl Drop for Fiber<'_> {
    fn drop(&mut self) {
        for _ in 0..MOST_UNWINDINGS {
            if !self.is_suspended() {
                break;
            }
            self.resume_with(Resumption::Unwind);
        }
        if self.is_suspended() {
            // Leaking it would free what it borrows while scoped threads of its own still run.
            let ending = ENDING.take().unwrap_or_default();
            // Past a test harness's capture, which would be lost.
            let _ = writeln!(io::stderr(), "{ending}\n  {STUCK}");
            std::process::abort();
        }
        match self.coroutine.take() {
            Some(coroutine) if coroutine.done() => STACKS.with_borrow_mut(|stacks| {
                stacks.extend((stacks.len() < SPARE_STACKS).then(|| coroutine.into_stack()));
            }),
            _ => {}
        }
    }
}

/// Suspends the fiber that is running.
#[inline(always)]
pub(super) fn pause(pause: Pause) {
    let yielder = YIELDER.get();
    // SAFETY: it is null, or the running fiber's, which lives as long as that fiber runs.
    let Some(fiber) = (unsafe { yielder.as_ref() }) else {
        panic!("a simulated rank called MPI from a real thread; use `concurrently` for threads");
    };
    let resumption = fiber.suspend(pause);
    YIELDER.set(yielder);
    if resumption == Resumption::Unwind && !std::thread::panicking() {
        resume_unwind(Box::new(JobEnded));
    }
}
