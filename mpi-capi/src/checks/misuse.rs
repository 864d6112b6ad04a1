//! What MPI forbids, and Keel lets pass in production because it does no harm there.

use super::{CALL, are_on, at, erroneous, flag, site, warning};
use crate::error::Scope;
use mpi_core::report::Check;
use mpi_core::{Basic, Buffer, Collective, Communicator, Comparison, Datatype, Group, Op, Recipe};

fn forbid(deed: String, advice: &str) {
    let site = site();
    flag(Check::Forbidden, &[site], erroneous(deed).evidence(at(CALL.get(), site)).advice(advice));
}

fn is_predefined(datatype: &Datatype) -> bool {
    match datatype.recipe() {
        Some(Recipe::Dup { old }) => is_predefined(old),
        recipe => recipe.is_none(),
    }
}

/// MPI 4.1, section 6.9.2.
pub(super) fn reduction(collective: &Collective) {
    let (Collective::Reduce { send, receive, op, .. }
    | Collective::Allreduce { send, receive, op }
    | Collective::Scan { send, receive, op }
    | Collective::Exscan { send, receive, op }
    | Collective::ReduceScatterBlock { send, receive, op }
    | Collective::ReduceScatter { send, receive, op, .. }) = collective
    else {
        return;
    };
    operation(op, send.as_ref().unwrap_or(receive));
}

fn operation(op: &Op, data: &Buffer) {
    let (Op::Predefined(operation), false) = (op, data.is_empty()) else { return };
    let (datatype, name) = (data.datatype(), operation.name());
    if !is_predefined(&datatype) && datatype.element().is_some() {
        let advice = "Give a count of the predefined type, or an operation from MPI_Op_create.";
        forbid(format!("reduces a derived datatype with {name}"), advice);
    } else if let Some(Basic::Char | Basic::Character) = datatype.as_basic() {
        // Every library takes it, though not with the same sign.
        let (site, deed) =
            (site(), format!("reduces {datatype} with {name}, which MPI does not define"));
        let report = warning(deed).evidence(at(CALL.get(), site));
        flag(
            Check::Forbidden,
            &[site],
            report.advice("Use a type for integers, such as MPI_SIGNED_CHAR."),
        );
    }
}

/// For freeing or cancelling an operation that is under way (MPI 4.1, sections 6.12 and 12.3.5).
pub fn abandoned(is_composite: impl FnOnce() -> Option<Scope>) {
    let what = match are_on().then(is_composite).flatten() {
        Some(Scope::Comm(_)) => "a collective",
        Some(Scope::Win(_)) => "a one-sided call",
        _ => return,
    };
    let deed = format!("gives {} the active request of {what}", CALL.get());
    forbid(deed, "Only a wait or a test may end it.");
}

/// For `MPI_Comm_create`, which has made `made` of `given` (MPI 4.1, section 7.4.2).
pub fn created(made: &Communicator, given: &Group) {
    if are_on() && !made.is_inter() && made.group().compare(given) != Comparison::Identical {
        let advice = "All members of a group must give that same group, in the same order.";
        forbid("gives MPI_Comm_create a group that not all of its members give".to_owned(), advice);
    }
}
