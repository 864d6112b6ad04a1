//! Turns one flag, MCA parameter or variable into Keel's flags, by the table.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::Command;

use super::defaults::Setting;
use super::table::{self, Row, TABLE, Treatment};
use super::{Flag, argument, files};
use crate::launch::{environment, foreign};

/// How the variables of MCA parameters start. Open MPI 5 reads both kinds.
const MCA_VARIABLES: [&str; 2] = ["OMPI_MCA_", "PRTE_MCA_"];

/// Whether the table says what becomes of this variable.
pub fn is_heeded(variable: &str) -> bool {
    let parameter = MCA_VARIABLES.iter().find_map(|start| variable.strip_prefix(start));
    table::find(&parameter.map_or(format!("${variable}"), |name| format!("mca:{name}"))).is_some()
}

pub struct Translator<'a> {
    pub command: &'a Command,
    /// Whether it has the launch flags.
    pub launches: bool,
    /// With whether it is Open MPI's `--app`.
    pub program_file: Option<(PathBuf, bool)>,
    /// What `--mca` has set for the whole job.
    pub parameters: Vec<Setting>,
    /// How many programs have been passed.
    pub programs: usize,
    parameter_files: Vec<PathBuf>,
    /// The rows that have been met, by their names. What comes later is only a default.
    met: HashSet<&'static str>,
}

impl<'a> Translator<'a> {
    pub fn new(command: &'a Command) -> Self {
        let launches = argument(command, "ppn").is_some();
        Self {
            command,
            launches,
            program_file: None,
            parameters: vec![],
            programs: 0,
            parameter_files: vec![],
            met: HashSet::new(),
        }
    }

    /// Takes the values of the flag `word` from `rest`.
    pub fn flag(
        &mut self,
        word: &str,
        rest: &mut impl Iterator<Item = OsString>,
    ) -> anyhow::Result<Vec<Flag>> {
        let flag = word.trim_start_matches('-');
        let (name, value): (_, Option<OsString>) =
            flag.split_once('=').map_or((flag, None), |(a, b)| (a, Some(b.into())));
        let is_foreign = self.launches && argument(self.command, name).is_none();
        if let Some(row) = table::find(name).filter(|_| is_foreign && !name.contains([':', '$'])) {
            let values: Vec<_> = value.into_iter().chain(rest).take(row.values).collect();
            let is_refused = matches!(row.treatment, Treatment::Refused(_));
            ensure!(values.len() == row.values || is_refused, "{word} lacks its value");
            return self.apply(row, word.split('=').next().unwrap_or(word), &values);
        }
        // `-n4` is a short flag with its value. `-foo` must not become `-f oo`.
        let is_short = name.chars().skip(1).all(|character| character.is_ascii_digit());
        let (name, value) = match name.char_indices().nth(1).filter(|_| is_short) {
            Some((at, _)) => (&name[..at], Some(flag[at..].into())),
            None => (name, value),
        };
        let known = argument(self.command, name).filter(|it| it.get_action().takes_values());
        let wanted = known.map_or(0, |it| it.get_num_args().map_or(1, |range| range.min_values()));
        let dashes = if is_short { "-" } else { "--" };
        if value.is_some() && (wanted == 0 || !self.launches) {
            return Ok(vec![vec![format!("{dashes}{flag}").into()]]);
        }
        let mut values: Vec<OsString> = value.into_iter().collect();
        if matches!(name, "env" | "genv") && wanted > 1 {
            let first = values.pop().or_else(|| rest.next());
            let pair = first.as_deref().map(environment::split);
            values
                .extend(pair.into_iter().flat_map(|(name, value)| [name].into_iter().chain(value)));
        }
        values.extend(rest.take(wanted.saturating_sub(values.len())));
        ensure!(values.len() == wanted || !self.launches, "{word} lacks its value");
        Ok(vec![[format!("{dashes}{name}").into()].into_iter().chain(values).collect()])
    }

