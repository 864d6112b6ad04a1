//! Structs, with padding, nesting, generics and odd alignment.

use super::passes;
use keel::{Element, Error, Op, Simulation, Verdict};

#[derive(Clone, Copy, Debug, Default, PartialEq, Element)]
struct Particle {
    kind: u8,
    place: [f64; 3],
    charge: Pair<i16>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Element)]
struct Pair<T>(T, u8);

#[derive(Clone, Copy, Debug, Default, PartialEq, Element)]
#[repr(C, packed)]
struct Packed(u8, u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Element)]
#[repr(align(256))]
struct Aligned(u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Element)]
struct Nothing;

fn particle(number: u32) -> Particle {
    Particle { kind: number as u8, place: [number.into(), 0.5, -1.0], charge: Pair(-3, 7) }
}

#[test]
fn structs_arrive_whole_by_every_send_and_without_their_padding() {
    passes(2, |world| {
        let sent: Vec<_> = (0..3000).map(particle).collect();
        if world.rank() == 0 {
            world.send(&sent, 1, 0)?;
            world.send_buffered(&sent, 1, 0)?;
            return world.send_synchronous(&sent, 1, 0);
        }
        for _ in 0..3 {
            let (got, status) = world.receive_vec::<Particle>(0, 0)?;
            assert_eq!((status.count::<Particle>(), status.bytes), (3000, 3000 * (1 + 24 + 3)));
            assert_eq!(got, sent);
        }
        Ok(())
    });
}

#[test]
fn packed_aligned_and_empty_structs_are_reduced() {
    passes(3, |world| {
        let mut packed = [Packed(1, 1 << 40); 5];
        let sum = Op::commutative(|a: Packed, b: Packed| Packed(a.0 + b.0, a.1 + b.1));
        world.all_reduce_in_place(&mut packed, &sum)?;
        assert_eq!(packed, [Packed(3, 3 << 40); 5]);
        let mut aligned = [Aligned(2); 5];
        world.all_reduce_in_place(&mut aligned, &Op::new(|a: Aligned, b| Aligned(a.0 * b.0)))?;
        assert_eq!(aligned, [Aligned(8); 5]);
        world.all_reduce_in_place(&mut [Nothing; 5], &Op::new(|a, _| a))?;
        world.all_gather(&[Nothing], &mut [Nothing; 3])
    });
}

#[test]
fn a_message_that_is_no_whole_number_of_elements_is_an_error() {
    passes(2, |world| {
        if world.rank() == 0 {
            return world.send(&[1u32, 2, 3], 1, 0);
        }
        assert!(matches!(world.receive_vec::<[u32; 2]>(0, 0), Err(Error::Truncated(_))));
        Ok(())
    });
}

#[test]
fn the_simulator_finds_a_message_received_as_another_type() {
    let failure = Simulation::new(2).search(|world| match world.rank() {
        0 => world.send(&[1.0f32], 1, 0),
        _ => world.receive(&mut [0u32], 0, 0).map(drop),
    });
    assert_eq!(failure.unwrap_err().verdict(), Verdict::Mismatch);
}
