//! The ways in which a collective's arguments describe one block for each peer.

use crate::abi::*;
use crate::argument::{Array, Blocks, Checked, Data, Integers, natural};
use crate::datatype;
use crate::error::{Result, fail};
use mpi_core::{Buffer, Collective, ErrorClass};
use std::cell::{Cell, RefCell};

pub type TypedBlocks = Blocks<Array<TypeHandle>>;

thread_local! {
/// The lists of earlier calls, emptied, so that a call allocates none.
static SPARE: RefCell<[Vec<Buffer>; 2]> = const { RefCell::new([Vec::new(), Vec::new()]) };
static SPARE_COUNTS: Cell<Vec<usize>> = const { Cell::new(Vec::new()) };
}

#[inline(always)]
fn list(blocks: impl Iterator<Item = Result<Checked>>) -> Result<Vec<Buffer>> {
    let spare = |spare: &RefCell<[Vec<Buffer>; 2]>| {
        let [first, second] = &mut *spare.borrow_mut();
        std::mem::replace(first, std::mem::take(second))
    };
    let mut list = SPARE.try_with(spare).unwrap_or_default();
    for block in blocks {
        // Unlike a push, this makes room first and then writes it in place.
        list.extend(std::iter::once(block?).map(Buffer::from));
    }
    Ok(list)
}

pub fn counts(given: Integers, blocks: usize) -> Result<Vec<usize>> {
    let mut counts = SPARE_COUNTS.try_with(Cell::take).unwrap_or_default();
    counts.clear();
    for count in given.each(blocks)? {
        counts.push(natural(count, ErrorClass::Count, "a count")?);
    }
    Ok(counts)
}

/// Keeps the lists of a collective that has been started.
#[inline(always)]
pub fn recycle(collective: &mut Collective) {
    fn keep(list: &mut Vec<Buffer>) {
        let mut list = std::mem::take(list);
        list.clear();
        // A thread that is ending has no more use for it.
        let _ = SPARE.try_with(|spare| {
            if list.capacity() > 0 {
                let [first, second] = &mut *spare.borrow_mut();
                *second = std::mem::replace(first, list);
            }
        });
    }
    use Collective::*;
    match collective {
        Gatherv { receive: list, .. }
        | Scatterv { send: list, .. }
        | Allgatherv { receive: list, .. }
        | NeighborAllgather { receive: list, .. }
        | Alltoallv { send: None, receive: list } => keep(list),
        Alltoallv { send: Some(send), receive } | NeighborAlltoall { send, receive } => {
            keep(receive);
            keep(send);
        }
        ReduceScatter { counts, .. } => {
            _ = SPARE_COUNTS.try_with(|it| it.set(std::mem::take(counts)))
        }
        _ => {}
    }
}

/// Blocks of `count` elements, end to end, as one buffer.
#[inline(always)]
pub fn together(Data(start, count, datatype): Data, blocks: usize) -> Result<Checked> {
    natural(count, ErrorClass::Count, "the count")?;
    start.checked(count.saturating_mul(blocks as i64), datatype)
}

/// The same, as one buffer each.
pub fn equal(Data(start, count, datatype): Data, blocks: usize) -> Result<Vec<Buffer>> {
    let extent = datatype::committed(datatype)?.extent();
    let at = |index: usize| count.saturating_mul(index as i64);
    list((0..blocks).map(|index| block(Data(start, count, datatype), at(index), extent)))
}

/// The v forms, whose displacements count elements.
pub fn varying(
    Blocks(start, counts, displacements, datatype): Blocks,
    blocks: usize,
) -> Result<Vec<Buffer>> {
    let extent = datatype::committed(datatype)?.extent();
    let places = counts.each(blocks)?.zip(displacements.each(blocks)?);
    list(places.map(|(count, at)| block(Data(start, count, datatype), at, extent)))
}

/// The w forms, whose displacements count bytes.
pub fn typed(
    Blocks(start, counts, displacements, datatypes): TypedBlocks,
    blocks: usize,
) -> Result<Vec<Buffer>> {
    let places = counts.each(blocks)?.zip(displacements.each(blocks)?);
    let each = |((count, at), datatype)| block(Data(start, count, datatype), at, 1);
    list(places.zip(datatypes.cells(blocks)?.iter().map(|it| it.get())).map(each))
}

/// Programs give `MPI_DATATYPE_NULL` for the ranks that they have nothing for.
#[inline(always)]
fn block(Data(start, count, datatype): Data, at: i64, unit: isize) -> Result<Checked> {
    natural(count, ErrorClass::Count, "a count")?;
    if count == 0 {
        return Ok(Checked::default());
    }
    let Some(bytes) = (at as isize).checked_mul(unit) else {
        return fail!(Arg, "the displacement {at} does not fit an address");
    };
    // A displacement may hide a null pointer from the fast path.
    if start.pointer().is_null() {
        start.offset(bytes).slow_path(count, datatype)?;
    }
    start.offset(bytes).checked(count, datatype)
}
