//! Gives back the arguments that a datatype was made with (MPI 4.1, section 5.1.13).

use super::{Origin, Retained, TABLE};
use crate::abi::*;
use crate::argument::{Array, IntegerOut, Width};
use crate::error::{Result, fail};
use mpi_core::{Darray, Distribution, Order, Recipe};
use std::cell::Cell;

#[derive(Default)]
struct Contents {
    combiner: i32,
    /// Whether a large-count constructor made it, which puts counts and addresses in one list.
    is_large: bool,
    integers: Vec<i32>,
    addresses: Vec<i64>,
    large_counts: Vec<i64>,
    types: &'static [Retained],
}

impl Contents {
    fn of(datatype: TypeHandle) -> Result<Self> {
        let (object, mut contents) = (TABLE.get(datatype)?, Self::default());
        contents.combiner = match (&object.origin, object.core.recipe()) {
            (Origin::Precision { combiner, arguments }, _) => {
                contents.integers.extend(arguments);
                *combiner
            }
            (Origin::Constructed { width, olds }, Some(recipe)) => {
                (contents.is_large, contents.types) = (*width == Width::Wide, olds);
                contents.list(recipe)
            }
            _ => MPI_COMBINER_NAMED,
        };
        Ok(contents)
    }

    fn of_small(datatype: TypeHandle) -> Result<Self> {
        let contents = Self::of(datatype)?;
        if contents.is_large {
            return fail!(
                Type,
                "a datatype from a large-count constructor needs the call's _c form"
            );
        }
        Ok(contents)
    }

    fn integers(&mut self, values: &[i64]) -> &mut Self {
        self.integers.extend(values.iter().map(|&value| value as i32));
        self
    }

    fn counts(&mut self, values: &[i64]) -> &mut Self {
        if self.is_large { self.addresses(values) } else { self.integers(values) }
    }

    fn addresses(&mut self, values: &[i64]) -> &mut Self {
        if self.is_large { &mut self.large_counts } else { &mut self.addresses }.extend(values);
        self
    }

    /// Lists the arguments, and returns the combiner.
    fn list(&mut self, recipe: &Recipe) -> i32 {
        let len = |list: &[i64]| list.len() as i64;
        let (combiner, _) = match recipe {
            Recipe::Dup { .. } => (MPI_COMBINER_DUP, self),
            Recipe::Contiguous { count, .. } => (MPI_COMBINER_CONTIGUOUS, self.counts(&[*count])),
            Recipe::Vector { count, block, stride, .. } => {
                (MPI_COMBINER_VECTOR, self.counts(&[*count, *block, *stride]))
            }
            Recipe::Hvector { count, block, stride, .. } => {
                (MPI_COMBINER_HVECTOR, self.counts(&[*count, *block]).addresses(&[*stride]))
            }
            Recipe::Indexed { blocks, displacements: at, .. } => {
                (MPI_COMBINER_INDEXED, self.counts(&[len(at)]).counts(blocks).counts(at))
            }
            Recipe::Hindexed { blocks, displacements: at, .. } => {
                (MPI_COMBINER_HINDEXED, self.counts(&[len(at)]).counts(blocks).addresses(at))
            }
            Recipe::IndexedBlock { block, displacements: at, .. } => {
                (MPI_COMBINER_INDEXED_BLOCK, self.counts(&[len(at), *block]).counts(at))
            }
            Recipe::HindexedBlock { block, displacements: at, .. } => {
                (MPI_COMBINER_HINDEXED_BLOCK, self.counts(&[len(at), *block]).addresses(at))
            }
            Recipe::Struct { blocks, displacements: at, .. } => {
                (MPI_COMBINER_STRUCT, self.counts(&[len(at)]).counts(blocks).addresses(at))
            }
            Recipe::Subarray { array, .. } => {
                self.integers(&[len(&array.sizes)]).counts(&array.sizes).counts(&array.subsizes);
                (MPI_COMBINER_SUBARRAY, self.counts(&array.starts).order(array.order))
            }
            Recipe::Darray { array, .. } => (MPI_COMBINER_DARRAY, self.darray(array)),
            Recipe::Resized { lower_bound, extent, .. } => {
                (MPI_COMBINER_RESIZED, self.addresses(&[*lower_bound, *extent]))
            }
        };
        combiner
    }

