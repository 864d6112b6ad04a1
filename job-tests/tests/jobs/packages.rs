//! Keel as others get it: from one of its packages or a git URL, outside the checkout.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

use job_tests::{Outcome, Run, have, prefix, repository, shell, skip, target, unshare};
use nix::unistd::geteuid;
use tempfile::{TempDir, tempdir};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const BUILD_TIME: Duration = Duration::from_secs(1800);

/// Compiles and runs a job and a simulation. `$1` is the source, and `$2` ends the commands' names.
const USE_IT: &str = r#"set -e; "mpicc$2" "$1" -o traffic
    "mpiexec$2" -n 2 ./traffic 7
    keel sim -n 2 --seeds 2 ./traffic 7"#;

fn check_was_used(outcome: Outcome) -> Outcome {
    outcome.succeeds().stdout_has("started\nok\n").stderr_has("keel: ok: ")
}

/// A folder outside the checkout, with a program's source, that any user can work in.
fn workplace() -> TempDir {
    let folder = tempdir().unwrap();
    let source = repository().join("examples/checked_traffic.c");
    fs::copy(source, folder.path().join("traffic.c")).unwrap();
    Command::new("chmod").args(["-R", "a+rwX"]).arg(folder.path()).run().succeeds();
    folder
}

/// The file with this ending, of those that `cargo xtask dist` makes from the tests' own build.
fn package(ending: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        prefix();
        let folder = target().join("dist-of-tests");
        let _ = fs::remove_dir_all(&folder);
        let mut dist = Command::new("cargo");
        dist.args("xtask dist --profile dev --no-build --output".split(' ')).arg(&folder);
        dist.current_dir(repository()).start().finish_within(BUILD_TIME).succeeds();
        folder
    });
    let mut files = fs::read_dir(&*FOLDER).unwrap().map(|entry| entry.unwrap().path());
    files.find(|path| path.to_string_lossy().ends_with(ending)).unwrap()
}

fn unpacked_tarball(folder: &Path) -> PathBuf {
    Command::new("tar").arg("-xf").arg(package(".tar.gz")).current_dir(folder).run().succeeds();
    folder.join(format!("keel-{VERSION}"))
}

