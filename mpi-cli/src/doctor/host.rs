//! The checks of one host that have nothing to do with RDMA.

use std::fs::{self, File};
use std::io::IoSliceMut;
use std::path::Path;

use elf::ElfStream;
use elf::endian::AnyEndian;
use elf::note::Note;
use fabric_shm::Shm;
use fabric_trait::Rank;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use super::finding::{Common, Finding};
use crate::installation::Installation;

/// Enough for some hundreds of peers over TCP.
const AMPLE_FILES: u64 = 1024;

pub fn examine() -> Vec<Finding> {
    vec![build(), shared_memory(), single_copy(), open_files()]
}

fn build() -> Finding {
    match Installation::find() {
        Ok(installation) => {
            let id = build_id(&installation.library()).unwrap_or("unknown".into());
            let build = format!("version {}, build {id:.12}", env!("CARGO_PKG_VERSION"));
            Finding::fine("keel", &build).sharing(Common::Build, build)
        }
        Err(error) => Finding::problem("keel", error.to_string(), "Install Keel there again."),
    }
}

/// The linker's hash of a file's contents.
fn build_id(file: &Path) -> Option<String> {
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(file).ok()?).ok()?;
    let section = *elf.section_header_by_name(".note.gnu.build-id").ok()??;
    elf.section_data_as_notes(&section).ok()?.find_map(|note| match note {
        Note::GnuBuildId(id) => Some(hex::encode(id.0)),
        _ => None,
    })
}

fn shared_memory() -> Finding {
    match Shm::create(&[Rank(0), Rank(1)], Rank(0)) {
        Ok(_) => Finding::fine("shared memory", "a segment can be made"),
        Err(error) => Finding::problem(
            "shared memory",
            error.to_string(),
            "Raise kernel.shmmax, kernel.shmall or kernel.shmmni with sysctl; `ipcs -m` shows \
             what is in use.",
        ),
    }
}

fn single_copy() -> Finding {
    const TOPIC: &str = "single copy";
    let (source, mut copy) = ([1_u8], [0]);
    let remote = [RemoteIoVec { base: source.as_ptr().expose_provenance(), len: 1 }];
    let read = process_vm_readv(Pid::this(), &mut [IoSliceMut::new(&mut copy)], &remote);
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let slower = "so large messages within a host are copied twice";
    match (read, scope.trim()) {
        (Err(error), _) => Finding::note(
            TOPIC,
            format!("process_vm_readv is refused ({error}), {slower}"),
            "Allow it in the container's seccomp profile, as `--cap-add SYS_PTRACE` does.",
        ),
        (_, scope @ ("2" | "3")) => Finding::note(
            TOPIC,
            format!("kernel.yama.ptrace_scope is {scope}, {slower}"),
            "Set it to 1 with sysctl.",
        ),
        _ => Finding::fine(TOPIC, "nothing forbids ranks to read each other's memory"),
    }
}

fn open_files() -> Finding {
    match getrlimit(Resource::RLIMIT_NOFILE) {
        Ok((_, hard @ ..AMPLE_FILES)) => Finding::note(
            "open files",
            format!("the hard limit (ulimit -Hn) is {hard}, and a peer can take three"),
            "Raise nofile in /etc/security/limits.conf.",
        ),
        _ => Finding::fine("open files", format!("at least {AMPLE_FILES} are allowed")),
    }
}
