//! The table of verdicts.

super::table::table! {
    /// How a job ended, or what holds it up. The names are part of the report format.
    Verdict:

    Ok "ok" "Nothing went wrong, or what did was survived."
    Deadlock "deadlock" "Some ranks are proved to wait for ever."
    Mismatch "mismatch" "Ranks disagree on a collective call or on the type of a message."
    Stalled "stalled" "A wait is long, but nothing proves that it cannot end."
    Unreachable "unreachable" "A host, or the path to it, stayed silent past its deadline."
    RankFailed "rank-failed" "A rank died, aborted or left without `MPI_Finalize`."
    Misconfigured "misconfigured" "A setting, a host or the launch is wrong."
    Erroneous "erroneous" "The program breaks a rule of MPI."
    Exhausted "exhausted" "A resource or a budget ran out."
    Diverged "diverged" "A replay did not follow its schedule."
    Internal "internal" "Keel itself is at fault."
}

impl Verdict {
    /// Whether a report with this verdict ends a running job. Only proof does.
    pub const fn ends_job(self) -> bool {
        !matches!(self, Self::Ok | Self::Stalled)
    }
}
