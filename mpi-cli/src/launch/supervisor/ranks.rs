//! What follows from news of a rank.

use mpi_core::report::{Report, Verdict, list};
use mpi_runtime::Service;

use super::console::Print;
use super::ending::{Failure, Phase, Timer};
use super::rank_table::{Departure, Stage};
use super::{Input, Supervisor, reports};
use crate::launch::protocol::{Directive, Exit, News};

/// How many notices are kept for `--report`, and how many are remembered so as not to repeat them.
const KEPT_NOTICES: usize = 100;
const REMEMBERED_NOTICES: usize = 4096;

impl Supervisor {
    pub(super) fn on_news(&mut self, rank: u32, news: News) {
        let trace = |this: &Self, phase: &str, what: &str| {
            this.trace(|plan| format!("phase {phase}: {} {what}", reports::who(plan, rank)));
        };
        match news {
            News::Started { pid, cpus } => {
                let entry = self.rank_table.entry(rank);
                (entry.stage, entry.pid) = (Stage::Started, pid);
                let bound =
                    cpus.map_or("not bound".into(), |cpus| format!("bound to CPU {}", list(cpus)));
                trace(self, "launch", &format!("is process {pid}, {bound}"));
            }
            News::Initializing => {
                self.rank_table.entry(rank).stage = Stage::Initializing;
                trace(self, "PMI init", "is in MPI_Init");
            }
            News::InBarrier { puts, on_keel } => self.on_barrier(rank, puts, on_keel),
            News::Finalized => {
                self.rank_table.entry(rank).stage = Stage::Finalized;
                trace(self, "finalize", "is done with MPI");
            }
            News::Reported(report) if report.verdict.ends_job() => self.accuse(report, None),
            News::Reported(report) => match mpi_sim::rerun::Mark::in_report(&report) {
                Some(mark) => self.marks.push(mark),
                None => self.notice(report),
            },
            News::Called { call, service } => self.on_call(rank, call, service),
            News::Noted(note) => self.on_note(rank, note),
            News::FoundGone { rank } => self.broadcast(&Directive::LookFor { rank }),
            News::Deaf => {
                let entry = *self.rank_table.entry(rank);
                if entry.stage == Stage::PastBarrier && entry.exit.is_none() {
                    let report = reports::outlived(&self.plan, rank, entry.pid);
                    self.accuse(self.with_backtrace(rank, report), Some(1));
                }
            }
            News::Aborted { code } => {
                // A job that was aborted never passes for one that finished.
                let status = if code as u8 == 0 { 1 } else { code as u8 };
                self.accuse(reports::abort(&self.plan, rank, code), Some(status));
            }
            News::Stopped { signal } => {
                let pid = self.rank_table.entry(rank).pid;
                self.notice(reports::stopped(&self.plan, rank, pid, signal));
            }
            News::OomKill => _ = self.notes.oom_kills.insert(rank),
            News::Ended(exit) => {
                trace(self, "exit", &format!("has ended with status {}", exit.status()));
                self.on_exit(rank, exit);
            }
        }
        if let Some(missing_from_barrier) =
            self.rank_table.missing_from_barrier().filter(|_| self.phase == Phase::Running)
        {
            self.fail(self.death(missing_from_barrier), 1);
        }
    }

    fn on_call(&self, rank: u32, call: u32, service: Service) {
        let (host, inputs) = (self.plan.host_of_rank[rank as usize], self.inputs.clone());
        let programs = self.plan.programs.iter().filter(|program| program.ranks.contains(&rank));
        let mut variables = self.plan.variables.clone();
        variables.extend(programs.flat_map(|program| program.variables.clone()));
        // A failed send means that this job is over.
        let answer = move |answer| drop(inputs.send(Input::Answer { host, call, answer }));
        self.options.universe.serve(
            service,
            (&self.plan.job, reports::who(&self.plan, rank), variables),
            answer,
        );
    }

    fn on_barrier(&mut self, rank: u32, puts: Vec<(String, String)>, on_keel: bool) {
        if !on_keel && std::mem::take(&mut self.all_on_keel) {
            self.notice(reports::other_library(&self.plan, rank));
        }
        let number = self.rank_table.barriers + 1;
        // Keel uses the barrier only to start. Another library may wait in it for a rank's work.
        if self.rank_table.in_barrier == 0 && (self.all_on_keel || number == 1) {
            self.begin_wait(Timer::Barrier);
            self.trace(|plan| {
                format!("phase PMI barrier {number}: {} is first", reports::who(plan, rank))
            });
        }
        if let Some(pairs) = self.rank_table.enter_barrier(rank, puts) {
            self.timers.remove(&Timer::Barrier);
            self.trace(|plan| {
                format!("phase PMI barrier {number}: {} is last", reports::who(plan, rank))
            });
            self.broadcast(&Directive::Release(pairs));
        }
    }

    fn on_exit(&mut self, rank: u32, exit: Exit) {
        let status = exit.status().max(1);
        let departure = self.rank_table.depart(rank, exit);
        if let Some(report) = self.take_refusal(rank).filter(|_| self.phase == Phase::Running) {
            return self.fail(report, status);
        }
        match (departure, self.phase, exit) {
            (Departure::Clean, ..) => self.warn_of_crash(rank),
            (_, Phase::Interrupted { signal, .. }, _) => {
                self.warn_of_crash(rank);
                self.on_interrupted_exit(signal, status);
            }
            (Departure::Failed, Phase::Running, _) => {
                let report = self.death(rank);
                self.failure.get_or_insert(Failure { report, status: Some(status) });
            }
            (Departure::Fatal, Phase::Running, _) => self.fail(self.death(rank), status),
            // A death explains why others lost touch. SIGABRT may be the accuser's own way out.
            (Departure::Fatal, Phase::Accused, Exit::Signal(signal)) if signal != libc::SIGABRT => {
                self.failure = None;
                self.fail(self.death(rank), status);
            }
            _ => {}
        }
    }

    fn death(&self, rank: u32) -> Report {
        let entry = self.rank_table.ranks[rank as usize];
        if self.notes.oom_kills.contains(&rank) {
            return reports::out_of_memory(&self.plan, rank, entry.pid);
        }
        let exit = entry.exit.expect("the rank has ended");
        self.with_backtrace(rank, reports::death(&self.plan, rank, entry, exit))
    }

    /// A rank says that the job must end: first why, then with what status.
    pub(super) fn accuse(&mut self, report: Report, status: Option<u8>) {
        if self.phase == Phase::Running {
            self.phase = Phase::Accused;
            self.failure = Some(Failure { report, status });
            self.set_timer(Timer::Accusation, Timer::HEARING);
        }
        let Some(failure) = self.failure.as_mut().filter(|_| self.phase == Phase::Accused) else {
            return;
        };
        failure.status = failure.status.or(status);
        // A rank may notice a peer's death before the agent does, and not know the signal.
        let may_be_a_death =
            matches!(failure.report.verdict, Verdict::RankFailed | Verdict::Unreachable);
        if failure.status.is_some() && !may_be_a_death {
            self.kill();
        }
    }

    pub(super) fn notice(&mut self, mut report: Report) {
        report.evidence.extend(self.options.origin.clone());
        if self.said.len() == REMEMBERED_NOTICES {
            self.said.clear();
        }
        if self.phase != Phase::Closing && self.said.insert(report.to_string()) {
            self.print(Print::Words(report.to_string()));
            self.keep_notice(report);
        }
    }

    pub(super) fn keep_notice(&mut self, report: Report) {
        self.notices.push(report);
        self.notices.truncate(KEPT_NOTICES);
    }
}
