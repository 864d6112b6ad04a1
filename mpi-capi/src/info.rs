//! Info objects.

use crate::abi::*;
use crate::argument::{TextOut, natural};
use crate::error::{Result, fail, handlers};
use crate::handle::{Object, Table};
use crate::state::process;
use mpi_core::ErrorClass;
use mpi_runtime::Mutex;
use std::cell::Cell;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

static TABLE: Table<Info> = Table::new();

/// Keys and their values, in the order in which the keys were first set.
pub type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

struct Info(Mutex<Pairs>);

impl Object for Info {
    type Handle = InfoHandle;
    const NOUN: &str = "info object";
    const CLASS: ErrorClass = ErrorClass::Info;

    fn predefined() -> Vec<(Self::Handle, Self)> {
        vec![(MPI_INFO_ENV, Self(Mutex::new(environment())))]
    }
}

/// How this process was started (MPI 4.1, section 11.2.1).
fn environment() -> Pairs {
    let mut words = std::env::args_os().map(OsString::into_vec);
    let pairs = [
        ("command", words.next()),
        ("argv", words.reduce(|line, word| [line, word].join(&b' '))),
        ("arch", Some(std::env::consts::ARCH.into())),
        ("mpi_initial_errhandler", Some(handlers::initial().1.into())),
        ("wdir", std::env::current_dir().ok().map(|path| path.into_os_string().into_vec())),
    ];
    let known = pairs.into_iter().filter_map(|(key, value)| Some((key.into(), value?)));
    known
        .filter(|(_, value): &(_, Vec<u8>)| value.len() < program::MPI_MAX_INFO_VAL.get() as usize)
        .collect()
}

/// Fills in `MPI_INFO_ENV`, unless that has been done.
pub fn note_environment() {
    TABLE.find(MPI_INFO_ENV);
}

/// Adds to `MPI_INFO_ENV` what only `MPI_Init` can know.
pub fn complete_environment(thread_level: &str) -> Result {
    // A simulated rank would pay for the trap of its system call in every schedule.
    let host = mpi_sim::intercept::untrapped(crate::environment::host_name);
    let mut pairs = TABLE.get(MPI_INFO_ENV)?.0.held();
    put(&mut pairs, b"maxprocs", process().size().to_string().as_bytes());
    put(&mut pairs, b"host", &host);
    put(&mut pairs, b"thread_level", thread_level.as_bytes());
    Ok(())
}

/// The hints that a call is given. `MPI_INFO_NULL` has none.
pub fn hints(info: InfoHandle) -> Result<Pairs> {
    if info == MPI_INFO_NULL { Ok(Pairs::new()) } else { Ok(TABLE.get(info)?.0.held().clone()) }
}

/// A new info object for the program, without the keys that its ABI has no room for.
pub fn create(mut pairs: Pairs) -> Result<InfoHandle> {
    pairs.retain(|(key, _)| key.len() <= longest_info_key() as usize);
    TABLE.insert(Info(Mutex::new(pairs)))
}

pub fn value<'a>(pairs: &'a Pairs, key: &str) -> Option<&'a [u8]> {
    pairs.iter().find(|(known, _)| known == key.as_bytes()).map(|(_, value)| &value[..])
}

/// Changes the value of `key`, or adds it.
pub fn put(pairs: &mut Pairs, key: &[u8], value: &[u8]) {
    match pairs.iter_mut().find(|(known, _)| known == key) {
        Some((_, old)) => value.clone_into(old),
        None => pairs.push((key.to_owned(), value.to_owned())),
    }
}

fn check_key(key: &[u8]) -> Result {
    let most = longest_info_key();
    if key.is_empty() || key.len() > most as usize {
        return fail!(InfoKey, "a key has 1 to {most} bytes, not {}", key.len());
    }
    Ok(())
}

fn find(info: InfoHandle, key: &[u8], flag: &Cell<i32>) -> Result<Option<Vec<u8>>> {
    let pairs = TABLE.get(info)?.0.held();
    check_key(key)?;
    let value = pairs.iter().find(|(known, _)| known == key).map(|(_, value)| value.clone());
    flag.set(value.is_some().into());
    Ok(value)
}

pub fn info_create(info: &Cell<InfoHandle>) -> Result {
    create(Pairs::new()).map(|handle| info.set(handle))
}

pub fn info_create_env(info: &Cell<InfoHandle>) -> Result {
    create(environment()).map(|handle| info.set(handle))
}

pub fn info_dup(info: InfoHandle, copy: &Cell<InfoHandle>) -> Result {
    let pairs = TABLE.get(info)?.0.held().clone();
    create(pairs).map(|handle| copy.set(handle))
}

pub fn info_free(info: &Cell<InfoHandle>) -> Result {
    TABLE.remove(info.get()).map(|_| info.set(MPI_INFO_NULL))
}

pub fn info_set(info: InfoHandle, key: &[u8], value: &[u8]) -> Result {
    let info = TABLE.get(info)?;
    check_key(key)?;
    let most = program::MPI_MAX_INFO_VAL.get();
    if value.len() > most as usize {
        let len = value.len();
        return fail!(InfoValue, "a value has at most {most} bytes, not {len}");
    }
    put(&mut info.0.held(), key, value);
    Ok(())
}

pub fn info_delete(info: InfoHandle, key: &[u8]) -> Result {
    let mut pairs = TABLE.get(info)?.0.held();
    check_key(key)?;
    let Some(at) = pairs.iter().position(|(known, _)| known == key) else {
        return fail!(InfoNoKey, "the info object has no key \"{}\"", key.escape_ascii());
    };
    pairs.remove(at);
    Ok(())
}

pub fn info_get(
    info: InfoHandle,
    key: &[u8],
    most: i32,
    value: TextOut,
    flag: &Cell<i32>,
) -> Result {
    natural(most, ErrorClass::Arg, "valuelen")?;
    if let Some(found) = find(info, key, flag)? {
        value.set(&found, most.saturating_add(1))?;
    }
    Ok(())
}

pub fn info_get_string(
    info: InfoHandle,
    key: &[u8],
    room: &Cell<i32>,
    value: TextOut,
    flag: &Cell<i32>,
) -> Result {
    natural(room.get(), ErrorClass::Arg, "buflen")?;
    find(info, key, flag)?.map_or(Ok(()), |found| give_string(&found, room, value))
}

/// Stores as much of `text` as there is `room` for, and then in `room` what all of it needs.
pub fn give_string(text: &[u8], room: &Cell<i32>, place: TextOut) -> Result {
    if natural(room.get(), ErrorClass::Arg, "the string's length")? > 0 {
        place.set(text, room.get())?;
    }
    room.set(text.len() as i32 + 1);
    Ok(())
}

pub fn info_get_valuelen(
    info: InfoHandle,
    key: &[u8],
    len: &Cell<i32>,
    flag: &Cell<i32>,
) -> Result {
    if let Some(found) = find(info, key, flag)? {
        len.set(found.len() as i32);
    }
    Ok(())
}

pub fn info_get_nkeys(info: InfoHandle, keys: &Cell<i32>) -> Result {
    keys.set(TABLE.get(info)?.0.held().len() as i32);
    Ok(())
}

pub fn info_get_nthkey(info: InfoHandle, n: i32, key: TextOut) -> Result {
    let pairs = TABLE.get(info)?.0.held();
    match usize::try_from(n).ok().and_then(|n| pairs.get(n)) {
        Some((found, _)) => key.set(found, longest_info_key() + 1).map(drop),
        None => fail!(Arg, "n is {n}, but the info object has {} keys", pairs.len()),
    }
}
