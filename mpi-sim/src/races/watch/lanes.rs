//! Whether the program uses every element of a vector that it loads.
//!
//! A compiler may load whole vectors to pick some elements from them, and it picks with shuffles.

use super::code::{Code, Flow, MOST_FOLLOWED, Taint, flow};
use super::instruction::Decoded;
use yaxpeax_x86::long_mode::{Opcode, Operand, RegSpec};

/// Whether each element of its result comes from the same element of its operands.
#[rustfmt::skip]
fn keeps_lanes(Decoded(instruction, _): &Decoded, width: u8) -> bool {
    use Opcode::*;
    let is_narrower = |at| {
        matches!(instruction.operand(at), Operand::Register { reg } if reg.width() != width)
    };
    instruction.prefixes.evex().is_none_or(|evex| evex.mask_reg() == 0)
        && !(0..instruction.operand_count()).any(is_narrower)
        && matches!(
            instruction.opcode(),
            MOVUPS | MOVUPD | MOVAPS | MOVAPD | MOVDQU | MOVDQA
            | VMOVUPS | VMOVUPD | VMOVAPS | VMOVAPD | VMOVDQU | VMOVDQA
            | VMOVDQU32 | VMOVDQU64 | VMOVDQA32 | VMOVDQA64
            | ADDPS | SUBPS | MULPS | DIVPS | MINPS | MAXPS
            | ADDPD | SUBPD | MULPD | DIVPD | MINPD | MAXPD
            | VADDPS | VSUBPS | VMULPS | VDIVPS | VMINPS | VMAXPS
            | VADDPD | VSUBPD | VMULPD | VDIVPD | VMINPD | VMAXPD
            | VFMADD132PS | VFMADD213PS | VFMADD231PS | VFMADD132PD | VFMADD213PD | VFMADD231PD
            | PADDD | PADDQ | PSUBD | PSUBQ | PMULLD | PSLLD | PSLLQ
            | VPADDD | VPADDQ | VPSUBD | VPSUBQ | VPMULLD | VPSLLD | VPSLLQ
        )
}

/// A slot in the frame, from which any part may be loaded again.
fn is_spill(place: &Operand) -> bool {
    matches!(place, Operand::Disp { base, .. } | Operand::MemDeref { base }
        if [RegSpec::rsp(), RegSpec::rbp()].contains(base))
}

/// It does if what is computed from the load at `start` is stored, or carried round its loop, with
/// every element in its lane. `None` in doubt.
pub(super) fn are_all_used(start: usize, width: u8) -> Option<bool> {
    let (code, mut address, mut taint) = (Code::around(start)?, start, Taint::default());
    for step in 0..MOST_FOLLOWED {
        let decoded = code.at(address)?;
        if taint.follow(&decoded, step == 0) {
            keeps_lanes(&decoded, width).then_some(())?;
            if decoded.0.operand(0).is_memory() {
                return Some(!is_spill(&decoded.0.operand(0)));
            }
        }
        address = match flow(&decoded) {
            Flow::Next => decoded.1,
            Flow::Branch(target) if target <= start => target,
            _ => return None,
        };
        if address == start {
            return Some(true);
        }
    }
    None
}
