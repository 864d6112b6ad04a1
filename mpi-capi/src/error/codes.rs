//! Error codes and classes, and their strings. All are numbered as in the program's ABI, and the
//! user's own count up from `MPI_ERR_LASTCODE`.

use super::{Result, fail};
use crate::abi::*;
use crate::argument::TextOut;
use mpi_core::report::{Verdict, count};
use mpi_runtime::Mutex;
use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

/// Older codes keep their class and lose their message.
const MESSAGES_KEPT: usize = 128;

static RECENT: Mutex<VecDeque<(i32, String)>> = Mutex::new(VecDeque::new());
static ADDED: Mutex<BTreeMap<i32, Added>> = Mutex::new(BTreeMap::new());
/// The attribute `MPI_LASTUSEDCODE`.
pub static LAST_USED: LazyLock<AtomicI32> =
    LazyLock::new(|| program::MPI_ERR_LASTCODE.get().into());

/// One of the user's classes or codes.
struct Added {
    class: i32,
    text: Option<Vec<u8>>,
    /// The codes that a class has.
    codes: u32,
}

/// How a job ends on a fatal error of this class, and what the user can do.
pub(super) fn verdict(class: i32) -> (Verdict, &'static str) {
    match engine_class(class) {
        MPI_ERR_NO_MEM => (Verdict::Exhausted, "Free what is no longer used, or ask for less."),
        MPI_ERR_NO_SPACE | MPI_ERR_QUOTA => {
            (Verdict::Exhausted, "Make room on the file system, or write to another.")
        }
        MPI_ERR_INTERN => (Verdict::Internal, "This is a bug in Keel. Please report it."),
        MPI_ERR_UNSUPPORTED_OPERATION => {
            (Verdict::Misconfigured, "Keel's manual lists what it has in supported-mpi.md.")
        }
        _ => (Verdict::Erroneous, "Mend the call, or set MPI_ERRORS_RETURN to handle its error."),
    }
}

/// A fresh code of this class, for which `MPI_Error_string` gives `message`.
pub(super) fn remember(class: i32, message: String) -> i32 {
    // Programs compare a result with this class itself, as the standard's examples do.
    if class == program::MPI_ERR_IN_STATUS.get() {
        return class;
    }
    let mut recent = RECENT.held();
    let code = next_error_code(recent.back().map_or(MPI_SUCCESS, |(code, _)| *code), class);
    if recent.len() == MESSAGES_KEPT {
        recent.pop_front();
    }
    recent.push_back((code, message));
    code
}

fn predefined_name(class: i32) -> Option<&'static str> {
    CLASS_NAMES.iter().find(|(value, _)| *value == engine_class(class)).map(|(_, name)| *name)
}

pub(super) fn class_of(code: i32) -> Option<i32> {
    match code > program::MPI_ERR_LASTCODE.get() {
        true => ADDED.held().get(&code).map(|added| added.class),
        false => class_of_code(code),
    }
}

pub(super) fn class_name(code: i32) -> String {
    let class = class_of(code).unwrap_or(program::MPI_ERR_UNKNOWN.get());
    predefined_name(class).map_or_else(|| format!("number {class}"), str::to_owned)
}

pub(super) fn text(code: i32) -> Option<Vec<u8>> {
    let class = class_of(code)?;
    if let Some(added) = ADDED.held().get(&code) {
        return Some(added.text.clone().unwrap_or_default());
    }
    let recent = RECENT.held().iter().rfind(|(it, _)| *it == code).map(|(_, text)| text.clone());
    Some(format!("{}: {}", class_name(class), recent.as_deref().unwrap_or(meaning(class))).into())
}

