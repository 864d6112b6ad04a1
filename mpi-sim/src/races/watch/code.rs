//! Follows the program's machine code, and a value through it.

use super::instruction::{self, Decoded};
use super::objects;
use std::ops::Range;
use yaxpeax_x86::long_mode::{Opcode, Operand, RegSpec};

/// How far a value is followed.
pub(super) const MOST_FOLLOWED: usize = 48;

pub(super) enum Flow {
    Next,
    Call,
    Branch(usize),
    Jump(usize),
    /// It returns, passes on to another library, or crashes.
    Leaves,
    Unknown,
}

/// A segment of code.
pub(super) struct Code(pub Range<usize>);

/// Where a value, or anything computed from it, is.
#[derive(Default)]
pub(super) struct Taint {
    pub registers: u64,
    pub flags: bool,
    pub memory: Vec<Operand>,
}

impl Code {
    pub fn around(address: usize) -> Option<Self> {
        objects::code_around(address).map(Self)
    }

    pub fn at(&self, address: usize) -> Option<Decoded> {
        let room = self.0.contains(&address).then(|| self.0.end - address)?;
        // SAFETY: the segment is loaded, and can be read.
        unsafe { instruction::decode(address, room) }
    }
}

pub(super) fn flow(Decoded(instruction, next): &Decoded) -> Flow {
    let first = (instruction.operand_count() > 0).then(|| instruction.operand(0));
    let target = match first {
        Some(Operand::ImmediateI8 { imm }) => Some(next.wrapping_add_signed(imm.into())),
        Some(Operand::ImmediateI32 { imm }) => Some(next.wrapping_add_signed(imm as isize)),
        _ => None,
    };
    let is_import = matches!(first, Some(Operand::Disp { base, .. }) if base == RegSpec::rip());
    match instruction.opcode() {
        Opcode::CALL => Flow::Call,
        Opcode::JMP if is_import => Flow::Leaves,
        Opcode::JMP => target.map_or(Flow::Unknown, Flow::Jump),
        Opcode::RETURN | Opcode::HLT | Opcode::UD2 | Opcode::INT => Flow::Leaves,
        opcode if opcode.is_jcc() => target.map_or(Flow::Unknown, Flow::Branch),
        _ => Flow::Next,
    }
}

impl Taint {
    fn bit(operand: &Operand) -> u64 {
        match operand {
            Operand::Register { reg } if reg.width() > 8 => 1 << (16 + reg.num()),
            Operand::Register { reg } => 1 << reg.num(),
            _ => 0,
        }
    }

    fn has(&self, operand: &Operand) -> bool {
        self.registers & Self::bit(operand) != 0 || self.memory.contains(operand)
    }

    /// Returns whether the instruction reads the value from an operand.
    pub fn follow(&mut self, Decoded(instruction, _): &Decoded, is_source: bool) -> bool {
        let behavior = instruction.behavior();
        let operands = (0..instruction.operand_count())
            .filter_map(|at| Some((instruction.operand(at), behavior.operand_access(at)?)));
        // The decoder has a move read its destination.
        let is_move = matches!(
            instruction.opcode(),
            Opcode::MOV
                | Opcode::MOVSD
                | Opcode::MOVSS
                | Opcode::MOVZX
                | Opcode::MOVSX
                | Opcode::MOVSXD
        );
        let mut sources = operands.clone().skip(is_move.into());
        let is_zeroing = matches!(instruction.opcode(), Opcode::XOR | Opcode::PXOR)
            && instruction.operand(0) == instruction.operand(1);
        let reads =
            is_source || !is_zeroing && sources.any(|(it, how)| how.is_read() && self.has(&it));
        let flags = behavior.flags_access();
        let is_tainted = reads || self.flags && flags.is_some_and(|it| it.is_read());
        for (operand, _) in operands.filter(|(_, how)| how.is_write()) {
            self.registers &= !Self::bit(&operand);
            self.memory.retain(|it| *it != operand);
            if is_tainted {
                self.registers |= Self::bit(&operand);
                self.memory.extend(operand.is_memory().then_some(operand));
            }
        }
        if flags.is_some_and(|it| it.is_write()) {
            self.flags = is_tainted;
        }
        reads
    }
}
