//! What a program's processes tell outside their turns: a failure before `MPI_Init` or after
//! `MPI_Finalize`, a crash, or that they have started Open MPI.

use super::process::Stage;
use crate::Record;
use fabric_trait::Rank;
use mpi_core::report::{Report, Verdict};
use mpi_runtime::open_mpi::Trap;
use mpi_runtime::rank_variables::{Place, rank_variables};
use mpi_runtime::side_channel::{self, Note, SideChannel};
use mpi_runtime::{crash, streams};
use std::ops::Range;
use std::process::Command;

pub(super) struct OutOfBand {
    pub trap: Trap,
    /// The ranks of the job whose processes are being started.
    pub job: Range<u32>,
    channel: SideChannel,
    notes: Vec<(u32, Note)>,
}

impl OutOfBand {
    pub fn new() -> Result<Self, Report> {
        let open = || {
            Ok(Self { trap: Trap::new()?, job: 0..0, channel: SideChannel::new()?, notes: vec![] })
        };
        open().map_err(|error: std::io::Error| {
            Report::new(Verdict::Exhausted, format!("cannot start the ranks: {error}"))
        })
    }

    /// Gives a new process of `rank` its variables, and forgets what the last one said.
    pub fn prepare(&mut self, command: &mut Command, rank: Rank, record: Record) {
        self.take(rank);
        let unset = streams::UNBUFFERED.into_iter().filter(|it| std::env::var_os(it.0).is_none());
        command.envs(unset).envs(self.trap.variables());
        // Whatever hosts a seed draws, every process really runs on this one.
        let place = Place { index: rank.0 - self.job.start, among: self.job.len() as u32 };
        command.envs(rank_variables(place, place));
        command.env(side_channel::VARIABLE, self.channel.address(rank.0));
        command.env(crash::WANTED_VARIABLE, if record == Record::Everything { "1" } else { "0" });
    }

    /// A script around the program may hide its status.
    pub fn has_failed(&mut self, rank: Rank) -> bool {
        self.notes.extend(self.channel.take());
        self.notes.iter().any(|(of, note)| *of == rank.0 && matches!(note, Note::Failure { .. }))
    }

    /// Adds what `rank` said itself to what was `seen` of its end.
    pub fn explain(&mut self, rank: Rank, stage: Stage, mut seen: (Report, u8)) -> (Report, u8) {
        for note in self.take(rank) {
            match note {
                Note::Failure { report, status } => seen = (report, status),
                Note::Printed(report) if stage == Stage::Unstarted => seen.0 = report,
                Note::Printed(_) => {}
                Note::Backtrace(lines) => seen.0.evidence.extend(lines),
            }
        }
        seen
    }

    fn take(&mut self, rank: Rank) -> Vec<Note> {
        self.notes.extend(self.channel.take());
        self.notes.extract_if(.., |(of, _)| *of == rank.0).map(|(_, note)| note).collect()
    }
}
