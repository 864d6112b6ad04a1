//! Packing into the program's own buffers.

use super::get;
use crate::abi::*;
use crate::argument::{Address, Data, IntegerOut, natural};
use crate::error::{Result, fail};
use crate::{checks, communicator};
use mpi_core::{Basic, Buffer, ErrorClass};

/// The next `len` bytes of a buffer of `size`. `position` moves past them.
fn advance(start: Address, size: i64, position: IntegerOut, len: usize) -> Result<Buffer> {
    let size = natural(size, ErrorClass::Arg, "the size of the packed buffer")?;
    let at = natural(position.get(), ErrorClass::Arg, "the position")?;
    if at.saturating_add(len) > size {
        return fail!(
            Truncate,
            "{len} bytes from position {at} do not fit a packed buffer of {size}"
        );
    }
    let part = Buffer::from(start.elements(at + len, &Basic::Byte.into())?).part(at, len);
    checks::bytes("a packed buffer", start.pointer(), at + len);
    position.set(at + len).and(Ok(part))
}

fn require_external32(representation: &[u8]) -> Result {
    if representation != b"external32" {
        let representation = String::from_utf8_lossy(representation);
        return fail!(
            UnsupportedDatarep,
            "the representation {representation:?} is not \"external32\""
        );
    }
    Ok(())
}

fn total(count: i64, each: usize) -> Result<u128> {
    Ok(natural(count, ErrorClass::Count, "the count")? as u128 * each as u128)
}

pub fn pack(
    inbuf: Data,
    outbuf: Address,
    size: i64,
    position: IntegerOut,
    comm: CommHandle,
) -> Result {
    communicator::get(comm)?;
    let data = inbuf.buffer()?;
    checks::buffer(&data);
    advance(outbuf, size, position, data.len()).map(|packed| data.copy_to(&packed))
}

pub fn unpack(
    inbuf: Address,
    size: i64,
    position: IntegerOut,
    outbuf: Data,
    comm: CommHandle,
) -> Result {
    communicator::get(comm)?;
    let data = outbuf.buffer()?;
    checks::buffer(&data);
    advance(inbuf, size, position, data.len()).map(|packed| packed.copy_to(&data))
}

pub fn pack_size(count: i64, datatype: TypeHandle, comm: CommHandle, size: IntegerOut) -> Result {
    communicator::get(comm)?;
    total(count, get(datatype)?.size()).map(|bytes| size.set_or_undefined(bytes))
}

pub fn pack_external(
    representation: &[u8],
    inbuf: Data,
    outbuf: Address,
    size: i64,
    position: IntegerOut,
) -> Result {
    require_external32(representation)?;
    let data = inbuf.buffer()?;
    checks::buffer(&data);
    advance(outbuf, size, position, data.external_len()).map(|packed| data.pack_external(&packed))
}

pub fn unpack_external(
    representation: &[u8],
    inbuf: Address,
    size: i64,
    position: IntegerOut,
    outbuf: Data,
) -> Result {
    require_external32(representation)?;
    let data = outbuf.buffer()?;
    checks::buffer(&data);
    advance(inbuf, size, position, data.external_len()).map(|packed| data.unpack_external(&packed))
}

pub fn pack_external_size(
    representation: &[u8],
    count: i64,
    datatype: TypeHandle,
    size: IntegerOut,
) -> Result {
    require_external32(representation)?;
    size.set(total(count, get(datatype)?.external_size())?)
}
