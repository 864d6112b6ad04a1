//! The little that a probe must know of an x86-64 instruction.

use super::kernel::{self, Context, from, into};
use fabric_sim::mix;
use libc::*;

const LONGEST: usize = 15;
/// The general registers, in the order of their encoding.
const REGISTERS: [c_int; 16] = [
    REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
    REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind<T = u64> {
    /// It enters the kernel, or would see or lose the flag by which it is stepped.
    Unsteppable,
    Pause,
    Branches,
    /// It changes this word of memory without the word passing through a register.
    Updates(T),
    Other,
}

/// The instruction that the thread is about to carry out.
pub(super) fn kind(context: &Context) -> Kind {
    let (address, mut code) = (context.get(REG_RIP), [0; LONGEST]);
    peek(address, &mut code);
    // SAFETY: it has no preconditions, and its result is the base of `fs`.
    let thread = unsafe { pthread_self() } as usize;
    match decode(&code, address, thread, |number| context.get(REGISTERS[number])) {
        Some(Kind::Updates((address, len))) => {
            let mut word = [0; 8];
            peek(address, &mut word[..len]);
            Kind::Updates(u64::from_le_bytes(word))
        }
        Some(Kind::Pause) => Kind::Pause,
        Some(Kind::Branches) => Kind::Branches,
        Some(Kind::Other) => Kind::Other,
        Some(Kind::Unsteppable) | None => Kind::Unsteppable,
    }
}

pub(super) fn hash_of_registers(context: &Context) -> u64 {
    let general = mix(0, REGISTERS.map(|register| context.get(register) as u64));
    // SAFETY: a handler's context has the floating-point state, in which the x87 and the vector
    // registers follow a heading of 32 bytes.
    mix(general, unsafe { context.0.uc_mcontext.fpregs.byte_add(32).cast::<[u64; 48]>().read() })
}

/// Reads as much as is mapped: the instruction may be about to fault.
fn peek(address: usize, bytes: &mut [u8]) {
    const PAGE: usize = 4096;
    let (len, here) = (bytes.len(), bytes.first_mut().map_or(0, into));
    let first = len.min(PAGE - address % PAGE);
    let there = [address, first, address.wrapping_add(first), len - first];
    let arguments = [kernel::process_id(), from(&[here, len]), 1, from(&there), 2];
    // SAFETY: it writes at most the bytes that are lent.
    unsafe { kernel::syscall(SYS_process_vm_readv, arguments) };
}

/// An update comes with its operand's address and length.
fn decode(
    code: &[u8],
    address: usize,
    thread: usize,
    register: impl Fn(usize) -> usize,
) -> Option<Kind<(usize, usize)>> {
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let (prefixes, rest) = code.split_at(code.iter().take_while(is_prefix).count());
    let rex = prefixes.last().filter(|byte| **byte & 0xf0 == 0x40).map_or(0, |it| *it as usize);
    let len = match (rex & 8, prefixes.contains(&0x66)) {
        (0, true) => 2,
        (0, false) => 4,
        _ => 8,
    };
    let immediate = match *rest {
        [0x0f, 0x05 | 0x34, ..] | [0x9c | 0x9d | 0xcc | 0xcd | 0xcf | 0xf1, ..] => {
            return Some(Kind::Unsteppable);
        }
        [0x90, ..] if prefixes.contains(&0xf3) => return Some(Kind::Pause),
        [0x70..=0x7f, ..] | [0x0f, 0x80..=0x8f, ..] => return Some(Kind::Branches),
        // Arithmetic into memory, shifts, negation, increment and decrement.
        [operation @ ..0x38, ..] if operation & 7 < 2 => 0,
        [0xd0..=0xd3, ..] => 0,
        [0xf6 | 0xf7, 0x10..=0x1f | 0x50..=0x5f | 0x90..=0x9f, ..] => 0,
        [0xfe | 0xff, mode, ..] if mode >> 3 & 7 < 2 => 0,
        [0x80 | 0x83 | 0xc0 | 0xc1, ..] => 1,
        [0x81, ..] => len.min(4),
        _ => return Some(Kind::Other),
    };
    let (&[operation, mode], mut rest) = rest.split_first_chunk()?;
    let (form, mut base) = (mode >> 6, usize::from(mode & 7));
    if form == 3 {
        return Some(Kind::Other);
    }
    let (mut sum, has_index) = (if prefixes.contains(&0x64) { thread } else { 0 }, base == 4);
    if has_index {
        let scaled = usize::from(*rest.split_off_first()?);
        let index = scaled >> 3 & 7 | (rex & 2) << 2;
        sum = sum.wrapping_add(if index == 4 { 0 } else { register(index) << (scaled >> 6) });
        base = scaled & 7;
    }
    let has_base = (form, base) != (0, 5);
    let offset = match form {
        1 => isize::from(*rest.split_off_first()? as i8),
        0 if has_base => 0,
        _ => i32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) as isize,
    };
    let base = match (has_base, has_index) {
        (true, _) => register(base | (rex & 1) << 3),
        (false, true) => 0,
        (false, false) => address.wrapping_add(code.len() - rest.len() + immediate),
    };
    let len = if operation & 1 == 0 { 1 } else { len };
    Some(Kind::Updates((sum.wrapping_add(base).wrapping_add_signed(offset), len)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(code: &[u8]) -> Option<Kind<(usize, usize)>> {
        decode(code, 0x9000, 0x7000, |number| 0x100 * number)
    }

    #[test]
    fn the_operand_of_an_update_in_place_is_found() {
        let cases: [(&[u8], _); 5] = [
            (&[0x83, 0x45, 0xfc, 0x01], (0x4fc, 4)), // addl $1, -4(%rbp)
            (&[0xf0, 0x48, 0x83, 0x05, 0x10, 0, 0, 0, 0x01], (0x9019, 8)), // lock addq $1, 16(%rip)
            (&[0x4b, 0xff, 0x44, 0xc8, 0x08], (0x5008, 8)), // incq 8(%r8,%r9,8)
            (&[0x64, 0xfe, 0x04, 0x25, 0xf0, 0xff, 0xff, 0xff], (0x6ff0, 1)), // incb %fs:-16
            (&[0x66, 0x29, 0x04, 0x24], (0x400, 2)), // sub %ax, (%rsp)
        ];
        for (code, operand) in cases {
            assert_eq!(decoded(code), Some(Kind::Updates(operand)), "{code:x?}");
        }
        assert_eq!(decoded(&[0x83, 0xc0, 0x01]), Some(Kind::Other));
        assert_eq!(decoded(&[0xf3, 0x90]), Some(Kind::Pause));
        assert_eq!(decoded(&[0x0f, 0x05]), Some(Kind::Unsteppable));
    }

    #[test]
    fn any_bytes_decode_to_a_word_at_most() {
        for seed in 0..200_000 {
            let code = [mix(seed, [0]), mix(seed, [1])].map(u64::to_le_bytes).concat();
            if let Some(Kind::Updates((_, len))) = decoded(&code[..seed as usize % (LONGEST + 1)]) {
                assert!(len <= 8);
            }
        }
    }
}
