//! Windows' handles.

pub mod access;
pub mod management;
pub mod synchronisation;

use crate::abi::*;
use crate::attribute::Attributes;
use crate::error::{Handling, Result};
use crate::handle::{Object, Table};
use crate::hints::Hints;
use crate::state::WithEngine;
use mpi_core::{ErrorClass, WindowId};
use mpi_runtime::{Call, Mutex, Window};

pub static TABLE: Table<Win> = Table::new();
/// The window that was last found, which saves four loads in a row.
static LAST_FOUND: WithEngine<Option<(WinHandle, WindowId)>> = WithEngine::new(None);

pub struct Win {
    pub core: Window,
    pub handling: Handling,
    pub attributes: Attributes,
    session: SessionHandle,
    hints: Hints,
    name: Mutex<Vec<u8>>,
    /// The predefined attributes, which C reads through pointers to these.
    pub size: isize,
    pub unit: i32,
    pub flavor: i32,
}

impl Object for Win {
    type Handle = WinHandle;
    const NOUN: &str = "window";
    const CLASS: ErrorClass = ErrorClass::Win;
}

#[inline(always)]
fn find_window(call: &mut Call, win: WinHandle) -> Result<WindowId> {
    match LAST_FOUND.get(call) {
        &mut Some((handle, id)) if handle == win => Ok(id),
        last => Ok(last.insert((win, id_of(win)?)).1),
    }
}

#[inline(never)]
fn id_of(win: WinHandle) -> Result<WindowId> {
    Ok(TABLE.get(win)?.core.id)
}
