//! Makes a type that implements `mpi_layer::Value` for each family of constants and kind of handle.

use super::families::{FAMILIES, Family};
use crate::c_header::CONVERTED;
use crate::{Abi, Constant, constants};

/// The kinds of handle, with each one's name in `MPI_Comm_c2f` and its kin.
pub(super) fn handle_kinds() -> impl Iterator<Item = (&'static str, &'static str)> {
    CONVERTED.into_iter().chain([("File", "File")])
}

/// The null handle comes first.
pub(super) fn handles(kind: &str) -> Vec<Constant> {
    let is_member = |it: &Constant| it.kind == kind || kind == "Key" && it.kind.starts_with("key");
    constants().into_iter().filter(is_member).collect()
}

pub(super) fn conversions(abi: Abi) -> String {
    let mut source: String = FAMILIES.iter().map(|it| family(it, abi)).collect();
    let mut arms = String::new();
    for (name, kind) in handle_kinds() {
        source += &handle(kind, abi);
        arms += &format!("Kind::{kind} => given::<{kind}, Pointer<{kind}>>(function, handle),\n");
        let mut ways = vec![("toint", "fromint")];
        ways.extend((abi == Abi::OpenMpi).then_some(("c2f", "f2c")));
        for (to, from) in ways {
            source += &format!(
                "aliases!(convert::<Pointer<{kind}>, {kind}>: MPI_{name}_{to} PMPI_{name}_{to});\n\
                 aliases!(convert::<{kind}, Pointer<{kind}>>: MPI_{name}_{from} PMPI_{name}_{from});\n"
            );
        }
    }
    source
        + &handle("Key", abi)
        + &format!(
            "pub extern \"C\" fn for_callback(function: Word, kind: Kind, handle: i32) -> Word {{\n\
             match kind {{ {arms} Kind::Key => given::<Key, Key>(function, handle) }} }}\n"
        )
}

/// The engine's value and the program's, for each constant that both have.
fn pairs(constants: &[Constant], abi: Abi) -> Vec<(i32, i32)> {
    let mut pairs: Vec<_> =
        constants.iter().filter_map(|it| Some((it.value, it.value_in(abi)?))).collect();
    pairs.dedup();
    pairs
}

fn implementation(name: &str, inward: &str, outward: &str) -> String {
    format!(
        "pub struct {name};\nimpl Value for {name} {{ type Program = i32;\n\
         #[inline(always)] fn inward(value: i32) -> i32 {{ {inward} }}\n\
         #[inline(always)] fn outward(value: i32) -> i32 {{ {outward} }} }}\n"
    )
}

fn by_match(name: &str, pairs: &[(i32, i32)], more_inward: &str) -> String {
    let arms = |arm: fn(&(i32, i32)) -> String, rest: &str| {
        format!("match value {{ {}{rest}_ => value }}", pairs.iter().map(arm).collect::<String>())
    };
    implementation(
        name,
        &arms(|(ours, theirs)| format!("{theirs} => {ours}, "), more_inward),
        &arms(|(ours, theirs)| format!("{ours} => {theirs}, "), ""),
    )
}

fn family(family: &Family, abi: Abi) -> String {
    let mut pairs = pairs(&family.members(), abi);
    if family.is_mask() {
        let back: Vec<_> = pairs.iter().map(|&(ours, theirs)| (theirs, ours)).collect();
        let [inward, outward] = [back, pairs].map(|bits| format!("move_bits(value, &{bits:?})"));
        return implementation(family.name, &inward, &outward);
    }
    // A number that is a constant only to the engine must not reach it as one. It changes places
    // with a number that is a constant only to the program, so nothing is lost on the way back.
    let (ours, theirs): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
    let only_theirs = theirs.iter().copied().filter(|it| !ours.contains(it));
    pairs.extend(only_theirs.zip(ours.iter().copied().filter(|it| !theirs.contains(it))));
    // Open MPI's `OMPI_COMM_TYPE_HOST`.
    let host =
        (abi == Abi::OpenMpi && family.name == "SplitType").then(|| format!("9 => {}, ", ours[0]));
    by_match(family.name, &pairs, &host.unwrap_or_default())
}

fn handle(kind: &str, abi: Abi) -> String {
    let pairs = pairs(&handles(kind), abi);
    let theirs = || pairs.iter().map(|pair| pair.1);
    let (first, last) = (theirs().min().expect(kind), theirs().max().expect(kind));
    // A table, since the compiler would make a jump of a `match`. A gap names no handle.
    let ours = |value| pairs.iter().find(|pair| pair.1 == value).map_or(value, |pair| pair.0);
    let table: Vec<_> = (first..=last).map(ours).collect();
    let inward = format!("look_up(value, {first}, &{table:?})");
    let arms: String = pairs.iter().map(|(ours, theirs)| format!("{ours} => {theirs}, ")).collect();
    let outward =
        format!("match value {{ {arms}..0 => made_outward(value), _ => {} }}", pairs[0].1);
    implementation(kind, &inward, &outward)
}
