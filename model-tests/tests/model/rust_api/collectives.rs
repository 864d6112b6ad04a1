//! Each collective reaches the engine with its arguments in the right places.

use super::passes;
use keel::{Op, Result};

/// Rank `r` of three has `r + 1` elements of a varied collective.
const COUNTS: &[usize] = &[1, 2, 3];
const VARIED: [u32; 6] = [0, 1, 1, 2, 2, 2];

/// Checks that both forms of a collective leave `expected` in a buffer that held nines.
macro_rules! gives {
    ($on:ident.$blocking:ident | $start:ident($send:expr $(, $rest:expr)*), $expected:expr) => {{
        let (send, expected): (&[u32], &[u32]) = (&$send, &$expected);
        let (mut first, mut second) = (vec![9; expected.len()], vec![9; expected.len()]);
        $on.$blocking(send, &mut first $(, $rest)*)?;
        $on.scope(|scope| $on.$start(scope, send, &mut second $(, $rest)*)?.wait())?;
        assert_eq!([&first, &second], [expected; 2], stringify!($blocking));
    }};
}

#[test]
fn data_moves_as_each_collective_says() {
    passes(3, |world| {
        let me = world.rank();
        let mine = vec![me; me as usize + 1];
        let at_root = |data: &[u32]| if me == 1 { data.to_vec() } else { Vec::new() };
        gives!(world.gather | start_gather([me], 1), at_root(&[0, 1, 2]));
        gives!(world.gather_varied | start_gather_varied(mine, COUNTS, 1), at_root(&VARIED));
        gives!(world.scatter | start_scatter(at_root(&[4, 5, 6]), 1), [4 + me]);
        gives!(world.scatter_varied | start_scatter_varied(at_root(&VARIED), COUNTS, 1), mine);
        gives!(world.all_gather | start_all_gather([me, 7]), [0, 7, 1, 7, 2, 7]);
        gives!(world.all_gather_varied | start_all_gather_varied(mine, COUNTS), VARIED);
        gives!(
            world.all_to_all | start_all_to_all([me, 10 + me, 20 + me]),
            [0, 1, 2].map(|r| 10 * me + r)
        );
        let each = [mine.len(); 3];
        gives!(
            world.all_to_all_varied | start_all_to_all_varied(mine.repeat(3), &each, COUNTS),
            VARIED
        );
        let (mut first, mut second) = ([me], [me]);
        world.broadcast(&mut first, 2)?;
        world.scope(|scope| {
            world.start_barrier(scope)?;
            world.start_broadcast(scope, &mut second, 1).map(drop)
        })?;
        assert_eq!((first, second), ([2], [1]));
        Ok(())
    });
}

#[test]
fn reductions_combine_in_order_of_rank() {
    passes(3, |world| {
        let me = world.rank();
        let digits = &Op::new(|left: u32, right| left * 10u32.pow(right.ilog10() + 1) + right);
        gives!(world.reduce | start_reduce([me + 1], digits, 2), [[9], [9], [123]][me as usize]);
        gives!(world.all_reduce | start_all_reduce([me + 1], digits), [123]);
        gives!(world.scan | start_scan([me + 1], digits), [[1, 12, 123][me as usize]]);
        gives!(
            world.exclusive_scan | start_exclusive_scan([me + 1], digits),
            [[9, 1, 12][me as usize]]
        );
        gives!(world.reduce_scatter | start_reduce_scatter([1, 2, 3], digits), [111 * (me + 1)]);
        let tripled = vec![3 * me; me as usize + 1];
        gives!(
            world.reduce_scatter_varied | start_reduce_scatter_varied(VARIED, COUNTS, &Op::SUM),
            tripled
        );
        let predefined = [
            (Op::SUM, 15),
            (Op::PRODUCT, 120),
            (Op::MIN, 4),
            (Op::MAX, 6),
            (Op::BITWISE_AND, 4),
            (Op::BITWISE_OR, 7),
            (Op::BITWISE_XOR, 7),
            (Op::LOGICAL_AND, 1),
            (Op::LOGICAL_OR, 1),
            (Op::LOGICAL_XOR, 1),
        ];
        for (op, expected) in &predefined {
            gives!(world.all_reduce | start_all_reduce([me + 4], op), [*expected]);
        }
        Ok(())
    });
}

#[test]
fn neighbours_are_those_of_the_grid_or_graph() {
    passes(3, |world| {
        let (me, line) = (world.rank(), world.grid(&[3], &[false])?.unwrap());
        let around = [me.checked_sub(1), Some(me + 1).filter(|&next| next < 3)];
        assert_eq!((line.coordinates(), line.sources()), (Some(vec![me]), around.into()));
        gives!(
            line.neighbour_gather | start_neighbour_gather([me]),
            around.map(|it| it.unwrap_or(9))
        );
        let facing = [around[0].map_or(9, |it| 20 + it), around[1].map_or(9, |it| 10 + it)];
        gives!(line.neighbour_exchange | start_neighbour_exchange([10 + me, 20 + me]), facing);
        let (before, after) = ((me + 2) % 3, (me + 1) % 3);
        let ring = world.graph(&[before], &[after])?;
        assert_eq!(ring.destinations(), [Some(after)]);
        let [mine, theirs] = [me, before].map(|rank| vec![rank; rank as usize + 1]);
        let (out, back) = (&[mine.len()], &[theirs.len()]);
        gives!(ring.neighbour_gather_varied | start_neighbour_gather_varied(mine, back), theirs);
        gives!(
            ring.neighbour_exchange_varied | start_neighbour_exchange_varied(mine, out, back),
            theirs
        );
        Ok(())
    });
}

#[test]
fn new_communicators_have_the_ranks_that_were_asked_for() {
    fn members(of: &keel::Communicator, me: u32) -> Result<Vec<u32>> {
        let mut all = vec![0; of.size() as usize];
        of.all_gather(&[me], &mut all).map(|()| all)
    }
    passes(5, |world| {
        let me = world.rank();
        assert_eq!(members(&world.duplicate()?, me)?, [0, 1, 2, 3, 4]);
        let half = world.split((me < 4).then_some(me % 2), -(me as i32))?;
        let half = half.map(|half| members(&half, me)).transpose()?;
        assert_eq!(half, (me < 4).then(|| vec![2 + me % 2, me % 2]));
        let some = world.subset(&[3, 1])?.map(|some| members(&some, me)).transpose()?;
        assert_eq!(some, (me % 2 == 1).then(|| vec![3, 1]));
        let (host, name) = (world.split_by_host()?, world.host_name().into_bytes());
        let mut first = name.clone();
        host.broadcast(&mut first, 0)?;
        assert_eq!(first, name);
        let mut theirs = [0];
        world.send_receive(&[me], (me + 1) % 5, &mut theirs, keel::ANY, 0)?;
        assert_eq!(theirs, [(me + 4) % 5]);
        Ok(())
    });
}
