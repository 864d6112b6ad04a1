//! Finds the function and the source line of an address in another process.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use addr2line::{Loader, demangle_auto};
use elf::ElfStream;
use elf::abi::{PT_LOAD, STT_FUNC};
use elf::endian::AnyEndian;
use mpi_runtime::stacks;

/// A line of `/proc/PID/maps` that names a file.
struct Mapping {
    addresses: Range<u64>,
    offset: u64,
    path: PathBuf,
}

impl Mapping {
    fn parse(line: &[u8]) -> Option<Self> {
        let (numbers, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
        let mut words = str::from_utf8(numbers).ok()?.split(' ');
        let hex = |word| u64::from_str_radix(word, 16).ok();
        let (start, end) = words.next()?.split_once('-')?;
        let (addresses, offset) = (hex(start)?..hex(end)?, hex(words.nth(1)?)?);
        Some(Self { addresses, offset, path: OsStr::from_bytes(path).into() })
    }
}

/// A program or a library.
struct Object {
    elf: ElfStream<AnyEndian, File>,
    lines: Option<Loader>,
}

pub struct Symbols {
    mappings: Vec<Mapping>,
    objects: HashMap<PathBuf, Option<Object>>,
}

impl Symbols {
    pub fn new(map: &[u8]) -> Self {
        let mappings = map.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect();
        Self { mappings, objects: HashMap::new() }
    }

    /// The calls in one frame, innermost first: several where they were inlined.
    pub fn calls_at(&mut self, address: u64) -> Vec<String> {
        let Some(mapping) = self.mappings.iter().find(|it| it.addresses.contains(&address)) else {
            return vec![format!("{address:#x}")];
        };
        let Mapping { addresses, offset, path } = mapping;
        let offset = offset.wrapping_add(address - addresses.start);
        let name = path.file_name().unwrap_or_default().display();
        let object = self.objects.entry(path.clone()).or_insert_with(|| Object::open(path));
        let Some(object) = object else { return vec![format!("{name}+{offset:#x}")] };
        let address = object.address_of(offset);
        object.source_lines(address).filter(|calls| !calls.is_empty()).unwrap_or_else(|| {
            let function = object.function_at(address).map(|name| name + "  ");
            vec![format!("{}{name}+{address:#x}", function.unwrap_or_default())]
        })
    }
}

impl Object {
    fn open(path: &Path) -> Option<Self> {
        let elf = ElfStream::open_stream(path.is_file().then(|| File::open(path).ok())??).ok()?;
        Some(Self { elf, lines: Loader::new(path).ok() })
    }

    /// The address that the linker gave to this place in the file.
    fn address_of(&self, offset: u64) -> u64 {
        let mut segments = self.elf.segments().iter().filter(|it| it.p_type == PT_LOAD);
        let holder = segments.find(|it| offset.wrapping_sub(it.p_offset) < it.p_filesz);
        holder.map_or(offset, |it| it.p_vaddr.wrapping_add(offset - it.p_offset))
    }

    fn source_lines(&self, address: u64) -> Option<Vec<String>> {
        let (mut frames, mut calls) = (self.lines.as_ref()?.find_frames(address).ok()?, Vec::new());
        while let Some(frame) = frames.next().ok()? {
            let function = frame.function.as_ref().and_then(|name| name.demangle().ok());
            let function = function.map(|name| stacks::demangle(&name));
            let Some((file, line)) = frame.location.and_then(|it| it.file.zip(it.line)) else {
                continue;
            };
            let file = file.rsplit('/').next().unwrap_or(file);
            calls.push(format!("{}  {file}:{line}", function.as_deref().unwrap_or("?")));
        }
        Some(calls)
    }

    /// Only a symbol that spans the address: in a stripped file the nearest is often another's.
    fn function_at(&mut self, address: u64) -> Option<String> {
        let has_all = matches!(self.elf.symbol_table(), Ok(Some(_)));
        let table = if has_all { self.elf.symbol_table() } else { self.elf.dynamic_symbol_table() };
        let (symbols, names) = table.ok()??;
        let mut functions = symbols.iter().filter(|it| it.st_symtype() == STT_FUNC);
        let symbol = functions.find(|it| address.wrapping_sub(it.st_value) < it.st_size)?;
        Some(stacks::demangle(&demangle_auto(
            names.get(symbol.st_name as usize).ok()?.into(),
            None,
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_path_may_hold_spaces() {
        let mut symbols = Symbols::new(b"1000-3000 r-xp 00000200 fe:00 17    /no where/my app\n");
        assert_eq!(symbols.calls_at(0x1010), ["my app+0x210"]);
        assert_eq!(symbols.calls_at(0x3000), ["0x3000"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_map_gives_each_frame_a_line(
            map in "([0-9a-f]{0,2}-[0-9a-f]{0,17} r-xp [0-9a-f]{0,17} .{0,4}/no such.{0,4}\n?){0,3}",
            address in 0_u64..512,
        ) {
            prop_assert_eq!(Symbols::new(map.as_bytes()).calls_at(address).len(), 1);
        }
    }
}
