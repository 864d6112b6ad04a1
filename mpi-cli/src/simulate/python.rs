//! Python reads clocks and entropy, and starts threads, long before it loads MPI. So it gets the
//! simulator from its start, in the copy of Keel that answers to no MPI's names.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

const NAMELESS_KEEL: &str = "libkeel.so.1";

/// Adds to the `variables` of `command`, whose first word is a path. Nothing else gets a preload,
/// since a sanitizer's library must come first.
pub fn preload(command: &[OsString], variables: &mut Vec<(OsString, OsString)>) {
    if command.iter().any(|word| is_python(word.as_ref())) || is_script(command[0].as_ref()) {
        let given = variables.iter().rev().find(|it| it.0 == "LD_PRELOAD").map(|it| it.1.clone());
        let mut list = given.or_else(|| std::env::var_os("LD_PRELOAD")).unwrap_or_default();
        list.push(if list.is_empty() { "" } else { ":" });
        list.push(NAMELESS_KEEL);
        variables.push(("LD_PRELOAD".into(), list));
    }
}

fn is_python(word: &Path) -> bool {
    let name = word.file_name().unwrap_or_default().to_string_lossy();
    let version = name.strip_prefix("python");
    version.is_some_and(|it| it.is_empty() || it.starts_with(|it: char| it.is_ascii_digit()))
}

fn is_script(program: &Path) -> bool {
    let mut start = Vec::new();
    let _ = File::open(program).and_then(|file| file.take(256).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    let line = start.strip_prefix("#!").and_then(|rest| rest.lines().next()).unwrap_or_default();
    line.split_whitespace().any(|word| is_python(word.as_ref()))
}
