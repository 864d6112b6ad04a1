//! What happens when a call fails: it gets a code, and the right object's handler hears of it.

pub mod codes;
pub mod handlers;

pub use handlers::Handling;

use crate::abi::*;
use crate::state::{self, World, is_in_job, is_running, started};
use crate::{communicator, session, window};
use handlers::Handler;
use mpi_core::ErrorClass;
use mpi_core::report::{Check, Report, Verdict};
use mpi_runtime::{REENTERED, side_channel, standstill};

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// `fail!(Rank, "format", ...)` is an `Err` of that class.
macro_rules! fail {
    ($class:ident, $($message:tt)*) => {
        Err($crate::error::Failure::formatted(mpi_core::ErrorClass::$class, format_args!($($message)*)))
    };
}
pub(crate) use fail;

/// Why a call failed. It is one word, so that success costs nothing.
pub struct Failure(Box<Facts>);

struct Facts {
    /// A class as the program's ABI numbers it, or whatever a callback of the user's returned.
    code: i32,
    message: String,
    is_users: bool,
    scope: Option<Scope>,
    check: Option<Check>,
}

/// The object whose error handler hears of a failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Comm(CommHandle),
    Win(WinHandle),
    File(FileHandle),
    Session(SessionHandle),
    /// The handler that a call gives to the object that it makes.
    Given(ErrhandlerHandle),
    Process,
}

impl Failure {
    #[cold]
    #[inline(never)]
    pub fn new(class: ErrorClass, message: String) -> Self {
        Self(Box::new(Facts {
            code: program_class(class_code(class)),
            message,
            is_users: false,
            scope: None,
            check: None,
        }))
    }

    #[cold]
    #[inline(never)]
    pub fn formatted(class: ErrorClass, message: std::fmt::Arguments) -> Self {
        Self::new(class, message.to_string())
    }

    /// Passes on the code that the user's callback `what` returned, unless that is success.
    pub fn check_callback(code: i32, what: &str) -> Result {
        if code == MPI_SUCCESS {
            return Ok(());
        }
        let message = format!("{what} returned the error code {code}");
        Err(Self(Box::new(Facts { code, message, is_users: true, scope: None, check: None })))
    }

    /// Sends it to this object's handler, whatever the call's arguments are.
    pub fn within(mut self, scope: Scope) -> Self {
        self.0.scope = Some(scope);
        self
    }

    /// The code that the program sees for a failure of `call`.
    pub fn code(&self, call: &str) -> i32 {
        match &*self.0 {
            Facts { is_users: true, code, .. } => *code,
            Facts { code, message, .. } => codes::remember(*code, format!("{call}: {message}")),
        }
    }

    /// The failure of a call that completes many requests, of which this is the first to fail.
    pub fn in_status(mut self, index: usize) -> Self {
        let class = codes::class_name(self.0.code);
        self.0.message = format!("request {index} failed with {class}: {}", self.0.message);
        (self.0.code, self.0.is_users) = (program::MPI_ERR_IN_STATUS.get(), false);
        self
    }
}

impl From<mpi_core::Error> for Failure {
    #[cold]
    fn from(error: mpi_core::Error) -> Self {
        let mut failure = Self::new(error.class, error.message);
        failure.0.check = error.check;
        failure
    }
}

impl From<Box<mpi_core::Error>> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: Box<mpi_core::Error>) -> Self {
        (*error).into()
    }
}

impl Scope {
    /// The handler, and the object to tell it. A call with no valid object falls to
    /// `MPI_COMM_SELF` (MPI 4.1, section 9.3), or to the world as in programs older than MPI 4.
    fn handler(self) -> (Handler, Self) {
        let of_comm = |it| Some((communicator::TABLE.find(it)?.handling.get(), Self::Comm(it)));
        let own = match self {
            Self::Comm(handle) => of_comm(handle),
            Self::Win(handle) => window::TABLE.find(handle).map(|it| (it.handling.get(), self)),
            Self::File(handle) => {
                let of_file = |it| Some((crate::file::handling(it).ok()?.get(), Self::File(it)));
                of_file(handle).or_else(|| of_file(MPI_FILE_NULL))
            }
            Self::Session(it) => session::TABLE.find(it).map(|it| (it.handling.get(), self)),
            Self::Given(handle) => Handler::given(handle),
            Self::Process => None,
        };
        own.filter(|_| is_running() || matches!(self, Self::Given(_)))
            .or_else(|| of_comm(MPI_COMM_SELF).filter(|(handler, _)| !handler.is_fatal()))
            .or_else(|| of_comm(MPI_COMM_WORLD))
            .unwrap_or_else(|| (Handler::initial(), Self::Process))
    }
}

