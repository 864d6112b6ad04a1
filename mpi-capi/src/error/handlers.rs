//! Error handlers.

use super::{Facts, Failure, Result, Scope, codes, end_job, fail};
use crate::abi::*;
use crate::argument::{Callback, Untyped};
use crate::communicator::{self, Comm};
use crate::file::{self, File};
use crate::handle::{Object, Table};
use crate::session::{self, Session};
use crate::window::{self, Win};
use mpi_core::ErrorClass;
use mpi_runtime::{InitialErrhandler, Mutex, Settings};
use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering};

type Function = unsafe extern "C-unwind" fn(*mut usize, *mut i32, ...);

static TABLE: Table<UserHandler> = Table::new();

/// The program compares handles, so one keeps its value while anything refers to it.
struct UserHandler {
    function: Untyped,
    /// The noun of the objects that it is for.
    kind: &'static str,
    /// The program's handles, and the [`Handler`]s.
    references: AtomicUsize,
    /// The program's alone, so that freeing it too often cannot take it from an object.
    held: AtomicI32,
}

impl Object for UserHandler {
    type Handle = ErrhandlerHandle;
    const NOUN: &str = "error handler";
    const CLASS: ErrorClass = ErrorClass::Errhandler;
}

/// A counted reference to a handler.
pub(super) struct Handler(ErrhandlerHandle);

impl Handler {
    pub const FATAL: Self = Self(MPI_ERRORS_ARE_FATAL);

    /// That of the predefined communicators, and of errors outside them.
    pub fn initial() -> Self {
        Self(initial().0)
    }

    /// One that is given to a call which makes an object, and the null object to tell it.
    pub fn given(handle: ErrhandlerHandle) -> Option<(Self, Scope)> {
        let scope = match TABLE.find(handle).map(|user| user.kind) {
            Some(Session::NOUN) => Scope::Session(MPI_SESSION_NULL),
            Some(Comm::NOUN) => Scope::Comm(MPI_COMM_NULL),
            _ => is_predefined(handle).then_some(Scope::Process)?,
        };
        Some((Self::counted(handle), scope))
    }

    fn new(handle: ErrhandlerHandle, kind: &str) -> Result<Self> {
        if !is_predefined(handle) && TABLE.get(handle)?.kind != kind {
            return fail!(Arg, "the error handler was made for another kind of object");
        }
        Ok(Self::counted(handle))
    }

    fn counted(handle: ErrhandlerHandle) -> Self {
        TABLE.find(handle).map(|user| user.references.fetch_add(1, Ordering::Relaxed));
        Self(handle)
    }

    fn give_to_program(self) -> ErrhandlerHandle {
        TABLE.find(self.0).map(|user| user.held.fetch_add(1, Ordering::Relaxed));
        std::mem::ManuallyDrop::new(self).0
    }

    pub fn is_fatal(&self) -> bool {
        matches!(self.0, MPI_ERRORS_ARE_FATAL | MPI_ERRORS_ABORT)
    }

    /// Returns the code, which the handler may have changed.
    pub fn call(&self, scope: Scope, mut code: i32) -> i32 {
        let Some(&UserHandler { function, .. }) = TABLE.find(self.0) else { return code };
        let mut object = match scope {
            Scope::Comm(comm) => comm.for_callback(function),
            Scope::Win(win) => win.for_callback(function),
            Scope::File(file) => file.for_callback(function),
            Scope::Session(session) => session.for_callback(function),
            Scope::Given(_) | Scope::Process => return code,
        };
        // SAFETY: rule 2. As in MPICH, the further arguments are one null pointer.
        unsafe {
            let function = std::mem::transmute::<Untyped, Function>(function);
            function(&mut object, &mut code, std::ptr::null::<u8>());
        }
        code
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        if TABLE.find(self.0).is_some_and(|it| it.references.fetch_sub(1, Ordering::AcqRel) == 1) {
            drop(TABLE.remove(self.0));
        }
    }
}

fn is_predefined(handle: ErrhandlerHandle) -> bool {
    matches!(
        handle,
        MPI_ERRORS_ARE_FATAL | MPI_ERRORS_RETURN | MPI_ERRORS_ABORT | ERRORS_THROW_EXCEPTIONS
    )
}

/// From when the process joins its job, no setting can change.
static CHOSEN: OnceLock<InitialErrhandler> = OnceLock::new();

/// Start-up tells of a bad setting.
fn read_choice() -> InitialErrhandler {
    Settings::from_env().unwrap_or_default().initial_errhandler
}

pub fn fix_initial() {
    CHOSEN.get_or_init(read_choice);
}

/// The handler that the user chose at launch, and its name (MPI 5.0, section 11.8.4).
pub fn initial() -> (ErrhandlerHandle, &'static str) {
    let chosen = CHOSEN.get().copied().unwrap_or_else(read_choice);
    let handle = match chosen {
        InitialErrhandler::AreFatal => MPI_ERRORS_ARE_FATAL,
        InitialErrhandler::Abort => MPI_ERRORS_ABORT,
        InitialErrhandler::Return => MPI_ERRORS_RETURN,
    };
    (handle, chosen.name())
}

