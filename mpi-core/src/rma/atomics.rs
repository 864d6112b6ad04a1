//! Accumulates and compare-and-swaps, on the processor that carries them out. That is the origin's
//! where the target is mapped, and otherwise the target's.

use super::Rma;
use super::origin::Access;
use super::window::WindowId;
use crate::datatype::{Basic, Buffer, Datatype, Family};
use crate::error::{Result, bail};
use crate::op::{FloatMode, Kernel, Operation, accumulate};
use fabric_trait::Fabric;

/// How often a word that another rank holds is tried. That outlasts a short access of a rank that
/// runs, and one that does not run is not waited for here.
const ATTEMPTS: u32 = 256;
/// The losses that a seed adds come to an end, as its faults do. Each costs a target a tick, and a rank
/// that polls its own part a message that takes no time.
const MOST_SEEDED_LOSSES: u64 = 64;
/// The longest type that compare-and-swap takes.
const WIDEST: usize = 16;

impl<F: Fabric> Rma<'_, F> {
    /// Repeats `attempt` for a moment.
    #[inline(always)]
    pub(super) fn contend<T>(&mut self, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
        let one_in = self.p2p.config().lost_contentions;
        if one_in > 0 {
            fabric_trait::hint::unlikely();
            self.state.contentions += 1;
            let (attempts, one_in) = (self.state.contentions, u64::from(one_in.max(2)));
            if attempts.is_multiple_of(one_in) && attempts / one_in <= MOST_SEEDED_LOSSES {
                self.p2p.journal_mut().counters.lost_contentions += 1;
                return None;
            }
        }
        for _ in 0..ATTEMPTS {
            if let won @ Some(_) = attempt() {
                return won;
            }
            std::hint::spin_loop();
        }
        self.p2p.journal_mut().counters.lost_contentions += 1;
        None
    }

    /// Carries out an atomic access to `place`, unless it has to go to the `target` as a message.
    #[inline(always)]
    pub(super) fn update_here(
        &mut self,
        id: WindowId,
        (target, datatype): (u32, &Datatype),
        place: &Buffer,
        access: &Access,
    ) -> Result<bool> {
        let peer = &self.window(id).peers[target as usize];
        // Those of one origin take effect in order.
        let Some(control) = peer.control().filter(|_| peer.is_settled()) else { return Ok(false) };
        let has_written = match access {
            Access::Accumulate { data, operation, result } => {
                let basic = element(*operation, data, datatype)?;
                let kernel = operation.kernel(basic)?;
                let Some(_updating) = self.contend(|| control.try_update()) else {
                    return Ok(false);
                };
                match result {
                    None => update((kernel, basic), data, place),
                    Some(result) => self.fetch_and_update((kernel, basic), [data, place, result]),
                }
                *operation != Operation::NoOp
            }
            Access::CompareAndSwap { data, compare, result } => {
                check_swap(data, compare, datatype)?;
                let Some(_updating) = self.contend(|| control.try_update()) else {
                    return Ok(false);
                };
                let mut before = [0; WIDEST];
                let is_swapped = compare_and_swap(data, compare, place, &mut before);
                result.unpack(0, &before[..place.len()]);
                is_swapped
            }
            Access::Put(_) | Access::Get(_) => return Ok(false),
        };
        if has_written {
            self.p2p.journal_mut().note_work(place.len());
        }
        Ok(true)
    }

    /// Programs give one variable as both `data` and `result`, so that is written last.
    #[inline(always)]
    fn fetch_and_update(&mut self, how: (Kernel, Basic), [data, place, result]: [&Buffer; 3]) {
        if let Some(before) = [0; WIDEST].get_mut(..place.len()) {
            place.pack(0, before);
            update(how, data, place);
            return result.unpack(0, before);
        }
        self.fetch_and_update_in_segments(how, [data, &place.clone(), result]);
    }

    #[inline(never)]
    fn fetch_and_update_in_segments(
        &mut self,
        how: (Kernel, Basic),
        [data, place, result]: [&Buffer; 3],
    ) {
        let (segment, before) = (self.p2p.config().segment(), &mut self.state.spare);
        for offset in (0..place.len()).step_by(segment) {
            let part = place.clipped(offset, segment);
            before.resize(part.len(), 0);
            part.pack(0, before);
            update(how, &data.clipped(offset, segment), &part);
            result.unpack(offset, before);
        }
    }
}

#[inline(always)]
fn update((kernel, basic): (Kernel, Basic), data: &Buffer, place: &Buffer) {
    match basic.family() {
        Family::Integer | Family::Byte => accumulate(kernel, data, place),
        _ => FloatMode::without_traps_here(|| accumulate(kernel, data, place)),
    }
}

/// `before`, which is zeros, gets what `place` held. Returns whether that was `expected`.
#[inline(always)]
pub(super) fn compare_and_swap(
    new: &Buffer,
    expected: &Buffer,
    place: &Buffer,
    before: &mut [u8; WIDEST],
) -> bool {
    let (len, mut wanted) = (place.len().min(expected.len()).min(WIDEST), [0; WIDEST]);
    place.pack(0, &mut before[..len]);
    expected.pack(0, &mut wanted[..len]);
    // By words, as they were stored.
    let word =
        |bytes: &[u8; WIDEST], at: usize| bytemuck::pod_read_unaligned::<u64>(&bytes[at..at + 8]);
    let is_equal = word(before, 0) == word(&wanted, 0) && word(before, 8) == word(&wanted, 8);
    if is_equal {
        new.copy_to(place);
    }
    is_equal
}

#[inline(always)]
pub(super) fn check_swap(data: &Buffer, compare: &Buffer, target: &Datatype) -> Result<()> {
    let family = target.as_basic().map(Basic::family);
    let is_whole = [data, compare].iter().all(|it| it.len() == target.size());
    if !is_whole || !matches!(family, Some(Family::Integer | Family::Logical | Family::Byte)) {
        bail!(Type, "compare-and-swap takes one predefined integer, logical or byte");
    }
    Ok(())
}

/// The predefined type that an accumulate works on.
#[inline(always)]
pub(super) fn element(operation: Operation, data: &Buffer, target: &Datatype) -> Result<Basic> {
    if matches!(operation, Operation::Replace | Operation::NoOp) {
        return Ok(Basic::Byte);
    }
    let origin = data.datatype().element();
    match target.element() {
        Some(basic) if origin == Some(basic) => Ok(basic),
        basic => element_among_aliases(basic, data),
    }
}

/// Two names for one type are as good as one.
#[inline(never)]
fn element_among_aliases(target: Option<Basic>, data: &Buffer) -> Result<Basic> {
    let form = |basic: Basic| (basic.scalar(), basic.size());
    let origin = data.datatype().element().map(form);
    let Some(basic) = target.filter(|&basic| data.is_empty() || origin == Some(form(basic))) else {
        bail!(Type, "an accumulate's datatypes must be made of one and the same predefined type");
    };
    Ok(basic)
}
