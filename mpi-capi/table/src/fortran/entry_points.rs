//! Makes the Rust source of Fortran's entry points.
//!
//! Each turns its arguments into C's and calls the C function through its exported symbol, so that
//! a tool which wraps C's sees Fortran's calls too. `mpi_send_` calls `MPI_Send`, and `pmpi_send_`
//! calls `PMPI_Send`, so a tool which wraps both sees each call once.

use super::{Procedure, procedures};
use crate::exports::{body, raw_type};
use crate::kind::{Binding, Direction, Parameter};

/// For mpi-capi's `abi/exports.rs`.
pub fn rust_fortran() -> String {
    let mut source = String::new();
    for procedure in procedures() {
        if procedure.is_in_f08() && procedure.takes("buffer") {
            source += &signature(&procedure);
        }
        source += &(entry_points(&procedure, "") + &entry_points(&procedure, "P"));
    }
    source
}

fn entry_points(procedure: &Procedure, prefix: &str) -> String {
    let body = format!("fortran_{prefix}{}", procedure.function.symbol(procedure.binding));
    let mut source = function(procedure, prefix, &body, false);
    let name = format!("{prefix}{}", procedure.name).to_lowercase();
    if !procedure.is_large {
        let with_pointer = procedure.takes("pointer").then(|| format!("{name}_cptr_"));
        let names = spellings(&name).into_iter().chain(with_pointer).collect::<Vec<_>>();
        source += &format!("aliases!({body}: {});\n", names.join(" "));
    }
    if !procedure.is_in_f08() {
        return source;
    }
    let mut target = body;
    if procedure.takes("cpointer")
        || procedure.takes("level")
        || procedure.has_count_of_either_width()
    {
        target += "_f08";
        source += &function(procedure, prefix, &target, true);
    }
    if procedure.takes("buffer") {
        source += &with_descriptors(procedure, &format!("{target}_ts"), &target);
        target += "_ts";
    }
    source + &format!("aliases!({target}: {});\n", f08_symbols(procedure, prefix).join(" "))
}

/// The symbols that compilers make of a procedure's name, from gfortran's usual one.
pub(crate) fn spellings(name: &str) -> [String; 4] {
    [format!("{name}_"), format!("{name}__"), name.to_owned(), name.to_uppercase()]
}

fn f08_symbols(procedure: &Procedure, prefix: &str) -> Vec<String> {
    let standard = format!("{}_", procedure.f08_name()).to_lowercase();
    let mut of_mpich = vec![standard.clone()];
    if procedure.is_large {
        // Before MPICH 4.2.
        of_mpich
            .push(format!("{}_{}_large_", procedure.name, procedure.f08_suffix()).to_lowercase());
    }
    if procedure.takes("F08Status") {
        let name = format!("{prefix}{}", procedure.name).to_lowercase();
        return vec![prefix.to_lowercase() + &standard, format!("__mpi_f08_types_MOD_{name}")];
    }
    if prefix.is_empty() {
        return of_mpich;
    }
    let profiled = of_mpich.iter().map(|name| name.replacen("mpi", "pmpir", 1));
    profiled.chain([format!("p{standard}")]).collect()
}

/// C's function would take these for pointers and addresses of its own language, so they go
/// straight to the implementation. No tool sees them under MPICH either, or not as they were made.
fn bypasses_c(procedure: &Procedure) -> bool {
    ["word", "oldword", "oldaint"].iter().any(|kind| procedure.takes(kind))
}

/// The names and types of the arguments, as gfortran passes them.
pub(crate) fn passed(procedure: &Procedure, f08: bool) -> Vec<(String, String)> {
    let raw = |parameter: &Parameter| match raw_type(parameter, Binding::Fortran) {
        _ if parameter.widens() && procedure.binding == Binding::Large => "*mut i64".to_owned(),
        raw => raw,
    };
    let mut passed: Vec<_> = procedure.parameters().map(|it| (it.name.into(), raw(it))).collect();
    passed.extend(procedure.has_ierror(f08).then(|| ("ierror".into(), "*mut i32".into())));
    let strings = procedure.parameters().filter(|parameter| parameter.is_text());
    passed.extend(strings.map(|it| (format!("{}_length", it.name), "usize".into())));
    passed
}

