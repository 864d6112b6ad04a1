//! Strided sections, and persistent requests.

use super::passes;
use keel::{Element, Error, Section};

#[derive(Clone, Copy, Debug, PartialEq, Element)]
struct Padded(u8, u64);

#[test]
fn a_section_travels_as_its_elements_in_a_row() {
    const SIZES: [usize; 3] = [9, 40, 50];
    passes(2, |world| {
        let ranges = [2..8, 1..39, 45..49];
        let inside = |at: &usize| {
            ranges.iter().zip([at / 2000, at / 50 % 40, at % 50]).all(|(all, it)| all.contains(&it))
        };
        let (face, element) =
            (Section::subarray(&SIZES, &ranges)?, |at| Padded(at as u8, at as u64));
        let whole: Vec<_> = (0..18_000).map(element).collect();
        if world.rank() == 0 {
            world.send_section(&whole, &face, 1, 0)?;
            return world
                .scope(|scope| world.start_send_section(scope, &whole, &face, 1, 1).map(drop));
        }
        let (row, _) = world.receive_vec::<Padded>(0, 0)?;
        assert_eq!(row, (0..18_000).filter(inside).map(element).collect::<Vec<_>>());
        let mut array = vec![element(0); 18_000];
        world
            .scope(|scope| world.start_receive_section(scope, &mut array, &face, 0, 1).map(drop))?;
        assert!((0..18_000).all(|at| array[at] == element(if inside(&at) { at } else { 0 })));
        Ok(())
    });
}

#[test]
fn sections_that_overlap_or_reach_past_their_slice_are_refused() {
    passes(1, |world| {
        let words = |error: Error| error.to_string();
        let (even, odd) = (Section::strided(0, 3, 1, 2)?, Section::strided(1, 3, 1, 2)?);
        let mut data = [1_u8, 2, 3, 4, 5, 6];
        world.exchange_sections(&mut data, &even, 0, &odd, 0, 0)?;
        assert_eq!(data, [1, 1, 3, 3, 5, 5]);
        let thirds = Section::strided(1, 2, 1, 3)?;
        let refusal = world.exchange_sections(&mut data, &even, 0, &thirds, 0, 0).map_err(words);
        assert_eq!(refusal.unwrap_err(), "element 4 is both sent and received");
        let refusal = world.receive_section(&mut data[..5], &odd, 0, 0).map_err(words);
        assert_eq!(refusal.unwrap_err(), "the section needs 6 elements, but has 5");
        assert!(Section::<u8>::strided(0, 2, 3, 2).is_err());
        assert!(Section::<u64>::strided(0, 3, 1, usize::MAX / 4).is_err());
        assert!(Section::<u8>::subarray(&[2, 2], &[0..2, 1..3]).is_err());
        assert!(Section::<u8>::subarray(&[usize::MAX, 3], &[0..1, 0..1]).is_err());
        let none = Section::strided(99, 0, 1, 1)?;
        assert_eq!(world.exchange_sections(&mut data, &none, 0, &none, 0, 0)?.bytes, 0);
        Ok(())
    });
}

#[test]
fn a_persistent_request_lends_its_buffer_only_between_starts_and_its_scope_waits_for_it() {
    passes(2, |world| {
        let (other, mut mine, mut theirs) = (1 - world.rank(), vec![0; 30_000], vec![0; 30_000]);
        world.scope(|scope| {
            let mut send = world.persistent_send(scope, &mut mine, other, 0)?;
            let mut receive = world.persistent_receive(scope, &mut theirs, other, 0)?;
            assert!(receive.wait().is_err() && receive.test());
            for step in 1..=3_u32 {
                send.buffer()?.fill(step);
                receive.start().and(send.start())?;
                assert!(
                    send.buffer().is_err() && receive.buffer().is_err() && send.start().is_err()
                );
                if step < 3 {
                    assert_eq!(send.wait().and(receive.wait())?.source, other);
                    assert!(receive.buffer()?.iter().all(|&it| it == step));
                }
            }
            std::mem::forget((send, receive));
            Ok(())
        })?;
        assert_eq!(theirs, vec![3; 30_000]);
        Ok(())
    });
}
