//! The commands in the README and `docs/` run as they are written, and their links lead somewhere.
//!
//! `docs/contributing.md` has the rules.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use job_tests::{Run, prefix, repository, scratch, shell};

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.chain([repository().join("README.md")]);
    pages.filter(|path| path.extension().is_some_and(|ending| ending == "md")).collect()
}

#[derive(Debug, Default, PartialEq)]
struct Example {
    script: String,
    /// The verdicts in the output that the page shows.
    verdicts: Vec<String>,
}

/// A page's prose and its fenced blocks, in turns. A block starts with its language.
fn parts(page: &str) -> Vec<&str> {
    page.split("\n```").collect()
}

fn examples(page: &str) -> Vec<Example> {
    let mut examples = Vec::new();
    for pair in parts(page).chunks_exact(2) {
        let is_exempt =
            pair[0].trim_end().lines().last().is_some_and(|it| it.contains("<!-- not run: "));
        match pair[1].split_once('\n').filter(|_| !is_exempt) {
            Some(("sh", script)) => {
                let script = format!("trap 'exit 1' ERR\n{script}\ntrap - ERR");
                examples.push(Example { script, verdicts: Vec::new() });
            }
            Some(("console", session)) => {
                examples.extend(format!("\n{session}").split("\n$ ").skip(1).map(typed_and_shown));
            }
            _ => {}
        }
    }
    examples
}

fn typed_and_shown(text: &str) -> Example {
    let typed = 1 + text.lines().take_while(|line| line.ends_with('\\')).count();
    let verdict = |line: &str| {
        let (word, _) = line.strip_prefix("keel: ")?.split_once(": ")?;
        word.chars().all(|it| it.is_ascii_lowercase() || it == '-').then(|| word.to_owned())
    };
    Example {
        script: text.lines().take(typed).collect::<Vec<_>>().join("\n"),
        verdicts: text.lines().skip(typed).filter_map(verdict).collect(),
    }
}

/// Runs the page in one shell, and returns what went wrong.
fn run(page: &Path) -> Vec<String> {
    let examples = examples(&fs::read_to_string(page).unwrap());
    let (folder, logs) = (scratch(), scratch());
    symlink(repository().join("examples"), folder.path().join("examples")).unwrap();
    let mut script = String::from("logs=$1; shift\n");
    for (at, Example { script: lines, .. }) in examples.iter().enumerate() {
        writeln!(script, "{{ {lines}\n}} >\"$logs/{at}\" 2>&1\necho $? >\"$logs/{at}.status\"")
            .unwrap();
    }
    let session = shell(prefix(), &script).arg(logs.path()).current_dir(&folder).run();

    let check = |(at, Example { script, verdicts }): (usize, &Example)| {
        let output = fs::read_to_string(logs.path().join(at.to_string()));
        let output = output.unwrap_or(format!("it did not run\n{}", session.stderr));
        let status = fs::read_to_string(logs.path().join(format!("{at}.status")));
        let succeeded = status.is_ok_and(|status| status == "0\n");
        let ended_rightly = match verdicts.last().map(String::as_str) {
            None | Some("ok" | "warning") => succeeded,
            // A job may go on after it, or be ended by a time limit.
            Some("stalled") => true,
            Some(_) => !succeeded,
        };
        let says_all =
            verdicts.iter().all(|verdict| output.contains(&format!("keel: {verdict}: ")));
        (!says_all || !ended_rightly)
            .then(|| format!("{}: {script}\nexpected {verdicts:?}\n{output}", page.display()))
    };
    examples.iter().enumerate().filter_map(check).collect()
}

#[test]
fn the_commands_of_every_page_run() {
    // Side by side, since several wait for a deadline.
    let failures: Vec<_> = std::thread::scope(|scope| {
        let runs: Vec<_> =
            pages().into_iter().map(|page| scope.spawn(move || run(&page))).collect();
        runs.into_iter().flat_map(|run| run.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn commands_are_told_from_their_output_and_from_blocks_that_are_not_run() {
    let page = "Text\n```console\n$ one \\\n two\nkeel: deadlock: so\n$ three\n```\n\
        <!-- not run: why -->\n```sh\nfour\n```\n\n```c\nfive\n```\n";
    let first = Example { script: "one \\\n two".into(), verdicts: vec!["deadlock".into()] };
    assert_eq!(examples(page), [first, Example { script: "three".into(), verdicts: vec![] }]);
}

fn prose(page: &Path) -> String {
    parts(&fs::read_to_string(page).unwrap()).into_iter().step_by(2).collect()
}

/// As GitHub makes them from headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn links_lead_to_files_and_headings_that_exist() {
    let readme = prose(&repository().join("README.md"));
    for page in pages() {
        let name = page.strip_prefix(repository()).unwrap().to_str().unwrap();
        assert!(name == "README.md" || readme.contains(name), "the README does not list {name}");
        let text = prose(&page);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let exists = target.exists()
                && (anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor));
            assert!(exists, "{name} links to {link}");
        }
    }
}
