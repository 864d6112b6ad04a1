//! Compiler wrappers, and the build systems that look for an MPI.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use job_tests::{Run, compile_with, fake_ssh, have, prefix, repository, scratch, shell, tool};

fn project() -> PathBuf {
    repository().join("job-tests/programs/project")
}

fn check_runs(prefix: &Path, program: &Path) {
    let mut job = Command::new(prefix.join("bin/mpiexec"));
    job.args(["-n", "2"]).arg(program).run().succeeds().stdout_has("2 ranks on Keel");
}

/// Runs `line` in an empty folder, with the project as `$1` and the prefix as `$2`.
fn check_builds(prefix: &Path, line: &str, programs: &[&str]) {
    let folder = scratch();
    shell(prefix, line).arg(project()).arg(prefix).current_dir(&folder).run().succeeds();
    for program in programs.iter().map(|name| folder.path().join(name)) {
        // With no launcher to swap the library, this shows which MPI the build found.
        Command::new(&program)
            .env_remove("LD_LIBRARY_PATH")
            .run()
            .succeeds()
            .stdout_has("1 ranks on Keel");
        check_runs(prefix, &program);
    }
}

#[test]
fn mpicc_shows_the_command_it_would_run() {
    let prefix = prefix().canonicalize().unwrap();
    let prefix = prefix.display();
    let shown = tool("mpicc").args(["-cc=gcc -m64", "-show", "-c", "a b.c"]).run().succeeds();
    assert_eq!(shown.stdout, format!("gcc -m64 -I{prefix}/include -c \"a b.c\"\n"));
    tool("mpicc").arg("-show").run().succeeds().stdout_has(&format!("-L{prefix}/lib"));
}

#[test]
fn each_wrapper_builds_a_program_that_runs() {
    for (wrapper, compiler, source) in [
        ("mpicc", "cc", "hello.c"),
        ("mpicxx", "c++", "hello.cpp"),
        ("mpifort", "gfortran", "hello.f90"),
    ] {
        if have(&[compiler]) {
            let source = project().join(source);
            check_runs(prefix(), &compile_with(tool(wrapper), source, &[]));
        }
    }
}

#[test]
fn a_missing_compiler_is_named() {
    tool("mpicc").env("MPICH_CC", "no-such-cc").arg("a.c").run().fails().stderr_has("no-such-cc");
}

#[test]
fn pkg_config_and_the_shown_command_build_a_program() {
    for (needs, line) in [
        (
            "pkg-config",
            r#"cc "$1/hello.c" -o hello $(PKG_CONFIG_PATH="$2/lib/pkgconfig" pkg-config --cflags --libs keel)"#,
        ),
        ("cc", r#"eval "$(mpicc -show "$1/hello.c" -o hello)""#),
    ] {
        if have(&[needs]) {
            check_builds(prefix(), line, &["hello"]);
        }
    }
}

#[test]
fn cmake_finds_keel_for_all_three_languages() {
    if have(&["cmake", "c++", "gfortran"]) {
        check_builds(
            prefix(),
            r#"cmake "$1" && cmake --build ."#,
            &["hello", "hello_cxx", "hello_fortran"],
        );
    }
}

#[test]
fn meson_finds_keel() {
    if have(&["meson", "ninja"]) {
        check_builds(prefix(), r#"meson setup . "$1" && ninja"#, &["hello"]);
    }
}

#[test]
fn an_installation_works_after_a_move() {
    let folder = scratch();
    let (first, moved) = (folder.path().join("first"), folder.path().join("moved to here"));
    Command::new("cp").arg("-a").args([prefix(), &first]).run().succeeds();
    let built_before =
        compile_with(Command::new(first.join("bin/mpicc")), project().join("hello.c"), &[]);
    fs::rename(first, &moved).unwrap();

    check_runs(&moved, &built_before);
    let line =
        r#"mpicc -show | grep "moved to here" && eval "$(mpicc -show "$1/hello.c" -o hello)""#;
    check_builds(&moved, line, &["hello"]);
    let mut remote = Command::new(moved.join("bin/mpiexec"));
    remote.arg("-launcher-exec").arg(fake_ssh()).args(["-hosts", "a,b"]).arg(built_before);
    remote.run().succeeds().stdout_has("2 ranks on Keel");
}
