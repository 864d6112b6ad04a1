//! Compares the hosts' findings, and puts like ones on one line.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use mpi_core::report::{Inert, Report, Verdict, count, list};

use super::finding::{Common, Finding, Level};

/// In the order that they are shown.
const TOPICS: [&str; 15] = [
    "launch",
    "keel",
    "shared memory",
    "single copy",
    "open files",
    "port",
    "rdma",
    "gid",
    "mtu",
    "lock limit",
    "cache",
    "rings",
    "tcp path",
    "rdma path",
    "hosts",
];

/// The table of findings, and the verdict. `finished` says whether every check was made.
pub fn summarize(mut findings: Vec<Finding>, finished: bool) -> (String, Report) {
    findings.extend(differences(&findings));
    let mut rows = BTreeMap::<_, BTreeSet<_>>::new();
    for Finding { host, topic, level, text, fix, .. } in &findings {
        let place = TOPICS.iter().position(|known| known == topic);
        let hosts = rows.entry((place, topic, *level, text, fix)).or_default();
        hosts.extend(Some(host).filter(|host| !host.is_empty()));
    }
    let mut table = String::new();
    for ((_, topic, level, text, fix), hosts) in &rows {
        let mark = match level {
            Level::Fine => "ok",
            Level::Note => "note",
            Level::Problem => "PROBLEM",
        };
        let hosts = if hosts.is_empty() { String::new() } else { list(hosts) + ": " };
        let _ = writeln!(table, "{}", Inert(&format!("{mark:<8}{topic:<15}{hosts}{text}")));
        if let Some(fix) = fix {
            let _ = writeln!(table, "{:23}fix: {}", "", Inert(fix));
        }
    }
    let rows_at = |level| rows.keys().filter(|row| row.2 == level).count() as u64;
    let (problems, notes) = (rows_at(Level::Problem), count(rows_at(Level::Note), "note"));
    let hosts = count(rows.values().flatten().collect::<BTreeSet<_>>().len() as u64, "host");
    let report = match (problems, finished) {
        (0, true) => Report::new(Verdict::Ok, format!("no problem and {notes} on {hosts}")),
        (_, true) => Report::new(
            Verdict::Misconfigured,
            format!("{} and {notes} on {hosts}", count(problems, "problem")),
        ),
        (_, false) => Report::new(Verdict::Misconfigured, "the checks could not all be made"),
    };
    (table, report)
}

fn differences(findings: &[Finding]) -> Vec<Finding> {
    let mut values = BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new();
    for finding in findings {
        if let Some((what, value)) = &finding.common {
            values.entry(what).or_default().entry(value).or_default().insert(&finding.host);
        }
    }
    values.retain(|_, groups| groups.len() > 1);
    let difference = |(what, groups): (&Common, BTreeMap<&String, BTreeSet<&String>>)| {
        let groups = groups.iter().map(|(value, hosts)| format!("{value} on {}", list(hosts)));
        let groups = groups.collect::<Vec<_>>().join("; ");
        match what {
            Common::Build => Finding::problem(
                "hosts",
                format!("they have different Keels: {groups}"),
                "Install one build at the same path on every host.",
            ),
            Common::LinkLayer => Finding::problem(
                "hosts",
                format!("they have different kinds of RDMA: {groups}"),
                "Name a card of one kind with KEEL_DEVICE, or keep a job to hosts that are alike.",
            ),
            Common::Mtu => Finding::note(
                "hosts",
                format!("their MTUs differ, and a link takes the smaller: {groups}"),
                "Give every port the same MTU.",
            ),
        }
    };
    values.into_iter().map(difference).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build(host: &str, id: &str) -> Finding {
        Finding::fine("keel", id).sharing(Common::Build, id).on(host)
    }

    #[test]
    fn a_thousand_like_hosts_take_one_line() {
        let hosts = (0..1000).map(|host| build(&format!("n{host:03}"), "abc"));
        let (table, report) = summarize(hosts.collect(), true);
        assert!(table.lines().count() == 1 && table.ends_with("and 988 more: abc\n"), "{table}");
        assert_eq!(report.to_string(), "keel: ok: no problem and 0 notes on 1000 hosts");
    }

    #[test]
    fn a_host_with_another_build_is_named_with_the_fix() {
        let hosts = vec![build("a", "one"), build("b\x1b", "two"), build("c", "one")];
        let (table, report) = summarize(hosts, true);
        assert!(table.contains("different Keels: one on a and c; two on b\\u{1b}\n"), "{table}");
        assert!(table.contains("fix: Install one build"), "{table}");
        assert_eq!(report.verdict, Verdict::Misconfigured);
    }

    #[test]
    fn checks_that_were_cut_short_do_not_pass() {
        assert_eq!(summarize(vec![build("a", "one")], false).1.verdict, Verdict::Misconfigured);
    }
}
