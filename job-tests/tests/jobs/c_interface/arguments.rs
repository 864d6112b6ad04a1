//! Every call checks its arguments. A program is made from `mpi.h` that calls each function once
//! for each of its handles, counts and results, with that one wrong and the rest right.

use std::fmt::Write;
use std::fs;

use job_tests::{compile_with, prefix, repository, scratch, tool};

use super::{job, passes, source};

/// `MPI_Abort` ends the job whatever it is given, no inter-communicator can be made with one
/// rank, a status may hold any value, and the others take the command line.
const LEFT_OUT: [&str; 8] = [
    "MPI_Abort",
    "MPI_Intercomm_create",
    "MPI_Intercomm_create_from_groups",
    "MPI_Status_set_source",
    "MPI_Status_set_tag",
    "MPI_Init",
    "MPI_Init_thread",
    "MPI_Info_create_env",
];

/// A kind of handle, a right one, and the class for a wrong one.
const HANDLES: [(&str, &str, &str); 11] = [
    ("MPI_Comm", "comm", "COMM"),
    ("MPI_Datatype", "MPI_INT", "TYPE"),
    ("MPI_Errhandler", "MPI_ERRORS_RETURN", "ERRHANDLER"),
    ("MPI_File", "file", "FILE"),
    ("MPI_Group", "group", "GROUP"),
    ("MPI_Info", "info", "INFO"),
    ("MPI_Message", "MPI_MESSAGE_NO_PROC", "REQUEST"),
    ("MPI_Op", "MPI_SUM", "OP"),
    ("MPI_Request", "MPI_REQUEST_NULL", "REQUEST"),
    ("MPI_Session", "session", "SESSION"),
    ("MPI_Win", "window", "WIN"),
];

struct Parameter<'a> {
    kind: &'a str,
    name: &'a str,
    is_pointer: bool,
    is_array: bool,
}

impl<'a> Parameter<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (kind, name) = text.trim_start_matches("const ").split_once(' ')?;
        let (is_pointer, is_array) = (name.starts_with('*'), name.ends_with(']'));
        Some(Self { kind, name: name.trim_matches(['*', '[', ']', '3']), is_pointer, is_array })
    }

    fn handle(&self) -> Option<(&'static str, &'static str)> {
        HANDLES.iter().find(|it| it.0 == self.kind).map(|&(_, right, class)| (right, class))
    }

    fn right(&self) -> String {
        let Self { kind, name, .. } = self;
        match (self.handle(), *kind) {
            (Some((right, _)), _) if self.is_pointer || self.is_array => {
                format!("({kind}[]){{{right}, {right}}}")
            }
            (Some((right, _)), _) => right.to_owned(),
            (_, "char") if name.ends_with("argv") => "NULL".to_owned(),
            (_, "char") if *name == "array_of_commands" => "(char *[]){\"k\"}".to_owned(),
            (_, "char") if *name == "datarep" => "\"external32\"".to_owned(),
            (_, "char") => "(char[MPI_MAX_LIBRARY_VERSION_STRING]){'k'}".to_owned(),
            _ if self.is_array && (name.contains("counts") || name.contains("sizes")) => {
                format!("({kind}[]){{1, 1}}")
            }
            _ if *name == "array_of_distribs" => "(int[]){MPI_DISTRIBUTE_BLOCK}".to_owned(),
            _ if matches!(*name, "array_of_dargs" | "buflen" | "pset_len") => {
                "(int[]){1}".to_owned()
            }
            _ if self.is_pointer || self.is_array => "(void *)(long[64]){0}".to_owned(),
            _ if *name == "order" => "MPI_ORDER_C".to_owned(),
            _ if *name == "split_type" => "MPI_COMM_TYPE_SHARED".to_owned(),
            _ if *name == "lock_type" => "MPI_LOCK_SHARED".to_owned(),
            _ if name.ends_with("size")
                || name.ends_with("count")
                || matches!(*name, "disp_unit" | "maxprocs" | "ndims" | "partitions") =>
            {
                "1".to_owned()
            }
            _ => "0".to_owned(),
        }
    }

    /// A wrong value, and the class that it must get.
    fn wrong(&self) -> Option<(&'static str, &'static str)> {
        let is_value = !self.is_pointer && !self.is_array;
        let is_result =
            self.is_pointer && !self.name.contains("weights") && !self.name.ends_with("argv");
        match (self.handle(), self.name) {
            (Some((_, class)), _) if is_value => Some(("12345", class)),
            (_, "dest" | "source" | "target_rank") if is_value => Some(("7", "RANK")),
            (_, "root") => Some(("7", "ROOT")),
            (_, "tag" | "sendtag" | "recvtag") if is_value => Some(("-7", "TAG")),
            (_, name) if is_value && name.ends_with("count") => Some(("-1", "COUNT")),
            _ if is_result && self.kind != "void" && !self.kind.contains("function") => {
                Some(("NULL", "ARG"))
            }
            _ => None,
        }
    }
}

/// The wrong calls of the function that `line` declares, if it declares one.
fn wrong_calls(line: &str) -> Option<String> {
    let (name, list) = line.strip_prefix("int ")?.strip_suffix(");")?.split_once('(')?;
    // A conversion checks nothing, and the tools interface has errors of its own.
    let is_apart = name.ends_with("_toint") || name.starts_with("MPI_T_");
    if !name.starts_with("MPI_") || is_apart || LEFT_OUT.contains(&name) {
        return None;
    }
    let parameters: Vec<_> = list.split(", ").filter_map(Parameter::parse).collect();
    let mut calls = String::new();
    for (at, parameter) in parameters.iter().enumerate() {
        let Some((wrong, class)) = parameter.wrong() else { continue };
        let mut arguments: Vec<_> = parameters.iter().map(Parameter::right).collect();
        arguments[at] = match parameter.is_pointer {
            true => wrong.to_owned(),
            false => format!("({}){wrong}", parameter.kind),
        };
        writeln!(calls, "REFUSES(MPI_ERR_{class}, {name}({}));", arguments.join(", ")).unwrap();
    }
    Some(calls)
}

#[test]
fn every_call_refuses_a_wrong_handle_count_rank_tag_or_result() {
    refuses_each_wrong_call("mpi.h", "mpicc");
}

#[test]
fn a_layer_passes_every_wrong_argument_on_to_be_refused() {
    refuses_each_wrong_call("mpi_abi.h", "mpicc_abi");
}

fn refuses_each_wrong_call(header: &str, compiler: &str) {
    let text = fs::read_to_string(prefix().join("include").join(header)).unwrap();
    // In the standard ABI a null status is `MPI_STATUS_IGNORE`, and so is not wrong.
    let text = if header == "mpi.h" { text } else { text.replace("MPI_Status *", "void *") };
    let calls: String = text.lines().filter_map(wrong_calls).collect();
    assert!(calls.lines().count() > 1500, "{calls}");
    let folder = scratch();
    fs::write(folder.path().join("wrong_calls.h"), calls).unwrap();
    let flags = ["-O0", "-w", &format!("-I{}", folder.path().display())];
    let program = compile_with(tool(compiler), repository().join(source("every_call.c")), &flags);
    passes(&mut job(1, "shm", &program));
}
