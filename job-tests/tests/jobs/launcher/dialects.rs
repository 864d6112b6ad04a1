//! Job scripts written for Hydra and Open MPI: where ranks run, and where input and output go.

use std::fs;
use std::path::Path;
use std::process::Command;

use job_tests::{Run, have, keel, scratch, skip};

use super::{fate_program, launch, script};

const BOTH_STREAMS: &str = "echo out $PMI_RANK; echo err $PMI_RANK >&2";

/// Each rank's host, in order. `@` in `line` is the program.
fn hosts(line: &str, folder: &Path) -> String {
    fs::write(folder.join("show"), "echo $PMI_RANK ${FAKE_HOST:-.}").unwrap();
    let outcome = launch(&line.replace('@', "sh show")).current_dir(folder).run().succeeds();
    assert_eq!(outcome.stderr, "", "{line}");
    outcome.sorted_lines().iter().map(|line| &line[2..]).collect()
}

fn read(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

#[test]
fn ranks_go_to_the_hosts_that_the_real_launchers_choose() {
    let folder = scratch();
    for (name, text) in [
        ("capped", "a slots=1 max_slots=1\nb slots=1\n"),
        ("order", "b slots=4\na\nb\n"),
        ("ranks", "rank 1=+n0\nrank 0=b slot=0\nrank 2=localhost slot=*\n"),
        ("job", "# two\n-n 1 -host b sh show\n-n 2 -host a sh show\n"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    for (line, expected) in [
        ("-H a:4,b:4 -n 6 --rank-by node @", "ababaa"),
        ("-H a:4,b:4 -n 6 --map-by node --rank-by slot @", "aaabbb"),
        ("-H a:2,b:2 --mca rmaps_base_mapping_policy node @", "abab"),
        ("-H a:2,b:2 -pernode @", "ab"),
        ("-H localhost,a -n 2 -nolocal @", "aa"),
        ("-f capped -n 4 @", "abbb"),
        ("-f order --map-by seq @", "bab"),
        ("-H a,b --rankfile ranks @", "ba."),
        ("-configfile job", "baa"),
        ("--app job", "baa"),
        ("-hosts a,b -n 1 @ : -ppn 2 -n 3 @", "aabb"),
        ("-n 1 @ : -hosts a,b -n 2 @", "aba"),
        ("-n 1 @ : -host a,b -n 2 @", ".ab"),
        ("-H a:4,b:4 -n 1 -N 1 @ : -n 4 -N 2 @", "aaabb"),
        ("-H a:2,b:2 -n 2 @ : --mca rmaps_base_bynode 1 -n 2 @", "abab"),
    ] {
        assert_eq!(hosts(line, folder.path()), expected, "{line}");
    }
}

#[test]
fn what_cannot_be_obeyed_is_refused_before_a_rank_starts() {
    for (flags, cause) in [
        ("-H a:1 -n 2 --nooversubscribe", "may take only 1 of the 2 ranks"),
        ("-nolocal", "no other is named"),
        ("--map-by slot:PE=1024", "no room for 1 rank with 1024 cores"),
        ("--map-by socket:span", "use node"),
        ("--cpu-set 1023", "there is no core 1023"),
        ("-bind-to user:1023", "CPU 1023"),
        ("-n 2 --stdin 2", "names rank 2"),
        ("--xterm 0", "--xterm is refused: put"),
        ("--mca orte_xml_output 1", "--mca orte_xml_output is refused"),
        ("-outfile-pattern %q", "a % must be followed by"),
        ("-outfile-pattern /dev/null/out", "cannot write the ranks' output: /dev/null/out"),
        ("-configfile /no/such/file", "/no/such/file: No such file"),
    ] {
        assert_eq!(script(flags, "echo ran").run().fails().stderr_has(cause).stdout, "", "{flags}");
    }
}

#[test]
fn ranks_get_the_cores_that_they_get_under_hydra_and_that_flags_name() {
    const SHOW: &str = "echo $PMI_RANK $(awk '/Cpus_allowed_list/ { print $2 }' /proc/self/status)";
    let cpus = |job: &mut Command| job.run().succeeds().sorted_lines().join(", ");
    let by_core = script("-n 2 -bind-to core", SHOW).run().succeeds();
    let [first, second] = [0, 1].map(|rank| by_core.sorted_lines()[rank][2..].to_owned());
    if first == second {
        return skip("binding needs two cores");
    }
    let folder = scratch();
    fs::write(folder.path().join("ranks"), "rank 0=localhost slot=1\nrank 1=localhost slot=0:0")
        .unwrap();
    for flags in ["-n 2 --cpu-list 1,0 --bind-to cpu-list:ordered", "--rankfile ranks"] {
        let shown = cpus(script(flags, SHOW).current_dir(&folder));
        assert_eq!(shown, format!("0 {second}, 1 {first}"), "{flags}");
    }
    assert_eq!(
        cpus(&mut script("--cpu-set 0-1 -bind-to core", SHOW)),
        format!("0 {first}, 1 {second}")
    );
    assert_eq!(cpus(&mut script("-n 2 --cpu-set 1", SHOW)), format!("0 {second}, 1 {second}"));
    let two = cpus(&mut script("-bind-to core:2", SHOW));
    assert_ne!(two, format!("0 {first}"));
    assert_eq!(cpus(&mut script("-n 1 --map-by slot:PE=2 --bind-to core", SHOW)), two);
    let by_variable = ("OMPI_MCA_hwloc_base_binding_policy", "core");
    assert_eq!(cpus(script("", SHOW).envs([by_variable])), format!("0 {first}"));

    let cpu = second.split([',', '-']).next().unwrap();
    let flags = format!("-n 2 -bind-to user:{cpu}");
    assert!(cpus(&mut script(&flags, SHOW)).starts_with(&format!("0 {cpu}, ")));
    if have(&["mpiexec.hydra"]) {
        let mut hydra = Command::new("mpiexec.hydra");
        assert_eq!(
            cpus(hydra.args(flags.split(' ')).args(["sh", "-c", SHOW])),
            cpus(&mut script(&flags, SHOW))
        );
    }
}

#[test]
fn output_goes_to_the_files_that_a_pattern_names() {
    let folder = scratch();
    fs::write(folder.path().join("a.0"), "what an earlier job wrote\n").unwrap();
    let flags =
        "-hosts a,b -n 3 -outfile-pattern %h.%r -errfile-pattern errors -prepend-pattern %p%%";
    let outcome = script(flags, BOTH_STREAMS).current_dir(&folder).run().succeeds();
    assert_eq!(outcome.stdout + &outcome.stderr, "");
    let files = ["a.0", "b.1", "a.2"].map(|name| read(folder.path(), name));
    assert_eq!(files, ["0%out 0\n", "1%out 1\n", "0%out 2\n"]);
    assert_eq!(read(folder.path(), "errors").lines().count(), 3);

    script("-outfile /dev/full", "echo lost").run().fails().stderr_has("/dev/full: No space");
}

#[test]
fn output_goes_to_open_mpis_folders() {
    let folder = scratch();
    let run = |flags| script(flags, BOTH_STREAMS).current_dir(&folder).run().succeeds();
    run("-n 40 --output-filename log").stdout_has("out 39\n").stderr_has("err 0\n");
    assert_eq!(read(folder.path(), "log/1/rank.00/stdout"), "out 0\n");
    assert_eq!(read(folder.path(), "log/1/rank.39/stderr"), "err 39\n");
    assert_eq!(run("--output file=all:nocopy,merge").stdout, "");
    assert_eq!(read(folder.path(), "all.1.0.out"), "out 0\nerr 0\n");
    assert_eq!(run("-n 3 -output-from 1").stdout, "out 1\n");
    let dated = run("--timestamp-output").stdout;
    assert!(dated.starts_with('[') && dated[25..] == *"]<stdout>: out 0\n", "{dated}");
}

#[test]
fn input_goes_to_the_ranks_that_are_named() {
    let count = "[ $PMI_RANK = 0 ] && exec sleep 0.2; echo $PMI_RANK $(wc -c)";
    for (readers, expected) in [("2", ["1 0", "2 300000"]), ("all", ["1 300000", "2 300000"])] {
        let mut job = script(&format!("-hosts a,b -n 3 --stdin {readers}"), count).start();
        job.feed(&[b'x'; 300_000]);
        assert_eq!(job.finish().succeeds().sorted_lines(), expected);
    }
    let line = "echo kept | { mpiexec --stdin none cat; sed 's/^/shell: /'; }";
    assert_eq!(
        job_tests::shell(job_tests::prefix(), line).run().succeeds().stdout,
        "shell: kept\n"
    );
}

#[test]
fn a_program_is_looked_for_in_the_path_that_a_flag_gives() {
    let program = fate_program();
    let folders = format!("/no/such/folder:{}", program.parent().unwrap().display());
    launch("-n 2 -path").args([&folders, "fate", "none"]).run().succeeds().stdout_has("1/2");
    launch("-path").args([&folders, "./fate"]).run().fails().stderr_has("was not found");
}

#[test]
fn scripts_read_their_rank_in_both_dialects() {
    let show = "echo $PMI_RANK/$PMI_SIZE $MPI_LOCALRANKID/$MPI_LOCALNRANKS \
                $OMPI_COMM_WORLD_RANK/$OMPI_COMM_WORLD_SIZE \
                $OMPI_COMM_WORLD_LOCAL_RANK/$OMPI_COMM_WORLD_LOCAL_SIZE $OMPI_COMM_WORLD_NODE_RANK";
    let expected = ["0/3 0/2 0/3 0/2 0", "1/3 0/1 1/3 0/1 0", "2/3 1/2 2/3 1/2 1"];
    assert_eq!(script("-hosts a,b -n 3", show).run().succeeds().sorted_lines(), expected);

    let folder = scratch();
    let wrapper = format!(r#"{show} >$PMI_RANK; exec "$0" none"#);
    let mut sim = keel();
    sim.args(["sim", "-n", "2", "--seed", "1", "sh", "-c", &wrapper]).arg(fate_program());
    sim.current_dir(&folder).run().succeeds();
    assert_eq!(read(folder.path(), "1"), "1/2 1/2 1/2 1/2 1\n");
}
