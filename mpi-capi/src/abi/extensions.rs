//! What MPICH exports beyond the standard. Libraries such as PETSc bind these names as they load,
//! whether or not they call them. No header declares them, so a program that is built with Keel
//! does without. Rule 1 covers their pointers.

use super::fortran::finish;
use super::{CommHandle, ErrhandlerHandle, MPI_SUCCESS, RequestHandle, STATUS_IGNORE};
use crate::error::{Failure, Result, Scope, codes, raise};
use crate::status::Statuses;
use mpi_core::ErrorClass;
use std::cell::Cell;

/// `MPI::ERRORS_THROW_EXCEPTIONS`. C's calls return the error, and `mpi-capi/cxx` throws it.
pub const ERRORS_THROW_EXCEPTIONS: ErrhandlerHandle = ErrhandlerHandle(0x5400_0002);

/// Exports `$function` under each name, as a jump.
macro_rules! export {
    ($function:ident: $($name:expr),*) => {$(const _: () = {
        #[unsafe(naked)]
        #[unsafe(export_name = $name)]
        unsafe extern "C-unwind" fn alias() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("jmp {}", sym $function);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("b {}", sym $function);
        }
    };)*};
}

/// Exports a pair of functions under all of an extension's names in C and in Fortran.
macro_rules! export_pair {
    ($c:ident $name:literal, $fortran:ident $lower:literal) => {
        export!($c: concat!("MPIX_", $name), concat!("PMPIX_", $name));
        export!($fortran: concat!("mpix_", $lower, "_"), concat!("pmpix_", $lower, "_"));
        export!($fortran: concat!("mpix_", $lower, "_f08_"), concat!("mpix_", $lower, "_f08ts_"));
    };
}

#[cold]
fn refuse(name: &str, scope: Scope) -> i32 {
    let message = "this is an extension of MPICH's, which Keel does not have";
    raise(name, Failure::new(ErrorClass::UnsupportedOperation, message.into()), scope)
}

/// Each row has a `_` for each argument, but for the communicator whose handler hears of the error.
macro_rules! not_built {
    ($($name:literal $lower:literal [$($before:tt)*] $($comm:ident [$($after:tt)*])?;)*) => {$(
        const _: () = {
            extern "C-unwind" fn c($($before: usize,)* $($comm: CommHandle)?) -> i32 {
                refuse(concat!("MPIX_", $name), [$(Scope::Comm($comm),)? Scope::Process][0])
            }
            unsafe extern "C-unwind" fn fortran(
                $($before: usize,)* $($comm: &CommHandle, $($after: usize,)*)? ierror: *mut i32,
            ) {
                let scope = [$(Scope::Comm(*$comm),)? Scope::Process][0];
                // SAFETY: rule 1.
                unsafe { finish(ierror, refuse(concat!("MPIX_", $name), scope)) }
            }
            export_pair!(c $name, fortran $lower);
        };
    )*};
}

not_built! {
    "Allreduce_enqueue" "allreduce_enqueue" [_ _ _ _ _] comm [];
    "Allreduce_enqueue_c" "allreduce_enqueue_c" [_ _ _ _ _] comm [];
    "Comm_agree" "comm_agree" [] comm [_];
    "Comm_failure_ack" "comm_failure_ack" [] comm [];
    "Comm_failure_get_acked" "comm_failure_get_acked" [] comm [_];
    "Comm_get_failed" "comm_get_failed" [] comm [_];
    "Comm_get_stream" "comm_get_stream" [] comm [_ _];
    "Comm_revoke" "comm_revoke" [] comm [];
    "Comm_shrink" "comm_shrink" [] comm [_];
    "Info_set_hex" "info_set_hex" [_ _ _ _];
    "Irecv_enqueue" "irecv_enqueue" [_ _ _ _ _] comm [_];
    "Irecv_enqueue_c" "irecv_enqueue_c" [_ _ _ _ _] comm [_];
    "Isend_enqueue" "isend_enqueue" [_ _ _ _ _] comm [_];
    "Isend_enqueue_c" "isend_enqueue_c" [_ _ _ _ _] comm [_];
    "Recv_enqueue" "recv_enqueue" [_ _ _ _ _] comm [_];
    "Recv_enqueue_c" "recv_enqueue_c" [_ _ _ _ _] comm [_];
    "Send_enqueue" "send_enqueue" [_ _ _ _ _] comm [];
    "Send_enqueue_c" "send_enqueue_c" [_ _ _ _ _] comm [];
    "Start_progress_thread" "start_progress_thread" [_];
    "Stop_progress_thread" "stop_progress_thread" [_];
    "Stream_comm_create" "stream_comm_create" [] comm [_ _];
    "Stream_comm_create_multiplex" "stream_comm_create_multiplex" [] comm [_ _ _];
    "Stream_create" "stream_create" [_ _];
    "Stream_free" "stream_free" [_];
    "Stream_irecv" "stream_irecv" [_ _ _ _ _] comm [_ _ _];
    "Stream_irecv_c" "stream_irecv_c" [_ _ _ _ _] comm [_ _ _];
    "Stream_isend" "stream_isend" [_ _ _ _ _] comm [_ _ _];
    "Stream_isend_c" "stream_isend_c" [_ _ _ _ _] comm [_ _ _];
    "Stream_progress" "stream_progress" [_];
    "Stream_recv" "stream_recv" [_ _ _ _ _] comm [_ _ _];
    "Stream_recv_c" "stream_recv_c" [_ _ _ _ _] comm [_ _ _];
    "Stream_send" "stream_send" [_ _ _ _ _] comm [_ _];
    "Stream_send_c" "stream_send_c" [_ _ _ _ _] comm [_ _];
    "Threadcomm_finish" "threadcomm_finish" [] comm [];
    "Threadcomm_free" "threadcomm_free" [_];
    "Threadcomm_init" "threadcomm_init" [] comm [_ _];
    "Threadcomm_start" "threadcomm_start" [] comm [];
    "Wait_enqueue" "wait_enqueue" [_ _];
    "Waitall_enqueue" "waitall_enqueue" [_ _ _];
}

