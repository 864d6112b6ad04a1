//! The executable and the libraries that are loaded, and the slots through which they call others.

use elf::abi::{DT_JMPREL, DT_NULL, DT_PLTRELSZ, DT_RELA, DT_RELASZ, DT_STRTAB, DT_SYMTAB};
use elf::relocation::Elf64_Rela;
use std::borrow::Cow;
use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;

/// Where the loader finds a symbol.
pub fn address_of(name: &CStr) -> Option<usize> {
    // SAFETY: the name is a C string. A failure's message is taken so that the program never sees it.
    let address = unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        libc::dlerror();
        address
    };
    Some(address.expose_provenance()).filter(|&address| address != 0)
}

/// # Safety
/// `F` must be the type of a pointer to the function of this name.
pub unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    address_of(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
}

pub struct Image {
    /// What is added to the addresses that the linker gave.
    pub bias: usize,
    name: Vec<u8>,
    headers: Vec<libc::Elf64_Phdr>,
}

impl Image {
    pub fn all() -> Vec<Self> {
        unsafe extern "C" fn add(it: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
            // SAFETY: the loader describes an image, and `to` is the list below.
            unsafe {
                let libc::dl_phdr_info { dlpi_addr, dlpi_name, dlpi_phdr, dlpi_phnum, .. } = *it;
                (*to.cast::<Vec<Image>>()).push(Image {
                    bias: dlpi_addr as usize,
                    name: CStr::from_ptr(dlpi_name).to_bytes().to_vec(),
                    headers: std::slice::from_raw_parts(dlpi_phdr, dlpi_phnum.into()).to_vec(),
                });
            }
            0
        }
        let mut all = Vec::new();
        // SAFETY: `add` takes such a list.
        unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut all).cast()) };
        all
    }

    pub fn holding(address: usize) -> Option<Self> {
        Self::all().into_iter().find(|image| image.holds(address))
    }

    /// The addresses of its segments of this kind that have all these flags.
    pub fn segments(&self, kind: u32, flags: u32) -> impl Iterator<Item = Range<usize>> {
        let fit =
            self.headers.iter().filter(move |it| it.p_type == kind && flags & !it.p_flags == 0);
        fit.map(|it| {
            let start = self.bias.wrapping_add(it.p_vaddr as usize);
            start..start + it.p_memsz as usize
        })
    }

    pub fn holds(&self, address: usize) -> bool {
        self.segments(libc::PT_LOAD, libc::PF_R).any(|it| it.contains(&address))
    }

    pub fn is_keel(&self) -> bool {
        self.holds(Self::all as *const () as usize)
    }

    pub fn is_executable(&self) -> bool {
        self.name.is_empty()
    }

    /// As the loader found it. The executable's is empty.
    pub fn loaded_as(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.name)
    }

    pub fn path(&self) -> Option<Vec<u8>> {
        // The loader has no name for the executable.
        let executable = || std::env::current_exe().ok().map(|it| it.into_os_string().into_vec());
        if self.is_executable() { executable() } else { Some(self.name.clone()) }
    }
}

impl Image {
    /// Leads its calls of other images' functions to hooks. `hook_for` gives the address of the
    /// function of a name, and that of a hook with the same signature. Returns how many slots were not
    /// hooked yet, or `None` if one cannot be.
    pub fn redirect(&self, hook_for: impl Fn(&[u8]) -> Option<(usize, usize)>) -> Option<usize> {
        let Some(dynamic) = self.segments(libc::PT_DYNAMIC, 0).next() else { return Some(0) };
        let start = std::ptr::with_exposed_provenance::<[usize; 2]>(dynamic.start);
        // SAFETY: the segment is loaded, and holds pairs of a tag and a value.
        let entries = unsafe { std::slice::from_raw_parts(start, dynamic.len() / 16) };
        let value = |wanted: i64| {
            let mut entries = entries.iter().take_while(|[tag, _]| *tag as i64 != DT_NULL);
            entries.find(|[tag, _]| *tag as i64 == wanted).map(|[_, value]| *value)
        };
        // The loader adds the bias to these, unless the segment is read-only.
        let address = |tag| value(tag).map(|it| if it < self.bias { it + self.bias } else { it });
        let Some((symbols, names)) = address(DT_SYMTAB).zip(address(DT_STRTAB)) else {
            return Some(0);
        };
        let mut hooked = 0;
        for (table, size) in [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)] {
            let Some((start, size)) = address(table).zip(value(size)) else { continue };
            let start = std::ptr::with_exposed_provenance::<Elf64_Rela>(start);
            // SAFETY: the loader has applied these relocations.
            let relocations =
                unsafe { std::slice::from_raw_parts(start, size / size_of::<Elf64_Rela>()) };
            for relocation in relocations.iter().filter(|it| it.r_info >> 32 != 0) {
                // SAFETY: and so has looked up their symbols' names.
                let name = unsafe {
                    let symbols = std::ptr::with_exposed_provenance::<libc::Elf64_Sym>(symbols);
                    let name = (*symbols.add((relocation.r_info >> 32) as usize)).st_name as usize;
                    CStr::from_ptr(std::ptr::with_exposed_provenance(names + name))
                };
                let Some((real, hook)) = hook_for(name.to_bytes()) else { continue };
                let slot = self.bias.wrapping_add(relocation.r_offset as usize);
                // SAFETY: it has written the slot.
                let now =
                    unsafe { std::ptr::with_exposed_provenance::<usize>(slot).read_unaligned() };
                // A slot that is bound lazily leads back into its own image until then.
                if now == real || table == DT_JMPREL && self.holds(now) {
                    self.write(slot, hook)?;
                    hooked += 1;
                }
            }
        }
        Some(hooked)
    }

    fn write(&self, slot: usize, value: usize) -> Option<()> {
        self.segments(libc::PT_LOAD, libc::PF_W).find(|it| it.contains(&slot))?;
        // SAFETY: it has no preconditions.
        let size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let page_of = |address: usize| address - address % size;
        let mut sealed = self.segments(libc::PT_GNU_RELRO, 0);
        let is_sealed = sealed.any(|it| (page_of(it.start)..page_of(it.end)).contains(&slot));
        let page = std::ptr::with_exposed_provenance_mut(page_of(slot));
        // SAFETY: the page is the image's data, and ends with the protection that the loader gave it.
        unsafe {
            let protect =
                |access| (!is_sealed || libc::mprotect(page, size, access) == 0).then_some(());
            protect(libc::PROT_READ | libc::PROT_WRITE)?;
            std::ptr::with_exposed_provenance_mut::<usize>(slot).write_unaligned(value);
            protect(libc::PROT_READ)
        }
    }
}
