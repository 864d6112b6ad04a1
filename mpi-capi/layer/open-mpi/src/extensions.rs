//! What Open MPI has beyond the standard. Programs that name it load, and a call is refused by name.

use crate::c::zero;
use crate::generated::Comm;
use crate::objects::Pointer;
use mpi_layer::{Value, Word, aliases, keel_engine};
use std::ffi::{CStr, CString};

// Keel takes no buffer in a device's memory.
aliases!(zero: MPIX_Query_cuda_support MPIX_Query_rocm_support);

/// Tells the handler of `comm`, or that of calls without a communicator.
pub fn refuse(call: &CStr, reason: &CStr, comm: Option<i32>) -> i32 {
    // SAFETY: both are C strings.
    unsafe { (keel_engine.refuse)(call.as_ptr(), reason.as_ptr(), comm.unwrap_or(0)) }
}

const LACKING: &CStr = c"Keel lacks this extension of Open MPI's";

/// Each has a communicator first. Those named come between it and Fortran's `ierror`.
macro_rules! fault_tolerance {
    ($($call:literal($($between:ident)*): $($in_c:ident)*, $($in_fortran:ident)*;)*) => {$(
        const _: () = {
            extern "C-unwind" fn in_c(comm: Word) -> i32 {
                refuse($call, LACKING, Some(Pointer::<Comm>::inward(comm)))
            }
            extern "C-unwind" fn in_fortran(comm: &i32, $($between: Word,)* ierror: Word) {
                let code = refuse($call, LACKING, Some(Comm::inward(*comm)));
                // SAFETY: rule 1.
                unsafe { crate::fortran::finish(ierror, code) };
            }
            aliases!(in_c: $($in_c)*);
            aliases!(in_fortran: $($in_fortran)*);
        };
    )*};
}

fault_tolerance! {
    c"MPIX_Comm_revoke"(): MPIX_Comm_revoke PMPIX_Comm_revoke,
        mpix_comm_revoke_ mpix_comm_revoke_f08_;
    c"MPIX_Comm_is_revoked"(_flag): MPIX_Comm_is_revoked PMPIX_Comm_is_revoked,
        mpix_comm_is_revoked_ mpix_comm_is_revoked_f08_;
    c"MPIX_Comm_shrink"(_new): MPIX_Comm_shrink PMPIX_Comm_shrink,
        mpix_comm_shrink_ mpix_comm_shrink_f08_;
    c"MPIX_Comm_agree"(_flag): MPIX_Comm_agree PMPIX_Comm_agree,
        mpix_comm_agree_ mpix_comm_agree_f08_;
    c"MPIX_Comm_iagree"(_flag _request): MPIX_Comm_iagree PMPIX_Comm_iagree,
        mpix_comm_iagree_ mpix_comm_iagree_f08_;
    c"MPIX_Comm_get_failed"(_group): MPIX_Comm_get_failed PMPIX_Comm_get_failed,
        mpix_comm_get_failed_ mpix_comm_get_failed_f08_;
    c"MPIX_Comm_ack_failed"(_most _count): MPIX_Comm_ack_failed PMPIX_Comm_ack_failed,
        mpix_comm_ack_failed_ mpix_comm_ack_failed_f08_;
    c"MPIX_Comm_failure_ack"(): MPIX_Comm_failure_ack PMPIX_Comm_failure_ack,
        mpix_comm_failure_ack_ mpix_comm_failure_ack_f08_;
    c"MPIX_Comm_failure_get_acked"(_group): MPIX_Comm_failure_get_acked PMPIX_Comm_failure_get_acked,
        mpix_comm_failure_get_acked_ mpix_comm_failure_get_acked_f08_;
}

/// Its own types of split, from 1. That by host is `MPI_COMM_TYPE_SHARED`.
const SPLITS: [&str; 11] = [
    "HWTHREAD", "CORE", "L1CACHE", "L2CACHE", "L3CACHE", "SOCKET", "NUMA", "BOARD", "HOST", "CU",
    "CLUSTER",
];

/// The error code, if Keel lacks this type of split.
pub fn refuse_split(comm: i32, split_type: i32) -> Option<i32> {
    let name = SPLITS.get((split_type as usize).wrapping_sub(1)).filter(|&&it| it != "HOST")?;
    let reason = format!("Keel tells only hosts apart, and so lacks OMPI_COMM_TYPE_{name}");
    Some(refuse(c"MPI_Comm_split_type", &CString::new(reason).ok()?, Some(comm)))
}

extern "C-unwind" fn affinity() -> i32 {
    refuse(c"OMPI_Affinity_str", LACKING, None)
}

extern "C-unwind" fn session_set_info() -> i32 {
    refuse(c"MPI_Session_set_info", LACKING, None)
}

aliases!(affinity: OMPI_Affinity_str);
aliases!(session_set_info: MPI_Session_set_info PMPI_Session_set_info);
