//! A type for each kind of handle. Each has the layout of C's, so arrays are used in place.
//!
//! Bits 26 to 29 say what kind of object a handle names. One that names a slot of a table has both
//! top bits set, and the slot in the low 26.

use super::constants::*;
use crate::argument::Untyped;
use mpi_core::{Basic, Operation, RequestId};
use mpi_layer::Kind;
use std::fmt::{self, Display};

/// How many objects of one kind can exist at once.
pub const SLOTS: u32 = 1 << 26;
const IN_TABLE: i32 = 0b11 << 30;

/// What all kinds of handle do. The program may pass any bits as one.
pub trait Handle: Copy + Eq + Display + Send + Sync + 'static {
    const NULL: Self;
    const NULL_NAME: &str;

    /// `slot` must be below [`SLOTS`].
    fn from_slot(slot: u32) -> Self;
    /// `None` unless it has the form of those from [`Handle::from_slot`].
    fn slot(self) -> Option<u32>;
    /// It tells most predefined handles of a kind apart.
    fn low_byte(self) -> u8;
    /// The handle as the program's `function` knows it. On these little-endian machines the word
    /// serves for an `int` too, by value or by address.
    fn for_callback(self, function: Untyped) -> usize;
}

macro_rules! handles {
    ($($name:ident $kind:ident $null:ident,)*) => {$(
        #[repr(transparent)]
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub struct $name(pub(super) i32);

        impl Handle for $name {
            const NULL: Self = $null;
            const NULL_NAME: &str = stringify!($null);

            fn from_slot(slot: u32) -> Self {
                Self(IN_TABLE | $null.0 | slot.cast_signed())
            }

            #[inline(always)]
            fn slot(self) -> Option<u32> {
                Some((self.0 ^ (IN_TABLE | $null.0)).cast_unsigned()).filter(|&slot| slot < SLOTS)
            }

            #[inline(always)]
            fn low_byte(self) -> u8 {
                self.0 as u8
            }

            fn for_callback(self, function: Untyped) -> usize {
                super::layer::handle_for(function, Kind::$kind, self.0)
            }
        }

        impl Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                write!(out, "{:#x}", self.0)
            }
        }
    )*};
}

handles! {
    CommHandle Comm MPI_COMM_NULL,
    ErrhandlerHandle Errhandler MPI_ERRHANDLER_NULL,
    FileHandle File MPI_FILE_NULL,
    GroupHandle Group MPI_GROUP_NULL,
    InfoHandle Info MPI_INFO_NULL,
    KeyHandle Key MPI_KEYVAL_INVALID,
    MessageHandle Message MPI_MESSAGE_NULL,
    OpHandle Op MPI_OP_NULL,
    RequestHandle Request MPI_REQUEST_NULL,
    SessionHandle Session MPI_SESSION_NULL,
    TypeHandle Datatype MPI_DATATYPE_NULL,
    WinHandle Win MPI_WIN_NULL,
}

impl RequestHandle {
    /// With only the top bit set, the low 26 hold the engine's number for the request.
    const IN_ENGINE: i32 = i32::MIN | MPI_REQUEST_NULL.0;

    /// `id` must be below [`SLOTS`].
    #[inline(always)]
    pub const fn from_id(id: RequestId) -> Self {
        Self(Self::IN_ENGINE | id.0.cast_signed())
    }

    #[inline(always)]
    pub fn id(self) -> Option<RequestId> {
        Some(RequestId((self.0 ^ Self::IN_ENGINE).cast_unsigned())).filter(|id| id.0 < SLOTS)
    }
}

impl OpHandle {
    /// They are numbered in the order of [`Operation::ALL`].
    #[inline(always)]
    pub fn predefined(self) -> Option<Operation> {
        Operation::ALL.get(self.0.wrapping_sub(MPI_MAX.0).cast_unsigned() as usize).copied()
    }
}

impl KeyHandle {
    /// C's constant, if it is a predefined key. Fortran's are one more, and each language may be
    /// handed the other's.
    pub fn predefined(self) -> Option<Self> {
        let key = self.0.wrapping_sub(1) | 1;
        let ranges = [MPI_TAG_UB.0..=MPI_APPNUM.0, MPI_WIN_BASE.0..=MPI_WIN_MODEL.0];
        ranges.iter().any(|range| range.contains(&key)).then_some(Self(key))
    }
}

impl TypeHandle {
    /// The ABI has no handle for some predefined types.
    pub const fn of(basic: Basic) -> Option<Self> {
        let mut at = 0;
        while at < DATATYPE_NAMES.len() {
            let (handle, name) = DATATYPE_NAMES[at];
            if is_same(name.as_bytes(), basic.name().as_bytes()) {
                return Some(handle);
            }
            at += 1;
        }
        None
    }

    /// A predefined type with no gaps, and its size.
    #[inline(always)]
    pub fn contiguous(self) -> Option<(Basic, usize)> {
        let (known, basic) = CONTIGUOUS[usize::from(self.0 as u8)];
        (known == self.0).then_some((basic, usize::from((self.0 >> 8) as u8)))
    }
}

const fn is_same(a: &[u8], b: &[u8]) -> bool {
    match (a, b) {
        ([x, a @ ..], [y, b @ ..]) => *x == *y && is_same(a, b),
        _ => a.is_empty() && b.is_empty(),
    }
}

/// The predefined types with no gaps, by the low byte of their handles. The next byte is the size.
static CONTIGUOUS: [(i32, Basic); 256] = {
    let mut contiguous = [(0, Basic::Byte); 256];
    // Every empty entry must hold a handle with another low byte than its own.
    contiguous[0].0 = 1;
    let mut at = 0;
    while at < Basic::ALL.len() {
        if let Some(TypeHandle(handle @ 0..)) = TypeHandle::of(Basic::ALL[at]) {
            contiguous[handle as u8 as usize] = (handle, Basic::ALL[at]);
        }
        at += 1;
    }
    contiguous
};
