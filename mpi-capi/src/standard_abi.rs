//! What a program may ask of the ABI (MPI 5.0, chapter 20). This library was built knowing its
//! Fortran compiler.

use crate::abi::*;
use crate::argument::Address;
use crate::error::{Result, fail};
use crate::{datatype, info};
use std::cell::Cell;

const FIXED: &str = "Keel's Fortran types are those of gfortran, and cannot be set";

/// The optional Fortran types, all of which Keel has.
const OPTIONAL: &str = "logical1 logical2 logical4 logical8 logical16 integer1 integer2 integer4 \
    integer8 integer16 real2 real4 real8 real16 complex4 complex8 complex16 complex32 \
    double_complex";

fn sizes(types: &[(&str, TypeHandle)]) -> Result<info::Pairs> {
    let pair = |&(name, handle): &(&str, TypeHandle)| {
        Ok((format!("mpi_{name}_size").into(), datatype::get(handle)?.size().to_string().into()))
    };
    types.iter().map(pair).collect()
}

pub fn abi_get_version(major: &Cell<i32>, minor: &Cell<i32>) -> Result {
    let version = abi_version().unwrap_or((-1, -1));
    major.set(version.0);
    minor.set(version.1);
    Ok(())
}

pub fn abi_get_info(info: &Cell<InfoHandle>) -> Result {
    let pairs = sizes(&[("aint", MPI_AINT), ("count", MPI_COUNT), ("offset", MPI_OFFSET)])?;
    info::create(pairs).map(|made| info.set(made))
}

pub fn abi_get_fortran_info(info: &Cell<InfoHandle>) -> Result {
    let mut pairs = sizes(&[
        ("logical", MPI_LOGICAL),
        ("integer", MPI_INTEGER),
        ("real", MPI_REAL),
        ("double_precision", MPI_DOUBLE_PRECISION),
    ])?;
    let supported = |name| (format!("mpi_{name}_supported").into(), "true".into());
    pairs.extend(OPTIONAL.split(' ').map(supported));
    info::create(pairs).map(|made| info.set(made))
}

pub fn abi_get_fortran_booleans(
    size: i32,
    truth: Address,
    falsehood: Address,
    is_set: &Cell<i32>,
) -> Result {
    if !matches!(size, 1 | 2 | 4 | 8 | 16) {
        return fail!(Abi, "no LOGICAL has {size} bytes");
    }
    for (place, value) in [(truth, 1u128), (falsehood, 0)] {
        place.buffer(size.into(), MPI_BYTE)?.unpack(0, &value.to_le_bytes()[..size as usize]);
    }
    is_set.set(1);
    Ok(())
}

/// Only a library that knows no Fortran may be told of one.
pub fn abi_set_fortran_info(info: InfoHandle) -> Result {
    info::hints(info)?;
    fail!(Abi, "{FIXED}")
}

pub fn abi_set_fortran_booleans(_size: i32, _truth: Address, _falsehood: Address) -> Result {
    fail!(Abi, "{FIXED}")
}
