//! The requests of collectives that work on copies of array sections.

use super::special::{Kind, Special, TABLE};
use super::{DONE, Request, scope_of};
use crate::abi::*;
use crate::datatype::Staged;
use crate::error::Result;
use crate::state::enter;
use std::cell::Cell;

/// Has the new `request` copy the sections out as it ends, and in again if it starts again.
pub fn attach(name: &'static str, request: &Cell<RequestHandle>, staged: Vec<Staged>) -> Result {
    if request.get() == DONE {
        staged.iter().for_each(Staged::copy_out);
        return Ok(());
    }
    let mut call = enter(name);
    // An ordinary request has no object to hold them.
    if let Request::Engine(id) = Request::new(&call, request.get())? {
        staged.iter().for_each(Staged::lend);
        request.set(Special::create(scope_of(&mut call, id), Kind::Staged, id)?);
    }
    TABLE.get(request.get())?.staged.get_or_init(|| staged);
    Ok(())
}

impl Special {
    pub(super) fn staged(&self) -> impl Iterator<Item = &Staged> {
        self.staged.get().into_iter().flatten()
    }
}
