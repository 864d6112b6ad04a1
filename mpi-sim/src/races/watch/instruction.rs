//! The bytes that a trapped instruction reads or writes.

use super::code::{Code, Flow, flow};
use super::objects::{self, Owner};
use crate::races::act::Effect;
use libc::*;
use std::arch::asm;
use std::ops::Range;
use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::{InstDecoder, Instruction, Opcode, Operand as Form, RegSpec};

pub(super) const LONGEST: usize = 15;
const DIRECTION_FLAG: usize = 1 << 10;
/// The longest load that a compiler makes of one value.
const SCALAR: usize = 8;
/// A string function's first load is this near its start.
const PROLOGUE: usize = 64;
/// In the order of their numbers.
const REGISTERS: [c_int; 16] = [
    REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
    REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
];

unsafe extern "C" {
    fn _Unwind_FindEnclosingFunction(address: usize) -> usize;
}

/// Those of the thread that trapped.
pub(super) struct Registers<'a>(pub &'a mut mcontext_t);

#[derive(Clone)]
pub(super) struct Operand {
    pub bytes: Range<usize>,
    pub effect: Effect,
    /// See [`crate::races::act::Reader`].
    pub least: u8,
}

/// An instruction, and the address of the next.
pub(super) struct Decoded(pub Instruction, pub usize);

impl Registers<'_> {
    pub fn get(&self, register: c_int) -> usize {
        self.0.gregs[register as usize] as usize
    }

    pub fn set(&mut self, register: c_int, value: usize) {
        self.0.gregs[register as usize] = value as i64;
    }
}

/// # Safety
/// The instruction must be readable, as far as it lies within `room` bytes.
pub(super) unsafe fn decode(address: usize, room: usize) -> Option<Decoded> {
    // The bytes after an instruction may be on a page that is not there.
    let on_page = (address | 0xfff) + 1 - address;
    let instruction = [on_page, LONGEST].into_iter().find_map(|len| {
        // SAFETY: the caller's promise. The next page is read only if the instruction reaches it.
        let bytes = unsafe { std::slice::from_raw_parts(address as _, len.min(room).min(LONGEST)) };
        InstDecoder::default().decode_slice(bytes).ok()
    })?;
    Some(Decoded(instruction, address + instruction.len().to_const() as usize))
}

/// Whether the function at `entry` is `function`, or branches into it at its start. Without ERMS,
/// the C library's copy does so for all but a few lengths.
fn is_part_of(function: usize, entry: usize) -> bool {
    let branches_into = |code: Code| {
        let instructions = std::iter::successors(code.at(entry), |last| code.at(last.1));
        instructions.take_while(|it| it.1 - entry <= PROLOGUE && !matches!(flow(it), Flow::Leaves)).any(|it| {
            // SAFETY: it only looks the address up, as one that a call would return to.
            matches!(flow(&it), Flow::Branch(to) if function == unsafe { _Unwind_FindEnclosingFunction(to + 1) })
        })
    };
    function == entry || Code::around(entry).is_some_and(branches_into)
}

impl Decoded {
    fn width(&self) -> Option<usize> {
        self.0.mem_size()?.bytes_size().map(usize::from)
    }

    /// The address of its operand in memory, and whether a mask picks from that.
    fn address(&self, registers: &Registers) -> Option<(usize, bool)> {
        let value = |register: RegSpec| match register.width() {
            _ if register == RegSpec::rip() => Some(self.1),
            8 => Some(registers.get(*REGISTERS.get(usize::from(register.num()))?)),
            _ => None,
        };
        let forms = || (0..self.0.operand_count()).map(|at| self.0.operand(at));
        let form = forms().find(Form::is_memory)?;
        let (base, index, disp) = match form {
            Form::AbsoluteU32 { addr } => (None, None, addr as i32),
            Form::MemDeref { base } | Form::MemDerefMasked { base, .. } => (Some(base), None, 0),
            Form::Disp { base, disp } | Form::DispMasked { base, disp, .. } => {
                (Some(base), None, disp)
            }
            Form::MemIndexScale { index, scale } => (None, Some((index, scale)), 0),
            Form::MemIndexScaleDisp { index, scale, disp } => (None, Some((index, scale)), disp),
            Form::MemBaseIndexScale { base, index, scale } => (Some(base), Some((index, scale)), 0),
            Form::MemBaseIndexScaleDisp { base, index, scale, disp } => {
                (Some(base), Some((index, scale)), disp)
            }
            _ => return None,
        };
        let base = base.map_or(Some(0), value)?;
        let index =
            index.map_or(Some(0), |(it, scale)| Some(value(it)?.wrapping_mul(scale.into())))?;
        let is_masked = self.0.prefixes.evex().is_some_and(|evex| evex.mask_reg() != 0)
            || matches!(
                self.0.opcode(),
                Opcode::VMASKMOVPS | Opcode::VMASKMOVPD | Opcode::VPMASKMOVD | Opcode::VPMASKMOVQ
            );
        Some((base.wrapping_add(index).wrapping_add_signed(disp as isize), is_masked))
    }

