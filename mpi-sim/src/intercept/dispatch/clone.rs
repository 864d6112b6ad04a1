//! The beginnings and ends of threads, and children: `clone`, `fork`, `exec` and `exit`.

use super::calls::{Call, Fate};
use super::kernel::{self, Birth, Context};
use super::threads::{Thread, Wait};
use super::{CONTROL, Control, Stage};
use libc::{CLONE_THREAD, CLONE_VFORK, CLONE_VM, REG_RAX, REG_RCX, REG_RIP, REG_RSP, SIGCHLD};

const RED_ZONE: usize = 128;

impl Control {
    pub(super) fn clone_task(&self, call: Call, context: &mut Context) -> Fate {
        let bare = |flags: i32| Call {
            number: libc::SYS_clone,
            arguments: [flags as usize, 0, 0, 0, 0, 0],
            ..call
        };
        let call = match call.number {
            libc::SYS_fork => bare(SIGCHLD),
            libc::SYS_vfork => bare(SIGCHLD | CLONE_VFORK),
            _ => call,
        };
        let [flags, stack, ..] = call.arguments;
        if flags & CLONE_THREAD as usize != 0 && stack != 0 {
            return self.make_thread(call, context);
        }
        self.outside.note_fork();
        // A child would inherit the trap, and keep it even in another program.
        self.allow_time_stamps(true);
        // On its parent's stacks a child would wreck this handler's frame, so it gets a copy.
        let result = match stack {
            0 => call.with(0, flags & !CLONE_VM as usize).make(),
            _ => clone_onto_stack(call, context, None),
        };
        if result == 0 {
            self.stage.set(Stage::Off);
            self.ticks.forget();
            self.give_back_signals();
        } else {
            self.allow_time_stamps(false);
        }
        Fate::Returns(result)
    }

    fn make_thread(&self, call: Call, context: &mut Context) -> Fate {
        let Some(thread) = self.threads.make(0) else { return Fate::fails(libc::ENOMEM) };
        let task = clone_onto_stack(call, context, Some(thread));
        if task < 0 {
            self.threads.all.borrow_mut().pop();
            free(thread);
            return Fate::Returns(task);
        }
        thread.task.set(task as i32);
        self.prepare_for_threads();
        if !self.is_keels() {
            self.point(true);
        }
        Fate::Returns(task)
    }

    /// Sets up what a lone thread does without.
    pub(super) fn prepare_for_threads(&self) {
        self.survey_objects();
        self.trap_time_stamps();
        self.ticks.start();
    }

    pub(super) fn end_thread(&self, call: Call) -> Fate {
        if self.threads.count() == 1 {
            self.stand_aside();
            return Fate::Passes;
        }
        let me = self.threads.running();
        self.watched.set(None);
        self.threads.all.borrow_mut().retain(|thread| thread.number != me.number);
        self.threads.ended.set(Some(me));
        // If none is ready, any can serve the job.
        let next = self.pick(me).unwrap_or_else(|| self.threads.all.borrow()[0]);
        self.hand_over(next);
        Fate::Returns(call.make())
    }

    /// Waits until the kernel is done with `thread`, and wakes those that the kernel would have.
    pub(super) fn bury(&self, thread: &'static Thread) {
        let (process, task) = (kernel::process_id(), thread.task.get());
        // The first thread stays, as a zombie, for as long as the process does.
        let lives = || match task as usize == process {
            true => !crate::guest::tasks::is_zombie(task),
            // SAFETY: signal 0 is not sent.
            false => unsafe { kernel::syscall(libc::SYS_tgkill, [process, task as usize]) == 0 },
        };
        // Nothing holds up a thread that is in `exit`, but a debugger that has yet to hear of it.
        while lives() {
            std::thread::yield_now();
        }
        self.threads.stir(|wait| {
            matches!(wait, Wait::Futex { value, .. } if value & libc::FUTEX_TID_MASK == task as u32)
        });
        free(thread);
    }

    pub(super) fn prepare_exec(&self) -> Fate {
        self.stand_aside();
        self.allow_time_stamps(true);
        self.ticks.suspend();
        // The call needs the program's memory, and the thread's own mask.
        self.watched.set(None);
        Fate::Passes
    }

    /// For the first call after one that failed.
    pub(super) fn recover_from_exec(&self) {
        if self.ticks.end_suspension() {
            self.allow_time_stamps(false);
        }
    }

    /// A search's copy of the process inherits neither the trap nor the timer.
    pub(super) fn follow_fork(&self) {
        let task = kernel::task_id();
        if self.threads.running().task.replace(task) != task {
            kernel::trap_this_thread(&CONTROL.traps);
            self.ticks.forget();
        }
    }
}

fn free(thread: &'static Thread) {
    // SAFETY: `Threads::make` leaked it, and it is in no list any more.
    drop(unsafe { Box::from_raw(std::ptr::from_ref(thread).cast_mut()) });
}

/// Returns only in the parent.
fn clone_onto_stack(call: Call, context: &Context, thread: Option<&'static Thread>) -> isize {
    let stack = call.arguments[1];
    let mut registers: [i64; 16] = std::array::from_fn(|at| context.get(at as i32) as i64);
    registers[REG_RAX as usize] = 0;
    registers[REG_RCX as usize] = context.get(REG_RIP) as i64;
    registers[REG_RSP as usize] = stack as i64;
    let birth =
        ((stack - RED_ZONE - size_of::<Birth>()) & !(align_of::<Birth>() - 1)) as *mut Birth;
    // SAFETY: a handler's context has the floating-point state, and the place is on the child's
    // new stack (rule 3). The child goes on as it would have without the trap.
    unsafe {
        let floats = &*context.0.uc_mcontext.fpregs;
        let (mxcsr, control_word, mask) = (floats.mxcsr, floats.cwd, call.mask);
        birth.write(Birth { registers, begin, mxcsr, control_word, mask, thread });
        kernel::keel_clone(call.number, &call.arguments, birth.expose_provenance())
    }
}

/// A child's first steps. The C library has yet to set a thread up, so it uses none of that.
extern "C" fn begin(birth: &Birth) {
    if let Some(me) = birth.thread {
        me.stack.install();
        CONTROL.enter(me);
    }
    kernel::swap_mask(birth.mask);
}
