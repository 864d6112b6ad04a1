use std::collections::HashSet;

use clap::{CommandFactory, Parser};
use proptest::prelude::*;

use super::table::{TABLE, Treatment};
use super::*;
use crate::run::Args;

fn words(line: &str, variables: &[(&str, &str)]) -> anyhow::Result<Vec<OsString>> {
    let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.into());
    respell(&Args::command(), line.split(' ').map(OsString::from).collect(), variable)
}

fn respelt_with(line: &str, variables: &[(&str, &str)]) -> String {
    match words(line, variables) {
        Ok(words) => words.join(" ".as_ref()).into_string().unwrap(),
        Err(error) => format!("{error:#}"),
    }
}

fn respelt(line: &str) -> String {
    respelt_with(line, &[])
}

/// `FILE` in `line` holds `text`.
fn with_file(line: &str, text: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    respelt(&line.replace("FILE", file.path().to_str().unwrap()))
}

#[test]
fn long_flags_get_two_dashes_up_to_the_program() {
    assert_eq!(respelt("-np 2 -verbose a.out -np 3"), "--np 2 --verbose a.out -np 3");
    assert_eq!(respelt("--n 2 -n4 -foo a.out"), "-n 2 -n 4 --foo a.out");
}

#[test]
fn values_that_look_like_flags_are_left_alone() {
    assert_eq!(respelt("-env A -np -ppn 2 x"), "--env A -np --ppn 2 x");
    assert_eq!(respelt("-genv A=b=c -genv B : x"), "--genv A b=c --genv B : x");
}

#[test]
fn flags_for_the_whole_job_may_follow_a_colon() {
    assert_eq!(
        respelt("-n 1 a : -ppn 2 -usize 8 -x A --mca orte_tag_output 1 b : -N 3 c"),
        "-n 1 --ppn 2 --usize 8 --prepend-rank a : -x A b : -N 3 c"
    );
    assert!(respelt("-bind-to core a : --bind-to-socket b").contains("cannot both hold"));
    assert!(respelt("--bynode a : --map-by socket b").contains("cannot both hold"));
}

#[test]
fn a_variable_is_a_default_that_the_command_line_overrules() {
    let variables = [("OMPI_MCA_orte_tag_output", "true"), ("HYDRA_MAPPING", "numa")];
    assert_eq!(respelt_with("a", &variables), "--default-map-by numa --prepend-rank a");
    assert_eq!(
        respelt_with("--mca orte_tag_output 0 --mca rmaps seq a", &variables),
        "--map-by seq a"
    );
    assert!(respelt_with("a", &[("OMPI_MCA_orte_xterm", "0")]).contains("is refused"));
}

#[test]
fn each_line_of_a_file_is_a_program() {
    let text = "\u{feff}# two\r\n-l\r\n\r\n-n 1 a \\\r\n  x # first\r\n-n 2 b : c\r\n-usize 4";
    assert_eq!(
        with_file("-wd w -configfile FILE", text),
        "--usize 4 --wdir w -l -n 1 a x : --wdir w -n 2 b : --wdir w c"
    );
    assert!(with_file("--app FILE", "--app other").ends_with("names another file"));
}

#[test]
fn a_file_of_parameters_is_heeded() {
    let text = "# site\nhwloc_base_binding_policy = core\n-x A=1 --mca orte_tag_output 1";
    assert_eq!(with_file("--tune FILE --mca orte_tag_output 0 a", text), "--bind-to core -x A=1 a");
}

#[test]
fn each_name_is_in_the_table_once_and_becomes_flags_that_exist() {
    let (command, mut seen) = (Args::command(), HashSet::new());
    for row in TABLE {
        for name in row.names.split_whitespace() {
            assert!(seen.insert(name) && argument(&command, name).is_none(), "{name}");
        }
        if let Treatment::Means(words) | Treatment::MeansFor(_, words) = row.treatment {
            let flag = words.split(' ').next().unwrap();
            assert!(flag == "--version" || argument(&command, flag).is_some(), "{flag}");
        }
    }
}

#[test]
fn the_manual_names_every_flag_that_is_refused() {
    let manual = include_str!("../../../../docs/migrating.md");
    let refused = TABLE.iter().filter(|row| matches!(row.treatment, Treatment::Refused(_)));
    for name in refused.flat_map(|row| row.names.split_whitespace()).filter(|it| !it.contains(':'))
    {
        assert!(manual.contains(&format!("-{name}`")), "{name}");
    }
}

proptest! {
    #![proptest_config(crate::launch::seeded_cases(500))]

    #[test]
    fn any_file_gives_a_command_line_or_a_cause(
        text in r"((-(n|ppn|env|genv|x|mca|map-by|rf|envlist|é|l)|:|\\|#|a=b|[0-2]|.{0,2})[ \r\n=]){0,12}",
    ) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let path = file.path().to_str().unwrap();
        for line in ["-n 1 first : -configfile FILE", "--tune FILE first"] {
            match words(&line.replace("FILE", path), &[]) {
                Ok(words) => {
                    prop_assert!(words.contains(&"first".into()) && !words.contains(&path.into()));
                    let _ = Args::try_parse_from([vec!["mpiexec".into()], words].concat());
                }
                Err(cause) => {
                    let cause = cause.to_string();
                    prop_assert!(cause.contains(path) || cause.contains("cannot both hold"));
                }
            }
        }
    }
}
