//! `mpicc`, `mpicxx` and `mpifort`: run the system's compiler with Keel's flags, or show them.
//! `mpicc_abi` and `mpicxx_abi` do so for the standard ABI.
//!
//! Build systems ask in MPICH's dialect (`-show`) or Open MPI's (`--showme:link`); both are
//! answered.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, bail};
use clap::{Arg, ArgAction};

use crate::installation::Installation;

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    C,
    Cxx,
    Fortran,
}

pub const WRAPPERS: [(&str, Language); 8] = [
    ("mpicc", Language::C),
    ("mpicxx", Language::Cxx),
    ("mpic++", Language::Cxx),
    ("mpifort", Language::Fortran),
    ("mpif90", Language::Fortran),
    ("mpif77", Language::Fortran),
    ("mpicc_abi", Language::C),
    ("mpicxx_abi", Language::Cxx),
];

/// For the man page only: a wrapper passes on every flag that it does not know.
pub fn manual(name: &'static str) -> clap::Command {
    let question = |flag, help| Arg::new(flag).long(flag).help(help).action(ArgAction::SetTrue);
    clap::Command::new(name)
        .version(env!("CARGO_PKG_VERSION"))
        .about("Runs the system's compiler with the flags that Keel needs")
        .disable_help_flag(true)
        .disable_version_flag(true)
        .arg(question("show", "Prints the command, and does not run it"))
        .arg(question("showme:compile", "Prints the flags for compiling"))
        .arg(question("showme:link", "Prints the flags for linking"))
        .arg(Arg::new("COMPILER").long("cc").require_equals(true).help(
            "The compiler to run [default: MPICH_CC, MPICH_CXX or MPICH_FC, else cc, c++ or gfortran]",
        ))
        .arg(Arg::new("ARGUMENTS").num_args(..).help("Passed on to the compiler"))
}

impl Language {
    pub fn of_wrapper(name: &str) -> Option<Self> {
        WRAPPERS.iter().find(|(known, _)| *known == name).map(|&(_, language)| language)
    }

    /// The compiler and its own flags, from the variables that other MPIs' wrappers read.
    fn compiler(self, chosen: Option<&str>) -> anyhow::Result<Vec<String>> {
        let (variables, default) = match self {
            Self::C => (["MPICH_CC", "OMPI_CC"], "cc"),
            Self::Cxx => (["MPICH_CXX", "OMPI_CXX"], "c++"),
            Self::Fortran => (["MPICH_FC", "OMPI_FC"], "gfortran"),
        };
        let set = variables.iter().find_map(|name| env::var(name).ok().filter(|v| !v.is_empty()));
        let line = chosen.or(set.as_deref()).unwrap_or(default);
        let mut words =
            shell_words::split(line).with_context(|| format!("the compiler `{line}`"))?;
        let Some(program) = words.first() else { bail!("the compiler's name is empty") };
        let name = Path::new(program).file_stem().and_then(|name| name.to_str());
        if name.and_then(Self::of_wrapper).is_some() {
            bail!(
                "the compiler `{line}` is itself an MPI wrapper; name a plain one, such as {default}"
            );
        }
        if self == Self::Fortran && refuses_mixed_buffer_types(program) {
            words.push("-fallow-argument-mismatch".into());
        }
        Ok(words)
    }
}

/// From version 10, gfortran refuses a file that passes two types of buffer to one MPI routine.
fn refuses_mixed_buffer_types(compiler: &str) -> bool {
    let major = || {
        let output = Command::new(compiler).arg("-dumpversion").output().ok()?;
        String::from_utf8_lossy(&output.stdout).trim().split('.').next()?.parse::<u32>().ok()
    };
    compiler.contains("gfortran") && major().is_some_and(|major| major >= 10)
}

/// One word of a command line, in two parts because CMake reads `-I"a b"` but not `"-Ia b"`.
#[derive(Clone)]
struct Word {
    flag: &'static str,
    value: OsString,
}

impl Word {
    fn new(flag: &'static str, value: impl Into<OsString>) -> Self {
        Self { flag, value: value.into() }
    }

