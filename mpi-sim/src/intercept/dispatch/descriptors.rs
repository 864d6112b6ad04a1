//! Reads, writes, polls and file locks, which must not block the one thread that runs.

use super::Control;
use super::calls::{Call, Fate};
use super::clocks::{duration, nanoseconds, split};
use super::kernel::{self, failure, give, given, into};
use super::outside::MILLISECOND;
use super::threads::Wait;
use crate::rank::turn::NEVER;
use libc::*;

const RANDOM_DEVICES: [dev_t; 2] = [makedev(1, 8), makedev(1, 9)];

fn facts_of(file: usize) -> Option<stat> {
    // SAFETY: zeros are a valid `stat`, which the call fills in.
    unsafe {
        let mut facts: stat = std::mem::zeroed();
        (kernel::syscall(SYS_fstat, [file, into(&mut facts)]) == 0).then_some(facts)
    }
}

pub(super) type Identity = (dev_t, ino_t);

fn identity(facts: stat) -> Identity {
    (facts.st_dev, facts.st_ino)
}

/// The files of standard output and standard error.
pub(super) fn outputs() -> [Option<Identity>; 2] {
    [STDOUT_FILENO, STDERR_FILENO].map(|file| facts_of(file as usize).map(identity))
}

fn socket_option<T: Default>(file: usize, name: c_int) -> T {
    let (mut value, mut len) = (T::default(), size_of::<T>() as socklen_t);
    let arguments = [file, SOL_SOCKET as usize, name as usize, into(&mut value), into(&mut len)];
    // SAFETY: there is room for `len` bytes, and the options that are asked for are numbers.
    unsafe { kernel::syscall(SYS_getsockopt, arguments) };
    value
}

fn is_ready(file: usize, events: c_short) -> bool {
    let mut entry = pollfd { fd: file as c_int, events, revents: 0 };
    // SAFETY: it is one entry.
    unsafe { kernel::syscall(SYS_poll, [into(&mut entry), 1, 0]) != 0 }
}

/// Whether a read or write could wait for another thread or process.
fn may_block(call: &Call, facts: &stat) -> bool {
    let flags = match call.number {
        SYS_recvfrom | SYS_sendto => call.arguments[3],
        SYS_recvmsg | SYS_sendmsg => call.arguments[2],
        _ => 0,
    };
    // SAFETY: it takes no pointer.
    let mode = || unsafe { kernel::syscall(SYS_fcntl, [call.arguments[0], F_GETFL as usize]) };
    !matches!(facts.st_mode & S_IFMT, S_IFREG | S_IFDIR | S_IFBLK)
        && flags as c_int & MSG_DONTWAIT == 0
        && mode() as c_int & O_NONBLOCK == 0
}

impl Control {
    pub(super) fn note_socket(&self, file: usize) -> Fate {
        match socket_option(file, SO_DOMAIN) {
            AF_INET | AF_INET6 if socket_option::<c_int>(file, SO_TYPE) == SOCK_STREAM => {
                self.admit_real_time("the program uses the real network")
            }
            _ => self.pass_and_stir(),
        }
    }

    /// For a call that may end another thread's wait.
    pub(super) fn pass_and_stir(&self) -> Fate {
        self.count_call();
        self.stir_callers()
    }

    /// Returns [`Fate::Passes`] once `call` would not block.
    fn await_descriptor(&self, call: &Call, events: c_short) -> Fate {
        let file = call.arguments[0];
        let (name, limit) =
            if events == POLLIN { ("read", SO_RCVTIMEO) } else { ("write", SO_SNDTIMEO) };
        let limit = nanoseconds(socket_option(file, limit), 1000).filter(|limit| *limit > 0);
        let until = self.deadline_in(limit.unwrap_or(NEVER));
        let look = || is_ready(file, events).then_some(Fate::Passes);
        match self.await_outside(name, call.mask, until, limit.is_none(), look) {
            Fate::DONE => Fate::fails(EAGAIN),
            fate => fate,
        }
    }

    /// A named pipe's writer waits for a reader. A reader waits only once it reads.
    pub(super) fn open(&self, call: Call) -> Fate {
        let [folder, path, flags, ..] = call.arguments;
        // SAFETY: rule 3, and zeros are a valid `stat`, which the call fills in.
        let is_pipe = || unsafe {
            let mut facts: stat = std::mem::zeroed();
            kernel::syscall(SYS_newfstatat, [folder, path, into(&mut facts), 0]) == 0
                && facts.st_mode & S_IFMT == S_IFIFO
        };
        self.count_call();
        if flags as c_int & (O_NONBLOCK | O_RDWR | O_PATH) != 0 || !is_pipe() {
            return Fate::Passes;
        }
        let look = || {
            let file = call.with(2, flags | O_NONBLOCK as usize).make();
            // SAFETY: it takes no pointer, and only fails for a result that is no descriptor.
            unsafe { kernel::syscall(SYS_fcntl, [file as usize, F_SETFL as usize, flags]) };
            (file != failure(ENXIO)).then_some(Fate::Returns(file))
        };
        self.stir_callers();
        self.await_outside("open", call.mask, NEVER, true, look)
    }

