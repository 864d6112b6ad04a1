//! One rule: the check that it silences, and where.

use mpi_core::report::{Check, Code, Frame, Origin};
use mpi_runtime::stacks::{self, Depth};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;
use wildmatch::WildMatch;

const EVERY_CHECK: &str = "all";
const FORM: &str = "CHECK, CHECK:library=NAME, CHECK:function=NAME or CHECK:file=NAME";
const LONGEST: usize = 4096;

/// Written as `CHECK` or `CHECK:KIND=NAME`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    /// `None` for all.
    check: Option<Check>,
    /// `None` for everywhere.
    place: Option<Place>,
}

/// It holds a call if any frame of the call's stack lies in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Place {
    Library(String),
    Function(String),
    File(String, Option<u32>),
    /// One call, where there is no debug information.
    Address(String, u64),
}

impl Rule {
    /// The narrowest rule that silences a finding.
    pub fn for_call(origin: &Origin) -> Self {
        Self::at_culprit(origin, Place::of_call)
    }

    /// The one that a report offers: for a finding in a library, all of that library.
    pub fn to_offer(origin: &Origin) -> Self {
        Self::at_culprit(origin, |frame| match frame {
            Frame { code: Code::Library, library, .. } => Place::Library(library.clone()),
            _ => Place::of_call(frame),
        })
    }

    fn at_culprit(origin: &Origin, place: impl Fn(&Frame) -> Place) -> Self {
        let culprit = origin.stacks.iter().find_map(|stack| stacks::culprit(stack));
        Self { check: Some(origin.check), place: culprit.map(place) }
    }

    pub(super) fn is_for(&self, check: Check) -> bool {
        self.check.is_none_or(|own| own == check)
    }

    /// How much of a stack it looks at, if any.
    pub(crate) fn depth(&self) -> Option<Depth> {
        Some(match self.place.as_ref()? {
            Place::Library(_) | Place::Address(..) => Depth::Libraries,
            Place::Function(_) | Place::File(..) => Depth::Lines,
        })
    }

    pub(super) fn holds(&self, stack: &[Frame]) -> bool {
        self.place.as_ref().is_none_or(|place| stack.iter().any(|frame| place.holds(frame)))
    }
}

impl Place {
    fn of_call(frame: &Frame) -> Self {
        match &frame.source {
            Some((file, line)) => Self::File(file_name(file).to_owned(), Some(*line)),
            None => Self::Address(frame.library.clone(), frame.offset.unwrap_or(0)),
        }
    }

    fn holds(&self, frame: &Frame) -> bool {
        match self {
            Self::Library(name) => is_library(name, &frame.library),
            Self::Function(name) => frame.function.as_ref().is_some_and(|it| is_function(name, it)),
            Self::File(name, line) => frame.source.as_ref().is_some_and(|(path, at)| {
                line.is_none_or(|line| line == *at) && is_file(name, path)
            }),
            Self::Address(name, offset) => frame.offset == Some(*offset) && *name == frame.library,
        }
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn fits(pattern: &str, text: &str) -> bool {
    WildMatch::new(pattern).matches(text)
}

/// `libfoo.so.1` goes by `libfoo.so`, `libfoo`, `foo`, its path, and `libfoo.so.1.2` that it links to.
fn is_library(name: &str, library: &str) -> bool {
    let name = file_name(name);
    let is_called = |it: &str| fits(name, it) || fits(&format!("{name}.*"), it);
    is_called(library)
        || library.strip_prefix("lib").is_some_and(is_called)
        || library.contains(".so") && name.starts_with(&format!("{library}."))
}

/// Scopes in front and template arguments may be left out. Fortran does not mind case.
fn is_function(name: &str, function: &str) -> bool {
    let mut depth = 0_u32;
    let is_outside = |it: &char| {
        depth += u32::from(*it == '<');
        let is_outside = depth == 0;
        depth = depth.saturating_sub((*it == '>').into());
        is_outside
    };
    let bare: String = function.chars().filter(is_outside).collect();
    let name = name.strip_suffix("()").filter(|it| !it.ends_with("operator")).unwrap_or(name);
    [name.to_owned(), stacks::demangle(name)].iter().any(|name| {
        ["", "*::", "*."].iter().any(|scopes| {
            let pattern = WildMatch::new_case_insensitive(&format!("{scopes}{name}"));
            pattern.matches(function) || pattern.matches(&bare)
        })
    })
}

/// Folders in front may be left out, and a name that ends with a slash is a folder's.
fn is_file(name: &str, path: &str) -> bool {
    let (name, rest) = (name.trim_start_matches("./"), if name.ends_with('/') { "*" } else { "" });
    fits(&format!("{name}{rest}"), path) || fits(&format!("*/{name}{rest}"), path)
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("a rule has at most {LONGEST} bytes"));
        }
        let (check, place) = text.split_once(':').map_or((text, None), |it| (it.0, Some(it.1)));
        Ok(Self { check: parse_check(check.trim())?, place: place.map(str::parse).transpose()? })
    }
}

fn parse_check(name: &str) -> Result<Option<Check>, String> {
    if name.eq_ignore_ascii_case(EVERY_CHECK) || name == "*" {
        return Ok(None);
    }
    let check = Check::ALL.iter().find(|check| check.name().eq_ignore_ascii_case(name));
    check.map(|check| Some(*check)).ok_or_else(|| {
        let names: Vec<_> = Check::ALL.iter().map(|check| check.name()).collect();
        let names = names.join(", ");
        format!(
            "no check is called {name:?}. A rule is {FORM}, where CHECK is {names} or {EVERY_CHECK}"
        )
    })
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let misfit = || format!("{:?} is no place. A rule is {FORM}", text.trim());
        let (kind, name) = text.split_once('=').ok_or_else(misfit)?;
        let (kind, name) = (kind.trim().to_ascii_lowercase(), name.trim());
        if name.is_empty() {
            return Err(format!("a name must follow `{kind}=`"));
        }
        Ok(match kind.as_str() {
            "library" => Self::Library(name.to_owned()),
            "function" => Self::Function(name.to_owned()),
            "file" => match name.rsplit_once(':').map(|(file, line)| (file.trim(), line.parse())) {
                Some((file, Ok(line))) if !file.is_empty() => {
                    Self::File(file.to_owned(), Some(line))
                }
                Some(_) => return Err(format!("{name:?} is neither FILE nor FILE:LINE")),
                None => Self::File(name.to_owned(), None),
            },
            "address" => {
                let address = name.rsplit_once("+0x").and_then(|(library, offset)| {
                    Some(Self::Address(library.to_owned(), u64::from_str_radix(offset, 16).ok()?))
                });
                address.ok_or_else(|| format!("{name:?} is not like libfoo.so.1+0x1a2b"))?
            }
            _ => return Err(misfit()),
        })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.check.map_or(EVERY_CHECK, Check::name))?;
        match &self.place {
            None => Ok(()),
            Some(Place::Library(name)) => write!(f, ":library={name}"),
            Some(Place::Function(name)) => write!(f, ":function={name}"),
            Some(Place::File(name, None)) => write!(f, ":file={name}"),
            Some(Place::File(name, Some(line))) => write!(f, ":file={name}:{line}"),
            Some(Place::Address(name, offset)) => write!(f, ":address={name}+{offset:#x}"),
        }
    }
}
