//! Spawning, ports and published names. What only the root gives is checked there, and its error
//! is every rank's.

use crate::abi::*;
use crate::argument::{Array, Place, Strings, TextOut};
use crate::communicator::{self, Comm, TABLE};
use crate::error::{Handling, Result, fail};
use crate::info::{self, Pairs};
use crate::state::{enter, process};
use mpi_core::{Context, Error, ErrorClass};
use mpi_runtime::{Command, LONGEST_PORT_NAME, Mutex, Service};
use std::cell::Cell;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

/// The handle may be given to another communicator once this one is freed.
static PARENT: Mutex<Option<(CommHandle, Context)>> = Mutex::new(None);

type AtRoot<T> = mpi_core::Result<T>;

fn bad_argument(words: impl Into<String>) -> Error {
    Error::new(ErrorClass::Arg, words)
}

fn hints(info: InfoHandle) -> AtRoot<Pairs> {
    info::hints(info).map_err(|_| Error::new(ErrorClass::Info, "the root's info is not valid"))
}

fn command(
    program: Option<&[u8]>,
    arguments: Strings,
    ranks: i32,
    info: InfoHandle,
) -> AtRoot<Command> {
    let program = program
        .filter(|it| !it.is_empty())
        .ok_or_else(|| bad_argument("the command is missing"))?;
    if ranks < 1 {
        return Err(bad_argument(format!("maxprocs is {ranks}, but must be at least 1")));
    }
    let (hints, owned) = (hints(info)?, |text: &[u8]| OsString::from_vec(text.to_vec()));
    let hint = |keys: &[&str]| keys.iter().find_map(|key| info::value(&hints, key));
    let variable = |line: &[u8]| {
        let at = line.iter().position(|&byte| byte == b'=');
        let at = at.ok_or_else(|| {
            Error::new(ErrorClass::InfoValue, "each line of `env` must be NAME=VALUE")
        })?;
        Ok((owned(&line[..at]), owned(&line[at + 1..])))
    };
    let lines = hint(&["env"]).unwrap_or_default().split(|&byte| byte == b'\n');
    let variables = lines.filter(|line| !line.is_empty()).map(variable);
    let handler = hint(&["mpi_initial_errhandler"]);
    let handler = handler.map(|name| Ok(("KEEL_INITIAL_ERRHANDLER".into(), owned(name))));
    Ok(Command {
        words: [program].into_iter().chain(arguments.iter()).map(owned).collect(),
        ranks: ranks as u32,
        folder: hint(&["wdir"]).map(owned),
        search_path: hint(&["path"]).map(owned),
        hosts: hint(&["host", "hosts"]).map(|hosts| String::from_utf8_lossy(hosts).into_owned()),
        host_file: hint(&["hostfile"]).map(owned),
        variables: variables.chain(handler).collect::<AtRoot<_>>()?,
    })
}

fn spawn(
    name: &'static str,
    (root, comm, new): (i32, CommHandle, &Cell<CommHandle>),
    codes: Array<i32>,
    commands: impl FnOnce() -> AtRoot<Vec<Command>>,
) -> Result {
    let mut asked = 0;
    let count = |commands: &Vec<Command>| asked = commands.iter().map(|it| it.ranks as usize).sum();
    let made = communicator::adopt(name, comm, new, |call, comm| {
        Ok(call.spawn((comm, root as u32), || commands().inspect(count))?)
    });
    // Only the root knows how many were asked for. The array is null if it is to be ignored.
    let (len, code) = match made {
        Ok(()) => (communicator::get(new.get())?.remote_size() as usize, MPI_SUCCESS),
        Err(_) => (asked, program::MPI_ERR_SPAWN.get()),
    };
    codes.cells(len).unwrap_or_default().iter().for_each(|cell| cell.set(code));
    made
}

pub fn comm_spawn(
    program: Place<u8>,
    arguments: Strings,
    ranks: i32,
    info: InfoHandle,
    root: i32,
    comm: CommHandle,
    new: &Cell<CommHandle>,
    codes: Array<i32>,
) -> Result {
    let commands = || Ok(vec![command(program.text(), arguments, ranks, info)?]);
    spawn("MPI_Comm_spawn", (root, comm, new), codes, commands)
}

