use clap::Parser;

use super::*;
use crate::launch::Flags;

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    flags: Flags,
}

/// Two sockets of four cores with two threads, numbered across the sockets as servers often are.
/// The first socket's cores share a cache in pairs.
fn host() -> Vec<Processor> {
    let processor = |number| Processor {
        socket: number % 2,
        numa: number % 2,
        l3_cache: [0, 1, 0, 1, 4, 1, 4, 1][number % 8],
        l2_cache: number % 8,
        core: number % 8,
        number,
    };
    let mut all: Vec<_> = (0..16).map(processor).collect();
    all.sort_unstable();
    all
}

/// By logical cores, as Open MPI's `--display-map` shows it. `2a` is one thread of core 2.
fn shown(share: Share) -> String {
    let Some(share) = share else { return "-".to_owned() };
    let core = |(index, core): (usize, &[Processor])| match [0, 1]
        .map(|thread| share.contains(&core[thread].number))
    {
        [true, true] => index.to_string(),
        [true, false] => format!("{index}a"),
        [false, true] => format!("{index}b"),
        [false, false] => String::new(),
    };
    Unit::Core.split(&host()).into_iter().enumerate().map(core).collect()
}

fn bound(flags: &str, ranks: usize, threads: usize) -> String {
    let flags = Line::parse_from(["keel"].into_iter().chain(flags.split_whitespace())).flags;
    let binding = flags.mapping.resolve(false).map(|it| it.binding).map_err(|it| it.to_string());
    match binding.and_then(|binding| binding.shares(&host(), ranks, threads)) {
        Ok(shares) => shares.into_iter().map(shown).collect::<Vec<_>>().join(" "),
        Err(cause) => cause,
    }
}

#[test]
fn ranks_that_fit_share_out_whole_cores() {
    assert_eq!(bound("", 2, 1), "0123 4567");
    assert_eq!(bound("", 3, 1), "01 234 567");
    assert!(bound("", 16, 1).starts_with("0a 0b 1a"));
}

#[test]
fn ranks_or_threads_that_do_not_fit_are_left_to_the_kernel() {
    assert!(bound("", 17, 1).starts_with("- - "));
    assert_eq!(bound("", 2, 16), "- -");
    assert_eq!(bound("--bind-to none", 2, 1), "- -");
}

#[test]
fn ranks_are_bound_as_open_mpi_binds_them() {
    for (flags, expected) in [
        ("--map-by socket", "0123 4567 0123 4567"),
        ("--map-by socket --bind-to core", "0 4 1 5"),
        ("--map-by package --bind-to core --rank-by fill", "0 1 4 5"),
        ("--map-by core", "0 1 2 3"),
        ("--map-by core --bind-to socket", "0123 0123 0123 0123"),
        ("--map-by slot:PE=2 --bind-to core", "01 23 45 67"),
        ("--map-by node:pe=2", "01 23 45 67"),
        ("--map-by socket:PE=2", "01 45 23 67"),
        ("--map-by ppr:2:socket", "0123 0123 4567 4567"),
        ("--map-by ppr:2:socket:PE=2", "01 23 45 67"),
        ("--map-by ppr:2:socket --bind-to core", "0 1 4 5"),
        ("--map-by ppr:2:socket --bind-to core --rank-by socket", "0 4 1 5"),
        ("--map-by slot:PE=2:hwtcpus", "0 1"),
        ("--map-by slot:PE=2 --bind-to hwthread", "0 1"),
        ("--map-by slot:PE=3,oversubscribe", "012 345 067"),
        ("--map-by pe-list=5,2:ordered", "5 2"),
        ("--cpu-set 2,5 --bind-to cpu-list:ordered", "2 5"),
        ("--cpu-set 2,3,5", "235 235"),
        ("--cpu-set 2-3,5 --bind-to core", "2 3 5"),
        ("--default-map-by socket:PE=2 --map-by core", "0 1"),
    ] {
        assert_eq!(bound(flags, expected.split(' ').count(), 1), expected, "{flags}");
    }
}

#[test]
fn ranks_are_bound_as_hydra_binds_them() {
    for (flags, expected) in [
        ("--bind-to core", "0 1"),
        ("--bind-to core:3", "012 345 067"),
        ("--bind-to hwthread:3", "01a 1b2"),
        ("--bind-to L3cache", "01 23 4567 01"),
        ("--bind-to socket", "0123 4567 0123"),
        ("--bind-to rr", "0a 4a 1a"),
        ("--bind-to user:0+8,1-3x2", "0 1a4a5a 1a4a5a -"),
        ("--bind-to core --map-by core:2", "0 2 4 6 1"),
        ("--bind-to core:2 --map-by core", "01 12 23"),
        ("--bind-to hwthread --map-by socket", "0a 4a 0b 4b"),
    ] {
        assert_eq!(bound(flags, expected.split(' ').count(), 1), expected, "{flags}");
    }
}

#[test]
fn what_cannot_be_done_in_full_is_refused() {
    for (flags, cause) in [
        ("--map-by slot:PE=3", "no room for 3 ranks with 3 cores each: the job may use 8"),
        ("--map-by socket:PE=5:oversubscribe", "may use 4 in a socket"),
        ("--map-by slot:PE=2 --bind-to socket", "can only be core"),
        ("--cpu-set 8", "there is no core 8"),
        ("--bind-to user:16", "CPU 16"),
        ("--map-by pe-list=0,1:ordered", "no room for 3 ranks"),
        ("--map-by socket --rank-by numa", "must name the unit"),
        ("--map-by socket --rankfile f", "two mappings"),
    ] {
        assert!(bound(flags, 3, 1).contains(cause), "{flags}: {}", bound(flags, 3, 1));
    }
}

#[test]
fn a_seat_counts_cores_within_its_socket() {
    let seated = |sockets: &str, elements: &str| {
        let seat = Seat { sockets: sockets.parse().ok(), elements: elements.parse().ok() };
        Binding::default().seated(&host(), &[seat]).map_or_else(|lack| lack, shown)
    };
    assert_eq!([seated("1", "0-2"), seated("", "3,4"), seated("1", "")], ["456", "34", "4567"]);
    assert!(seated("0", "4").starts_with("there is no core 4"));
}

proptest::proptest! {
    #![proptest_config(crate::launch::seeded_cases(2000))]

    #[test]
    fn any_mapping_gives_each_rank_processors_of_the_host_or_a_cause(
        map in "(slot|socket|l3|hwt|core|ppr:[0-3]:(numa|core|n)|pe-list=[0-9,-]{1,3}|.{0,2})(:([0-5]|pe=[0-5]|hwt|over|ord|.))*",
        bind in "(none|core|hwt|numa|rr|cpu-list|user)(:([0-5]|ordered|[-0-9+x,]{1,5}))?",
        ranks in 1..20usize,
    ) {
        if let Ok(line) = Line::try_parse_from(["keel", "--map-by", &map, "--bind-to", &bind])
            && let Ok(mapping) = line.flags.mapping.resolve(false)
            && let Ok(shares) = mapping.binding.shares(&host(), ranks, 1)
        {
            assert_eq!(shares.len(), ranks);
            assert!(shares.iter().flatten().all(|it| !it.is_empty() && it.iter().all(|&cpu| cpu < 16)));
        }
    }
}
