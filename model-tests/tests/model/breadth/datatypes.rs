//! Random datatypes agree with their type maps.

use super::type_map::{TypeMap, datatype};
use mpi_core::{Buffer, Datatype, Recipe};
use proptest::prelude::*;

/// Memory that holds `count` elements, and the index of their origin in it.
fn memory_for(map: &TypeMap, count: usize) -> (Vec<u8>, i64) {
    let places = map.bytes(count);
    let origin = 8 - places.iter().copied().min().unwrap_or(0).min(0);
    let len = origin + places.iter().copied().max().unwrap_or(0).max(0) + 8;
    ((0..len).map(|at| (at * 7 + at / 251) as u8).collect(), origin)
}

fn with_buffer<T>(
    (memory, origin): &mut (Vec<u8>, i64),
    count: usize,
    datatype: &Datatype,
    work: impl FnOnce(&Buffer) -> T,
) -> T {
    // SAFETY: the memory was made to hold the elements, and outlives the buffer.
    work(&unsafe { Buffer::typed(memory.as_mut_ptr().add(*origin as usize), count, datatype) })
}

proptest! {
    #![proptest_config(super::seeded(1500))]

    #[test]
    fn sizes_and_bounds_are_those_of_the_type_map((datatype, map) in datatype()) {
        let places = map.bytes(1);
        prop_assert_eq!(datatype.size(), places.len());
        prop_assert_eq!(datatype.lower_bound() as i64, map.lower_bound());
        prop_assert_eq!(datatype.extent() as i64, map.extent());
        let first = places.iter().copied().min().unwrap_or(0);
        let end = places.iter().max().map_or(0, |last| last + 1);
        prop_assert_eq!(datatype.true_lower_bound() as i64, first);
        prop_assert_eq!(datatype.true_extent() as i64, end - first);
    }

    #[test]
    fn packing_in_pieces_reads_the_bytes_of_the_type_map(
        (datatype, map) in datatype(), count in 0..4usize, piece in 1..70usize,
    ) {
        let mut memory = memory_for(&map, count);
        let expected: Vec<u8> =
            map.bytes(count).iter().map(|at| memory.0[(at + memory.1) as usize]).collect();
        let mut packed = vec![0; expected.len()];
        with_buffer(&mut memory, count, &datatype, |buffer| {
            for (index, part) in packed.chunks_mut(piece).enumerate().rev() {
                buffer.pack(index * piece, part);
            }
        });
        prop_assert_eq!(packed, expected);
    }

    #[test]
    fn unpacking_in_pieces_writes_the_bytes_of_the_type_map_and_no_others(
        (datatype, map) in datatype(), count in 0..4usize, piece in 1..70usize,
    ) {
        let (mut memory, places) = (memory_for(&map, count), map.bytes(count));
        let packed: Vec<u8> = (0..places.len()).map(|at| (at * 13 + 5) as u8).collect();
        let mut expected = memory.0.clone();
        for (at, byte) in places.iter().zip(&packed) {
            expected[(at + memory.1) as usize] = *byte;
        }
        with_buffer(&mut memory, count, &datatype, |buffer| {
            for (index, part) in packed.chunks(piece).enumerate() {
                buffer.unpack(index * piece, part);
            }
        });
        prop_assert_eq!(memory.0, expected);
    }

    #[test]
    fn elements_are_counted_as_in_the_type_map((datatype, map) in datatype()) {
        let mut bytes = 0;
        for (elements, (basic, _)) in map.blocks([(2, 0)]).data().enumerate().take(200) {
            prop_assert_eq!(datatype.elements(bytes), Some(elements));
            prop_assert_eq!(datatype.bytes_of(elements), Some(bytes));
            prop_assert!(basic.size() == 1 || datatype.elements(bytes + 1).is_none());
            bytes += basic.size();
        }
    }

    #[test]
    fn a_signature_depends_only_on_the_sequence_of_types((datatype, map) in datatype()) {
        let types: Vec<Datatype> = map.data().map(|(basic, _)| basic.into()).collect();
        let (blocks, displacements) = (vec![1; types.len()], vec![0; types.len()]);
        let flat = Datatype::new(Recipe::Struct { blocks, displacements, types }).unwrap();
        prop_assert_eq!(datatype.signature(2 * flat.size()), flat.signature(2 * flat.size()));
    }
}