    fn plain(value: impl Into<OsString>) -> Self {
        Self::new("", value)
    }

    fn joined(&self) -> OsString {
        [self.flag.into(), self.value.clone()].into_iter().collect()
    }

    fn shown(&self) -> String {
        let value = self.value.to_string_lossy();
        if value.contains(['"', '$', '`', '\\', '!']) || value.is_empty() {
            format!("{}{}", self.flag, shell_words::quote(&value))
        } else if value.chars().all(|c| c.is_alphanumeric() || "/._-+=,:@%".contains(c)) {
            format!("{}{value}", self.flag)
        } else {
            format!("{}\"{value}\"", self.flag)
        }
    }
}

pub fn run(name: &str, language: Language, arguments: &[OsString]) -> anyhow::Result<ExitCode> {
    let installation = Installation::find()?;
    let (mut query, mut chosen, mut passed) = (None, None, Vec::new());
    let mut is_standard = name.ends_with("_abi");
    for argument in arguments {
        let text = argument.to_str().unwrap_or_default();
        let flag = text.strip_prefix("--").or(text.strip_prefix('-')).unwrap_or_default();
        match flag.split_once('=') {
            Some(("cc" | "cxx" | "fc" | "f77" | "f90", compiler)) => chosen = Some(compiler),
            _ if matches!(flag, "mpi-abi" | "mpi_abi") => is_standard = true,
            _ if is_query(flag) => query = Some(flag),
            _ => passed.push(Word::plain(argument)),
        }
    }

    let compiler: Vec<_> = language.compiler(chosen)?.into_iter().map(Word::plain).collect();
    if is_standard && language == Language::Fortran {
        bail!("the standard ABI has no Fortran interface; leave out -mpi-abi");
    }
    let library = if is_standard { "mpi_abi" } else { "mpi" };
    let mut compile = vec![Word::new("-I", installation.include())];
    compile.extend(is_standard.then(|| Word::plain("-DMPI_ABI")));
    // A run path, unlike an rpath, gives way to `mpiexec`: the program survives a move of Keel.
    let link = vec![
        Word::new("-L", installation.lib()),
        Word::new("-Wl,-rpath,", installation.lib()),
        Word::plain("-Wl,--enable-new-dtags"),
        Word::new("-l", library),
    ];
    let is = |word: &Word, flags: &[&str]| flags.iter().any(|flag| word.value == *flag);
    let only_compiles =
        passed.iter().any(|word| is(word, &["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"]));
    let has_no_input = query.is_none() && passed.iter().all(|word| is(word, &["-v"]));
    let compiling = [&compiler[..], &compile, &passed].concat();
    let linking = [&compiling[..], &link].concat();
    let whole = if only_compiles || has_no_input { &compiling } else { &linking };

    let Some(query) = query else {
        let error =
            Command::new(whole[0].joined()).args(whole[1..].iter().map(Word::joined)).exec();
        return Err(error).context(format!("cannot run the compiler {}", whole[0].shown()));
    };
    let answer = match query.replace('_', "-").as_str() {
        "show" | "showme" => whole.clone(),
        "compile-info" => compiling,
        "link-info" => linking,
        "showme:command" => compiler,
        "showme:compile" | "show-compile-info" => compile,
        "showme:link" | "show-link-info" => link,
        "showme:incdirs" => vec![Word::plain(installation.include())],
        "showme:libdirs" => vec![Word::plain(installation.lib())],
        "showme:libs" => vec![Word::plain(library)],
        "showme:version" => vec![Word::plain("Keel"), Word::plain(env!("CARGO_PKG_VERSION"))],
        _ => bail!("-{query} is not a question this wrapper answers; try -show"),
    };
    println!("{}", answer.iter().map(Word::shown).collect::<Vec<_>>().join(" "));
    Ok(ExitCode::SUCCESS)
}

fn is_query(flag: &str) -> bool {
    let known =
        ["show", "showme", "compile-info", "link-info", "show-compile-info", "show-link-info"];
    known.contains(&flag.replace('_', "-").as_str()) || flag.starts_with("showme:")
}
