//! Standard input and output of a job.

use std::process::Command;

use job_tests::{Run, prefix, shell};

use super::{launch, script};

/// A shell pipeline in which `mpiexec` is Keel's.
fn pipeline(line: &str) -> Command {
    shell(prefix(), line)
}

#[test]
fn standard_input_goes_to_rank_0_alone() {
    let mut job = script("-hosts a,b,a", "echo $PMI_RANK $(wc -c)").start();
    job.feed(&vec![b'x'; 3_000_000]);
    assert_eq!(job.finish().succeeds().sorted_lines(), ["0 3000000", "1 0", "2 0"]);
}

#[test]
fn any_bytes_pass_through_rank_0_unchanged() {
    pipeline(r#"head -c 3000000 "$1" | mpiexec -n 1 cat | cmp - <(head -c 3000000 "$1")"#)
        .arg(prefix().join("bin/keel"))
        .run()
        .succeeds();
}

#[test]
fn input_that_no_rank_reads_holds_nothing_up() {
    pipeline("mpiexec -n 2 echo done < /dev/zero").run().succeeds().stdout_has("done\ndone\n");
    pipeline("mpiexec -n 2 cat <&-").run().succeeds();
}

#[test]
fn a_prompt_shows_before_its_answer() {
    let mut job = script("-n 1", "printf 'name? '; read name; echo hello $name").start();
    job.wait_for("name? ");
    job.feed(b"you\n");
    assert_eq!(job.finish().succeeds().stdout, "name? hello you\n");
}

#[test]
fn lines_stay_whole_and_in_order_under_heavy_output() {
    const LINES: usize = 40_000;
    // seq writes in blocks that end in the middle of a line.
    let flood = format!(
        r#"seq -f "$PMI_RANK %g of a line that is long enough to be torn" {LINES} | tee /dev/stderr"#
    );
    let outcome = script("-prepend-rank -hosts localhost:3,a:3", &flood).run().succeeds();
    for stream in [&outcome.stdout, &outcome.stderr] {
        let mut seen = [0; 6];
        for line in stream.lines() {
            let rank = usize::from(line.as_bytes()[1] - b'0');
            seen[rank] += 1;
            assert_eq!(
                line,
                format!("[{rank}] {rank} {} of a line that is long enough to be torn", seen[rank])
            );
        }
        assert_eq!(seen, [LINES; 6]);
    }
}

#[test]
fn a_slow_reader_loses_nothing() {
    pipeline("mpiexec -n 2 seq 500000 | (sleep 1; wc -l)").run().succeeds().stdout_has("1000000");
}

#[test]
fn a_last_line_needs_no_newline() {
    assert_eq!(launch("-n 2 printf last").run().succeeds().stdout, "last\nlast");
}

#[test]
fn output_that_cannot_be_written_ends_the_job() {
    pipeline("mpiexec -n 2 yes | head -1").run().exits_with(141).stdout_has("y\n");
    pipeline("mpiexec -n 2 echo lost > /dev/full").run().fails().stderr_has("No space left");
}
