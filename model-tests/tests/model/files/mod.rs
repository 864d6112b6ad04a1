//! MPI-IO on the simulator: against a plain array of bytes, and where things go wrong.

mod failures;
mod memory;
mod random;
mod rust_api;

use memory::Memory;
use mpi_core::{Basic, Buffer, Collective, Communicator, Datatype, Recipe};
use mpi_io::{Access, Displacement, File, Mode, Position, Representation, ViewSpecification, Way};
use mpi_runtime::Process;
use std::sync::Arc;

/// One rank's world, and its file.
struct Rank<'a> {
    process: &'a Process,
    world: Communicator,
    file: File,
}

fn hints(pairs: &[(&str, usize)]) -> Vec<(Vec<u8>, Vec<u8>)> {
    pairs.iter().map(|(key, value)| (key.as_bytes().into(), value.to_string().into())).collect()
}

fn bytes(count: usize) -> Datatype {
    Datatype::new(Recipe::Contiguous { count: count as i64, old: Basic::Byte.into() }).unwrap()
}

fn resized(old: Datatype, extent: usize) -> Datatype {
    Datatype::new(Recipe::Resized { lower_bound: 0, extent: extent as i64, old }).unwrap()
}

impl<'a> Rank<'a> {
    fn open(process: &'a Process, system: &Memory, given: &[(&str, usize)]) -> Self {
        let world = Communicator::world(process.rank(), process.size());
        let mut system = system.clone();
        system.rank = world.rank();
        let mode = Mode { reads: true, writes: true, creates: true, ..Mode::default() };
        let file = File::open(
            process,
            &world,
            Arc::new(system),
            "field.dat".as_ref(),
            mode,
            &hints(given),
        );
        Self { process, world, file: file.unwrap() }
    }

    fn me(&self) -> usize {
        self.world.rank() as usize
    }

    fn set_view(&self, displacement: usize, etype: Datatype, filetype: Datatype) {
        let (displacement, representation) =
            (Displacement::Bytes(displacement as i64), Representation::Native);
        let view = ViewSpecification { displacement, etype, filetype, representation };
        self.file.set_view(self.process, Ok(view), &[]).unwrap();
    }

    /// The ranks take `block` bytes in turn.
    fn interleave(&self, block: usize) {
        self.set_view(
            self.me() * block,
            bytes(1),
            resized(bytes(block), block * self.world.size() as usize),
        );
    }

    fn barrier(&self) {
        self.process
            .enter("MPI_Barrier")
            .blocking_collective(&self.world, &Collective::Barrier)
            .unwrap();
    }

    fn close(self) -> Result<(), String> {
        // SAFETY: the rank has one thread.
        unsafe { self.file.close(self.process) }.map_err(|error| error.message)
    }
}

/// The tests keep `data` until the access is over.
fn access(call: &'static str, position: Position, data: &mut [u8]) -> Access {
    let way = if call.contains("read") { Way::Read } else { Way::Write };
    let is_collective = call.ends_with("_all") || call.ends_with("_ordered");
    // SAFETY: as above.
    let data = unsafe { Buffer::contiguous(data.as_mut_ptr(), data.len()) };
    Access { call, way, position, is_collective, data, conversion: None }
}