pub fn comm_spawn_multiple(
    count: i32,
    programs: Strings,
    arguments: Strings,
    ranks: Array<i32>,
    infos: Array<InfoHandle>,
    root: i32,
    comm: CommHandle,
    new: &Cell<CommHandle>,
    codes: Array<i32>,
) -> Result {
    spawn("MPI_Comm_spawn_multiple", (root, comm, new), codes, || {
        if count < 1 {
            return Err(Error::new(
                ErrorClass::Count,
                format!("count is {count}, but must be at least 1"),
            ));
        }
        let (Ok(ranks), Ok(infos)) = (ranks.read(count as usize), infos.read(count as usize))
        else {
            return Err(bad_argument("array_of_maxprocs or array_of_info is a null pointer"));
        };
        let command = |at| command(programs.get(at), arguments.list(at), ranks[at], infos[at]);
        (0..count as usize).map(command).collect()
    })
}

pub fn comm_get_parent(parent: &Cell<CommHandle>) -> Result {
    let mut known = PARENT.held();
    if let Some(core) = process().take_parent() {
        let context = core.context();
        *known = Some((TABLE.disown(TABLE.insert(Comm::new(core, Handling::initial()))?), context));
    }
    let is_live =
        |&(handle, context): &_| TABLE.find(handle).is_some_and(|it| it.core.context() == context);
    parent.set(known.filter(is_live).map_or(MPI_COMM_NULL, |(handle, _)| handle));
    Ok(())
}

pub fn open_port(info: InfoHandle, port: TextOut) -> Result {
    info::hints(info)?;
    port.set("", program::MPI_MAX_PORT_NAME.get())?;
    let name = enter("MPI_Open_port").open_port()?;
    port.set(name, program::MPI_MAX_PORT_NAME.get()).map(drop)
}

pub fn close_port(port: &[u8]) -> Result {
    Ok(enter("MPI_Close_port").close_port(port)?)
}

fn port_at_root(port: Place<u8>) -> AtRoot<Vec<u8>> {
    port.text().map(<[u8]>::to_vec).ok_or_else(|| bad_argument("port_name is a null pointer"))
}

pub fn comm_accept(
    port: Place<u8>,
    info: InfoHandle,
    root: i32,
    comm: CommHandle,
    new: &Cell<CommHandle>,
) -> Result {
    communicator::adopt("MPI_Comm_accept", comm, new, |call, comm| {
        Ok(call.accept((comm, root as u32), || hints(info).and(port_at_root(port)))?)
    })
}

pub fn comm_connect(
    port: Place<u8>,
    info: InfoHandle,
    root: i32,
    comm: CommHandle,
    new: &Cell<CommHandle>,
) -> Result {
    let seconds = |text: &[u8]| {
        let seconds = str::from_utf8(text).ok().and_then(|text| text.trim().parse().ok());
        let timeout = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        timeout.ok_or_else(|| {
            Error::new(ErrorClass::InfoValue, "`timeout` must be a number of seconds")
        })
    };
    let timeout = || info::value(&hints(info)?, "timeout").map(seconds).transpose();
    communicator::adopt("MPI_Comm_connect", comm, new, |call, comm| {
        Ok(call.connect((comm, root as u32), || Ok((port_at_root(port)?, timeout()?)))?)
    })
}

pub fn comm_join(socket: i32, new: &Cell<CommHandle>) -> Result {
    communicator::adopt("MPI_Comm_join", MPI_COMM_SELF, new, |call, only| {
        Ok(call.join(only, socket)?)
    })
}

pub fn publish_name(name: &[u8], info: InfoHandle, port: &[u8]) -> Result {
    info::hints(info)?;
    if port.len() > LONGEST_PORT_NAME {
        return fail!(Port, "the port's name is longer than MPI_MAX_PORT_NAME allows");
    }
    let service = Service::Publish { name: name.into(), port: port.into() };
    Ok(enter("MPI_Publish_name").ask_launcher(service).map(drop)?)
}

pub fn unpublish_name(name: &[u8], info: InfoHandle, port: &[u8]) -> Result {
    info::hints(info)?;
    let service = Service::Unpublish { name: name.into(), port: port.into() };
    Ok(enter("MPI_Unpublish_name").ask_launcher(service).map(drop)?)
}

pub fn lookup_name(name: &[u8], info: InfoHandle, port: TextOut) -> Result {
    info::hints(info)?;
    let name = name.into();
    port.set("", program::MPI_MAX_PORT_NAME.get())?;
    let found = enter("MPI_Lookup_name").ask_launcher(Service::Lookup { name })?;
    port.set(found, program::MPI_MAX_PORT_NAME.get()).map(drop)
}
