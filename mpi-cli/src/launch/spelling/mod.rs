//! Turns a command line in any launcher's dialect into the one that clap parses.
//!
//! `table.rs` says what each foreign flag means, and `translation.rs` applies that. Here the line
//! is cut into its programs, and a flag that is for the whole job is moved to the front.

mod defaults;
mod files;
mod table;
#[cfg(test)]
mod tests;
mod translation;

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;

use anyhow::{Context, bail, ensure};
use clap::{Arg, ArgAction, Args, Command};

use super::Section;
use translation::Translator;
pub use translation::is_heeded;

/// A flag of Keel's, with its values.
type Flag = Vec<OsString>;

/// What stands between two `:`.
#[derive(Default)]
struct Part {
    flags: Vec<Flag>,
    program: Vec<OsString>,
}

/// Rewrites `-np` as `--np`, and `-env A=1` as `--env A 1`. If `command` has the launch flags, it
/// also translates those of other launchers, and what `variables` set. Values stay as they are,
/// and so do a program's words.
pub fn respell(
    command: &Command,
    words: Vec<OsString>,
    variables: impl Fn(&str) -> Option<OsString>,
) -> anyhow::Result<Vec<OsString>> {
    let mut translator = Translator::new(command);
    let mut parts = cut(&mut translator, words, false)?;
    if !translator.launches {
        return Ok(join(parts));
    }
    let others = translator.defaults(variables)?;
    if let Some((file, is_app)) =
        translator.program_file.take().filter(|_| ends_in_program(command))
    {
        let listed =
            files::programs(&file, is_app).and_then(|words| cut(&mut translator, words, true));
        let context = || format!("file of programs {}", file.display());
        let listed = listed.with_context(context)?;
        ensure!(translator.program_file.is_none(), "{} names another file", file.display());
        parts = add_listed(parts, listed).with_context(context)?;
    }
    move_to_front(command, &mut parts)?;
    let defaults = defaults::in_force(command, &parts[0].flags, translator.parameters, others)?;
    parts[0].flags.splice(..0, defaults);
    Ok(join(parts))
}

fn ends_in_program(command: &Command) -> bool {
    command.get_positionals().any(Arg::is_trailing_var_arg_set)
}

fn argument<'a>(command: &'a Command, flag: &str) -> Option<&'a Arg> {
    let name = flag.trim_start_matches('-');
    command.get_arguments().find(|argument| {
        let longs = argument.get_all_aliases().into_iter().flatten().chain(argument.get_long());
        let shorts =
            argument.get_all_short_aliases().into_iter().flatten().chain(argument.get_short());
        longs.map(String::from).chain(shorts.map(String::from)).any(|known| known == name)
    })
}

/// There is always a first part. In a file, flags with no program are for the next one.
fn cut(
    translator: &mut Translator,
    words: Vec<OsString>,
    in_file: bool,
) -> anyhow::Result<Vec<Part>> {
    let (mut words, mut parts) = (words.into_iter(), Vec::new());
    let (mut part, has_programs) = (Part::default(), ends_in_program(translator.command));
    while let Some(word) = words.next() {
        let text = word.to_str().unwrap_or_default();
        if text.starts_with('-') && !text.trim_start_matches('-').is_empty() {
            let is_later = !parts.is_empty() && text.trim_start_matches('-') == "envnone";
            ensure!(
                !is_later,
                "-envnone is refused after a `:`; use -genvnone and give each program its \
                 variables with -env, or put `env -u NAME` before that program"
            );
            part.flags.extend(translator.flag(text, &mut words)?);
        } else if !has_programs && word != "--" {
            part.flags.push(vec![word]);
        } else if !translator.launches || !has_programs {
            part.program = [word].into_iter().chain(words.by_ref()).collect();
        } else if word != ":" || !in_file {
            let rest = [word].into_iter().chain(words.by_ref());
            let mut has_next = false;
            part.program.extend(rest.take_while(|word| {
                has_next = word == ":";
                !has_next
            }));
            if has_next {
                parts.push(std::mem::take(&mut part));
                translator.programs += 1;
            }
        }
    }
    parts.push(part);
    Ok(parts)
}

