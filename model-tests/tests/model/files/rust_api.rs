//! Files in the Rust API, which under the simulator are real ones.

use keel::{Element, Error, Open, Simulation, View};
use std::io::ErrorKind;

#[derive(Clone, Copy, Debug, Default, PartialEq, Element)]
struct Cell {
    row: u8,
    column: u32,
}

#[test]
fn columns_of_structs_are_stored_in_rows_without_padding() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("cells");
    let rank = |world: &keel::Communicator| {
        let (me, mut file) = (world.rank(), world.open::<Cell>(&path, Open::Create)?);
        file.set_size(0)?;
        file.set_view(
            2,
            View::Subarray { sizes: &[4, 3], subsizes: &[4, 1], starts: &[0, me as usize] },
        )?;
        let (column, mut back) =
            ([0, 1, 2, 3].map(|row| Cell { row, column: me }), [Cell::default(); 6]);
        world.scope(|scope| file.start_write_at_all(scope, 0, &column).map(drop))?;
        file.sync()?;
        assert_eq!((file.size()?, file.read_at_all(0, &mut back)?), (62, 4));
        assert_eq!(back[..4], column);
        file.close()
    };
    Simulation::new(3).seeds(0..10).search(rank).unwrap();
    let cells = (0..12).flat_map(|at| [at / 3, at % 3, 0, 0, 0]);
    assert_eq!(std::fs::read(&path).unwrap(), [0, 0].into_iter().chain(cells).collect::<Vec<u8>>());
}

#[test]
fn every_rank_gets_the_kind_of_a_failure() {
    let folder = tempfile::tempdir().unwrap();
    let kind = |error: Option<Error>| match error {
        Some(Error::File { kind, .. }) => kind,
        other => panic!("{other:?}"),
    };
    let rank = |world: &keel::Communicator| {
        assert_eq!(
            kind(world.open::<u8>(folder.path().join("none"), Open::Read).err()),
            ErrorKind::NotFound
        );
        let full = world.open::<u8>("/dev/full", Open::Update)?;
        let data = if world.rank() == 1 { &[1][..] } else { &[] };
        assert_eq!(kind(full.write_ordered(data).err()), ErrorKind::StorageFull);
        full.close()
    };
    Simulation::new(3).seeds(0..4).search(rank).unwrap();
}
