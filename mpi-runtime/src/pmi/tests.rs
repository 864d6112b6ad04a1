use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use fabric_trait::Rank;
use proptest::prelude::*;

use super::*;

const STALL_WARNING: Duration = Duration::from_millis(50);

/// A client whose launcher has already said `answers`.
fn client(answers: &[u8]) -> (Pmi1, UnixStream) {
    let (ours, mut launcher) = UnixStream::pair().unwrap();
    launcher.write_all(answers).unwrap();
    (Pmi1::new(ours.into(), STALL_WARNING), launcher)
}

fn launch(variables: &[(&str, &str)]) -> Result<Launch, String> {
    let find = |name: &str| variables.iter().find(|set| set.0 == name).map(|set| set.1.to_owned());
    detect(find, |socket| socket == 6).map_err(|report| report.to_string())
}

#[test]
fn a_session_says_what_hydra_expects() {
    let (mut pmi, mut launcher) = client(
        b"cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0\n\
          cmd=my_kvsname kvsname=kvs_7_0\n\
          cmd=get_result rc=-1 msg=key_PMI_process_mapping_not_found value=unknown\n\
          cmd=put_result rc=0 msg=success\n\
          cmd=barrier_out\n\
          cmd=get_result rc=0 msg=success value=00ff\n\
          cmd=finalize_ack\n",
    );
    assert_eq!(pmi.greet().unwrap(), "kvs_7_0");
    assert_eq!(pmi.placement(2).unwrap(), None);
    pmi.put("a", b" =\n").unwrap();
    pmi.barrier().unwrap();
    assert_eq!(pmi.get(Rank(0), "b").unwrap(), [0, 255]);
    assert!(!pmi.report(&Report::warning("Hydra takes no reports")));
    pmi.finalize().unwrap();
    drop(pmi);
    let mut said = String::new();
    launcher.read_to_string(&mut said).unwrap();
    assert_eq!(
        said,
        "cmd=init pmi_version=1 pmi_subversion=1\ncmd=get_my_kvsname\n\
         cmd=get kvsname=kvs_7_0 key=PMI_process_mapping\n\
         cmd=put kvsname=kvs_7_0 key=a value=203d0a\ncmd=barrier_in\n\
         cmd=get kvsname=kvs_7_0 key=b\ncmd=finalize\n"
    );
}

#[test]
fn a_silent_launcher_is_waited_for_until_the_observer_gives_up_and_its_late_answer_is_skipped() {
    let (mut pmi, mut launcher) = client(b"");
    pmi.observe_with(Box::new(|wait| match wait.stalled_for {
        Some(waited) if waited > STALL_WARNING => Err(Report::warning(format!("{waited:?}"))),
        _ => Ok(()),
    }));
    let error = pmi.get(Rank(0), "a").unwrap_err();
    assert_eq!(error.to_string(), "PMI command `get`: warning: 150ms");
    launcher.write_all(b"cmd=get_result rc=0 value=0a\ncmd=get_result rc=0 value=0b\n").unwrap();
    assert_eq!(pmi.get(Rank(0), "b").unwrap(), [11]);
}

#[test]
fn a_dead_launcher_is_an_error_and_no_signal() {
    let (mut pmi, _) = client(b"");
    assert!(matches!(pmi.barrier().unwrap_err().fault, LauncherFault::Gone));
}

#[test]
fn a_mapping_of_any_real_length_is_read_and_an_endless_line_is_refused() {
    let (mut pmi, mut launcher) = client(b"");
    let blocks: String = (0..100_000).map(|host| format!(",({host},1,{})", 1 + host % 2)).collect();
    let mapping = format!("(vector{blocks})");
    let answers = format!("cmd=get_result rc=0 value={mapping}\n{}", "x".repeat(16 << 20));
    let writer =
        std::thread::spawn(move || launcher.write_all(answers.as_bytes()).map(|()| launcher));
    assert_eq!(pmi.placement(150_000).unwrap().unwrap().host_of(Rank(149_999)), 99_999);
    assert!(pmi.greet().unwrap_err().to_string().ends_with("a line of over 16777216 bytes"));
    writer.join().unwrap().unwrap();
}