/// Tells the handler of a failure of `call`, and returns the code if the handler returns.
#[cold]
#[inline(never)]
pub fn raise(call: &str, failure: Failure, scope: Scope) -> i32 {
    let (handler, scope) = failure.0.scope.unwrap_or(scope).handler();
    if handler.is_fatal() {
        end_job(call, &failure);
    }
    // Programs try these on files that may not exist.
    if !matches!(call, "MPI_File_open" | "MPI_File_delete")
        && started().is_some_and(|process| !process.host().is_forked())
    {
        standstill::note_error(format!("{call} failed: {}", failure.0.message));
    }
    handler.call(scope, failure.code(call))
}

fn end_job(call: &str, failure: &Failure) -> ! {
    let Facts { code, message, .. } = &*failure.0;
    let class = codes::class_of(*code).unwrap_or(program::MPI_ERR_OTHER.get());
    let (verdict, advice) = codes::verdict(class);
    let who = started().map(|it| format!(" in rank {} on {}", it.rank(), it.host().name()));
    let summary = format!("{call} failed{}: {message}", who.unwrap_or_default());
    let class_name = codes::class_name(class);
    let mut report =
        Report::new(verdict, summary).evidence(format!("the error class is {class_name}"));
    if is_running() {
        report = report.advice(advice);
    }
    abort(&with_call_site(report, failure.0.check), class.min(u8::MAX.into()))
}

/// Adds where the program made the current call, which `check` may have found fault with.
pub fn with_call_site(mut report: Report, check: Option<Check>) -> Report {
    let stack = mpi_runtime::stacks::current();
    report.evidence.extend(mpi_runtime::stacks::place(&stack).map(|place| {
        let at = if place.starts_with("in ") {
            ""
        } else if place.starts_with("mpi4py") {
            "by "
        } else {
            "at "
        };
        format!("it was called {at}{place}")
    }));
    match check {
        Some(check) => report.found_by(check, [stack]),
        None => report,
    }
}

/// Ends the job, or only this process if it is in none.
pub fn abort(report: &Report, status: i32) -> ! {
    if let Some(process) = started().filter(|_| is_in_job()) {
        crate::checks::tell_deferred();
        process.host().report(report);
        process.host().abort(status)
    }
    side_channel::report_failure(report, status);
    // Only eight bits of a status survive, and a failure must not turn into a success.
    let status = if status != 0 && status as u8 == 0 { 1 } else { status };
    if started().is_none() {
        std::process::exit(status)
    }
    // SAFETY: it has no preconditions. An exit handler may be what called MPI too late.
    unsafe { libc::_exit(status) }
}

/// Rule 4.
pub fn end_job_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let who = started().map(|process| format!(" in rank {}", process.rank()));
        if panic.to_string().ends_with(REENTERED) {
            let summary = format!("{REENTERED}{}", who.unwrap_or_default());
            let advice = "A signal handler must not call MPI, nor `exit` if that would call it.";
            abort(
                &Report::new(Verdict::Erroneous, summary).advice(advice),
                program::MPI_ERR_OTHER.get(),
            );
        }
        let report =
            Report::new(Verdict::Internal, format!("Keel failed{}", who.unwrap_or_default()));
        let report = panic.to_string().lines().fold(report, Report::evidence);
        // The panic may have come with the launcher's connection locked, so that is left alone.
        let report = report.advice("This is a bug in Keel. Please report it.");
        side_channel::report_failure(&report, 128 + libc::SIGABRT);
        std::process::abort();
    }));
}

#[cold]
#[inline(never)]
pub fn not_running(call: &str) -> i32 {
    let when = match state::world() {
        World::Ended => "after MPI_Finalize",
        _ if started().is_some() => "after its last session had ended",
        _ => "before MPI_Init",
    };
    raise(call, Failure::new(ErrorClass::Other, format!("it was called {when}")), Scope::Process)
}

#[cold]
#[inline(never)]
pub fn missing(call: &str, argument: &str, scope: Scope) -> i32 {
    raise(call, Failure::new(ErrorClass::Arg, format!("{argument} is a null pointer")), scope)
}