    /// What variables set, and what files of parameters do.
    pub fn defaults(
        &mut self,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> anyhow::Result<[Vec<Setting>; 2]> {
        let mut from_variables = Vec::new();
        for row in TABLE {
            let names = row.names.split_whitespace().flat_map(|name| match name.split_once(':') {
                Some((_, name)) => MCA_VARIABLES.map(|start| format!("{start}{name}")).to_vec(),
                None => name.strip_prefix('$').map(String::from).into_iter().collect(),
            });
            for name in names {
                if let Some(value) = variable(&name).filter(|value| !value.is_empty())
                    && !self.met.contains(row.names)
                {
                    let source = format!("{name}={}", value.display());
                    let flags = self.set(row, &name, value)?;
                    from_variables.extend(self.settings(flags, &source));
                }
            }
        }
        let met = self.met.clone();
        let mut from_files = Vec::new();
        for file in std::mem::take(&mut self.parameter_files) {
            let read = self.read_parameters(&file, &met);
            from_files
                .extend(read.with_context(|| format!("file of parameters {}", file.display()))?);
        }
        Ok([from_variables, from_files])
    }

    fn settings(&self, flags: Vec<Flag>, source: &str) -> Vec<Setting> {
        let setting = |flag| Setting { flag, source: source.to_owned(), program: self.programs };
        flags.into_iter().map(setting).collect()
    }

    fn read_parameters(
        &mut self,
        file: &Path,
        met: &HashSet<&str>,
    ) -> anyhow::Result<Vec<Setting>> {
        let (mut words, mut settings) = (files::parameters(file)?.into_iter(), Vec::new());
        while let Some(word) = words.next() {
            let parameter = words.as_slice().first().map(|it| format!("mca:{}", it.display()));
            let is_overruled = parameter.and_then(|it| table::find(&it));
            let is_overruled = is_overruled.is_some_and(|row| met.contains(row.names));
            let word = word.to_string_lossy();
            ensure!(word.starts_with('-'), "{word:.60?} is no flag");
            let before = self.parameters.len();
            let flags = self.flag(&word, &mut words)?;
            let mut read = self.parameters.split_off(before);
            read.extend(self.settings(flags, &word));
            for setting in read.into_iter().filter(|_| !is_overruled) {
                let source = format!("file of parameters {}: {}", file.display(), setting.source);
                settings.push(Setting { source, ..setting });
            }
        }
        Ok(settings)
    }

    /// A parameter or a variable, which always has one value.
    fn set(&mut self, row: &'static Row, name: &str, value: OsString) -> anyhow::Result<Vec<Flag>> {
        let is_on = match &*value.to_string_lossy().to_lowercase() {
            _ if row.values > 0 => !value.is_empty(),
            "f" | "false" | "n" | "no" | "off" | "disabled" => false,
            "t" | "true" | "y" | "yes" | "on" | "enabled" => true,
            number => {
                let number = number.parse::<i64>().ok();
                number.with_context(|| format!("{name} must be 1 or 0, not {value:?}"))? != 0
            }
        };
        self.met.insert(row.names);
        if is_on { self.apply(row, name, &[value]) } else { Ok(Vec::new()) }
    }

    fn apply(
        &mut self,
        row: &'static Row,
        name: &str,
        values: &[OsString],
    ) -> anyhow::Result<Vec<Flag>> {
        self.met.insert(row.names);
        let value = values.first().map_or(OsStr::new(""), |value| value);
        let note = |what: &str, equivalent| {
            vec![vec!["--ignored".into(), foreign::note(what, equivalent).into()]]
        };
        let shown = || format!("{name} {}", value.display());
        let pieces = |mark| {
            let pieces = value.as_bytes().split(move |&byte| byte == mark as u8);
            pieces.filter(|piece| !piece.is_empty()).map(OsStr::from_bytes)
        };
        Ok(match row.treatment {
            Treatment::MeansFor(listed, _) if !listed.iter().any(|it| value == *it) => {
                note(&shown(), None)
            }
            Treatment::Means(words) | Treatment::MeansFor(_, words) => {
                let fill = |word: &str| match word.split_once("{}") {
                    Some((start, end)) => {
                        OsString::from_iter([start.as_ref(), value, end.as_ref()])
                    }
                    None => word.into(),
                };
                vec![words.split(' ').map(fill).collect()]
            }
            Treatment::Granted => Vec::new(),
            Treatment::Ignored(equivalent) => {
                note(shown().trim_end(), Some(equivalent).filter(|it| !it.is_empty()))
            }
            Treatment::Refused(instead) => bail!("{name} is refused: {instead}"),
            Treatment::Parameter => {
                let parameter = value.to_string_lossy();
                match table::find(&format!("mca:{parameter}")) {
                    Some(row) => {
                        let flags = self.set(row, &shown(), values[1].clone())?;
                        // Variables to pass on stay with their program, and notes in their order.
                        let stays = |flag: &Flag| flag[0] == "-x" || flag[0] == "--ignored";
                        let (staying, flags) = flags.into_iter().partition(stays);
                        let source = format!("{} {}", shown(), values[1].display());
                        self.parameters.extend(self.settings(flags, &source));
                        staying
                    }
                    None => note(&shown(), foreign::equivalent(&format!("OMPI_MCA_{parameter}"))),
                }
            }
            Treatment::ParameterFiles => {
                // As in Open MPI, a site may name files that only some users have.
                let is_wanted = |file: &PathBuf| name.starts_with('-') || file.exists();
                self.parameter_files.extend(pieces(',').map(PathBuf::from).filter(is_wanted));
                Vec::new()
            }
            Treatment::Exports(mark) => {
                pieces(mark).map(|it| vec!["-x".into(), it.into()]).collect()
            }
            Treatment::Programs => {
                ensure!(self.program_file.is_none(), "{name} is given twice; join the files");
                self.program_file = Some((value.into(), name.trim_start_matches('-') == "app"));
                Vec::new()
            }
        })
    }
}