    pub(super) fn read(&self, call: Call) -> Fate {
        let Some(facts) = facts_of(call.arguments[0]) else { return Fate::Passes };
        if facts.st_mode & S_IFMT == S_IFCHR && RANDOM_DEVICES.contains(&facts.st_rdev) {
            return self.read_random(call);
        }
        let is_empty = call.number == SYS_read && call.arguments[2] == 0;
        match may_block(&call, &facts) && !is_empty {
            true => match self.await_descriptor(&call, POLLIN) {
                Fate::Passes => self.stir_callers(),
                fate => fate,
            },
            false => self.pass_and_stir(),
        }
    }

    fn stir_callers(&self) -> Fate {
        self.threads.stir(|wait| matches!(wait, Wait::Call(_)));
        Fate::Passes
    }

    pub(super) fn write(&self, call: Call) -> Fate {
        let [file, address, len, ..] = call.arguments;
        // Where the output goes differs between a search and a replay, and must change nothing.
        let facts = facts_of(file);
        if facts.is_some_and(|facts| self.outputs.get().contains(&Some(identity(facts)))) {
            return Fate::Returns(call.make());
        } else if !facts.is_some_and(|facts| may_block(&call, &facts)) {
            return self.pass_and_stir();
        }
        // There is always room for one piece where there is any. A datagram cannot be cut.
        let is_stream = matches!(call.number, SYS_write | SYS_sendto)
            && matches!(socket_option(file, SO_TYPE), 0 | SOCK_STREAM);
        let mut done = 0;
        loop {
            let piece = call.with(1, address + done).with(2, len.wrapping_sub(done).min(PIPE_BUF));
            let fate = self.await_descriptor(&call, POLLOUT);
            self.stir_callers();
            match if fate == Fate::Passes && is_stream { Fate::Returns(piece.make()) } else { fate }
            {
                Fate::Returns(written @ 1..) => done += written as usize,
                fate if done == 0 => return fate,
                _ => return Fate::Returns(done as isize),
            }
            if done >= len {
                return Fate::Returns(done as isize);
            }
        }
    }

    pub(super) fn poll(&self, call: Call) -> Fate {
        let (arguments, zero) = (call.arguments, [0_u64; 2]);
        let millis = |at: usize| {
            Some(u64::try_from(arguments[at] as c_int).map_or(NEVER, |it| it * MILLISECOND))
        };
        let micros = || given(arguments[4]).map_or(Some(NEVER), |time| nanoseconds(time, 1000));
        let mut at_once = zero;
        let at_once = into(&mut at_once);
        // The time limit, the call that only looks, the mask, and how many descriptors it has.
        let (time, look, set, count) = match call.number {
            SYS_poll => (millis(2), call.with(2, 0), 0, arguments[1]),
            SYS_ppoll => (
                duration(arguments[2]),
                call.with(2, at_once).with(3, 0),
                arguments[3],
                arguments[1],
            ),
            SYS_select => (micros(), call.with(4, at_once), 0, arguments[0]),
            SYS_pselect6 => {
                let set = given(arguments[5]).unwrap_or(0);
                (duration(arguments[4]), call.with(4, at_once).with(5, 0), set, arguments[0])
            }
            SYS_epoll_wait => (millis(3), call.with(3, 0), 0, 1),
            SYS_epoll_pwait => (millis(3), call.with(3, 0).with(4, 0), arguments[4], 1),
            _ => (duration(arguments[3]), call.with(3, at_once).with(4, 0), arguments[4], 1),
        };
        let Some(time) = time else { return Fate::fails(EINVAL) };
        let selects = matches!(call.number, SYS_select | SYS_pselect6);
        let count = count as c_int as usize;
        if selects && count > FD_SETSIZE {
            return Fate::Passes;
        }
        // A look empties the sets, so each puts back those that were given.
        let words = if selects { count.div_ceil(64) } else { 0 };
        let places = || {
            let sets = arguments[1..4].iter().filter(|set| **set != 0);
            sets.flat_map(|set| (0..words).map(move |word| set + word * 8))
        };
        let mut sets = [0_u64; 3 * FD_SETSIZE / 64];
        places().zip(&mut sets).for_each(|(place, word)| *word = given(place).unwrap_or(0));
        let look = || {
            places().zip(sets).for_each(|(place, word)| give(place, word));
            Some(look.make()).filter(|result| *result != 0).map(Fate::Returns)
        };
        let until = self.deadline_in(time);
        let fate = self.under_mask(&call, set, |mask| match count {
            0 => self.sleep(mask, until),
            _ => self.await_outside("poll", mask, until, false, look),
        });
        if call.number == SYS_select && until != NEVER {
            give(arguments[4], split(until.saturating_sub(self.spend(0)), 1000));
        }
        fate
    }

    pub(super) fn lock_file(&self, call: Call) -> Fate {
        let how = call.arguments[1] as c_int;
        let how = match (call.number, how) {
            (SYS_flock, LOCK_SH | LOCK_EX) => how | LOCK_NB,
            (SYS_fcntl, F_SETLKW) => F_SETLK,
            (SYS_fcntl, F_OFD_SETLKW) => F_OFD_SETLK,
            _ => return self.pass_and_stir(),
        };
        let is_held = |result: &isize| [EAGAIN, EACCES].map(failure).contains(result);
        let look = || Some(call.with(1, how as usize).make()).filter(|it| !is_held(it));
        self.stir_callers();
        self.await_outside("a file's lock", call.mask, NEVER, true, || look().map(Fate::Returns))
    }
}