fn meaning(class: i32) -> &'static str {
    match engine_class(class) {
        MPI_SUCCESS => "no error",
        MPI_ERR_BUFFER => "invalid buffer",
        MPI_ERR_COUNT => "invalid count",
        MPI_ERR_TYPE => "invalid datatype",
        MPI_ERR_TAG => "invalid tag",
        MPI_ERR_COMM => "invalid communicator",
        MPI_ERR_RANK => "invalid rank",
        MPI_ERR_ROOT => "invalid root",
        MPI_ERR_GROUP => "invalid group",
        MPI_ERR_OP => "invalid operation",
        MPI_ERR_TOPOLOGY | MPI_ERR_DIMS => "invalid topology",
        MPI_ERR_TRUNCATE => "message truncated",
        MPI_ERR_INTERN => "a fault in Keel itself",
        MPI_ERR_IN_STATUS => "each status holds its own error code",
        MPI_ERR_PENDING => "the request is not complete",
        MPI_ERR_REQUEST => "invalid request",
        MPI_ERR_INFO | MPI_ERR_INFO_KEY | MPI_ERR_INFO_VALUE | MPI_ERR_INFO_NOKEY => {
            "invalid info object, key or value"
        }
        MPI_ERR_NO_MEM => "out of memory",
        MPI_ERR_NOT_SAME => "the ranks' arguments differ",
        MPI_ERR_UNSUPPORTED_DATAREP | MPI_ERR_UNSUPPORTED_OPERATION => "not supported",
        MPI_ERR_SESSION => "invalid session",
        MPI_ERR_ERRHANDLER => "invalid error handler",
        MPI_ERR_WIN => "invalid window",
        MPI_ERR_KEYVAL => "invalid attribute key",
        MPI_ERR_ARG | MPI_ERR_BASE | MPI_ERR_LOCKTYPE => "invalid argument",
        MPI_ERR_SIZE | MPI_ERR_DISP | MPI_ERR_ASSERT => "invalid argument",
        MPI_ERR_VALUE_TOO_LARGE => "the value is too large to store",
        _ if class_name(class).starts_with("MPI_ERR_RMA_") => "invalid use of a window",
        _ => "the call failed",
    }
}

pub fn error_class(code: i32, class: &Cell<i32>) -> Result {
    let Some(found) = class_of(code) else { return fail!(Arg, "{code} is not an error code") };
    class.set(found);
    Ok(())
}

pub fn error_string(code: i32, string: TextOut, len: &Cell<i32>) -> Result {
    let Some(text) = text(code) else { return fail!(Arg, "{code} is not an error code") };
    len.set(string.set(&text, program::MPI_MAX_ERROR_STRING.get())?);
    Ok(())
}

/// With no class given, the new code is a class.
fn add(class: Option<i32>) -> Result<i32> {
    let mut added = ADDED.held();
    let Some(code) = LAST_USED.load(Relaxed).checked_add(1) else {
        return fail!(NoMem, "there are no more error codes");
    };
    class.and_then(|class| added.get_mut(&class)).into_iter().for_each(|class| class.codes += 1);
    added.insert(code, Added { class: class.unwrap_or(code), text: None, codes: 0 });
    LAST_USED.store(code, Relaxed);
    Ok(code)
}

pub fn add_error_class(class: &Cell<i32>) -> Result {
    add(None).map(|added| class.set(added))
}

pub fn add_error_code(class: i32, code: &Cell<i32>) -> Result {
    if class_of(class) != Some(class) {
        return fail!(Arg, "{class} is not an error class");
    }
    add(Some(class)).map(|added| code.set(added))
}

fn find(added: &mut BTreeMap<i32, Added>, code: i32) -> Result<&mut Added> {
    added.get_mut(&code).map_or_else(
        || fail!(Arg, "{code} did not come from MPI_Add_error_class or MPI_Add_error_code"),
        Ok,
    )
}

/// As in MPICH, a string that is too long is cut when it is asked for.
pub fn add_error_string(code: i32, string: &[u8]) -> Result {
    find(&mut ADDED.held(), code).map(|added| added.text = Some(string.to_owned()))
}

pub fn remove_error_string(code: i32) -> Result {
    let removed = find(&mut ADDED.held(), code)?.text.take();
    removed.map_or_else(|| fail!(Arg, "{code} has no error string"), |_| Ok(()))
}

/// `MPI_LASTUSEDCODE` falls with the highest, whose number may then be used again.
fn remove(code: i32, as_class: bool) -> Result {
    let mut added = ADDED.held();
    let &mut Added { class, ref text, codes } = find(&mut added, code)?;
    if as_class != (class == code) {
        return fail!(Arg, "{code} is an error {}", if as_class { "code" } else { "class" });
    } else if text.is_some() {
        return fail!(Arg, "{code} must be given to MPI_Remove_error_string first");
    } else if codes > 0 {
        return fail!(Arg, "the class {code} still has {}", count(codes.into(), "error code"));
    }
    added.remove(&code);
    added.get_mut(&class).into_iter().for_each(|class| class.codes -= 1);
    LAST_USED.store(
        added.last_key_value().map_or(program::MPI_ERR_LASTCODE.get(), |(last, _)| *last),
        Relaxed,
    );
    Ok(())
}

pub fn remove_error_class(class: i32) -> Result {
    remove(class, true)
}

pub fn remove_error_code(code: i32) -> Result {
    remove(code, false)
}
