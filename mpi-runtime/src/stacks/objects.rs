//! The executable and the shared libraries that this process has loaded.

use crate::own_code;
use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;

pub(super) const READABLE: u32 = libc::PF_R;
pub(super) const WRITABLE: u32 = libc::PF_R | libc::PF_W;

pub(crate) struct Object {
    /// As the loader found it. The executable's is empty.
    pub path: String,
    /// What the loader added to the linker's addresses.
    pub bias: usize,
    /// Each with its `PF_` flags.
    segments: Vec<(Range<usize>, u32)>,
}

impl Object {
    pub fn holding(address: usize) -> Option<Self> {
        type Search = (usize, Option<Object>);
        unsafe extern "C" fn visit(
            info: *mut libc::dl_phdr_info,
            _: usize,
            search: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader passes a whole description, and the `search` that it was given.
            let (info, (address, found)) = unsafe { (&*info, &mut *search.cast::<Search>()) };
            // SAFETY: the description has so many headers.
            let headers = (0..info.dlpi_phnum.into()).map(|at| unsafe { &*info.dlpi_phdr.add(at) });
            let bias = info.dlpi_addr as usize;
            let segments = headers.filter(|it| it.p_type == libc::PT_LOAD).map(|it| {
                let start = bias.wrapping_add(it.p_vaddr as usize);
                (start..start + it.p_memsz as usize, it.p_flags)
            });
            if segments.clone().any(|(range, _)| range.contains(address)) {
                // SAFETY: its name is a C string.
                let path = unsafe { CStr::from_ptr(info.dlpi_name) }.to_string_lossy().into_owned();
                *found = Some(Object { path, bias, segments: segments.collect() });
            }
            found.is_some().into()
        }
        let mut search: Search = (address, None);
        // SAFETY: `visit` takes the pointer for a `Search`, which outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    pub fn holds(&self, address: usize) -> bool {
        self.segments.iter().any(|(range, _)| range.contains(&address))
    }

    pub fn is_executable(&self) -> bool {
        self.path.is_empty()
    }

    /// Whether it is Keel's shared library, a preloaded copy, or a layer for another ABI.
    pub fn is_keels(&self) -> bool {
        let is_layer = || self.segments.iter().any(|it| own_code::is_layer(it.0.start));
        let is_copy = ["libmpi.so.", "libkeel"].iter().any(|name| self.is_named(name));
        let is_this = self.holds(Self::holding as *const () as usize);
        !self.is_executable() && (is_this || is_copy || is_layer())
    }

    /// Whether it is the C library or the loader, whose frames never say where a call was made.
    pub fn is_systems(&self) -> bool {
        let names = ["libc.so.", "libpthread.so.", "libdl.so.", "ld-linux", "linux-vdso"];
        names.iter().any(|name| self.is_named(name))
    }

    pub fn is_named(&self, start: &str) -> bool {
        file_name(&self.path).starts_with(start)
    }

    pub fn name(&self) -> String {
        if self.is_executable() { crate::program() } else { file_name(&self.path).to_owned() }
    }

    pub(super) fn segments(&self, flags: u32) -> impl Iterator<Item = Range<usize>> {
        self.segments.iter().filter(move |it| it.1 & flags == flags).map(|it| it.0.clone())
    }
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