fn function(procedure: &Procedure, prefix: &str, name: &str, f08: bool) -> String {
    let list: String = passed(procedure, f08).iter().map(|(a, b)| format!("{a}: {b}, ")).collect();
    let value = match bypasses_c(procedure) {
        true => body(&procedure.function, Binding::Fortran),
        false => forward(procedure, prefix, f08),
    };
    let (returned, value) = match procedure.function.returns {
        Some("double") => ("f64", value),
        Some(_) => ("i64", value),
        None if procedure.has_ierror(f08) => ("()", format!("fortran::finish(ierror, {value})")),
        None => ("i32", value),
    };
    format!(
        "unsafe extern \"C-unwind\" fn {name}({list}) -> {returned} {{ unsafe {{ {value} }} }}\n"
    )
}

/// The statements that come before and after the call of the C function.
#[derive(Default)]
struct Around {
    before: String,
    after: String,
}

fn forward(procedure: &Procedure, prefix: &str, f08: bool) -> String {
    let mut around = Around::default();
    let all = &procedure.function.parameters;
    let arguments: Vec<_> =
        (0..all.len()).map(|at| c_argument(procedure, &all[at..], f08, &mut around)).collect();
    // The compiler must not see which function it is, or it would inline Keel's own.
    format!(
        "{{ {} let code = black_box({prefix}{} as unsafe extern \"C-unwind\" fn({}) -> _)({}); {} code }}",
        around.before,
        procedure.function.symbol(procedure.binding),
        "_, ".repeat(arguments.len()),
        arguments.join(", "),
        around.after
    )
}

/// What C is given for the first of `parameters`.
fn c_argument(of: &Procedure, parameters: &[Parameter], f08: bool, around: &mut Around) -> String {
    let parameter = &parameters[0];
    let Parameter { name, kind, direction, is_array } = *parameter;
    let mut through_copy = |initial: &str, stored: &str| {
        around.before += &format!("let mut {name}_in_c = {initial};");
        around.after += &stored.replace('@', &format!("{name}_in_c"));
        format!("&raw mut {name}_in_c")
    };
    let is_before_string = parameters.get(1).is_some_and(|next| next.kind == "string");
    match (kind, direction) {
        ("envc", _) => "0".to_owned(),
        _ if parameter.is_command_line() => "null_mut()".to_owned(),
        ("buffer", _) if of.name.to_lowercase().contains("buffer") => {
            format!("fortran::attached({name})")
        }
        ("buffer" | "weights", _) => format!("fortran::{kind}({name})"),
        ("logical", _) => format!("{name}.cast::<u8>()"),
        ("bigcount", _) if !f08 && of.has_count_of_either_width() => {
            format!("i64::from(*{name}.cast::<i32>())")
        }
        ("Status", _) => format!("fortran::status({name})"),
        ("int", Direction::Out) if name == "array_of_errcodes" => {
            format!("fortran::errcodes({name})")
        }
        ("commands" | "arguments" | "argumentlists", _) => {
            let count = if kind == "arguments" { "" } else { ", *count" };
            format!(
                "fortran::at_root(*root, *comm, || fortran::{kind}({name}, {name}_length{count})).as_mut_ptr()"
            )
        }
        ("string" | "rootstring", Direction::In) => {
            format!("fortran::terminated({}).as_mut_ptr()", crate::exports::fortran_text(name))
        }
        ("string", _) => {
            through_copy("fortran::room()", &format!("fortran::pad(&@, {name}, {name}_length);"));
            if of.parameters().any(|it| it.name == "resultlen") {
                around.after += &format!("*resultlen = (*resultlen).min({name}_length as i32);");
            }
            format!("{name}_in_c.as_mut_ptr()")
        }
        ("int", Direction::InOut) if is_before_string => through_copy(
            &format!("fortran::with_terminator(*{name})"),
            &format!("*{name} = fortran::without_terminator(@);"),
        ),
        ("cpointer", _) if f08 => {
            through_copy("0usize", &format!("*{name} = fortran::detached(@);"))
        }
        // `mpif.h` and `mpi` have no use for it.
        ("cpointer", _) => through_copy("0usize", ""),
        ("File", Direction::In) => format!("FilePointer::from(*{name})"),
        ("File", _) => {
            through_copy(&format!("FilePointer::from(*{name})"), &format!("*{name} = @.into();"))
        }
        ("index", _) => {
            // A call that fails may store nothing.
            let (unset, len) = if is_array { ("outcount", "*outcount") } else { (name, "1") };
            around.before += &format!("*{unset} = MPI_UNDEFINED;");
            around.after += &format!("fortran::count_from_one({name}, {len});");
            name.to_owned()
        }
        _ if parameter.is_callback() => name.to_owned(),
        _ if raw_type(parameter, of.binding).starts_with('*') => name.to_owned(),
        _ => format!("*{name}"),
    }
}

