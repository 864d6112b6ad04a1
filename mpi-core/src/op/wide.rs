//! The floating-point types that Rust lacks: C's `long double` and IEEE binary128.

use super::kernels::Number;
use std::arch::asm;
use std::cmp::Ordering;

/// Orders floats that are given as a sign and a magnitude, with `infinity` the largest number.
fn compare(a: (bool, u128), b: (bool, u128), infinity: u128) -> Option<Ordering> {
    let signed = |(is_negative, magnitude): (bool, u128)| {
        (magnitude <= infinity).then(|| magnitude as i128 * if is_negative { -1 } else { 1 })
    };
    Some(signed(a)?.cmp(&signed(b)?))
}

macro_rules! wide_float {
    ($name:ident, $sign:literal, $infinity:expr) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name(u128);

        impl $name {
            fn split(self) -> (bool, u128) {
                (self.0 >> $sign & 1 == 1, self.0 & ((1 << $sign) - 1))
            }

            fn negated(self) -> Self {
                Self(self.0 ^ 1 << $sign)
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.partial_cmp(other) == Some(Ordering::Equal)
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                compare(self.split(), other.split(), $infinity)
            }
        }
    };
}

wide_float!(Quad, 127, 0x7fff << 112);

// The compiler's run-time library has these. They take their operands in vector registers, which
// stable Rust cannot declare, so they are only ever called from assembly.
unsafe extern "C" {
    fn __addtf3();
    fn __multf3();
}

macro_rules! soft_float {
    ($function:ident, $a:expr, $b:expr) => {{
        #[cfg(target_arch = "aarch64")]
        use std::arch::aarch64::uint64x2_t as Vector;
        #[cfg(target_arch = "x86_64")]
        use std::arch::x86_64::__m128i as Vector;
        // SAFETY: vectors are plain bits, and the call follows the C convention for binary128.
        unsafe {
            let [mut a, b] = std::mem::transmute::<[Quad; 2], [Vector; 2]>([$a, $b]);
            let function: unsafe extern "C" fn() = $function;
            #[cfg(target_arch = "x86_64")]
            asm!("call {}", in(reg) function, inout("xmm0") a, in("xmm1") b, clobber_abi("C"));
            #[cfg(target_arch = "aarch64")]
            asm!("blr {}", in(reg) function, inout("v0") a, in("v1") b, clobber_abi("C"));
            std::mem::transmute::<Vector, Quad>(a)
        }
    }};
}

impl Number for Quad {
    fn plus(self, other: Self) -> Self {
        soft_float!(__addtf3, self, other)
    }

    fn minus(self, other: Self) -> Self {
        self.plus(other.negated())
    }

    fn times(self, other: Self) -> Self {
        soft_float!(__multf3, self, other)
    }
}

#[cfg(target_arch = "aarch64")]
pub type Extended = Quad;

#[cfg(target_arch = "x86_64")]
wide_float!(Extended, 79, 0x7fff << 64 | 1 << 63);

#[cfg(target_arch = "x86_64")]
macro_rules! x87 {
    ($instruction:literal, $a:expr, $b:expr) => {{
        let mut result = Extended(0);
        // SAFETY: it reads and writes 10 of each value's 16 bytes, and leaves the x87 stack empty.
        unsafe {
            asm!(
                "fld tbyte ptr [{a}]", "fld tbyte ptr [{b}]", $instruction, "fstp tbyte ptr [{result}]",
                a = in(reg) &$a, b = in(reg) &$b, result = in(reg) &mut result,
                out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                options(nostack),
            );
        }
        result
    }};
}

#[cfg(target_arch = "x86_64")]
impl Number for Extended {
    fn plus(self, other: Self) -> Self {
        x87!("faddp", self, other)
    }

    fn minus(self, other: Self) -> Self {
        self.plus(other.negated())
    }

    fn times(self, other: Self) -> Self {
        x87!("fmulp", self, other)
    }
}
