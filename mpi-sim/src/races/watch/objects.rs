//! The executable and its libraries: whose code an address is, and the program's frames.

use libc::{PF_W, PF_X, PT_GNU_RELRO, PT_GNU_STACK, PT_LOAD};
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;

const MOST_FRAMES: usize = 16;
/// Keel's own frames come first.
const MOST_WALKED: usize = 96;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    Keel,
    Libc,
    Loader,
    /// Its other libraries too.
    Program,
}

struct Survey {
    code: [(Range<usize>, Owner); 3],
    has_executable_stack: bool,
}

static SURVEY: OnceLock<Option<Survey>> = OnceLock::new();

struct Segment {
    /// Where its object is loaded.
    base: usize,
    bytes: Range<usize>,
    kind: u32,
    flags: u32,
}

/// Unlike a list of `Image`s this allocates nothing, so a trap's handler may call it.
fn find_segment(mut is_wanted: impl FnMut(&Segment) -> bool) -> Option<Segment> {
    type Visit<'a> = &'a mut dyn FnMut(Segment) -> bool;
    unsafe extern "C" fn each(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes an object with that many headers, and the closure below.
        let (info, headers, visit) = unsafe {
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            (&*info, headers, &mut *visit.cast::<Visit>())
        };
        let base = info.dlpi_addr as usize;
        c_int::from(headers.iter().any(|header| {
            let start = base.wrapping_add(header.p_vaddr as usize);
            let bytes = start..start.saturating_add(header.p_memsz as usize);
            visit(Segment { base, bytes, kind: header.p_type, flags: header.p_flags })
        }))
    }
    let mut found = None;
    let mut visit: Visit = &mut |segment| {
        found = Some(segment).filter(&mut is_wanted);
        found.is_some()
    };
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
    found
}

fn code_segment(address: usize) -> Option<Segment> {
    find_segment(|it| it.kind == PT_LOAD && it.flags & PF_X != 0 && it.bytes.contains(&address))
}

/// The code around `address`, if that is in a file and cannot be written.
pub(super) fn code_around(address: usize) -> Option<Range<usize>> {
    code_segment(address).filter(|it| it.flags & PF_W == 0).map(|it| it.bytes)
}

/// Returns whether Keel's code can be told from the program's, as it cannot in a Rust program.
pub(super) fn survey() -> bool {
    let survey = || {
        // SAFETY: `getauxval` has no preconditions.
        let [loader, entry] =
            [libc::AT_BASE, libc::AT_ENTRY].map(|it| unsafe { libc::getauxval(it) });
        let keel = code_segment(survey as *const () as usize)?.bytes;
        let libc = code_segment(libc::gnu_get_libc_version as *const () as usize)?.bytes;
        let loader = find_segment(|it| it.base == loader as usize && it.flags & PF_X != 0)?.bytes;
        let stack = find_segment(|it| it.kind == PT_GNU_STACK && it.flags & PF_X != 0);
        (!keel.contains(&(entry as usize))).then_some(Survey {
            code: [(keel, Owner::Keel), (libc, Owner::Libc), (loader, Owner::Loader)],
            has_executable_stack: stack.is_some(),
        })
    };
    SURVEY.get_or_init(survey).is_some()
}

fn surveyed() -> Option<&'static Survey> {
    SURVEY.get()?.as_ref()
}

pub(super) fn owner(address: usize) -> Owner {
    let found = surveyed().and_then(|it| it.code.iter().find(|(code, _)| code.contains(&address)));
    found.map_or(Owner::Program, |(_, owner)| *owner)
}

pub(super) fn has_executable_stack() -> bool {
    surveyed().is_some_and(|it| it.has_executable_stack)
}

/// Whether any of `bytes` are constants or code, or Keel's own statics.
pub(super) fn is_off_limits(bytes: &Range<usize>) -> bool {
    let own = (&raw const SURVEY).addr();
    let is_fixed = |it: &Segment| match it.kind {
        PT_LOAD => it.flags & PF_W == 0 || it.bytes.contains(&own),
        kind => kind == PT_GNU_RELRO,
    };
    find_segment(|it| it.bytes.start < bytes.end && bytes.start < it.bytes.end && is_fixed(it))
        .is_some()
}

/// The program's frames that led to some point, innermost first, as return addresses.
#[derive(Clone, Copy)]
pub(super) struct Frames {
    addresses: [usize; MOST_FRAMES],
    len: usize,
    /// There are more.
    pub is_cut: bool,
    /// The first is an instruction that trapped, and lies one byte before its address.
    pub is_trap: bool,
    /// The program has called Keel, which is at that point.
    pub is_in_keel: bool,
    /// The outermost of the loader's frames before them, or 0.
    pub loader: usize,
}

impl Frames {
    pub const NONE: Self = Self {
        addresses: [0; MOST_FRAMES],
        len: 0,
        is_cut: false,
        is_trap: false,
        is_in_keel: false,
        loader: 0,
    };

    /// From here, or from the instruction that has trapped. Every page must be open.
    pub fn walk(mut trap: Option<usize>) -> Self {
        let (mut frames, mut walked) = (Self::NONE, 0);
        let mut has_ended = false;
        let mut visit = |address: usize| {
            let is_trap = trap.take_if(|trap| *trap == address).is_some();
            match (owner(address), frames.len) {
                _ if trap.is_some() => {}
                (Owner::Program, MOST_FRAMES) | (Owner::Keel, 1..) => return false,
                (Owner::Program, _) if address != 0 => {
                    frames.is_trap |= is_trap;
                    frames.addresses[frames.len] = address + usize::from(is_trap);
                    frames.len += 1;
                }
                (Owner::Keel, _) => frames.is_in_keel = true,
                (Owner::Loader, 0) => frames.loader = address,
                (Owner::Libc, 0) => {}
                _ => has_ended = true,
            }
            walked += 1;
            !has_ended && walked < MOST_WALKED
        };
        // SAFETY: libgcc's unwinder needs no lock of ours, and allocates nothing.
        unsafe { backtrace::trace_unsynchronized(|frame| visit(frame.ip() as usize)) };
        Self { is_cut: !has_ended, ..frames }
    }

    pub fn list(&self) -> &[usize] {
        &self.addresses[..self.len]
    }

    /// A number that tells them from other frames.
    pub fn code(&self) -> u64 {
        self.list().iter().fold(0, |code: u64, &frame| code.rotate_left(13) ^ frame as u64)
    }
}
