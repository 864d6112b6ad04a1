//! Answers simulated ranks' questions about their variables. Each file is opened once, and each
//! question is worked out once.

#![allow(non_upper_case_globals, reason = "DWARF names its constants so")]

mod frames;
mod shapes;
mod statics;

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use addr2line::Context;
use addr2line::gimli::{self, AttributeValue, DwAt, EndianSlice, NativeEndian, UnitOffset};
use mpi_runtime::variables::{Question, Variable};
use object::{Object, ObjectSection};

use statics::Statics;

type Reader = EndianSlice<'static, NativeEndian>;
type Dwarf = gimli::Dwarf<Reader>;
type Unit = gimli::Unit<Reader>;
type Value = AttributeValue<Reader>;

/// How many references are followed to find an attribute. A damaged file may have a cycle.
const MOST_REFERENCES: usize = 8;

#[derive(Default)]
struct Known {
    files: HashMap<Vec<u8>, Option<Binary>>,
    answers: HashMap<Question, Vec<Variable>>,
}

/// A file that cannot be read has no variables.
pub fn answer(question: &Question) -> Vec<Variable> {
    static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);
    let Known { files, answers } = &mut *KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let mut work_out = || {
        let open = || Binary::parse(map(OsStr::from_bytes(&question.path))?);
        let binary = files.entry(question.path.clone()).or_insert_with(open).as_mut()?;
        Some(binary.variables(question))
    };
    answers.entry(question.clone()).or_insert_with(|| work_out().unwrap_or_default()).clone()
}

/// It stays mapped for as long as `keel` runs.
fn map(path: &OsStr) -> Option<&'static [u8]> {
    // SAFETY: a linker replaces a file that is running, and does not write into it.
    let mapping = unsafe { memmap2::Mmap::map(&File::open(path).ok()?) }.ok()?;
    Some(&Box::leak(Box::new(mapping))[..])
}

/// An executable or a library.
struct Binary {
    bytes: &'static [u8],
    units: Units,
    lines: Option<Context<Reader>>,
    statics: Option<Statics>,
}

impl Binary {
    fn parse(bytes: &'static [u8]) -> Option<Self> {
        let file = object::File::parse(bytes).ok()?;
        let section = |id: gimli::SectionId| {
            let data = file.section_by_name(id.name()).and_then(|it| it.uncompressed_data().ok());
            let data = match data.unwrap_or_default() {
                Cow::Borrowed(data) => data,
                Cow::Owned(data) => data.leak(),
            };
            Ok::<_, gimli::Error>(Reader::new(data, NativeEndian::default()))
        };
        let dwarf = Arc::new(Dwarf::load(section).ok()?);
        let mut headers = dwarf.units();
        let offsets = std::iter::from_fn(|| headers.next().ok()??.debug_info_offset());
        let starts = offsets.map(|offset| offset.0).collect();
        let lines = Context::from_arc_dwarf(dwarf.clone()).ok();
        let units = Units { dwarf, starts, parsed: HashMap::new() };
        Some(Self { bytes, units, lines, statics: None })
    }

    fn variables(&mut self, &Question { address, is_code, .. }: &Question) -> Vec<Variable> {
        if !is_code {
            let index = || Statics::new(self.bytes, &mut self.units);
            return self.statics.get_or_insert_with(index).at(address, &mut self.units);
        }
        let mut seen = || {
            let lines = self.lines.as_ref()?;
            let unit = lines.find_dwarf_and_unit(address).skip_all_loads()?;
            let unit = self.units.holding(unit.header.debug_info_offset()?.0)?;
            let line = lines.find_location(address).ok().flatten().and_then(|it| it.line);
            frames::seen_from(address, line, &unit, &mut self.units)
        };
        seen().unwrap_or_default()
    }
}

/// A file's compilation units, parsed as they are needed.
struct Units {
    dwarf: Arc<Dwarf>,
    starts: Vec<usize>,
    parsed: HashMap<usize, Arc<Unit>>,
}

/// An entry of the debug information.
#[derive(Clone)]
struct Entry {
    unit: Arc<Unit>,
    own: gimli::DebuggingInformationEntry<Reader>,
}

impl Units {
    fn holding(&mut self, offset: usize) -> Option<Arc<Unit>> {
        let start = *self.starts[..self.starts.partition_point(|&it| it <= offset)].last()?;
        if !self.parsed.contains_key(&start) {
            let header = self.dwarf.unit_header(gimli::DebugInfoOffset(start)).ok()?;
            self.parsed.insert(start, Arc::new(self.dwarf.unit(header).ok()?));
        }
        self.parsed.get(&start).cloned()
    }

    /// `value` is an attribute of an entry in `unit`.
    fn follow(&mut self, unit: &Arc<Unit>, value: Value) -> Option<Entry> {
        match value {
            Value::UnitRef(offset) => Entry::at(unit, offset),
            Value::DebugInfoRef(offset) => {
                let unit = self.holding(offset.0)?;
                Entry::at(&unit, offset.to_unit_offset(&unit.header)?)
            }
            _ => None,
        }
    }

    /// An attribute of the entry, or of the declaration that it completes, and the unit it is in.
    fn inherited(&mut self, entry: &Entry, name: DwAt) -> Option<(Arc<Unit>, Value)> {
        let mut entry = entry.clone();
        for _ in 0..MOST_REFERENCES {
            if let Some(value) = entry.get(name) {
                return Some((entry.unit, value));
            }
            let origin = entry.get(gimli::DW_AT_abstract_origin);
            entry = self.follow(&entry.unit, origin.or(entry.get(gimli::DW_AT_specification))?)?;
        }
        None
    }

    fn type_of(&mut self, entry: &Entry) -> Option<Entry> {
        let (unit, value) = self.inherited(entry, gimli::DW_AT_type)?;
        self.follow(&unit, value)
    }

    fn text(&mut self, entry: &Entry, name: DwAt) -> Option<String> {
        let (unit, value) = self.inherited(entry, name)?;
        Some(self.dwarf.attr_string(&unit, value).ok()?.to_string_lossy().into_owned())
    }
}

impl Entry {
    fn at(unit: &Arc<Unit>, offset: UnitOffset) -> Option<Self> {
        Some(Self { unit: unit.clone(), own: unit.entry(offset).ok()? })
    }

    fn get(&self, name: DwAt) -> Option<Value> {
        self.own.attr_value(name)
    }

    fn number(&self, name: DwAt) -> Option<usize> {
        self.get(name)?.udata_value()?.try_into().ok()
    }

    fn children(&self) -> Vec<Self> {
        let list = || {
            let mut tree = self.unit.entries_tree(Some(self.own.offset())).ok()?;
            let (mut nodes, mut children) = (tree.root().ok()?.children(), Vec::new());
            while let Some(node) = nodes.next().ok()? {
                children.push(Self { unit: self.unit.clone(), own: node.entry().clone() });
            }
            Some(children)
        };
        list().unwrap_or_default()
    }

    /// Visits all entries of a unit, each before its children.
    fn each_in(unit: &Arc<Unit>, mut visit: impl FnMut(&gimli::DebuggingInformationEntry<Reader>)) {
        let mut entries = unit.entries();
        while let Ok(Some(entry)) = entries.next_dfs() {
            visit(entry);
        }
    }
}

#[cfg(test)]
mod tests;
