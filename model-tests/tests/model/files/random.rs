//! Random views and accesses agree with a plain array of bytes, for 1 to 17 ranks under faults.

use super::{Memory, Rank, access, bytes, resized};
use fabric_trait::fault::{FaultKind, FaultList};
use mpi_core::{Buffer, Datatype, Order, Recipe, Subarray};
use mpi_io::{Access, Caching, Position, Whence};
use mpi_runtime::Process;
use mpi_sim::{Closure, Outcome, Record, Schedule, Search, Subject};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const MOST_RANKS: u64 = 17;
const STEPS: usize = 6;
/// What a buffer holds where nothing is to be read into it.
const UNTOUCHED: u8 = 0xee;

/// A datatype, beside the offset of each of its bytes, worked out without it.
#[derive(Clone)]
struct Map {
    datatype: Datatype,
    offsets: Vec<usize>,
    extent: usize,
}

impl Map {
    fn offset(&self, position: usize) -> usize {
        position / self.offsets.len() * self.extent + self.offsets[position % self.offsets.len()]
    }

    /// With a copy of this at each of `places`, in an array of `len`.
    fn placed(&self, recipe: Recipe, places: impl Iterator<Item = usize>, len: usize) -> Self {
        let offsets =
            places.flat_map(|at| self.offsets.iter().map(move |it| at * self.extent + it));
        let extent = len * self.extent;
        Self {
            datatype: resized(Datatype::new(recipe).unwrap(), extent),
            offsets: offsets.collect(),
            extent,
        }
    }

    fn draw(rng: &mut impl Rng, unit: usize, depth: u32) -> Self {
        if depth == 0 {
            return Self { datatype: bytes(unit), offsets: (0..unit).collect(), extent: unit };
        }
        let inner = Self::draw(rng, unit, depth - 1);
        let old = inner.datatype.clone();
        let [count, block, gap] =
            [1..6, 1..4, 0..4].map(|range| rng.random_range::<usize, _>(range));
        let stride = block + gap;
        match rng.random_range(0..3) {
            0 => {
                let places = (0..count).flat_map(|at| at * stride..at * stride + block);
                let [count, block, stride] = [count, block, stride].map(|it| it as i64);
                inner.placed(
                    Recipe::Vector { count, block, stride, old },
                    places,
                    (count * stride) as usize,
                )
            }
            1 => {
                let mut places: Vec<usize> = (0..count * stride).filter(|_| rng.random()).collect();
                places.push(count * stride);
                let displacements = places.iter().map(|&at| at as i64).collect();
                inner.placed(
                    Recipe::IndexedBlock { block: 1, displacements, old },
                    places.into_iter(),
                    count * stride + 1,
                )
            }
            _ => {
                let places = (1..=count).flat_map(|row| row * stride + gap..(row + 1) * stride);
                let [sizes, subsizes, starts] = [[count + 1, stride], [count, block], [1, gap]]
                    .map(|it| it.map(|it| it as i64).to_vec());
                let array = Subarray { sizes, subsizes, starts, order: Order::C };
                inner.placed(Recipe::Subarray { array, old }, places, (count + 1) * stride)
            }
        }
    }
}

/// One rank's part in a step, which every rank works out for all.
struct Part {
    displacement: usize,
    filetype: Map,
    /// In etypes.
    start: usize,
    len: usize,
}

impl Part {
    fn offsets(&self, unit: usize) -> impl Iterator<Item = usize> {
        (self.start * unit..(self.start + self.len) * unit)
            .map(|at| self.displacement + self.filetype.offset(at))
    }
}

/// Writes may overlap, since within a step a byte's value depends only on its offset.
fn value(step: usize, offset: usize) -> u8 {
    ((offset * 7 + step * 31) % 199) as u8 + 1
}

