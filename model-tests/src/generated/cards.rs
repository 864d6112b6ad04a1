//! Machines for generated programs, with limits so low that a few ranks reach them.

use fabric_sim::{LinkLayer, Machine, mix};
use mpi_sim::{MACHINES, Schedule};

pub(super) fn put_on_a_machine(mut schedule: Schedule) -> Schedule {
    let (seed, mut rolls) = (schedule.seed, 0..);
    let mut pick =
        |values: &[u32]| values[mix(seed, [rolls.next().unwrap_or(0)]) as usize % values.len()];
    let usual = mpi_sim::machine(MACHINES[pick(&[0, 1]) as usize].0).expect("it is shipped");
    let is_roce = usual.link_layer == LinkLayer::Roce;
    let machine = Machine {
        cards: pick(&[1, 2]) as u8,
        bond_members: pick(&[1, 1 + u32::from(is_roce)]) as u8,
        mtu: pick(&[1024, 4096]),
        max_qp: pick(&[usual.max_qp, 64, 32]),
        max_mr: pick(&[usual.max_mr, 256]),
        partition_keys: vec![pick(&[0xffff, 0x7fff]) as u16, 0x8001],
        writes_in_order: pick(&[0, 1, 1]) == 1,
        lock_limit_kib: pick(&[0, 0, 8192, 1024, 256]),
        userfaultfd: pick(&[0, 1, 1]) == 1,
        ..usual
    };
    schedule.put_on(machine);
    schedule
}
