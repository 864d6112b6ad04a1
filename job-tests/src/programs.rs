//! Compiles test programs, each once in a run. Sources are named from the repository's root.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

use crate::running::Run;
use crate::stage::{folder, repository, scratch, tool};

/// Compiles with Keel's `mpicc`, or by the file's ending with its `mpicxx` or `mpifort`.
pub fn compile(source: impl AsRef<Path>) -> PathBuf {
    let wrapper = match source.as_ref().extension().and_then(|ending| ending.to_str()) {
        Some("f" | "f90" | "F90") => "mpifort",
        Some("cpp") => "mpicxx",
        _ => "mpicc",
    };
    compile_with(tool(wrapper), source, &[])
}

/// Compiles with Debian's `mpicc.mpich`. Ask [`have`](crate::have) for it first.
pub fn compile_for_mpich(source: impl AsRef<Path>) -> PathBuf {
    compile_with(Command::new("mpicc.mpich"), source, &[])
}

/// Compiles with debug information, threads, the maths library and `flags`.
pub fn compile_with(mut compiler: Command, source: impl AsRef<Path>, flags: &[&str]) -> PathBuf {
    static BUILT: Mutex<BTreeMap<PathBuf, Arc<OnceLock<()>>>> = Mutex::new(BTreeMap::new());

    let source = repository().join(source);
    let mut recipe = DefaultHasher::new();
    (compiler.get_program(), &source, flags).hash(&mut recipe);
    let name = source.file_stem().expect("the source is a file");
    let program = folder(&format!("programs/{:016x}", recipe.finish())).join(name);

    let once = BUILT.lock().unwrap().entry(program.clone()).or_default().clone();
    once.get_or_init(|| {
        // Renamed into place, since another test process may be running the last build.
        let work = scratch();
        let draft = work.path().join(name);
        compiler.current_dir(work.path()).args(["-g", "-O1", "-pthread", "-o"]).arg(&draft);
        compiler.arg(&source).args(flags).arg("-lm").run().succeeds();
        fs::rename(draft, &program).expect("the target folder is writable");
    });
    program
}