fn draw_parts(rng: &mut impl Rng, ranks: usize, unit: usize, is_ordered: bool) -> Vec<Part> {
    let filetype = |rng: &mut _| {
        let depth = Rng::random_range(rng, 0..3);
        Map::draw(rng, unit, depth)
    };
    let (common, layout) = (filetype(rng), rng.random_range(0..4));
    let mut next = 0;
    let part = |rank: usize| {
        let len = if rng.random_ratio(1, 6) { 0 } else { rng.random_range(1..400) / unit };
        let (displacement, filetype, start) = match layout {
            _ if is_ordered => (3, common.clone(), next),
            // Tiles in turn, which may leave no hole.
            0 | 1 => {
                // Now and then a rank's own tiles overlap.
                let extent =
                    if rng.random_ratio(1, 12) { common.extent / 2 } else { common.extent * ranks };
                (
                    rank * common.extent,
                    Map {
                        datatype: resized(common.datatype.clone(), extent),
                        extent,
                        ..common.clone()
                    },
                    0,
                )
            }
            2 => (5, common.clone(), next),
            _ => (rng.random_range(0..3000), filetype(rng), rng.random_range(0..20)),
        };
        next += len;
        Part { displacement, filetype, start, len }
    };
    (0..ranks).map(part).collect()
}

fn step(rank: &Rank, rng: &mut ChaCha8Rng, number: usize, model: &mut Vec<u8>, system: &Memory) {
    let Rank { process, file, .. } = rank;
    let unit = *[1, 2, 4, 8, 24].choose(rng).unwrap();
    let is_write = number == 0 || rng.random();
    let names = match is_write {
        true => ["MPI_File_write", "MPI_File_write_all", "MPI_File_write_ordered"],
        false => ["MPI_File_read", "MPI_File_read_all", "MPI_File_read_ordered"],
    };
    let form = *[0, 1, 1, 1, 1, 2].choose(rng).unwrap();
    let parts = draw_parts(rng, process.size() as usize, unit, form == 2);
    let (is_split, is_explicit, spread) =
        (rng.random_bool(0.4) && form < 2, rng.random(), rng.random_range(1..3));
    file.set_atomic(process, rng.random_ratio(1, 6)).unwrap();

    let part = &parts[rank.me()];
    rank.set_view(part.displacement, bytes(unit), part.filetype.datatype.clone());
    let offsets: Vec<_> = part.offsets(unit).collect();
    let mut memory = vec![UNTOUCHED; offsets.len() * spread];
    let fill = |memory: &mut [u8], values: &mut dyn Iterator<Item = u8>| {
        memory.iter_mut().step_by(spread).zip(values).map(|(byte, value)| *byte = value).count()
    };
    let mut expected = memory.clone();
    let len = match is_write {
        true => fill(&mut expected, &mut offsets.iter().map(|&at| value(number, at))),
        false => fill(&mut expected, &mut offsets.iter().map_while(|&at| model.get(at).copied())),
    };
    if is_write {
        memory.clone_from(&expected);
    }
    file.seek(process, part.start as i64, Whence::Start).unwrap();
    let start = memory.as_mut_ptr();
    let piece = |etypes: std::ops::Range<usize>| {
        let position = match (form, is_explicit) {
            (2, _) => Position::Shared,
            (_, true) => Position::Explicit((part.start + etypes.start) as i64),
            (_, false) => Position::Individual,
        };
        let first = start.wrapping_add(etypes.start * unit * spread);
        // SAFETY: it lies in the memory, which is left alone until the access is over.
        let data = unsafe { Buffer::typed(first, etypes.len() * unit, &resized(bytes(1), spread)) };
        Access { data, ..access(names[form], position, &mut []) }
    };
    let moved = if is_split {
        // Two at once, which go on within a barrier and are completed in another order.
        let requests = [0..part.len / 2, part.len / 2..part.len]
            .map(|it| file.start(process, piece(it)).unwrap().1);
        rank.barrier();
        let statuses = requests.into_iter().rev().map(|it| process.enter("MPI_Wait").wait_for(it));
        statuses.inspect(|status| assert_eq!(status.error, None)).map(|status| status.len).sum()
    } else {
        file.access(process, piece(0..part.len)).unwrap()
    };
    assert_eq!((moved, &memory), (len, &expected), "step {number}, {}", names[form]);
    match (form, is_explicit) {
        (2, _) => {
            assert_eq!(file.shared_position(process), Ok(parts.iter().map(|it| it.len).sum()))
        }
        (_, false) => assert_eq!(file.position(), Ok(part.start + part.len)),
        (_, true) => assert_eq!(
            file.byte_offset(part.start as i64),
            Ok(part.displacement + part.filetype.offset(part.start * unit))
        ),
    }

    let mut is_given = Vec::new();
    for offset in parts.iter().filter(|_| is_write).flat_map(|part| part.offsets(unit)) {
        model.resize(model.len().max(offset + 1), 0);
        is_given.resize(model.len(), false);
        (model[offset], is_given[offset]) = (value(number, offset), true);
    }
    file.sync(process).unwrap();
    if rank.me() == 0 {
        let mut contents = system.contents();
        assert!(contents.bytes == *model, "step {number}: the file differs from the model");
        for (_, written) in contents.writes.drain(..) {
            assert!(
                is_given[written.clone()].iter().all(|&it| it),
                "nobody gave all of {written:?}"
            );
            JOINED.fetch_add(u32::from(written.len() > 400), Relaxed);
        }
    }
    if rng.random_ratio(1, 5) {
        let size = rng.random_range(0..=model.len() + 100);
        let truncates = rng.random();
        if truncates {
            file.set_size(process, size as i64)
        } else {
            file.preallocate(process, size as i64)
        }
        .unwrap();
        model.resize(if truncates { size } else { size.max(model.len()) }, 0);
        if rank.me() == 0 {
            system.contents().writes.clear();
        }
    }
}

