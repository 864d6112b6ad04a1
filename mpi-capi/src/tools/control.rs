//! Control variables. Each is a setting, as the text that its `KEEL_*` variable would hold.

use super::{Outcome, among, fresh_handle, give_index, give_number, give_text, needed};
use crate::abi::*;
use crate::argument::Place;
use crate::state::started;
use mpi_core::report::Report;
use mpi_runtime::{Mutex, Setting};
use std::collections::BTreeMap;

/// The characters in a value, with its terminator.
const COUNT: i32 = MPI_MAX_INFO_VAL;

pub(super) static HANDLES: Mutex<BTreeMap<ToolHandle, &Setting>> = Mutex::new(BTreeMap::new());

fn at(index: i32) -> Outcome<&'static Setting> {
    Ok(&Setting::ALL[among(index, Setting::ALL.len())?])
}

fn get(handle: ToolHandle) -> Outcome<&'static Setting> {
    HANDLES.held().get(&handle).copied().ok_or(MPI_T_ERR_INVALID_HANDLE)
}

pub fn t_cvar_get_num(number: Place<i32>) -> Outcome {
    give_number(Setting::ALL.len(), number)
}

pub fn t_cvar_get_index(name: Place<u8>, index: Place<i32>) -> Outcome {
    give_index(Setting::ALL.iter().map(|setting| setting.variable), name, index)
}

pub fn t_cvar_get_info(
    index: i32,
    name: Place<u8>,
    name_len: Place<i32>,
    verbosity: Place<i32>,
    datatype: Place<TypeHandle>,
    enumeration: Place<ToolHandle>,
    description: Place<u8>,
    description_len: Place<i32>,
    bind: Place<i32>,
    scope: Place<i32>,
) -> Outcome {
    let setting = at(index)?;
    give_text(setting.variable, name, name_len);
    give_text(setting.meaning, description, description_len);
    verbosity.set(MPI_T_VERBOSITY_USER_BASIC);
    datatype.set(MPI_CHAR);
    enumeration.set(ToolHandle::NULL);
    bind.set(MPI_T_BIND_NO_OBJECT);
    scope.set(MPI_T_SCOPE_ALL_EQ);
    Ok(())
}

pub fn t_cvar_handle_alloc(
    index: i32,
    _object: Place<u8>,
    handle: Place<ToolHandle>,
    count: Place<i32>,
) -> Outcome {
    let (setting, handle, made) = (at(index)?, needed(handle)?, fresh_handle());
    HANDLES.held().insert(made, setting);
    handle.set(made);
    count.set(COUNT);
    Ok(())
}

pub fn t_cvar_handle_free(handle: Place<ToolHandle>) -> Outcome {
    let freed = handle.get().ok_or(MPI_T_ERR_INVALID)?;
    HANDLES.held().remove(&freed).ok_or(MPI_T_ERR_INVALID_HANDLE)?;
    handle.set(ToolHandle::NULL);
    Ok(())
}

pub fn t_cvar_read(handle: ToolHandle, value: Place<u8>) -> Outcome {
    let text = get(handle)?.text();
    needed(value)?.fill(text.bytes().take(COUNT as usize - 1).chain([0]));
    Ok(())
}

/// Settings are read once, as the process joins its job.
pub fn t_cvar_write(handle: ToolHandle, value: Place<u8>) -> Outcome {
    let setting = get(handle)?;
    if started().is_some() {
        return Err(MPI_T_ERR_CVAR_SET_NEVER);
    }
    let text = value.text().filter(|text| text.len() < COUNT as usize);
    let text = text.and_then(|text| str::from_utf8(text).ok()).ok_or(MPI_T_ERR_INVALID)?;
    setting.overrule(text).map_err(|refusal| {
        // A code cannot say what the value should have been.
        eprintln!(
            "{}",
            refusal.advice.into_iter().fold(Report::warning(refusal.summary), Report::advice)
        );
        MPI_T_ERR_INVALID
    })
}
