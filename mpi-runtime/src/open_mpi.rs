//! Stops a rank that starts an Open MPI for which Keel cannot stand in, before its `MPI_Init`
//! returns: one that is linked statically, or has another name.
//!
//! Open MPI does not speak PMI-1, so each rank would run as rank 0 of a job of its own. But it can
//! be told to list its parameters in a file during `MPI_Init`, however it was linked or loaded.
//! That file is a pipe which is too small for them and is never read, so the rank waits there.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, RawFd};

use mpi_core::report::{Report, Verdict};
use nix::fcntl::{FcntlArg, fcntl};

pub struct Trap {
    reader: PipeReader,
    /// With it open, the pipe is readable only once something has been written.
    _writer: PipeWriter,
}

impl Trap {
    pub fn new() -> io::Result<Self> {
        let (reader, _writer) = io::pipe()?;
        // One page. A larger pipe still tells of the rank, though it may not hold it.
        let _ = fcntl(&reader, FcntlArg::F_SETPIPE_SZ(1));
        Ok(Self { reader, _writer })
    }

    /// For each rank.
    pub fn variables(&self) -> [(&'static str, String); 3] {
        let pipe = format!("/proc/{}/fd/{}", std::process::id(), self.as_raw_fd());
        [
            ("OMPI_MCA_mpi_show_mca_params", "all".into()),
            ("OMPI_MCA_mpi_show_mca_params_file", pipe),
            // In another PID or user namespace the pipe is out of reach. Then `MPI_Init` fails just
            // after, for want of blocking collectives.
            ("OMPI_MCA_coll", "libnbc".into()),
        ]
    }

    pub fn is_sprung(&self) -> bool {
        fabric_trait::descriptor::is_ready(self.as_raw_fd(), libc::POLLIN)
    }

    pub fn report(who: &str) -> Report {
        Report::new(Verdict::Misconfigured, format!("{who} started Open MPI, not Keel"))
            .evidence("it was stopped in MPI_Init: each rank would have run as a job of one")
            .advice("Keel stands in for libmpi.so.40, if scripts pass on LD_AUDIT. Build a static program, or one for another version, again with Keel's mpicc.")
    }
}

impl AsRawFd for Trap {
    fn as_raw_fd(&self) -> RawFd {
        self.reader.as_raw_fd()
    }
}
