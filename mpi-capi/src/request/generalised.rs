//! Requests for the program's own operations (MPI 4.1, section 13.2).

use super::special::{Kind, Special, TABLE};
use super::{Request, control};
use crate::abi::*;
use crate::argument::{Callback, Language, Untyped, Word};
use crate::error::{Failure, Result, Scope, fail};
use crate::state::enter;
use crate::status::{self, Statuses};
use mpi_core::Status;
use std::cell::Cell;
use std::mem::transmute;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// They run without the engine.
pub(super) struct Callbacks {
    query: Callback,
    free: Callback,
    cancel: Callback,
    extra: Word,
    /// The program has freed the request, which goes once it is complete.
    is_abandoned: AtomicBool,
}

impl Callbacks {
    /// Calls `function` with the extra state and `argument`, which Fortran takes by `address`.
    ///
    /// # Safety
    /// Those must be its parameters.
    unsafe fn call<T>(&self, function: Callback, argument: T, address: *mut u8) -> i32 {
        type C<T> = unsafe extern "C-unwind" fn(usize, T) -> i32;
        type Fortran = unsafe extern "C-unwind" fn(usize, *mut u8, *mut i32);
        let (extra, mut code) = (self.extra.passed, 0);
        // SAFETY: rule 2, and as the caller promised.
        unsafe {
            match (function, self.extra.language) {
                (None, _) => {}
                (Some(it), Language::C) => code = transmute::<Untyped, C<T>>(it)(extra, argument),
                (Some(it), _) => transmute::<Untyped, Fortran>(it)(extra, address, &mut code),
            }
        }
        code
    }

    pub fn query(&self, status: Statuses) -> Result {
        let mut answer = status::empty();
        // SAFETY: it takes a status.
        let code = answer.lend(|address| unsafe { self.call(self.query, address, address) });
        status.update(|it| (*it, it.error) = (answer, it.error));
        Failure::check_callback(code, "a generalised request's query function")
    }

    pub fn cancel(&self, is_complete: bool) -> Result {
        let mut flag = i32::from(is_complete);
        // SAFETY: it takes a flag.
        let code = unsafe { self.call(self.cancel, flag, (&raw mut flag).cast()) };
        Failure::check_callback(code, "a generalised request's cancel function")
    }

    pub fn free(&self) -> Result {
        type C = unsafe extern "C-unwind" fn(usize) -> i32;
        type Fortran = unsafe extern "C-unwind" fn(usize, *mut i32);
        let (extra, mut code) = (self.extra.passed, 0);
        // SAFETY: rule 2.
        unsafe {
            match (self.free, self.extra.language) {
                (None, _) => {}
                (Some(free), Language::C) => code = transmute::<Untyped, C>(free)(extra),
                (Some(free), _) => transmute::<Untyped, Fortran>(free)(extra, &mut code),
            }
        }
        Failure::check_callback(code, "a generalised request's free function")
    }

    pub fn finish(&self, status: Statuses) -> Result {
        let queried = self.query(status);
        self.free().and(queried)
    }

    pub fn abandon(&self) {
        self.is_abandoned.store(true, Relaxed);
    }
}

pub fn grequest_start(
    query: Callback,
    free: Callback,
    cancel: Callback,
    extra: Word,
    request: &Cell<RequestHandle>,
) -> Result {
    let callbacks = Callbacks { query, free, cancel, extra, is_abandoned: AtomicBool::new(false) };
    let id = enter("MPI_Grequest_start").p2p.start_external();
    request.set(Special::create(Scope::Process, Kind::Generalised(callbacks), id)?);
    Ok(())
}

pub fn grequest_complete(handle: RequestHandle) -> Result {
    let mut call = enter("MPI_Grequest_complete");
    let id = Request::new(&call, handle)?.awaited(&call);
    let (Some(id), Some(Kind::Generalised(callbacks))) =
        (id, TABLE.find(handle).map(|it| &it.kind))
    else {
        return fail!(Request, "the request did not come from MPI_Grequest_start");
    };
    if !call.p2p.complete_external(id, Status::default()) {
        return fail!(Request, "the request is complete already");
    }
    let is_abandoned = callbacks.is_abandoned.load(Relaxed);
    drop(call);
    if is_abandoned { control::request_free(&Cell::new(handle)) } else { Ok(()) }
}
