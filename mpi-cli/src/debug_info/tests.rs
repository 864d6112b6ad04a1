use std::process::Command;

use mpi_runtime::variables::Parts;
use object::ObjectSymbol;
use proptest::prelude::*;

use super::*;

const SOURCE: &str = "struct node { struct node *next; float weight[2]; } nodes[3];
    int main(int count) { double row[count]; struct node own, *last = &own; { char word[5]; } }";

/// The linker that Rust needs is a C compiler too.
static PROGRAM: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.c"), SOURCE).unwrap();
    let built = Command::new("cc").args(["-g", "-w", "a.c"]).current_dir(&folder).status();
    assert!(built.unwrap().success());
    std::fs::read(folder.path().join("a.out")).unwrap()
});

fn variables(bytes: &'static [u8], symbol: &str, is_code: bool) -> Option<Vec<Variable>> {
    let symbol = object::File::parse(&PROGRAM[..])
        .unwrap()
        .symbol_by_name(symbol)
        .map(|it| it.address() + it.size() / 2);
    let question = Question { path: Vec::new(), address: symbol.unwrap(), is_code };
    Some(Binary::parse(bytes)?.variables(&question))
}

#[test]
fn a_global_has_its_size_and_its_members() {
    let [nodes] = &variables(&PROGRAM, "nodes", false).unwrap()[..] else { panic!() };
    assert_eq!((&*nodes.name, nodes.shape.size), ("nodes", 48));
    assert!(matches!(&nodes.shape.part_at(28).0.parts, Parts::Scalar(_, name) if name == "float"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_debug_information_causes_no_panic(
        section in prop::sample::select(&[".debug_info", ".debug_abbrev"][..]),
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let file = object::File::parse(&PROGRAM[..]).unwrap();
        let (start, len) = file.section_by_name(section).unwrap().file_range().unwrap();
        let bytes = PROGRAM.clone().leak();
        for (at, byte) in damage {
            bytes[start as usize + at.index(len as usize)] = byte;
        }
        variables(bytes, "main", true);
        variables(bytes, "nodes", false);
    }
}
