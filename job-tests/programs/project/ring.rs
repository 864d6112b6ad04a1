//! The library of a new project that depends on `keel`.

#[test]
fn every_rank_gets_the_sum() -> Result<(), keel::Failure> {
    keel::Simulation::new(3).seeds(0..5).search(|world| {
        let mut sum = [world.rank()];
        world.all_reduce_in_place(&mut sum, &keel::Op::SUM)?;
        assert_eq!(sum, [3]);
        Ok(())
    })?;
    Ok(())
}
