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
        "--prepend-rank -n 1 --ppn 2 --usize 8 a : -x A b : -N 3 c"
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
fn the_advice_for_a_later_envnone_keeps_the_launchers_variables() {
    let advice = respelt("a : -envnone b");
    assert!(advice.contains("-genvnone") && advice.contains("env -u NAME"), "{advice}");
    assert!(!advice.contains("env -i"));
}

#[test]
fn a_parameter_ranks_below_a_flag_and_above_a_variable() {
    let none = "--mca hwloc_base_binding_policy none";
    assert_eq!(respelt(&format!("--bind-to core {none} a")), "--bind-to core a");
    assert_eq!(respelt(&format!("{none} a : --bind-to core b")), "--bind-to core a : b");
    assert_eq!(respelt("--map-by node --mca rmaps seq a"), "--map-by node a");
    assert_eq!(respelt("-N 2 --mca rmaps_base_pernode 1 a"), "-N 2 a");
    assert_eq!(respelt("-N 2 --mca rmaps socket a"), "--map-by socket -N 2 a");
    let variables = [("OMPI_MCA_hwloc_base_bind_to_core", "1")];
    assert_eq!(respelt_with(&format!("{none} a"), &variables), "--bind-to none a");
    assert!(respelt(&format!("{none} a : --mca bindto core b")).contains("cannot both hold"));
}

#[test]
fn a_bad_default_is_dropped_if_overruled_and_else_named() {
    let binding = [("HYDRA_BINDING", "gpu")];
    assert_eq!(respelt_with("-bind-to core a", &binding), "--bind-to core a");
    assert!(respelt_with("a", &binding).starts_with("HYDRA_BINDING=gpu: use auto"));
    let mapping = [("OMPI_MCA_rmaps_base_mapping_policy", "socket:span")];
    assert_eq!(respelt_with("--map-by node a", &mapping), "--map-by node a");
    assert_eq!(respelt_with("-ppn 2 a", &mapping), "--ppn 2 a");
    let error = respelt_with("--oversubscribe a", &mapping);
    assert!(error.starts_with("OMPI_MCA_rmaps_base_mapping_policy=socket:span: span"), "{error}");
    assert!(respelt_with("a", &[("HYDRA_RMK", "ll")]).starts_with("HYDRA_RMK=ll: use one of"));
    assert!(respelt("--mca bindto gpu a").starts_with("--mca bindto gpu: use auto"));
}

#[test]
fn a_files_last_flags_must_be_for_the_whole_job() {
    let read = |text| with_file("-configfile FILE", text);
    for text in ["a\nb\n-wdir d -n 4", "a\n-env A 1", "a\n-host h", "-ppn 1 a\n-ppn 2"] {
        assert!(read(text).contains("is for one program, and none follows"), "{text}");
    }
    assert_eq!(read("a\nb\n-hosts h -ppn 2 -l"), "--hosts h --ppn 2 -l a : b");
    assert_eq!(with_file("-configfile FILE a", "-n 4"), "-n 4 a");
}

#[test]
fn two_slashes_start_a_comment_only_for_app() {
    assert_eq!(with_file("-configfile FILE", "expr 7 // 2"), "expr 7 // 2");
    assert_eq!(with_file("--app FILE", "expr 7 // 2"), "expr 7");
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