/// The error handler of an object. The default is fatal, and a clone inherits.
pub struct Handling(Mutex<Handler>);

impl Handling {
    pub fn returning() -> Self {
        Self(Mutex::new(Handler(MPI_ERRORS_RETURN)))
    }

    pub fn initial() -> Self {
        Self(Mutex::new(Handler::initial()))
    }

    /// For a new `T`. As in MPICH, `MPI_ERRHANDLER_NULL` asks for the default.
    pub fn given<T: Object>(handle: ErrhandlerHandle) -> Result<Self> {
        match handle {
            MPI_ERRHANDLER_NULL => Ok(Self::initial()),
            _ => Ok(Self(Mutex::new(Handler::new(handle, T::NOUN)?))),
        }
    }

    pub(super) fn get(&self) -> Handler {
        Handler::counted(self.0.held().0)
    }

    fn set(&self, handler: Handler) {
        *self.0.held() = handler;
    }
}

impl Default for Handling {
    fn default() -> Self {
        Self(Mutex::new(Handler::FATAL))
    }
}

impl Clone for Handling {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.get()))
    }
}

pub fn create<T: Object>(function: Callback, handle: &Cell<ErrhandlerHandle>) -> Result {
    let Some(function) = function else { return fail!(Arg, "the function is a null pointer") };
    let (references, held) = (AtomicUsize::new(1), AtomicI32::new(1));
    handle.set(TABLE.insert(UserHandler { function, kind: T::NOUN, references, held })?);
    Ok(())
}

fn call(name: &str, scope: Scope, code: i32) {
    let (handler, scope) = scope.handler();
    if handler.is_fatal() {
        let text = codes::text(code).unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let message = format!("the program raised the error code {code} ({text})");
        end_job(
            name,
            &Failure(Box::new(Facts { code, message, is_users: true, check: None, scope: None })),
        );
    }
    handler.call(scope, code);
}

pub fn comm_set_errhandler(comm: CommHandle, handler: ErrhandlerHandle) -> Result {
    communicator::TABLE.get(comm)?.handling.set(Handler::new(handler, Comm::NOUN)?);
    Ok(())
}

pub fn comm_get_errhandler(comm: CommHandle, handler: &Cell<ErrhandlerHandle>) -> Result {
    handler.set(communicator::TABLE.get(comm)?.handling.get().give_to_program());
    Ok(())
}

pub fn comm_call_errhandler(comm: CommHandle, code: i32) -> Result {
    communicator::TABLE.get(comm)?;
    call("MPI_Comm_call_errhandler", Scope::Comm(comm), code);
    Ok(())
}

pub fn win_set_errhandler(win: WinHandle, handler: ErrhandlerHandle) -> Result {
    window::TABLE.get(win)?.handling.set(Handler::new(handler, Win::NOUN)?);
    Ok(())
}

pub fn win_get_errhandler(win: WinHandle, handler: &Cell<ErrhandlerHandle>) -> Result {
    handler.set(window::TABLE.get(win)?.handling.get().give_to_program());
    Ok(())
}

pub fn win_call_errhandler(win: WinHandle, code: i32) -> Result {
    window::TABLE.get(win)?;
    call("MPI_Win_call_errhandler", Scope::Win(win), code);
    Ok(())
}

pub fn session_set_errhandler(session: SessionHandle, handler: ErrhandlerHandle) -> Result {
    session::TABLE.get(session)?.handling.set(Handler::new(handler, Session::NOUN)?);
    Ok(())
}

pub fn session_get_errhandler(session: SessionHandle, handler: &Cell<ErrhandlerHandle>) -> Result {
    handler.set(session::TABLE.get(session)?.handling.get().give_to_program());
    Ok(())
}

pub fn session_call_errhandler(session: SessionHandle, code: i32) -> Result {
    session::TABLE.get(session)?;
    call("MPI_Session_call_errhandler", Scope::Session(session), code);
    Ok(())
}

pub fn file_set_errhandler(file: FileHandle, handler: ErrhandlerHandle) -> Result {
    file::handling(file)?.set(Handler::new(handler, File::NOUN)?);
    Ok(())
}

pub fn file_get_errhandler(file: FileHandle, handler: &Cell<ErrhandlerHandle>) -> Result {
    handler.set(file::handling(file)?.get().give_to_program());
    Ok(())
}

pub fn file_call_errhandler(file: FileHandle, code: i32) -> Result {
    file::handling(file)?;
    call("MPI_File_call_errhandler", Scope::File(file), code);
    Ok(())
}

pub fn errhandler_free(handle: &Cell<ErrhandlerHandle>) -> Result {
    if !is_predefined(handle.get()) {
        let one_less = |held: i32| (held > 0).then(|| held - 1);
        let held = &TABLE.get(handle.get())?.held;
        if held.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_less).is_err() {
            return Err(Table::<UserHandler>::invalid(handle.get()));
        }
        drop(Handler(TABLE.disown(handle.get())));
    }
    handle.set(MPI_ERRHANDLER_NULL);
    Ok(())
}