    /// The bytes that a `movs` or `stos` has yet to write, if it goes upwards.
    fn string(&self, registers: &Registers) -> Option<usize> {
        let is_string = matches!(self.0.opcode(), Opcode::MOVS | Opcode::STOS);
        let count = if self.0.prefixes.rep_any() { registers.get(REG_RCX) } else { 1 };
        let len = self.width()?.checked_mul(count)?;
        (is_string && registers.get(REG_EFL) & DIRECTION_FLAG == 0).then_some(len)
    }

    /// What it accesses, given that it has faulted at `fault` while it `writes` or not.
    pub fn operands(
        &self,
        registers: &Registers,
        fault: usize,
        writes: bool,
    ) -> [Option<Operand>; 2] {
        let at = |start: usize, len, effect| {
            Some(Operand { bytes: start..start.saturating_add(len), effect, least: 0 })
        };
        if let Some(len) = self.string(registers) {
            let source = at(registers.get(REG_RSI), len, Effect::Read);
            let source = source.filter(|_| self.0.opcode() == Opcode::MOVS);
            return [source, at(registers.get(REG_RDI), len, Effect::Write)];
        }
        let effect = if writes { Effect::Write } else { Effect::Read };
        let is_libc = objects::owner(self.1) == Owner::Libc;
        let explicit = self.address(registers).zip(self.width());
        let explicit = explicit.filter(|&((start, _), width)| fault.wrapping_sub(start) < width);
        let uses_stack =
            matches!(self.0.opcode(), Opcode::PUSH | Opcode::POP | Opcode::CALL | Opcode::RETURN);
        let operand = match explicit {
            Some(((start, false), width)) if width > SCALAR && !writes && !is_libc => {
                at(start, width, effect).map(|it| Operand { least: width as u8, ..it })
            }
            Some(((start, false), width)) => at(start, width, effect),
            // The C library's masks pick the first bytes.
            Some(((start, true), _)) if is_libc => at(start, 1, effect),
            None if uses_stack => at(fault, 1, effect),
            _ => at(fault, 1, Effect::Glance),
        };
        [operand, None]
    }

    /// The C library's string functions read whole vectors around their operands. So only a copy's
    /// loads count in full, and otherwise the first byte of an argument. Every page must be open.
    pub fn discount(&self, registers: &Registers, operand: Operand) -> Operand {
        if operand.effect != Effect::Read || self.string(registers).is_some() {
            return operand;
        }
        // SAFETY: it only looks the address up.
        let function = unsafe { _Unwind_FindEnclosingFunction(self.1) };
        let start = operand.bytes.start;
        let copies = [memmove as *const (), memcpy as *const ()];
        if copies.iter().any(|entry| is_part_of(function, entry.addr())) {
            operand
        } else if self.1.wrapping_sub(function) <= PROLOGUE
            && [REG_RDI, REG_RSI].iter().any(|&argument| registers.get(argument) == start)
        {
            Operand { bytes: start..start + 1, ..operand }
        } else {
            Operand { effect: Effect::Glance, ..operand }
        }
    }

    /// Whether it would trap once for each element if it were single-stepped.
    pub fn is_repeated(&self, registers: &Registers) -> bool {
        self.0.prefixes.rep_any() && self.string(registers).is_some()
    }

    /// Carries out one that [is repeated](Self::is_repeated). Every page must be open.
    pub fn carry_out(&self, registers: &mut Registers) {
        let (Some(len), Some(width)) = (self.string(registers), self.width()) else { return };
        let [to, from, value] = [REG_RDI, REG_RSI, REG_RAX].map(|it| registers.get(it));
        macro_rules! repeat {
            ($instruction:literal, $count:expr) => {
                // SAFETY: it is what the program is doing.
                unsafe {
                    asm!($instruction, inout("rcx") $count => _, inout("rdi") to => _,
                        inout("rsi") from => _, in("rax") value)
                }
            };
        }
        match (self.0.opcode(), width) {
            (Opcode::MOVS, _) => {
                repeat!("rep movsb", len);
                registers.set(REG_RSI, from + len);
            }
            (_, 1) => repeat!("rep stosb", len),
            (_, 2) => repeat!("rep stosw", len / 2),
            (_, 4) => repeat!("rep stosd", len / 4),
            _ => repeat!("rep stosq", len / 8),
        }
        registers.set(REG_RDI, to + len);
        registers.set(REG_RCX, 0);
        registers.set(REG_RIP, self.1);
    }
}