fn with_descriptors(procedure: &Procedure, name: &str, body: &str) -> String {
    let names: Vec<_> = passed(procedure, true).into_iter().map(|(name, _)| name).collect();
    format!(
        "unsafe extern \"C-unwind\" fn {name}({}: Argument) {{ unsafe {{ \
         sections::call(&{}_SIGNATURE, {body} as _, &mut [{}]) }} }}\n",
        names.join(": Argument, "),
        procedure.f08_name().to_uppercase(),
        names.join(", ")
    )
}

/// What mpi-capi's `sections` needs to know of a call.
fn signature(procedure: &Procedure) -> String {
    let all: Vec<_> = procedure.parameters().collect();
    let buffers = (0..all.len()).filter(|&at| all[at].kind == "buffer");
    let buffers = buffers.map(|at| format!("({at}, Use::{}), ", section_use(procedure, &all, at)));
    let is_owner = |it: &&Parameter| matches!(it.kind, "Comm" | "Win" | "File") && it.is_input();
    let owner = all.iter().position(is_owner).map_or("None".to_owned(), |at| {
        format!("Some(({at}, sections::{}))", all[at].kind.to_lowercase())
    });
    format!(
        "static {}_SIGNATURE: Signature = Signature {{ name: {:?}, buffers: &[{}], owner: {owner}, \
         request: {:?}, ierror: {} }};\n",
        procedure.f08_name().to_uppercase(),
        procedure.name,
        buffers.collect::<String>(),
        procedure.request(),
        all.len()
    )
}

fn section_use(procedure: &Procedure, all: &[&Parameter], at: usize) -> String {
    let kinds: Vec<_> = all.iter().map(|parameter| parameter.kind).collect();
    let is_wide = |count: usize| all[count].is_wide(procedure.binding) == Some(true);
    let staged = format!("Staged {{ is_output: {} }}", !all[at].is_input());
    let shares_datatype = at > 0 && kinds[at - 1] == "buffer";
    match kinds[at + 1..] {
        _ if procedure.function.form.is_some() => staged,
        [_, "Datatype", ..] if kinds[at + 1] != "buffer" && !shares_datatype => {
            format!("Typed {{ is_wide: {} }}", is_wide(at + 1))
        }
        ["int", _, "Datatype", ..] => format!("Partitioned {{ is_wide: {} }}", is_wide(at + 2)),
        _ if !procedure.keeps_buffer() => staged,
        [_, ..] if all[at + 1].name == "size" => "Refused".to_owned(),
        _ => "First".to_owned(),
    }
}
