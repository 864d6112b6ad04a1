//! `mpi_f08`'s calls that take buffers. Each descriptor gives way to an address, and then the call
//! goes on as one from `mpif.h`.

use super::descriptor::Descriptor;
use super::{f08_buffer, finish};
use crate::abi::*;
use crate::argument::{Address, cell, natural};
use crate::datatype::{self, Section, Staged, Temporary};
use crate::error::{Result, Scope, fail, raise};
use crate::request::staging;
use mpi_core::ErrorClass;

/// Fortran passes each argument as an address, and then each string's length.
pub type Argument = *mut u8;
type ReadScope = unsafe fn(Argument) -> Scope;

/// What becomes of a section that has gaps.
#[derive(Clone, Copy)]
pub enum Use {
    /// The count and the datatype that follow it give way to one datatype for the section.
    Typed { is_wide: bool },
    /// The same, after a number of partitions. The count must stay.
    Partitioned { is_wide: bool },
    /// The call works on a copy.
    Staged { is_output: bool },
    /// Only its first element matters.
    First,
    /// It is refused, as MPI is to use all the memory.
    Refused,
}

/// The places of a call's arguments.
pub struct Signature {
    pub name: &'static str,
    pub buffers: &'static [(usize, Use)],
    /// The argument whose error handler hears of a failure.
    pub owner: Option<(usize, ReadScope)>,
    pub request: Option<usize>,
    pub ierror: usize,
}

macro_rules! owners {
    ($($name:ident $variant:ident)*) => {$(
        /// # Safety
        /// It must point to a handle.
        pub unsafe fn $name(handle: Argument) -> Scope {
            // SAFETY: as the caller promised.
            Scope::$variant(unsafe { *handle.cast() })
        }
    )*};
}

owners!(comm Comm win Win file File);

/// Calls `body`, which takes addresses where `arguments` has descriptors.
///
/// # Safety
/// The arguments must be those of the signature, under rule 1.
#[inline(never)]
pub unsafe fn call(of: &Signature, body: *const (), arguments: &mut [Argument]) {
    let mut sections = Vec::new();
    for &(at, how) in of.buffers {
        // SAFETY: as the caller promised.
        let (first, section) = unsafe { Descriptor::read(arguments[at].cast()) };
        arguments[at] = f08_buffer(first);
        if let Some(section) = section {
            sections.push((at, how, section));
        }
    }
    // SAFETY: as the caller promised.
    unsafe {
        if sections.is_empty() {
            invoke(body, arguments)
        } else {
            call_with_sections(of, body, arguments, sections)
        }
    }
}

/// # Safety
/// As for [`call`].
#[inline(never)]
unsafe fn call_with_sections(
    of: &Signature,
    body: *const (),
    arguments: &mut [Argument],
    sections: Vec<(usize, Use, Section)>,
) {
    let mut code = MPI_SUCCESS;
    let ierror = std::mem::replace(&mut arguments[of.ierror], (&raw mut code).cast());
    // Fortran takes everything by address, so these stay in place until the call is over.
    let mut types: Vec<Temporary> = Vec::with_capacity(sections.len());
    let mut staged = Vec::new();
    // SAFETY: as the caller promised.
    unsafe {
        let prepared = sections.into_iter().try_for_each(|(at, how, section)| {
            prepare(&mut arguments[at..], how, section, &mut types, &mut staged)
        });
        let done = prepared.and_then(|()| {
            invoke(body, arguments);
            match of.request.filter(|_| code == MPI_SUCCESS && !staged.is_empty()) {
                Some(at) => return staging::attach(of.name, cell(arguments[at].cast()), staged),
                None => staged.iter().for_each(Staged::copy_out),
            }
            Ok(())
        });
        if let Err(failure) = done {
            let scope = of.owner.map_or(Scope::Process, |(at, scope)| scope(arguments[at]));
            code = raise(of.name, failure, scope);
        }
        finish(ierror.cast(), code);
    }
}

/// Rewrites the arguments, of which the section's is the first.
///
/// # Safety
/// As for [`call`].
unsafe fn prepare(
    arguments: &mut [Argument],
    how: Use,
    section: Section,
    types: &mut Vec<Temporary>,
    staged: &mut Vec<Staged>,
) -> Result {
    /// On these little-endian machines it is a count of either width.
    static ONE: i64 = 1;
    // SAFETY: as the caller promised, here and below.
    let count = |at: usize, is_wide| unsafe {
        let count =
            if is_wide { *arguments[at].cast() } else { *arguments[at].cast::<i32>() as i64 };
        natural(count, ErrorClass::Count, "the count")
    };
    // SAFETY: as above.
    let datatype = |at: usize| datatype::committed(unsafe { *arguments[at].cast() });
    let (made, at) = match how {
        Use::Typed { is_wide } => {
            let count = count(1, is_wide)?;
            if count == 0 {
                return Ok(());
            }
            let made = section.datatype(count, &datatype(2)?)?;
            arguments[1] = (&raw const ONE).cast_mut().cast();
            (made, 2)
        }
        Use::Partitioned { is_wide } => {
            let count = count(1, false)?.saturating_mul(count(2, is_wide)?);
            (section.step(count, &datatype(3)?)?, 3)
        }
        Use::Staged { is_output } => {
            // SAFETY: as above.
            let copy = Staged::new(unsafe { Address::new(arguments[0]) }, section, is_output)?;
            arguments[0] = copy.address();
            staged.push(copy);
            return Ok(());
        }
        Use::First => return Ok(()),
        Use::Refused => return fail!(Buffer, "the memory is an array section that has gaps"),
    };
    types.push(Temporary::new(&made)?);
    arguments[at] = (&raw const types[types.len() - 1].0).cast_mut().cast();
    Ok(())
}

/// # Safety
/// `body` must take these arguments.
#[inline(always)]
unsafe fn invoke(body: *const (), arguments: &[Argument]) {
    macro_rules! by_number {
        (@type $name:ident) => { Argument };
        ($([$($name:ident)*])*) => {
            match *arguments {
                $([$($name),*] => {
                    type Body = unsafe extern "C-unwind" fn($(by_number!(@type $name)),*);
                    // SAFETY: as the caller promised.
                    unsafe { std::mem::transmute::<*const (), Body>(body)($($name),*) }
                })*
                _ => unreachable!("no call has {} arguments", arguments.len()),
            }
        };
    }
    by_number! {
        [a b] [a b c] [a b c d] [a b c d e] [a b c d e f] [a b c d e f g] [a b c d e f g h]
        [a b c d e f g h i] [a b c d e f g h i j] [a b c d e f g h i j k] [a b c d e f g h i j k l]
        [a b c d e f g h i j k l m] [a b c d e f g h i j k l m n]
    }
}