/// The command line's flags are for a file's first program, but its folders are for them all.
fn add_listed(mut parts: Vec<Part>, mut listed: Vec<Part>) -> anyhow::Result<Vec<Part>> {
    let last_flags = listed.pop_if(|part| part.program.is_empty()).unwrap_or_default().flags;
    // A file of nothing but flags is for the command line's one program.
    if !listed.is_empty() || parts.len() > 1 {
        check_last_flags(&last_flags, parts.iter().chain(&listed).flat_map(|part| &part.flags))?;
    }
    if !listed.is_empty()
        && let Some(unused) = parts.pop_if(|part| part.program.is_empty())
    {
        let is_folder = |flag: &&Flag| flag[0] == "--wdir" || flag[0] == "--path";
        for part in &mut listed[1..] {
            part.flags.splice(..0, unused.flags.iter().filter(is_folder).cloned());
        }
        listed[0].flags.splice(..0, unused.flags);
    }
    parts.extend(listed);
    parts[0].flags.splice(..0, last_flags);
    Ok(parts)
}

/// Flags that no program follows must be for the whole job.
fn check_last_flags<'a>(
    last: &[Flag],
    others: impl Iterator<Item = &'a Flag>,
) -> anyhow::Result<()> {
    let of_a_program = Section::augment_args(Command::new(""));
    let kind = |flag: &Flag| {
        let id = argument(&of_a_program, flag[0].to_str()?)?.get_id().as_str();
        Some(if id == "hostfile" { "hosts" } else { id })
    };
    let given: HashSet<_> = others.filter_map(kind).collect();
    for flag in last {
        let Some(kind) = kind(flag) else { continue };
        // The first -ppn, -hosts or -f is for every program.
        let is_hydras = kind == "ppn" || flag[0] == "--hosts" || flag[0] == "-f";
        ensure!(
            is_hydras && !given.contains(kind),
            "{} is for one program, and none follows it; put it before its program",
            flag[0].display()
        );
    }
    Ok(())
}

/// Leaves each later program only the flags that it can have for itself.
fn move_to_front(command: &Command, parts: &mut [Part]) -> anyhow::Result<()> {
    let of_a_program = Section::augment_args(Command::new(""));
    let mut settled: HashMap<&str, Vec<Flag>> = HashMap::new();
    let (mut moved, mut has_ppn, mut has_hosts) = (Vec::new(), false, false);
    for (index, part) in parts.iter_mut().enumerate() {
        let mut given: HashMap<&str, Vec<Flag>> = HashMap::new();
        for flag in std::mem::take(&mut part.flags) {
            let name = flag[0].to_string_lossy().into_owned();
            let known = argument(command, &name);
            let id = known.map_or("", |argument| argument.get_id().as_str());
            // As under Hydra, the first -ppn, -hosts or -f is for every program, wherever it
            // stands. Open MPI's -host and -hostfile are not.
            let is_hydras = match id {
                "ppn" => !std::mem::replace(&mut has_ppn, true),
                "hosts" | "hostfile" => {
                    !std::mem::replace(&mut has_hosts, true) && (name == "--hosts" || name == "-f")
                }
                _ => false,
            };
            let is_own = id == "export" || argument(&of_a_program, &name).is_some();
            // A flag that adds to a list cannot disagree with another program's.
            let adds = known.is_some_and(|it| matches!(it.get_action(), ArgAction::Append));
            let is_policy = id == "map_by"
                && flag.get(1).is_some_and(|it| !it.as_encoded_bytes().starts_with(b":"));
            if known.is_some() && !is_own && (!adds || is_policy) {
                given.entry(id).or_default().push(flag.clone());
            }
            match index > 0 && known.is_some() && (!is_own || is_hydras) {
                true => moved.push(flag),
                false => part.flags.push(flag),
            }
        }
        for (id, flags) in given {
            let first = settled.entry(id).or_insert_with(|| flags.clone());
            let [first, this] = [&*first, &flags].map(|flags| flags.last().expect("it was given"));
            if first[1..] != this[1..] {
                let [first, this] = [first, this].map(|flag| flag.join(" ".as_ref()));
                bail!(
                    "{first:?} and {this:?} cannot both hold: that flag is for the whole job\n  \
                     To place or bind each program in its own way, use --rankfile."
                );
            }
        }
    }
    parts[0].flags.extend(moved);
    Ok(())
}

fn join(parts: Vec<Part>) -> Vec<OsString> {
    let words = parts.into_iter().map(|part| [part.flags.concat(), part.program].concat());
    words.collect::<Vec<_>>().join(&OsString::from(":"))
}