#[test]
fn a_batch_script_or_a_single_task_runs_alone() {
    assert_eq!(launch(&[]), Ok(Launch::Alone));
    assert_eq!(launch(&[("SLURM_NTASKS", "8"), ("SLURM_PROCID", "0")]), Ok(Launch::Alone));
    assert_eq!(launch(&[("SLURM_STEP_NUM_TASKS", "1")]), Ok(Launch::Alone));
}

#[test]
fn a_foreign_launcher_is_refused_with_the_flag_that_works() {
    let refusal = launch(&[("SLURM_STEP_NUM_TASKS", "4")]).unwrap_err();
    assert!(refusal.contains("Use `srun --mpi=pmi2`"), "{refusal}");
    assert!(launch(&[("OMPI_COMM_WORLD_SIZE", "2")]).unwrap_err().contains("Open MPI"));
}

#[test]
fn of_two_launchers_the_one_whose_socket_is_open_is_the_inner() {
    let with_socket = |socket| {
        let pmix = [("PMIX_RANK", "2"), ("PMIX_NAMESPACE", "job")];
        launch(&[&pmix[..], &[("PMI_FD", socket), ("PMI_SIZE", "1"), ("PMI_RANK", "0")]].concat())
    };
    assert_eq!(with_socket("6"), Ok(Launch::Pmi1 { socket: 6, rank: Rank(0), size: 1 }));
    assert_eq!(with_socket("7"), Ok(Launch::Pmix { rank: Rank(2) }));
}

#[test]
fn a_job_of_one_is_believed_only_if_the_innermost_launcher_agrees() {
    let both = |name: &str| match name {
        "OMPI_COMM_WORLD_SIZE" => Some("1".to_owned()),
        "SLURM_STEP_NUM_TASKS" => Some("4".to_owned()),
        _ => None,
    };
    assert_eq!(lone_rank(both, true), Ok(true));
    assert!(lone_rank(both, false).unwrap_err().evidence[0].starts_with("SLURM_STEP_NUM_TASKS=4"));
    assert_eq!(lone_rank(|_| None, false), Ok(false));
}

#[test]
fn the_launchers_numbers_are_checked() {
    let with_rank = |rank| launch(&[("PMI_FD", "6"), ("PMI_SIZE", "2"), ("PMI_RANK", rank)]);
    assert_eq!(with_rank("1"), Ok(Launch::Pmi1 { socket: 6, rank: Rank(1), size: 2 }));
    assert!(with_rank("2").unwrap_err().contains("PMI_RANK is `2`"));
    assert!(launch(&[("PMI_FD", "6")]).unwrap_err().contains("PMI_SIZE is not set"));
}

fn nearly_pmi() -> impl Strategy<Value = Vec<u8>> {
    let word = prop_oneof![
        "cmd=(response_to_init|my_kvsname|get_result|barrier_out|appnum|finalize_ack)"
            .prop_map(String::into_bytes),
        " (rc|value|kvsname|appnum|keel)=[-0-9a-g=]{0,6}".prop_map(String::into_bytes),
        Just(b"\n".to_vec()),
        prop::collection::vec(any::<u8>(), 0..6),
    ];
    prop::collection::vec(word, 0..40).prop_map(|words| words.concat())
}

proptest! {
    #![proptest_config(crate::seeded_cases(2000))]

    #[test]
    fn no_answer_makes_the_client_panic_or_wait(answers in nearly_pmi()) {
        let (mut pmi, launcher) = client(&answers);
        launcher.shutdown(Shutdown::Write).unwrap();
        let errors = [
            pmi.greet().err(),
            pmi.placement(2).err(),
            pmi.application_number().err(),
            pmi.barrier().err(),
            pmi.get(Rank(0), "a").err(),
            pmi.finalize().err(),
        ];
        for error in errors.into_iter().flatten() {
            prop_assert!(matches!(error.fault, LauncherFault::Gone | LauncherFault::Unexpected(_)));
        }
    }
}
