//! The launcher's reports.

use std::collections::BTreeMap;
use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use fabric_trait::Rank;
use humantime::format_duration;
use mpi_core::report::{Report, Verdict, count, list, ranks};
use nix::sys::signal::Signal;

use super::connection::{Connection, Route};
use super::rank_table::{Entry, RankTable, Stage};
use crate::launch::protocol::{Exit, Plan, VERSION};

pub fn signal_name(number: i32) -> String {
    let name = Signal::try_from(number).map(|signal| format!(" ({signal})"));
    format!("signal {number}{}", name.unwrap_or_default())
}

pub fn who(plan: &Plan, rank: u32) -> String {
    format!("rank {rank} on {}", plan.host_name(rank))
}

/// "ranks 2 and 3 on b", for any ranks.
fn crowd(plan: &Plan, members: &[u32]) -> String {
    let mut hosts: Vec<_> = members.iter().map(|&rank| plan.host_of_rank[rank as usize]).collect();
    hosts.sort_unstable();
    hosts.dedup();
    format!("{} on {}", ranks(members.iter().map(|&rank| Rank(rank))), host_names(plan, &hosts))
}

fn host_names(plan: &Plan, hosts: &[u32]) -> String {
    list(hosts.iter().map(|&host| &plan.hosts[host as usize]))
}

fn ranks_on(plan: &Plan, hosts: &[u32]) -> String {
    ranks(hosts.iter().flat_map(|&host| plan.ranks_on(host)).map(Rank))
}

pub fn finished(plan: &Plan) -> Report {
    Report::new(Verdict::Ok, format!("{} finished", count(plan.host_of_rank.len() as u64, "rank")))
}

pub fn death(plan: &Plan, rank: u32, entry: Entry, exit: Exit) -> Report {
    let how = match exit {
        Exit::Status(status) => format!("exited with status {status}"),
        Exit::Signal(signal) => format!("was killed by {}", signal_name(signal)),
    };
    let (when, advice) = match (entry.stage, exit) {
        (Stage::Finalized, _) => (" after MPI_Finalize", None),
        (_, Exit::Signal(libc::SIGKILL)) => (
            "",
            Some("If nobody killed it, the host may have run out of memory: see `dmesg` there."),
        ),
        (_, Exit::Signal(libc::SIGSEGV | libc::SIGBUS | libc::SIGFPE | libc::SIGILL)) => (
            "",
            Some("To see where, run with `ulimit -c unlimited` and open the core file in gdb."),
        ),
        (_, Exit::Signal(_)) => ("", None),
        (Stage::Unstarted | Stage::Started, Exit::Status(0)) => (
            " without calling MPI_Init, where others wait for it",
            Some("Every rank must call MPI_Init."),
        ),
        (Stage::Unstarted | Stage::Started, _) => (" before MPI_Init", None),
        _ => (
            " without calling MPI_Finalize",
            Some("A rank must end with MPI_Finalize or MPI_Abort."),
        ),
    };
    let mut report = Report::new(Verdict::RankFailed, format!("{} {how}{when}", who(plan, rank)));
    report.advice.extend(advice.map(String::from));
    report.evidence(format!("it was process {}", entry.pid))
}

pub fn out_of_memory(plan: &Plan, rank: u32, pid: i32) -> Report {
    let summary = format!("{} was killed as memory ran out there", who(plan, rank));
    Report::new(Verdict::Exhausted, summary)
        .evidence(format!("it was process {pid}"))
        .evidence("the kernel counted a kill for lack of memory within seconds of its SIGKILL")
        .advice("Ask for more memory, or put fewer ranks on a host. `dmesg` there has the sizes.")
}

pub fn outlived(plan: &Plan, rank: u32, pid: i32) -> Report {
    Report::new(Verdict::RankFailed, format!("{} ended without MPI_Finalize", who(plan, rank)))
        .evidence(format!("its sockets are closed, although process {pid} runs on"))
        .advice("If that is a script, start the program in it with `exec` to see how it ended.")
        .advice("If not, the program called exec, or closed descriptors that are Keel's.")
}

