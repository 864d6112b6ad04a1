//! What MCA parameters, variables and files of parameters set, where no flag says otherwise.
//!
//! A default that is overruled is dropped unread, since it may have a value that Keel refuses.

use std::collections::{HashMap, HashSet};
use std::error::Error;
use std::ffi::OsString;

use anyhow::{bail, ensure};
use clap::{Arg, ArgAction, Command};

use super::{Flag, argument};
use crate::launch::map_by::MapBy;

/// A flag that was not written as one.
pub struct Setting {
    pub flag: Flag,
    /// What the user wrote, for errors.
    pub source: String,
    /// How many programs stand before it.
    pub program: usize,
}

/// The flags to put before `given`. `parameters` are those of `--mca`, and `others` are the lesser
/// kinds of default, the strongest first.
pub fn in_force(
    command: &Command,
    given: &[Flag],
    mut parameters: Vec<Setting>,
    others: [Vec<Setting>; 2],
) -> anyhow::Result<Vec<Flag>> {
    let mut decided: HashSet<_> = given.iter().filter_map(|it| subject(command, it)).collect();
    let has_ppn = decided.contains("ppn");
    // `-ppn` goes well with a mapping within hosts, but not with another count.
    parameters.retain(|it| !(has_ppn && is_pattern(&it.flag)));
    let parameters = heeded(command, parameters, &mut decided)?;
    check_agreement(command, &parameters)?;
    if has_ppn {
        decided.insert("map_by");
    }
    let mut flags: Vec<_> = parameters.into_iter().map(|it| it.flag).collect();
    for settings in others {
        let settings = heeded(command, settings, &mut decided)?;
        flags.splice(..0, settings.into_iter().map(|it| yielding(it.flag)));
    }
    Ok(flags)
}

/// What a flag decides. One that only adds to a list, or qualifies a mapping, decides nothing.
fn subject<'a>(command: &'a Command, flag: &Flag) -> Option<&'a str> {
    let known = argument(command, flag[0].to_str().filter(|name| name.starts_with('-'))?)?;
    match known.get_id().as_str() {
        "rankfile" => Some("map_by"),
        "map_by" => {
            let value = flag.get(1)?.to_string_lossy();
            let policy = value.parse::<MapBy>().map(|it| it.policy.is_some());
            policy.unwrap_or(!value.starts_with(':')).then_some("map_by")
        }
        id => (!matches!(known.get_action(), ArgAction::Append)).then_some(id),
    }
}

fn is_pattern(flag: &Flag) -> bool {
    flag[0] == "--map-by" && flag[1].to_string_lossy().to_lowercase().starts_with("ppr:")
}

/// Those of `settings` whose subject is still open, which they then decide.
fn heeded<'a>(
    command: &'a Command,
    mut settings: Vec<Setting>,
    decided: &mut HashSet<&'a str>,
) -> anyhow::Result<Vec<Setting>> {
    settings.retain(|it| subject(command, &it.flag).is_none_or(|it| !decided.contains(it)));
    decided.extend(settings.iter().filter_map(|it| subject(command, &it.flag)));
    settings.iter().try_for_each(|it| check_value(command, it))?;
    Ok(settings)
}

/// Left to clap, a bad value would be blamed on a flag that the user never wrote.
fn check_value(command: &Command, setting: &Setting) -> anyhow::Result<()> {
    let [name, value] = &setting.flag[..] else { return Ok(()) };
    let Some(known) = argument(command, &name.to_string_lossy()) else { return Ok(()) };
    let alone = Arg::new("value").value_parser(known.get_value_parser().clone());
    let words = ["keel".into(), "--".into(), value.clone()];
    let Err(error) = Command::new("keel").arg(alone).try_get_matches_from(words) else {
        return Ok(());
    };
    let choices = known.get_possible_values();
    let choices: Vec<_> = choices.iter().map(|it| it.get_name()).collect();
    let cause = match error.source() {
        Some(cause) => cause.to_string(),
        None if choices.is_empty() => error.kind().to_string(),
        None => format!("use one of {}", choices.join(", ")),
    };
    bail!("{}: {cause}", setting.source)
}

fn check_agreement(command: &Command, parameters: &[Setting]) -> anyhow::Result<()> {
    let mut last = HashMap::new();
    for this in parameters {
        if let Some(before) = subject(command, &this.flag).and_then(|it| last.insert(it, this)) {
            ensure!(
                before.program == this.program || before.flag == this.flag,
                "`{}` and `{}` cannot both hold: that parameter is for the whole job",
                before.source,
                this.source
            );
        }
    }
    Ok(())
}

/// Of several such mappings the last holds, where two flags would be in conflict.
fn yielding(mut flag: Flag) -> Flag {
    if flag[0] == "--rankfile" {
        flag[1] = OsString::from_iter(["rankfile:file=".as_ref(), &*flag[1]]);
    }
    if flag[0] == "--map-by" || flag[0] == "--rankfile" {
        flag[0] = "--default-map-by".into();
    }
    flag
}
