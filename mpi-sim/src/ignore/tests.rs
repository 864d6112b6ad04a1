use super::*;
use mpi_core::report::{Code, Frame, Origin};
use proptest::prelude::*;

fn stack() -> Stack {
    let frame = |library: &str, function: &str, source: Option<(&str, u32)>, code| Frame {
        library: library.to_owned(),
        offset: Some(0x1a),
        function: Some(function.to_owned()),
        source: source.map(|(file, line)| (file.to_owned(), line)),
        code,
    };
    vec![
        frame("app", "boost::mpi::send", Some(("/usr/include/send.hpp", 3)), Code::Wrapper),
        frame("libgrid.so.2", "grid::Halo<std::vector<int> >::swap", None, Code::Library),
        frame("libgrid.so.2", "pdgemm", None, Code::Library),
        frame("app", "main", Some(("/home/src/solver/main.c", 40)), Code::Program),
    ]
}

fn holds(rule: &str) -> bool {
    silences(&[rule.parse().unwrap()], Check::Overlap, |_| stack())
}

#[test]
fn a_rule_holds_a_call_by_any_frame_of_its_stack() {
    let places = "library=libgrid.so.2 library=libgrid library=grid library=/lib/libgrid.so.2.1 \
        library=*gri* function=swap function=Halo::swap function=grid::* function=PDGEMM \
        function=pdgemm_ function=main() file=main.c file=main.c:40 file=solver/main.c \
        file=solver/ file=*.c address=libgrid.so.2+0x1a";
    for place in places.split(' ') {
        assert!(holds(&format!("overlap:{place}")) && holds(&format!("all:{place}")), "{place}");
        assert!(!holds(&format!("buffering:{place}")), "{place}");
    }
    assert!(holds("overlap") && !holds("buffering"));
}

#[test]
fn a_rule_holds_no_call_by_a_part_of_a_name() {
    let places = "library=libgri library=rid library=libgrid.so.21 function=wap function=Halo \
        file=ain.c file=main.c:41 file=olver/ address=libgrid.so.2+0x1b";
    places.split(' ').for_each(|place| assert!(!holds(&format!("overlap:{place}")), "{place}"));
}

#[test]
fn the_rules_for_a_finding_pass_over_wrappers() {
    let origin = Origin::new(Check::Overlap, [stack()]);
    assert_eq!(Rule::to_offer(&origin).to_string(), "overlap:library=libgrid.so.2");
    assert_eq!(Rule::for_call(&origin).to_string(), "overlap:address=libgrid.so.2+0x1a");
    let origin = Origin::new(Check::Overlap, [stack().split_off(3)]);
    assert_eq!(Rule::to_offer(&origin).to_string(), "overlap:file=main.c:40");
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "overlap:library=libé\nbuffering:function=f::{lambda()#1}\n";
    let wide = [0xfeff].into_iter().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes);
    let copied = "\u{feff}# ours\r\n\r\n --ignore 'overlap:library=libé' # why\r\
                  BUFFERING : Function = f::{lambda()#1}";
    let rules = file::parse(clean.as_bytes()).unwrap();
    assert_eq!(rules.len(), 2);
    assert_eq!(file::parse(copied.as_bytes()).unwrap(), rules);
    assert_eq!(file::parse(&wide.collect::<Vec<_>>()).unwrap(), rules);
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    for (text, cause) in [
        (&b"overlap\r\n\r\noverlaps"[..], "line 3: no check is called \"overlaps\""),
        (b"overlap:libgrid", "line 1: \"libgrid\" is no place"),
        (b"overlap:file=", "line 1: a name must follow `file=`"),
        (b"overlap:file=a.c:x", "line 1: \"a.c:x\" is neither"),
        (b"# \xe9\noverlap:file=\xe9.c", "line 2: it is not UTF-8 text"),
    ] {
        let error = file::parse(text).unwrap_err();
        assert!(error.starts_with(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        cases: 2000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_bytes_give_rules_or_a_line(bytes in prop::collection::vec(any::<u8>(), 0..64)) {
        prop_assert!(file::parse(&bytes).err().is_none_or(|error| error.starts_with("line ")));
    }

    #[test]
    fn a_rule_that_reads_is_written_so_that_it_reads_again(
        text in "(all|overlap| ?Buffering)(:(library|function|file|address|x) ?=([a-c*?:<>/.#é ]|\\+0x|[0-9]){0,9})?",
    ) {
        for rule in file::parse(text.as_bytes()).unwrap_or_default() {
            silences(std::slice::from_ref(&rule), Check::Overlap, |_| stack());
            prop_assert_eq!(rule.to_string().parse(), Ok(rule));
        }
    }
}