pub fn abort(plan: &Plan, rank: u32, code: i32) -> Report {
    Report::new(
        Verdict::RankFailed,
        format!("{} aborted the job with code {code}", who(plan, rank)),
    )
}

pub fn stopped(plan: &Plan, rank: u32, pid: i32, signal: i32) -> Report {
    Report::new(
        Verdict::Stalled,
        format!("{} is stopped by {}", who(plan, rank), signal_name(signal)),
    )
    .advice(format!("The job waits for it. `kill -CONT {pid}` on that host resumes it."))
}

pub fn other_library(plan: &Plan, rank: u32) -> Report {
    Report::warning(format!("{} runs on another MPI library, not on Keel", who(plan, rank))).advice(
        "If it is linked statically, build it again with Keel's mpicc. A script must pass on LD_AUDIT.",
    )
}

pub fn interrupted(signal: i32) -> Report {
    Report::new(Verdict::RankFailed, format!("the job was ended by {}", signal_name(signal)))
}

pub fn other_job_failed() -> Report {
    Report::new(Verdict::RankFailed, "another job of this launcher has failed")
}

pub fn unprintable(error: &io::Error) -> Report {
    Report::new(Verdict::Exhausted, format!("the job's output cannot be written: {error}"))
}

/// What the launcher itself knows: one line for each stage that ranks are in.
pub fn stages(plan: &Plan, rank_table: &RankTable) -> Vec<String> {
    let mut groups: BTreeMap<_, Vec<u32>> = BTreeMap::new();
    for (rank, entry) in (0..).zip(&rank_table.ranks) {
        groups.entry(entry.exit.is_none().then_some(entry.stage)).or_default().push(rank);
    }
    let line = |(stage, members): (Option<Stage>, Vec<u32>)| {
        let state = match stage {
            None => "exited",
            Some(Stage::Unstarted) => "not started",
            Some(Stage::Started) => "running, MPI_Init not called",
            Some(Stage::Initializing) => "in MPI_Init, short of the PMI barrier",
            Some(Stage::InBarrier) => "waiting in the PMI barrier",
            Some(Stage::PastBarrier) => "running, past the last PMI barrier",
            Some(Stage::Finalized) => "running, past MPI_Finalize",
        };
        format!("{}: {state}", crowd(plan, &members))
    };
    groups.into_iter().map(line).collect()
}

/// How long a phase of start-up has lasted.
#[derive(Clone, Copy)]
pub enum Lateness {
    Stalled(Duration),
    /// This is the deadline that the user set.
    Overdue(Duration),
}

fn late(phase: &str, missing: &str, lateness: Lateness, check: &str) -> Report {
    let (verdict, time, advice) = match lateness {
        Lateness::Stalled(time) => {
            (Verdict::Stalled, time, "The job goes on; KEEL_STARTUP_DEADLINE would set a limit.")
        }
        Lateness::Overdue(time) => {
            (Verdict::Unreachable, time, "If they need longer, raise KEEL_STARTUP_DEADLINE.")
        }
    };
    let time = format_duration(time);
    Report::new(verdict, format!("start-up phase `{phase}` still lacks {missing} after {time}"))
        .advice(format!("{check} {advice}"))
}

pub fn late_barrier(plan: &Plan, rank_table: &RankTable, lateness: Lateness) -> Report {
    let missing = (0..).zip(&rank_table.ranks).filter(|(_, entry)| entry.stage != Stage::InBarrier);
    let missing = crowd(plan, &missing.map(|(rank, _)| rank).collect::<Vec<_>>());
    let phase = format!("PMI barrier {}", rank_table.barriers + 1);
    let mut report = late(&phase, &missing, lateness, "Look at what those ranks do.");
    report.evidence = stages(plan, rank_table);
    report
}

