//! Whose code a loaded image is, for a stack.

use crate::images::Image;
use crate::own_code;

impl Image {
    /// Whether it is Keel's shared library, a preloaded copy, or a layer for another ABI.
    pub(crate) fn is_keels(&self) -> bool {
        let is_layer = || self.segments(libc::PT_LOAD, 0).any(|it| own_code::is_layer(it.start));
        let is_copy = ["libmpi.so.", "libkeel"].iter().any(|name| self.is_named(name));
        !self.is_executable() && (self.is_keel() || is_copy || is_layer())
    }

    /// Whether it is the C library or the loader, whose frames never say where a call was made.
    pub(crate) fn is_systems(&self) -> bool {
        let names = ["libc.so.", "libpthread.so.", "libdl.so.", "ld-linux", "linux-vdso"];
        names.iter().any(|name| self.is_named(name))
    }

    pub(crate) fn is_named(&self, start: &str) -> bool {
        file_name(&self.loaded_as()).starts_with(start)
    }

    pub(crate) fn name(&self) -> String {
        if self.is_executable() {
            crate::program()
        } else {
            file_name(&self.loaded_as()).to_owned()
        }
    }
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
