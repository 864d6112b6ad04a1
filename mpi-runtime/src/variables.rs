//! What debug information says of a program's variables. A simulated rank asks, and `keel` reads it.

use mpi_core::Representation;
use serde::{Deserialize, Serialize};

/// An address is as the linker gave it, in the executable or library at `path`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Question {
    pub path: Vec<u8>,
    pub address: u64,
    /// Asks for the variables that the code at the address sees, and not for those that lie there.
    pub is_code: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub location: Location,
    pub storage: Storage,
    /// Of the variable itself if it is [`Storage::Direct`], and otherwise of one element.
    pub shape: Shape,
    /// If not, it only shows that its place has another use too.
    pub is_in_scope: bool,
    /// The optimiser may have given its place to a temporary that debug information leaves out.
    pub may_be_replaced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub base: Base,
    pub offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Base {
    /// Where its file is loaded.
    Image,
    /// The canonical frame address, which is the caller's stack pointer.
    Frame,
    StackPointer,
    FramePointer,
}

/// What lies at a variable's location. For all but the first it is the address of the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Storage {
    Direct,
    /// C's array of variable length, with the location of its last index.
    VariableLength(Location),
    Allocatable,
    Pointer,
    /// Fortran's dummy argument, which old programs declare as any type.
    Dummy,
}

/// A type, as far as it tells what its bytes hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub size: usize,
    pub parts: Parts,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Parts {
    /// As in a union.
    Unknown,
    /// With the type's name.
    Scalar(Representation, String),
    Elements(Box<Shape>),
    /// Each with its offset.
    Members(Vec<(usize, Shape)>),
}

impl Shape {
    /// The innermost part that holds the byte at `offset`, and the byte's offset in it.
    pub fn part_at(&self, offset: usize) -> (&Self, usize) {
        match &self.parts {
            Parts::Elements(element) if element.size > 0 => element.part_at(offset % element.size),
            Parts::Members(members) => {
                let holds = |(at, member): &&(usize, Self)| offset.wrapping_sub(*at) < member.size;
                let holder = members.iter().find(holds);
                holder.map_or((self, offset), |(at, member)| member.part_at(offset - at))
            }
            _ => (self, offset),
        }
    }

    /// Whether all its bytes are of one kind.
    pub fn is_uniform(&self) -> bool {
        match &self.parts {
            Parts::Elements(element) => element.is_uniform(),
            Parts::Members(_) => false,
            _ => true,
        }
    }
}