pub fn late_launch(plan: &Plan, hosts: &[u32], first: &Connection, lateness: Lateness) -> Report {
    let missing = format!("{} on {}", ranks_on(plan, hosts), host_names(plan, hosts));
    let check = "Check that the hosts are up and a login there ends.";
    quoting(late("launch", &missing, lateness, check), first)
        .evidence(format!("{} is running, but Keel has not answered through it", first.program))
}

pub fn silent_agents(plan: &Plan, hosts: &[u32], time: Duration) -> Report {
    let (names, time) = (host_names(plan, hosts), format_duration(time));
    Report::new(Verdict::Stalled, format!("Keel's agent on {names} has been silent for {time}"))
        .evidence(format!("it serves {}", ranks_on(plan, hosts)))
        .advice("The job goes on. The agent may be suspended, or its host cut off.")
}

pub fn silent(plan: &Plan, hosts: &[u32]) -> Report {
    let (names, deadline) = (host_names(plan, hosts), format_duration(plan.silence));
    Report::new(Verdict::Unreachable, format!("nothing was heard from {names} for {deadline}"))
        .evidence(format!("{} ran there", ranks_on(plan, hosts)))
        .evidence("this host's kernel still sends again what ssh wrote, with no acknowledgement")
        .advice("Check the host and its network. KEEL_PATH_DEADLINE sets how long to wait.")
}

pub fn timed_out(limit: Duration, status: Vec<String>) -> Report {
    let summary =
        format!("the job is still running after MPIEXEC_TIMEOUT ({})", format_duration(limit));
    let mut report = Report::new(Verdict::Stalled, summary);
    report.evidence = status;
    report
}

pub fn other_version(plan: &Plan, host: u32, version: &str) -> Report {
    let host = &plan.hosts[host as usize];
    Report::new(
        Verdict::Misconfigured,
        format!("{host} has Keel {version}, and this host {VERSION}"),
    )
    .advice("Install the same Keel at the same path on every host.")
}

/// A connection ended before its time. `greeted` says whether all its agents had answered.
pub fn lost(
    plan: &Plan,
    connection: &Connection,
    status: Option<ExitStatus>,
    greeted: bool,
) -> Report {
    let (names, program) = (host_names(plan, &connection.hosts), &connection.program);
    let said = |texts: &[&str]| {
        connection.last_words.iter().any(|line| texts.iter().any(|text| line.contains(text)))
    };
    let misconfigured = |summary| Report::new(Verdict::Misconfigured, summary);
    let report = if greeted {
        let verdict = if connection.route == Route::Direct {
            Verdict::RankFailed
        } else {
            Verdict::Unreachable
        };
        Report::new(verdict, format!("the launcher lost its agent on {names}"))
    } else if said(&["Could not resolve hostname"]) {
        misconfigured(format!("the host {names} is unknown")).advice("Check its spelling.")
    } else if said(&["Host key verification failed"]) {
        misconfigured(format!("ssh does not trust the host key of {names}"))
            .advice(format!("Run `ssh {names} true` once, and check the key."))
    } else if said(&["Permission denied (", "assword"]) {
        misconfigured(format!(
            "{names} wants a password or refuses the key, and a job cannot prompt"
        ))
        .advice(format!(
            "Set up a key, as with `ssh-copy-id {names}`, or load yours with `ssh-add`."
        ))
    } else if status.and_then(|status| status.code()) == Some(127) {
        misconfigured(format!("Keel, or a library that it needs, is not installed on {names}"))
            .advice("Install the same Keel at the same path on every host.")
    } else {
        Report::new(Verdict::Unreachable, format!("{program} cannot start Keel on {names}"))
    };
    let ending =
        status.map_or("stopped making sense".into(), |status| format!("ended with {status}"));
    let affected = ranks_on(plan, &connection.hosts);
    quoting(report.evidence(format!("{program}, for {affected}, {ending}")), connection)
}

fn quoting(report: Report, connection: &Connection) -> Report {
    connection
        .last_words
        .iter()
        .fold(report, |report, line| report.evidence(format!("it said: {line}")))
}
