//! A datatype's size, bounds and name, and the arithmetic of addresses.

use super::{Origin, TABLE, get};
use crate::abi::*;
use crate::argument::{Address, IntegerOut, TextOut};
use crate::error::{Result, fail};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

pub fn type_commit(datatype: &Cell<TypeHandle>) -> Result {
    TABLE.get(datatype.get()).map(|it| it.is_committed.store(true, Relaxed))
}

pub fn type_free(datatype: &Cell<TypeHandle>) -> Result {
    let handle = datatype.get();
    let object = TABLE.require_made(handle)?;
    if matches!(object.origin, Origin::Precision { .. }) {
        return fail!(
            Type,
            "a datatype from MPI_Type_create_f90 is predefined, and cannot be freed"
        );
    }
    object.attributes.clear(handle)?;
    TABLE.remove(handle).map(|_| datatype.set(MPI_DATATYPE_NULL))
}

pub fn type_size(datatype: TypeHandle, size: IntegerOut) -> Result {
    get(datatype).map(|datatype| size.set_or_undefined(datatype.size()))
}

pub fn type_get_extent(
    datatype: TypeHandle,
    lower_bound: IntegerOut,
    extent: IntegerOut,
) -> Result {
    type_lb(datatype, lower_bound)?;
    type_extent(datatype, extent)
}

pub fn type_get_true_extent(
    datatype: TypeHandle,
    lower_bound: IntegerOut,
    extent: IntegerOut,
) -> Result {
    let datatype = get(datatype)?;
    lower_bound.set(datatype.true_lower_bound())?;
    extent.set(datatype.true_extent())
}

pub fn type_extent(datatype: TypeHandle, extent: IntegerOut) -> Result {
    extent.set(get(datatype)?.extent())
}

pub fn type_lb(datatype: TypeHandle, bound: IntegerOut) -> Result {
    bound.set(get(datatype)?.lower_bound())
}

pub fn type_ub(datatype: TypeHandle, bound: IntegerOut) -> Result {
    let datatype = get(datatype)?;
    bound.set(datatype.lower_bound() + datatype.extent())
}

pub fn type_get_name(datatype: TypeHandle, name: TextOut, len: &Cell<i32>) -> Result {
    let own = match datatype {
        MPI_DATATYPE_NULL => TypeHandle::NULL_NAME.into(),
        _ => TABLE.get(datatype)?.name.held().clone(),
    };
    name.set(own, program::MPI_MAX_OBJECT_NAME.get()).map(|stored| len.set(stored))
}

pub fn type_set_name(datatype: TypeHandle, name: &[u8]) -> Result {
    TABLE.get(datatype).map(|it| name.clone_into(&mut it.name.held()))
}

pub fn get_address(location: Address, address: IntegerOut) -> Result {
    let value = location.pointer().expose_provenance() as i64;
    match address {
        // Fortran's MPI_ADDRESS. Differences of the low halves are still right.
        IntegerOut::Narrow(cell) => cell.set(value as i32),
        IntegerOut::Wide(cell) => cell.set(value),
    }
    Ok(())
}

pub fn aint_add(base: i64, displacement: i64) -> i64 {
    base.wrapping_add(displacement)
}

pub fn aint_diff(one: i64, other: i64) -> i64 {
    one.wrapping_sub(other)
}