    fn order(&mut self, order: Order) -> &mut Self {
        self.integers.push(if order == Order::C {
            program::MPI_ORDER_C.get()
        } else {
            program::MPI_ORDER_FORTRAN.get()
        });
        self
    }

    fn darray(&mut self, array: &Darray) -> &mut Self {
        let code = |distribution: &Distribution| {
            let (code, block) = match *distribution {
                Distribution::Block(block) => (program::MPI_DISTRIBUTE_BLOCK.get(), block),
                Distribution::Cyclic(block) => (program::MPI_DISTRIBUTE_CYCLIC.get(), block),
                Distribution::None(block) => (program::MPI_DISTRIBUTE_NONE.get(), block),
            };
            (i64::from(code), block.unwrap_or(program::MPI_DISTRIBUTE_DFLT_DARG.get().into()))
        };
        let (codes, blocks): (Vec<_>, Vec<_>) = array.distributions.iter().map(code).unzip();
        self.integers(&[array.size, array.rank, array.sizes.len() as i64]).counts(&array.sizes);
        self.integers(&codes).integers(&blocks).integers(&array.processes).order(array.order)
    }

    fn lengths(&self) -> [usize; 4] {
        [self.integers.len(), self.addresses.len(), self.large_counts.len(), self.types.len()]
    }

    /// Stores all but the large counts. `rooms` are in the order of `lengths`.
    fn write(
        &self,
        rooms: [i64; 4],
        integers: Array<i32>,
        addresses: Array<i64>,
        types: Array<TypeHandle>,
    ) -> Result {
        if self.combiner == MPI_COMBINER_NAMED {
            return fail!(Type, "a predefined datatype has no contents");
        }
        let names = ["max_integers", "max_addresses", "max_large_counts", "max_datatypes"];
        for ((name, room), needed) in names.into_iter().zip(rooms).zip(self.lengths()) {
            if room < needed as i64 {
                return fail!(Arg, "{name} is {room}, but the datatype has {needed}");
            }
        }
        integers.write(&self.integers)?;
        addresses.write(&self.addresses)?;
        let mut places = types.cells(self.types.len())?.iter().zip(self.types);
        places.try_for_each(|(place, old)| old.give().map(|handle| place.set(handle)))
    }
}

/// How many datatypes it was made from.
pub fn parts(datatype: TypeHandle) -> usize {
    match TABLE.find(datatype).map(|it| &it.origin) {
        Some(Origin::Constructed { olds, .. }) => olds.len(),
        _ => 0,
    }
}

pub fn type_get_envelope(
    datatype: TypeHandle,
    integers: &Cell<i32>,
    addresses: &Cell<i32>,
    types: &Cell<i32>,
    combiner: &Cell<i32>,
) -> Result {
    let contents = Contents::of_small(datatype)?;
    combiner.set(contents.combiner);
    IntegerOut::Narrow(integers).set(contents.integers.len())?;
    IntegerOut::Narrow(addresses).set(contents.addresses.len())?;
    IntegerOut::Narrow(types).set(contents.types.len())
}

pub fn type_get_envelope_c(
    datatype: TypeHandle,
    integers: IntegerOut,
    addresses: IntegerOut,
    large_counts: IntegerOut,
    types: IntegerOut,
    combiner: &Cell<i32>,
) -> Result {
    let contents = Contents::of(datatype)?;
    combiner.set(contents.combiner);
    let mut results =
        [integers, addresses, large_counts, types].into_iter().zip(contents.lengths());
    results.try_for_each(|(result, len)| result.set(len))
}

pub fn type_get_contents(
    datatype: TypeHandle,
    max_integers: i32,
    max_addresses: i32,
    max_types: i32,
    integers: Array<i32>,
    addresses: Array<i64>,
    types: Array<TypeHandle>,
) -> Result {
    let rooms = [max_integers, max_addresses, 0, max_types].map(i64::from);
    Contents::of_small(datatype)?.write(rooms, integers, addresses, types)
}

pub fn type_get_contents_c(
    datatype: TypeHandle,
    max_integers: i64,
    max_addresses: i64,
    max_large_counts: i64,
    max_types: i64,
    integers: Array<i32>,
    addresses: Array<i64>,
    large_counts: Array<i64>,
    types: Array<TypeHandle>,
) -> Result {
    let contents = Contents::of(datatype)?;
    let rooms = [max_integers, max_addresses, max_large_counts, max_types];
    contents.write(rooms, integers, addresses, types)?;
    large_counts.write(&contents.large_counts)
}
