//! Finds the variables that an address belongs to, with what `keel` knows of debug information.

use super::stack::{self, Frame, ReturnAddress};
use crate::state::process;
use mpi_runtime::Mutex;
use mpi_runtime::images::Image;
use mpi_runtime::variables::{Base, Location, Question, Shape, Storage, Variable};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// Pointers to the heap or to a global are looked for in this many frames.
const NEAR_FRAMES: usize = 4;
/// Arguments that are passed on the stack lie past the end of a frame.
const ARGUMENTS: usize = 256;

/// The answers so far, by the address that was asked about.
static ANSWERS: Mutex<BTreeMap<usize, Arc<[Variable]>>> = Mutex::new(BTreeMap::new());

/// A variable, or what a pointer leads to.
pub struct Object {
    pub name: String,
    pub bytes: Range<usize>,
    /// Of all its bytes, or of each element.
    pub shape: Shape,
    pub is_in_scope: bool,
    /// Where the next variable starts, if a temporary may have taken this one's place.
    pub may_reach: Option<usize>,
}

/// What is known of an address.
#[derive(Default)]
pub struct Owners {
    pub caller: Option<ReturnAddress>,
    /// The variables that hold it. There are several only where they share their place.
    pub declared: Vec<Object>,
    /// What pointers and dummy arguments take it for.
    pub views: Vec<Object>,
    /// Whether the first view is a pointer of the function that called MPI.
    pub is_viewed_by_caller: bool,
}

fn ask(image: &Image, address: usize, is_code: bool) -> Arc<[Variable]> {
    if let Some(known) = ANSWERS.held().get(&address) {
        return known.clone();
    }
    let relative = address.wrapping_sub(image.bias) as u64;
    let question = image.path().map(|path| Question { path, address: relative, is_code });
    let answer: Arc<[_]> = question.map(|it| process().host().ask(it)).unwrap_or_default().into();
    if is_code {
        ANSWERS.held().insert(address, answer.clone());
    }
    answer
}

impl Owners {
    /// `block` is the heap block that holds `address`, if any does.
    pub fn of(address: usize, block: Option<&Range<usize>>) -> Self {
        let images = Image::all();
        let frames = stack::frames(&images);
        let mut owners =
            Self { caller: frames.first().and_then(Frame::return_address), ..Self::default() };
        let owner = frames.iter().position(|it| (it.stack_pointer..it.end).contains(&address));
        for (depth, frame) in frames.iter().take(owner.map_or(NEAR_FRAMES, |at| at + 1)).enumerate()
        {
            let call = frame.resumes_at.wrapping_sub(1);
            if let Some(image) = images.iter().find(|image| image.holds(call)) {
                let seen = Seen { frame, image, variables: &ask(image, call, true) };
                seen.add_to(&mut owners, address, block, depth == 0);
            }
        }
        if let Some(image) = images.iter().find(|it| it.holds(address) && !it.is_keel()) {
            for variable in ask(image, address, false).iter() {
                let start = image.bias.wrapping_add(variable.location.offset as usize);
                owners.declared.push(Object::new(variable, start, variable.shape.size));
            }
        }
        owners
    }
}

impl Object {
    fn new(
        Variable { name, shape, is_in_scope, .. }: &Variable,
        start: usize,
        size: usize,
    ) -> Self {
        let (name, shape, bytes) = (name.clone(), shape.clone(), start..start.saturating_add(size));
        Self { name, bytes, shape, is_in_scope: *is_in_scope, may_reach: None }
    }
}

/// What one frame sees.
struct Seen<'a> {
    frame: &'a Frame,
    image: &'a Image,
    variables: &'a [Variable],
}

impl Seen<'_> {
    /// `None` unless a word can be read there.
    fn address_of(&self, Location { base, offset }: Location) -> Option<usize> {
        let Frame { stack_pointer, frame_pointer, end, .. } = *self.frame;
        let from = |base: usize| base.wrapping_add_signed(offset as isize);
        let on_stack =
            |base| Some(from(base)).filter(|it| (stack_pointer..end + ARGUMENTS).contains(it));
        match base {
            Base::Image => Some(from(self.image.bias)).filter(|&it| self.image.holds(it)),
            Base::Frame => on_stack(end),
            Base::StackPointer => on_stack(stack_pointer),
            Base::FramePointer => on_stack(frame_pointer),
        }
    }

    fn word_at(&self, location: Location) -> Option<usize> {
        let address = self.address_of(location).filter(|it| it.is_multiple_of(8))?;
        // SAFETY: it is in a frame of this thread, or in a loaded image.
        Some(unsafe { std::ptr::with_exposed_provenance::<usize>(address).read_volatile() })
    }

    fn object(&self, variable: &Variable, block: Option<&Range<usize>>) -> Option<Object> {
        let (location, size) = (variable.location, variable.shape.size);
        let (start, size) = match variable.storage {
            Storage::Direct => (self.address_of(location)?, size),
            Storage::VariableLength(last) => {
                (self.word_at(location)?, self.word_at(last)?.checked_add(1)?.checked_mul(size)?)
            }
            Storage::Allocatable => {
                let block = block.filter(|block| Some(block.start) == self.word_at(location))?;
                (block.start, block.len())
            }
            Storage::Pointer | Storage::Dummy => (self.word_at(location)?, size),
        };
        let mut object = Object::new(variable, start, size);
        if variable.may_be_replaced && variable.storage == Storage::Direct {
            let direct = self.variables.iter().filter(|it| it.storage == Storage::Direct);
            let starts = direct.filter_map(|it| self.address_of(it.location));
            let next = starts.filter(|&start| start >= object.bytes.end).min();
            object.may_reach = Some(next.unwrap_or(self.frame.end));
        }
        Some(object)
    }

    fn add_to(
        &self,
        owners: &mut Owners,
        address: usize,
        block: Option<&Range<usize>>,
        is_caller: bool,
    ) {
        for variable in self.variables {
            let Some(object) = self.object(variable, block) else { continue };
            match variable.storage {
                Storage::Pointer | Storage::Dummy if object.bytes.start == address => {
                    if is_caller && variable.storage == Storage::Pointer {
                        owners.is_viewed_by_caller = true;
                        owners.views.insert(0, object);
                    } else {
                        owners.views.push(object);
                    }
                }
                Storage::Pointer | Storage::Dummy => {}
                _ if object.bytes.contains(&address) => owners.declared.push(object),
                _ => {}
            }
        }
    }
}
