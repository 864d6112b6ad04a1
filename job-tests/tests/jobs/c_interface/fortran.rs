//! Fortran's three bindings.

use std::path::PathBuf;
use std::process::Command;

use job_tests::{Run, compile, compile_with, have, keel, prefix, repository, scratch, tool};

use super::{job, passes, source};

const PROGRAMS: [&str; 3] = ["header.f", "module.f90", "modern.f90"];

#[test]
fn the_header_and_both_modules_work() {
    if have(&["gfortran"]) {
        PROGRAMS.iter().for_each(|name| passes(&mut job(3, "shm", &compile(source(name)))));
    }
}

#[test]
fn the_modules_have_the_additions_of_mpi_4_and_5() {
    if have(&["gfortran"]) {
        passes(&mut job(2, "shm", &compile(source("additions.f90"))));
    }
}

#[test]
fn files_take_array_sections_and_fortran_callbacks() {
    if have(&["gfortran"]) {
        let folder = scratch();
        passes(job(2, "shm", &compile(source("files.f90"))).arg(folder.path().join("data")));
    }
}

#[test]
fn programs_built_for_mpich_run_unchanged() {
    if have(&["gfortran", "mpifort.mpich"]) {
        for name in PROGRAMS {
            let program = compile_with(Command::new("mpifort.mpich"), source(name), &[]);
            job(3, "shm", &program).run().succeeds().stdout_has("ok\n").stderr_lacks("keel:");
        }
    }
}

#[test]
fn array_sections_work_in_every_kind_of_call_and_under_faults() {
    if have(&["gfortran"]) {
        let program = compile_with(tool("mpifort"), source("sections.f90"), &["-O3"]);
        passes(&mut job(3, "shm", &program));
        keel().args(["sim", "-n", "3", "--seeds", "10"]).arg(program).run().succeeds();
    }
}

fn profiled() -> PathBuf {
    let profiler = compile_with(tool("mpicc"), source("profiler.c"), &["-c"]);
    compile_with(tool("mpifort"), source("profiled.f90"), &[profiler.to_str().unwrap()])
}

#[test]
fn a_tool_that_wraps_c_sees_each_call_of_each_binding_once() {
    if have(&["gfortran"]) {
        job(1, "shm", &profiled())
            .run()
            .succeeds()
            .stdout_has("3 sends, 3 receives, 3 waits, level 2\n");
    }
}

#[test]
fn a_report_names_the_fortran_line_behind_a_tool() {
    if have(&["gfortran"]) {
        let text = std::fs::read_to_string(repository().join(source("profiled.f90"))).unwrap();
        let line = text.lines().position(|line| line.ends_with("! hangs")).unwrap() + 1;
        let outcome = job(1, "shm", &profiled()).arg("hang").run().fails();
        outcome.stderr_has("keel: deadlock").stderr_has(&format!("profiled.f90:{line}"));
    }
}

#[test]
fn the_library_exports_all_that_the_modules_declare_and_needs_no_fortran_runtime() {
    if !have(&["readelf"]) {
        return;
    }
    let library = prefix().join("lib/libmpi.so.12");
    let listing = Command::new("readelf").args(["-dW", "--dyn-syms"]).arg(library).run().succeeds();
    assert!(!listing.stdout.contains("gfortran"));
    let symbols: std::collections::HashSet<_> = listing.stdout.split_whitespace().collect();
    let modules = std::fs::read_to_string(prefix().join("include/mpi.f90")).unwrap();
    let declared = modules.lines().filter_map(|line| {
        let name = line.strip_prefix("  subroutine ")?.split('(').next()?;
        (!name.contains("_function")).then(|| format!("{}_", name.to_lowercase()))
    });
    let names: Vec<_> = declared.collect();
    assert!(names.len() > 1500, "{}", names.len());
    let missing: Vec<_> = names.iter().filter(|name| !symbols.contains(name.as_str())).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
