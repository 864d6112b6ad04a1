//! The ways in which a collective's arguments describe one block for each peer.

use crate::abi::*;
use crate::argument::{Address, Array, Blocks, Checked, Data, Integers, natural};
use crate::datatype;
use crate::error::{Result, fail};
use mpi_core::{Buffer, Collective, ErrorClass};
use std::cell::Cell;

pub type TypedBlocks = Blocks<Array<TypeHandle>>;

thread_local! {
    /// The lists of earlier calls, emptied, so that a call allocates none.
    static SPARE: [Cell<Vec<Buffer>>; 2] = const { [Cell::new(Vec::new()), Cell::new(Vec::new())] };
    static SPARE_COUNTS: Cell<Vec<usize>> = const { Cell::new(Vec::new()) };
}

#[inline(always)]
fn list(len: usize, block: impl Fn(usize) -> Result<Checked>) -> Result<Vec<Buffer>> {
    let spare = SPARE.try_with(|[first, second]| first.replace(second.take()));
    let mut list = spare.unwrap_or_default();
    list.reserve(len);
    for at in 0..len {
        let block = block(at)?;
        // Unlike a push, this finds the room first and then writes it in place.
        list.extend(std::iter::once(block).map(Buffer::from));
    }
    Ok(list)
}

#[inline(always)]
pub fn counts(given: Integers, blocks: usize) -> Result<Vec<usize>> {
    let mut counts = SPARE_COUNTS.try_with(Cell::take).unwrap_or_default();
    counts.clear();
    for count in (0..blocks).map(given.first(blocks)?) {
        counts.push(natural(count, ErrorClass::Count, "a count")?);
    }
    Ok(counts)
}

/// Keeps the lists of a collective that has been started.
#[inline(always)]
pub fn recycle(collective: &mut Collective) {
    #[inline(always)]
    fn keep(list: &mut Vec<Buffer>) {
        // Only a root has one.
        if list.capacity() > 0 {
            list.clear();
            // A thread that is ending has no more use for it.
            let _ =
                SPARE.try_with(|[first, second]| second.set(first.replace(std::mem::take(list))));
        }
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
#[inline(always)]
pub fn equal(Data(start, count, datatype): Data, blocks: usize) -> Result<Vec<Buffer>> {
    of_one_type(start, datatype, blocks, |at| (count, count.saturating_mul(at as i64)))
}

/// The v forms, whose displacements count elements.
#[inline(always)]
pub fn varying(
    Blocks(start, counts, displacements, datatype): Blocks,
    blocks: usize,
) -> Result<Vec<Buffer>> {
    let (count, displacement) = (counts.first(blocks)?, displacements.first(blocks)?);
    of_one_type(start, datatype, blocks, |at| (count(at), displacement(at)))
}

/// `place` gives a block's count and displacement.
#[inline(always)]
fn of_one_type(
    start: Address,
    datatype: TypeHandle,
    blocks: usize,
    place: impl Fn(usize) -> (i64, i64),
) -> Result<Vec<Buffer>> {
    let extent = match datatype.contiguous() {
        Some((_, size)) => size as isize,
        None => datatype::committed(datatype)?.extent(),
    };
    list(
        blocks,
        #[inline(always)]
        |at| {
            let (count, displacement) = place(at);
            block(Data(start, count, datatype), displacement, extent)
        },
    )
}

/// The w forms, whose displacements count bytes.
#[inline(always)]
pub fn typed(
    Blocks(start, counts, displacements, datatypes): TypedBlocks,
    blocks: usize,
) -> Result<Vec<Buffer>> {
    let (count, displacement) = (counts.first(blocks)?, displacements.first(blocks)?);
    let datatypes = datatypes.cells(blocks)?;
    list(
        blocks,
        #[inline(always)]
        |at| block(Data(start, count(at), datatypes[at].get()), displacement(at), 1),
    )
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
    start.checked_at(bytes, count, datatype)
}