macro_rules! not_built_in_c {
    ($($name:ident $(& $profiled:literal)?)*) => {$(const _: () = {
        extern "C-unwind" fn c() -> i32 {
            refuse(stringify!($name), Scope::Process)
        }
        export!(c: stringify!($name) $(, concat!($profiled, stringify!($name)))?);
    };)*};
}

not_built_in_c! {
    MPIX_Async_spawn & "P" MPIX_Async_start & "P" MPIX_Op_create_x & "P"
    MPIX_Comm_create_errhandler_x & "P" MPIX_File_create_errhandler_x & "P"
    MPIX_Session_create_errhandler_x & "P" MPIX_Win_create_errhandler_x & "P"
    MPIX_Grequest_class_allocate & "P" MPIX_Grequest_class_create & "P" MPIX_Grequest_start & "P"
    MPIX_Type_iov & "P" MPIX_Type_iov_len & "P"
}

// MPICH's own Fortran and C++ libraries need these to load, where another launcher lets them in.
not_built_in_c! {
    MPII_Comm_get_attr MPII_Comm_set_attr MPII_Type_get_attr MPII_Type_set_attr MPII_Win_get_attr
    MPII_Win_set_attr MPII_Errhandler_set_cxx MPII_Grequest_set_lang_f77 MPII_Keyval_set_proxy
    MPII_Op_set_cxx MPIR_Err_create_code MPIR_Err_return_comm
}
#[unsafe(export_name = "MPIR_fortran_false")]
static FORTRAN_FALSE: i32 = 0;
#[unsafe(export_name = "MPIR_fortran_true")]
static FORTRAN_TRUE: i32 = 1;

/// It has no code to return, so the handler alone hears.
extern "C-unwind" fn async_get_state() -> *mut u8 {
    refuse("MPIX_Async_get_state", Scope::Process);
    std::ptr::null_mut()
}
export!(async_get_state: "MPIX_Async_get_state", "PMPIX_Async_get_state");

fn code_of(name: &str, result: Result) -> i32 {
    result.map_or_else(|failure| raise(name, failure, Scope::Process), |()| MPI_SUCCESS)
}

/// What MPI 4.1 calls `MPI_Remove_error_class` and so on.
macro_rules! renamed {
    ($($name:literal $lower:literal $function:ident;)*) => {$(const _: () = {
        extern "C-unwind" fn c(code: i32) -> i32 {
            code_of(concat!("MPIX_", $name), codes::$function(code))
        }
        unsafe extern "C-unwind" fn fortran(code: &i32, ierror: *mut i32) {
            // SAFETY: rule 1.
            unsafe { finish(ierror, c(*code)) }
        }
        export_pair!(c $name, fortran $lower);
        export!(fortran: concat!("mpi_", $lower, "_f08_"));
    };)*};
}

renamed! {
    "Delete_error_class" "delete_error_class" remove_error_class;
    "Delete_error_code" "delete_error_code" remove_error_code;
    "Delete_error_string" "delete_error_string" remove_error_string;
}

/// Keel has no GPU support and no communicator of threads, which is an answer and not an error.
extern "C" fn answer_no(_: i32, flag: &mut i32) -> i32 {
    *flag = 0;
    MPI_SUCCESS
}
unsafe extern "C" fn answer_no_in_fortran(_: usize, flag: &mut i32, ierror: *mut i32) {
    // SAFETY: rule 1.
    unsafe { finish(ierror, answer_no(0, flag)) }
}
export_pair!(answer_no "GPU_query_support", answer_no_in_fortran "gpu_query_support");
export_pair!(answer_no "Comm_test_threadcomm", answer_no_in_fortran "comm_test_threadcomm");

extern "C" fn no() -> i32 {
    0
}
extern "C" fn no_in_fortran(answer: &mut i32) {
    *answer = 0;
}
export_pair!(no "Query_cuda_support", no_in_fortran "query_cuda_support");
export_pair!(no "Query_hip_support", no_in_fortran "query_hip_support");
export_pair!(no "Query_ze_support", no_in_fortran "query_ze_support");

extern "C-unwind" fn is_complete(request: RequestHandle) -> i32 {
    const NAME: &str = "MPIX_Request_is_complete";
    let flag = Cell::new(0);
    if crate::state::is_running() {
        // SAFETY: it names no memory.
        let ignored = unsafe { Statuses::new(STATUS_IGNORE) };
        code_of(NAME, crate::request::inspection::request_get_status(request, &flag, ignored));
    } else {
        crate::error::not_running(NAME);
    }
    flag.get()
}
extern "C-unwind" fn is_complete_in_fortran(request: &RequestHandle) -> i32 {
    is_complete(*request)
}
export_pair!(is_complete "Request_is_complete", is_complete_in_fortran "request_is_complete");
