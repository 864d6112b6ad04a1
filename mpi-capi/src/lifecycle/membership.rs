//! Joining the job, and leaving it. A process does each once, since its launcher allows no more.
//!
//! It joins for its first session or for `MPI_Init`. It leaves in `MPI_Finalize`, unless it may yet
//! start a session, and then it leaves as it exits.

use crate::communicator::{self, constructors};
use crate::error::{self, Result, fail};
use crate::point_to_point::buffered;
use crate::state::{self, World, enter, process, started};
use crate::{checks, environment, tools};
use mpi_core::report::{Report, count};
use mpi_runtime::{Mutex, ThreadLevel};

static USERS: Mutex<Users> =
    Mutex::new(Users { sessions: 0, uses_sessions: false, is_leaving: false });

struct Users {
    sessions: u64,
    uses_sessions: bool,
    is_leaving: bool,
}

impl Users {
    fn publish(&self) {
        communicator::follow_world();
        state::set_running(self.sessions > 0 || state::world() == World::Running);
    }
}

/// It comes after the program's exit handlers and destructors, which may use sessions.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

extern "C" fn at_exit() {
    let Some(process) = started().filter(|it| state::is_in_job() && !it.host().is_forked()) else {
        return;
    };
    let mut users = USERS.held();
    // A rank that exits while it uses MPI has failed, which its launcher will say.
    if users.sessions > 0 {
        let (rank, sessions) = (process.rank(), count(users.sessions, "session"));
        let summary =
            format!("rank {rank} exits with {sessions} not given to MPI_Session_finalize");
        process.host().report(&Report::warning(summary));
    } else if state::world() != World::Running && !std::mem::replace(&mut users.is_leaving, true) {
        drop(users);
        mpi_runtime::streams::flush();
        leave(mpi_core::EXIT);
    }
}

/// Returns whether this call is what joined.
fn join(level: ThreadLevel) -> bool {
    let mut has_joined = false;
    state::begin(|| {
        has_joined = true;
        error::end_job_on_panic();
        // Before the simulator forks this process for each schedule.
        error::handlers::fix_initial();
        crate::info::note_environment();
        checks::prepare();
        // On an error the user has been told, and the launcher is ending the job.
        let process = mpi_sim::start(level).unwrap_or_else(|_| std::process::exit(1));
        environment::hand_over_clock();
        process
    });
    if has_joined {
        checks::begin();
    }
    tools::events::listen();
    has_joined
}

/// A level holds for one session, and any other thread may yet start its own.
fn beside_sessions(level: ThreadLevel) -> ThreadLevel {
    if level == ThreadLevel::Single { level } else { ThreadLevel::Multiple }
}

pub(super) fn begin_world(level: ThreadLevel) {
    // Before the simulator forks this process for each schedule.
    USERS.held().uses_sessions |= executable_starts_sessions() == Some(true);
    let level = if USERS.held().uses_sessions { beside_sessions(level) } else { level };
    if !join(level) {
        enter("MPI_Init").allow_threads();
    }
    let users = USERS.held();
    state::set_world(World::Running);
    users.publish();
}

pub(super) fn end_world() {
    let users = USERS.held();
    state::set_world(World::Ended);
    users.publish();
}

pub fn begin_session(level: ThreadLevel) -> Result {
    let mut users = USERS.held();
    if users.is_leaving {
        return fail!(
            Other,
            "MPI_Finalize has left the job. It stays in the job only if a session has been started \
             before it, or if the executable itself calls MPI_Session_init"
        );
    }
    users.uses_sessions = true;
    drop(users);
    if !join(beside_sessions(level)) && (level != ThreadLevel::Single || state::is_running()) {
        enter("MPI_Session_init").allow_threads();
    }
    let mut users = USERS.held();
    users.sessions += 1;
    users.publish();
    Ok(())
}

pub(super) fn uses_sessions() -> bool {
    USERS.held().uses_sessions
}

pub fn has_one_session_only() -> bool {
    USERS.held().sessions == 1 && state::world() != World::Running
}

pub fn end_session() {
    let mut users = USERS.held();
    users.sessions -= 1;
    users.publish();
}

/// For `MPI_Finalize`. After true, no session can start.
pub(super) fn decide_to_leave() -> bool {
    let mut users = USERS.held();
    users.is_leaving = !users.uses_sessions;
    users.is_leaving
}

/// Waits for every rank to do the same.
pub(super) fn leave(name: &'static str) {
    checks::end(name);
    buffered::flush_all(name);
    constructors::await_failed_copies(name);
    process().finalize_in(name, checks::after_last_barrier);
    state::note_left();
}

/// Libraries do not count: those that bind all of MPI for a language name every function.
fn executable_starts_sessions() -> Option<bool> {
    let file = std::fs::File::open("/proc/self/exe").ok()?;
    let mut executable = elf::ElfStream::<elf::endian::NativeEndian, _>::open_stream(file).ok()?;
    let (symbols, names) = executable.dynamic_symbol_table().ok()??;
    let imports = symbols.iter().filter(|symbol| symbol.is_undefined());
    let mut imports = imports.filter_map(|symbol| names.get(symbol.st_name as usize).ok());
    Some(imports.any(|name| name == "MPI_Session_init" || name.starts_with("mpi_session_init_")))
}
