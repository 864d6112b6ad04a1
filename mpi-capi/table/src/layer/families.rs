//! Which integer parameters hold constants whose values differ between the ABIs.

use crate::kind::Parameter;
use crate::{Constant, constants};

/// The constants that may stand in one place.
pub(super) struct Family {
    pub name: &'static str,
    /// How their names start.
    members: &'static str,
    /// The names of the parameters that hold them.
    parameters: &'static str,
}

const fn family(name: &'static str, members: &'static str, parameters: &'static str) -> Family {
    Family { name, members, parameters }
}

pub(super) const FAMILIES: &[Family] = &[
    family(
        "Rank",
        "PROC_NULL ANY_SOURCE ROOT",
        "dest source root rank target_rank rank_source rank_dest ranks1 ranks2 sources destinations",
    ),
    family("Tag", "ANY_TAG", "tag sendtag recvtag"),
    family("ThreadLevel", "THREAD_", "required provided"),
    family("Comparison", "IDENT CONGRUENT SIMILAR UNEQUAL", "result"),
    family("Topology", "GRAPH CART DIST_GRAPH", "status"),
    family("SplitType", "COMM_TYPE_", "split_type"),
    family("Combiner", "COMBINER_", "combiner"),
    family("Order", "ORDER_", "order"),
    family(
        "Distribution",
        "DISTRIBUTE_BLOCK DISTRIBUTE_CYCLIC DISTRIBUTE_NONE",
        "array_of_distribs",
    ),
    family("BlockSize", "DISTRIBUTE_DFLT_DARG", "array_of_dargs"),
    family("TypeClass", "TYPECLASS_", "typeclass"),
    family("LockType", "LOCK_", "lock_type"),
    family("Assertions", "MODE_NO", "assert"),
    family(
        "AccessMode",
        "MODE_CREATE MODE_RD MODE_WRONLY MODE_DELETE MODE_UNIQUE MODE_EXCL MODE_APPEND MODE_SEQ",
        "amode",
    ),
    family("Whence", "SEEK_", "whence"),
    family("Verbosity", "T_VERBOSITY_", "verbosity"),
    family("Bind", "T_BIND_", "bind"),
    family("Scope", "T_SCOPE_", "scope"),
    family("VariableClass", "T_PVAR_CLASS_", "var_class"),
    family("Safety", "T_CB_REQUIRE_", "cb_safety"),
    family("SourceOrder", "T_SOURCE_", "ordering"),
];

impl Family {
    pub fn of(parameter: &Parameter) -> Option<&'static Self> {
        let is_integer = matches!(parameter.kind, "int" | "T_cb_safety" | "T_source_order");
        let holds = |it: &&Self| it.parameters.split(' ').any(|name| name == parameter.name);
        FAMILIES.iter().find(holds).filter(|_| is_integer)
    }

    pub fn members(&self) -> Vec<Constant> {
        let is_member = |it: &Constant| self.members.split(' ').any(|at| it.name.starts_with(at));
        constants().into_iter().filter(is_member).collect()
    }

    /// Whether its members are bits, of which a value holds several.
    pub fn is_mask(&self) -> bool {
        self.members.starts_with("MODE_")
    }
}

/// A constant that a layer passes on as it is must have one value in all ABIs.
#[test]
fn every_constant_that_differs_is_converted_somewhere() {
    use crate::Abi::{OpenMpi, Standard};
    // The engine looks these up, but for the last two, which `entry_points` and `Status` see to.
    let elsewhere = "VERSION SUBVERSION BSEND_ WIN_ ERR_ T_ERR_ DISPLACEMENT_ F_";
    let members: Vec<_> = FAMILIES.iter().flat_map(Family::members).map(|it| it.name).collect();
    for constant in constants().into_iter().filter(|it| it.kind == "int") {
        let is_same = |abi| constant.value_in(abi).is_none_or(|value| value == constant.value);
        let is_converted = members.contains(&constant.name)
            || elsewhere.split(' ').any(|start| constant.name.starts_with(start));
        assert!(is_converted || is_same(Standard) && is_same(OpenMpi), "{}", constant.name);
    }
}