#[test]
fn the_tarball_works_for_a_user_who_is_not_root() {
    let folder = workplace();
    let prefix = unpacked_tarball(folder.path());
    let nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    let user = if geteuid().is_root() { nobody } else { "" };
    let mut session = shell(&prefix, &format!(r#"{user} bash -c "$1" bash traffic.c"#));
    check_was_used(session.arg(USE_IT).current_dir(&folder).run());

    let needs = fs::read_to_string(prefix.join("share/doc/keel/REQUIREMENTS")).unwrap();
    assert!(needs.starts_with("glibc 2.") && needs.contains("libibverbs.so.1"), "{needs}");
    for file in ["man/man1/mpiexec.1", "man/man1/keel-sim.1", "bash-completion/completions/keel"] {
        assert!(fs::metadata(prefix.join("share").join(file)).unwrap().len() > 500, "{file}");
    }
}

#[test]
fn loading_the_module_gives_keel() {
    if !have(&["modulecmd"]) {
        return;
    }
    let folder = workplace();
    let modules = unpacked_tarball(folder.path()).join("share/modulefiles");
    let script = format!(r#"eval "$(modulecmd bash load keel)"; {USE_IT}"#);
    let mut session = shell(folder.path(), &script);
    check_was_used(session.arg("traffic.c").env("MODULEPATH", modules).current_dir(&folder).run());
}

#[test]
fn the_debian_package_installs_beside_mpich_and_is_removed_cleanly() {
    let Some(mut private) = unshare("--mount").filter(|_| have(&["dpkg", "mpicc.mpich"])) else {
        return;
    };
    // The real dpkg, on overlays that vanish with the namespace.
    let script = format!(
        r#"set -e; mkdir layers; mount -t tmpfs tmpfs layers
        for folder in /usr /var/lib/dpkg; do
            layer=$PWD/layers$folder; mkdir -p "$layer"/{{upper,work}}
            mount -t overlay overlay -o "lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work" $folder
        done
        systems_own=$(mpicc -show)
        dpkg --log=/dev/null --no-triggers --install "$3"
        {USE_IT}
        test "$(mpicc -show)" = "$systems_own"; mpicc.mpich -show | grep -e -lmpich
        cc "$1" -o found $(pkg-config --cflags --libs keel); ./found 1
        test -s /usr/share/man/man1/mpiexec.keel.1 -a -s /usr/share/modules/modulefiles/keel/{VERSION}
        dpkg --log=/dev/null --no-triggers --purge keel
        test ! -e /usr/lib/keel"#
    );
    let folder = workplace();
    private.args(["bash", "-c", &script, "bash", "traffic.c", ".keel"]).arg(package(".deb"));
    check_was_used(private.env_remove("LD_LIBRARY_PATH").current_dir(&folder).run());
}

#[test]
fn the_rpm_installs_and_is_removed_cleanly() {
    if !have(&["rpm", "rpmbuild"]) {
        return;
    }
    let script = format!(
        r#"set -e; rpm=(rpm --dbpath "$PWD/database" --nodeps)
        "${{rpm[@]}}" --install --badreloc --relocate "/usr=$PWD/usr" "$3"
        rpm --query --package --provides --requires "$3"
        {USE_IT}
        PKG_CONFIG_PATH=usr/lib64/pkgconfig pkg-config --libs keel | grep lib/keel/lib
        test -s usr/share/man/man1/mpiexec.keel.1 -a -s usr/share/modulefiles/keel/{VERSION}
        "${{rpm[@]}}" --erase keel
        test -z "$(find usr ! -type d)""#
    );
    let folder = workplace();
    let mut session = shell(&folder.path().join("usr"), &script);
    session.args(["traffic.c", ".keel"]).arg(package(".rpm")).current_dir(&folder);
    let outcome = check_was_used(session.run()).stdout_has("glibc >= 2.");
    assert!(!outcome.stdout.contains("libmpi.so.12()"), "{outcome}");
}

#[test]
fn the_wheel_gives_keel_to_mpi4py_with_no_compiler() {
    if !have(&["python3", "zip"]) {
        return;
    }
    let folder = workplace();
    let install = r#"python3 -m venv env && env/bin/pip install -q "$1" || exit
        env/bin/pip install -q --only-binary=:all: --retries=1 mpi4py==4.1.2 || echo no mpi4py"#;
    let mut pip = shell(folder.path(), install);
    if pip.arg(package(".whl")).current_dir(&folder).run().succeeds().stdout.contains("no mpi4py") {
        return skip("mpi4py cannot be installed");
    }
    let app = "from mpi4py import MPI\n\
               print(MPI.COMM_WORLD.allreduce(1), 'on', MPI.Get_library_version())";
    fs::write(folder.path().join("app.py"), app).unwrap();
    let environment = folder.path().join("env");
    let run = |script| shell(&environment, script).arg("traffic.c").current_dir(&folder).run();
    let alone = |command: &str| {
        let mut session = shell(&environment, &format!("PATH=$PWD/env/bin; {command}"));
        session.current_dir(&folder).run().succeeds()
    };
    alone("python app.py").stdout_has("1 on Keel");
    alone("mpiexec -n 2 python app.py").stdout_has("2 on Keel");
    alone("MPI4PY_MPIABI=openmpi mpiexec -n 2 python app.py").stdout_has("2 on Keel");
    alone("keel sim -n 3 --seed 1 python app.py").stdout_has("3 on Keel").stderr_has("keel: ok: ");
    check_was_used(run(USE_IT));
    if have(&["mpicc.mpich"]) {
        let for_mpich = r#"mpicc.mpich "$1" -o other && keel sim -n 2 --seed 1 ./other 7"#;
        check_was_used(run(for_mpich));
    }
    run("pip uninstall -qy keel-mpi && ! ls env/bin/mpi* && ! ls env/lib/lib*").succeeds();
}

#[test]
fn the_packages_run_on_the_glibc_of_rhel_8() {
    let sysroot = env::var_os("GLIBC_SYSROOT").map(PathBuf::from).filter(|it| it.is_dir());
    let Some(sysroot) = sysroot else { return skip("Keel was linked against this host's glibc") };
    let Some(mut private) = unshare("--mount") else { return };
    let folder = workplace();
    let prefix = unpacked_tarball(folder.path());
    let needs = fs::read_to_string(prefix.join("share/doc/keel/REQUIREMENTS")).unwrap();
    assert!(needs.starts_with("glibc 2.28 "), "{needs}");
    // From the mount on, every new process has the old loader. Run by name, it brings in the auditor.
    let script = r#"set -e; old=$1/usr/lib64
        "$2/bin/mpicc" --sysroot="$1" -B"$old" -L"$old" -L"$1/lib64" -Wl,--allow-shlib-undefined \
            "$3" -o alone
        loader=$(readelf -l alone | sed -n 's/.*interpreter: \(.*\)]/\1/p')
        mount --bind "$1/lib64/ld-2.28.so" "$loader"
        export LD_LIBRARY_PATH=$1/lib64:$1/../../lib LD_BIND_NOW=1
        "$2/bin/mpiexec" -n 2 "$loader" ./alone
        "$2/bin/keel" sim -n 3 --seeds 3 ./alone
        for library in "$2"/lib/lib*.so.*; do LD_PRELOAD=$library "$2/bin/keel" --version; done"#;
    private.args(["bash", "-c", script, "bash"]).arg(sysroot).arg(prefix);
    private.arg(repository().join("job-tests/programs/binaries/alone.c"));
    let outcome = private.env_remove("LD_LIBRARY_PATH").current_dir(&folder).run().succeeds();
    let outcome = outcome.stdout_has("2 ranks on Keel with glibc 2.28").stderr_has("keel: ok: ");
    outcome.stderr_lacks("ld.so");
}

/// Runs `script` with the repository's git URL in `$URL`. Its builds are as quick as can be, and
/// share a folder.
fn build_from_git(folder: &Path, script: &str) -> Outcome {
    let mut build = shell(folder, script);
    build.env("URL", format!("file://{}", repository().display()));
    build.env("CARGO_TARGET_DIR", target().join("from-git"));
    build.envs([("CARGO_PROFILE_DEV_OPT_LEVEL", "0"), ("CARGO_PROFILE_DEV_DEBUG", "false")]);
    build.current_dir(folder).start().finish_within(BUILD_TIME).succeeds()
}

#[test]
#[ignore = "builds Keel afresh"]
fn keel_installs_from_git_without_verbs() {
    let folder = workplace();
    let install = r#"git clone --quiet "$URL" clone && cd clone &&
        cargo xtask install --profile dev --without-verbs --prefix ../installed &&
        cd .. && rm -rf clone && ldd installed/bin/keel installed/lib/libmpi.so.12"#;
    let libraries = build_from_git(folder.path(), install).stdout;
    assert!(!libraries.contains("ibverbs"), "{libraries}");
    let mut session = shell(&folder.path().join("installed"), USE_IT);
    check_was_used(session.arg("traffic.c").current_dir(&folder).run());
}

#[test]
#[ignore = "builds Keel afresh"]
fn a_rust_project_takes_keel_from_git_and_runs_a_simulated_test() {
    let folder = workplace();
    fs::copy(
        repository().join("job-tests/programs/project/ring.rs"),
        folder.path().join("ring.rs"),
    )
    .unwrap();
    let script = r#"cargo new --quiet --lib --vcs none ring && cp ring.rs ring/src/lib.rs && cd ring &&
        cargo add keel --git "$URL" && cargo test --lib && cargo tree"#;
    let outcome = build_from_git(folder.path(), script).stdout_has("1 passed");
    let needs_more_than_rust = ["ibverbs", "bindgen", " cc v", "cmake"];
    assert!(!needs_more_than_rust.iter().any(|name| outcome.stdout.contains(name)), "{outcome}");
}
