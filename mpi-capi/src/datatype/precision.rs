//! Datatypes that are chosen by size, or by precision and range as Fortran's kinds are.

use super::{Origin, TABLE, Type};
use crate::abi::*;
use crate::error::{Result, fail};
use mpi_core::Basic;
use mpi_runtime::Mutex;
use std::cell::Cell;
use std::collections::BTreeMap;

/// gfortran's kinds, each with its decimal range.
const INTEGERS: [(i32, Basic); 4] =
    [(2, Basic::Integer1), (4, Basic::Integer2), (9, Basic::Integer4), (18, Basic::Integer8)];

/// The decimal precision and range of each, and its real and complex types.
const REALS: &[(i32, i32, [Basic; 2])] = &[
    (6, 37, [Basic::Real4, Basic::Complex8]),
    (15, 307, [Basic::Real8, Basic::Complex16]),
    #[cfg(target_arch = "x86_64")]
    (18, 4931, [Basic::LongDouble, Basic::CLongDoubleComplex]),
    (33, 4931, [Basic::Real16, Basic::Complex32]),
];

/// The same arguments must give the same handle (MPI 4.1, section 19.1.9).
static MADE: Mutex<BTreeMap<(i32, Vec<i32>), TypeHandle>> = Mutex::new(BTreeMap::new());

fn give(combiner: i32, arguments: &[i32], basic: Option<Basic>, new: &Cell<TypeHandle>) -> Result {
    let Some(basic) = basic else {
        return fail!(Arg, "no type has the precision and range {arguments:?}");
    };
    let (mut made, key) = (MADE.held(), (combiner, arguments.to_vec()));
    if !made.contains_key(&key) {
        let origin = Origin::Precision { combiner, arguments: arguments.to_vec() };
        made.insert(
            key.clone(),
            TABLE.disown(TABLE.insert(Type::new(basic.into(), origin, true))?),
        );
    }
    new.set(made[&key]);
    Ok(())
}

fn real_and_complex(precision: i32, range: i32) -> Option<[Basic; 2]> {
    let is_asked = [precision, range] != [MPI_UNDEFINED; 2];
    REALS.iter().find(|kind| is_asked && precision <= kind.0 && range <= kind.1).map(|kind| kind.2)
}

pub fn type_create_f90_integer(range: i32, new: &Cell<TypeHandle>) -> Result {
    let basic = INTEGERS.iter().find(|kind| range <= kind.0).map(|kind| kind.1);
    give(MPI_COMBINER_F90_INTEGER, &[range], basic, new)
}

pub fn type_create_f90_real(precision: i32, range: i32, new: &Cell<TypeHandle>) -> Result {
    let basic = real_and_complex(precision, range).map(|[real, _]| real);
    give(MPI_COMBINER_F90_REAL, &[precision, range], basic, new)
}

pub fn type_create_f90_complex(precision: i32, range: i32, new: &Cell<TypeHandle>) -> Result {
    let basic = real_and_complex(precision, range).map(|[_, complex]| complex);
    give(MPI_COMBINER_F90_COMPLEX, &[precision, range], basic, new)
}

pub fn type_match_size(class: i32, size: i32, datatype: &Cell<TypeHandle>) -> Result {
    let kinds: &[Basic] = match class {
        MPI_TYPECLASS_INTEGER => &INTEGERS.map(|(_, basic)| basic),
        MPI_TYPECLASS_REAL => &[Basic::Real4, Basic::Real8, Basic::Real16],
        MPI_TYPECLASS_COMPLEX => &[Basic::Complex8, Basic::Complex16, Basic::Complex32],
        _ => return fail!(Arg, "{class} is not one of the MPI_TYPECLASS constants"),
    };
    let found =
        kinds.iter().find(|basic| basic.size() as i32 == size).and_then(|&it| TypeHandle::of(it));
    let Some(handle) = found else { return fail!(Arg, "no type of that class has {size} bytes") };
    datatype.set(handle);
    Ok(())
}

/// A pair that has no name is `MPI_DATATYPE_NULL`, as MPI allows.
pub fn type_get_value_index(
    value: TypeHandle,
    index: TypeHandle,
    pair: &Cell<TypeHandle>,
) -> Result {
    TABLE.get(value).and(TABLE.get(index))?;
    pair.set(match (value, index) {
        (MPI_FLOAT, MPI_INT) => MPI_FLOAT_INT,
        (MPI_DOUBLE, MPI_INT) => MPI_DOUBLE_INT,
        (MPI_LONG, MPI_INT) => MPI_LONG_INT,
        (MPI_INT, MPI_INT) => MPI_2INT,
        (MPI_SHORT, MPI_INT) => MPI_SHORT_INT,
        (MPI_LONG_DOUBLE, MPI_INT) => MPI_LONG_DOUBLE_INT,
        (MPI_INTEGER, MPI_INTEGER) => MPI_2INTEGER,
        (MPI_REAL, MPI_REAL) => MPI_2REAL,
        (MPI_DOUBLE_PRECISION, MPI_DOUBLE_PRECISION) => MPI_2DOUBLE_PRECISION,
        _ => MPI_DATATYPE_NULL,
    });
    Ok(())
}
