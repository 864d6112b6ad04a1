//! How a thread's processor rounds, and what it does with denormals.
//!
//! Any thread may do an operation's arithmetic, so the mode is taken when the operation starts and
//! put in force around the arithmetic.

/// The bits of the floating-point control registers that change results. 0 is IEEE's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub(crate) struct FloatMode(u8);

impl FloatMode {
    #[inline]
    pub fn of_this_thread() -> Self {
        Self(Control::read().mode())
    }

    /// Runs Keel's own arithmetic in this mode. No exception traps, since the thread may be one
    /// that takes no signal. `work` must be opaque to the compiler, which assumes the default mode.
    #[inline]
    pub fn without_traps(self, work: impl FnOnce()) {
        let now = Control::read();
        now.with_mode(self.0).masked().run(now, work)
    }

    /// The same in the calling thread's own mode.
    #[inline]
    pub fn without_traps_here(work: impl FnOnce()) {
        let now = Control::read();
        now.masked().run(now, work)
    }

    /// The same for a user's function, which traps as the thread that runs it has asked.
    pub fn with_traps(self, work: impl FnOnce()) {
        let now = Control::read();
        now.with_mode(self.0).run(now, work)
    }
}

/// Runs `work` in IEEE's default mode and with no traps, whatever the thread has set or inherited.
pub fn in_default_float_mode(work: impl FnOnce()) {
    FloatMode::default().without_traps(work)
}

impl Control {
    #[inline]
    fn run(self, now: Self, work: impl FnOnce()) {
        let _restored_on_drop = (self != now).then(|| self.enter());
        work()
    }
}

use registers::Control;

#[cfg(target_arch = "x86_64")]
mod registers {
    use std::arch::asm;

    /// Where MXCSR has its rounding and flush-to-zero (13 to 15), and denormals-are-zero (6).
    const SSE_MODE: u32 = 0xe040;
    const SSE_MASKS: u32 = 0x1f80;
    /// Where the x87's control word has its precision and rounding.
    const X87_MODE: u16 = 0x0f00;
    const X87_EXTENDED_PRECISION: u16 = 0x0300;
    const X87_MASKS: u16 = 0x003f;

    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Control {
        sse: u32,
        x87: u16,
    }

    /// The x87's flags are kept too: one that was raised while masked would trap once unmasked.
    pub struct Saved {
        sse: u32,
        x87: [u32; 7],
    }

    impl Control {
        #[inline]
        pub fn read() -> Self {
            let (mut sse, mut x87) = (0, 0);
            // SAFETY: each instruction stores a register in a variable of its width.
            unsafe {
                asm!("stmxcsr [{}]", in(reg) &raw mut sse, options(nostack, preserves_flags));
                asm!("fnstcw [{}]", in(reg) &raw mut x87, options(nostack, preserves_flags));
            }
            Self { sse, x87 }
        }

        #[inline]
        pub fn mode(self) -> u8 {
            let sse = self.sse >> 13 & 7 | (self.sse >> 6 & 1) << 3;
            let x87 = ((self.x87 & X87_MODE) ^ X87_EXTENDED_PRECISION) >> 8;
            sse as u8 | (x87 as u8) << 4
        }

        #[inline]
        pub fn with_mode(self, mode: u8) -> Self {
            let sse = u32::from(mode & 7) << 13 | u32::from(mode >> 3 & 1) << 6;
            let x87 = u16::from(mode >> 4) << 8 ^ X87_EXTENDED_PRECISION;
            Self { sse: self.sse & !SSE_MODE | sse, x87: self.x87 & !X87_MODE | x87 }
        }

        #[inline]
        pub fn masked(self) -> Self {
            Self { sse: self.sse | SSE_MASKS, x87: self.x87 | X87_MASKS }
        }

        #[cold]
        pub fn enter(self) -> Saved {
            let mut saved = Saved { sse: Self::read().sse, x87: [0; 7] };
            // SAFETY: the environment takes 28 bytes, and no reserved bit has been changed.
            unsafe {
                asm!(
                    "fnstenv [{}]",
                    "fldcw [{}]",
                    "ldmxcsr [{}]",
                    in(reg) &raw mut saved.x87,
                    in(reg) &raw const self.x87,
                    in(reg) &raw const self.sse,
                    options(nostack),
                );
            }
            saved
        }
    }

    impl Drop for Saved {
        fn drop(&mut self) {
            // SAFETY: both are what this thread had, and the x87's stack is empty now as then.
            unsafe {
                asm!(
                    "fldenv [{}]",
                    "ldmxcsr [{}]",
                    in(reg) &raw const self.x87,
                    in(reg) &raw const self.sse,
                    options(nostack),
                );
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod registers {
    use std::arch::asm;

    /// Where FPCR has AHP, DN, FZ and RMode (22 to 26), FZ16 (19), and AH and FIZ (0 and 1).
    const MODE: u64 = 0x07c8_0003;
    const TRAPS: u64 = 0x9f00;

    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Control(u64);

    pub struct Saved(Control);

    impl Control {
        #[inline]
        pub fn read() -> Self {
            let fpcr;
            // SAFETY: it only reads a register.
            unsafe { asm!("mrs {}, fpcr", out(reg) fpcr, options(nostack, preserves_flags)) };
            Self(fpcr)
        }

        #[inline]
        pub fn mode(self) -> u8 {
            ((self.0 >> 22 & 0x1f) << 3 | (self.0 >> 19 & 1) << 2 | self.0 & 3) as u8
        }

        #[inline]
        pub fn with_mode(self, mode: u8) -> Self {
            let mode = u64::from(mode);
            Self(self.0 & !MODE | (mode >> 3) << 22 | (mode >> 2 & 1) << 19 | mode & 3)
        }

        #[inline]
        pub fn masked(self) -> Self {
            Self(self.0 & !TRAPS)
        }

        #[cold]
        pub fn enter(self) -> Saved {
            let saved = Saved(Self::read());
            self.write();
            saved
        }

        fn write(self) {
            // SAFETY: no reserved bit has been changed.
            unsafe { asm!("msr fpcr, {}", in(reg) self.0, options(nostack)) };
        }
    }

    impl Drop for Saved {
        fn drop(&mut self) {
            self.0.write();
        }
    }
}