/// The writes that were longer than any one rank's data.
static JOINED: AtomicU32 = AtomicU32::new(0);

struct Random;

impl Subject for Random {
    fn run(&mut self, schedule: &Schedule, record: Record) -> Outcome {
        let rng = &mut ChaCha8Rng::seed_from_u64(schedule.seed);
        let system = Memory::new(*[Caching::Local, Caching::Incoherent].choose(rng).unwrap());
        let hints = [
            ("cb_nodes", rng.random_range(0..6)),
            ("cb_buffer_size", *[0, 100, 1000, 4096].choose(rng).unwrap()),
            ("striping_unit", *[0, 48, 512].choose(rng).unwrap()),
        ];
        let rank = |process: &Arc<Process>| {
            let (rank, mut rng, mut model) =
                (Rank::open(process, &system, &hints), rng.clone(), Vec::new());
            (0..STEPS).for_each(|number| step(&rank, &mut rng, number, &mut model, &system));
            rank.close()
        };
        Closure::new(rank).run(schedule, record)
    }
}

#[test]
fn views_and_accesses_agree_with_an_array_of_bytes() {
    let rounds = std::env::var("MODEL_ROUNDS").map_or(6, |more| more.parse().unwrap());
    let draw = |seed| Schedule::draw(seed, 1 + (seed % MOST_RANKS) as u32, &FaultList::all());
    let findings = Search::new(0..rounds * MOST_RANKS).check("files", draw, || Random);
    for kind in [FaultKind::RetryExc, FaultKind::LostCompletion, FaultKind::CreditStarvation] {
        assert!(findings.faults.contains_key(&kind), "{kind} never fired");
    }
    for name in ["choice slow write", "choice short write"] {
        assert!(findings.coverage.times(name) > 0, "{name}\n{}", findings.coverage);
    }
    assert!(JOINED.load(Relaxed) > 0, "no aggregator joined the data of two ranks");
}
