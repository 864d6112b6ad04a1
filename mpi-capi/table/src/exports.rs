//! Makes the Rust source of the exported symbols, which mpi-capi includes.
//!
//! Each entry point refuses null results, wraps its raw arguments in the types of mpi-capi's
//! `argument` module, calls the one implementation, and hands any error to the right handler.

use crate::c_header::CONVERTED;
use crate::function::Form;
use crate::kind::{Binding, Direction, Parameter};
use crate::{Constant, Function, constants, functions};

/// The Rust type of a value of a kind that is an `int` in C.
fn rust_type(kind: &str) -> String {
    match CONVERTED.iter().find(|(_, handle)| *handle == kind) {
        Some((name, _)) => format!("{name}Handle"),
        None if matches!(kind, "key" | "keyval") => "KeyHandle".to_owned(),
        None if kind == "File" => "FileHandle".to_owned(),
        None if crate::tools::is_handle(kind) => "ToolHandle".to_owned(),
        None => "i32".to_owned(),
    }
}

/// Every constant as Rust, the names of datatypes and error classes, and each class's code.
pub fn rust_constants() -> String {
    let all = constants();
    let definition = |&Constant { name, value, kind, .. }: &Constant| match &*rust_type(kind) {
        "i32" => format!("pub const MPI_{name}: i32 = {value};\n"),
        handle => format!("pub const MPI_{name}: {handle} = {handle}({value});\n"),
    };
    let names = |section: &str| -> String {
        let members = all.iter().filter(|constant| constant.section == section);
        members.map(|c| format!("(MPI_{0}, \"MPI_{0}\"), ", c.name)).collect()
    };
    let arm = |c: &Constant| Some(format!("ErrorClass::{} => MPI_{}, ", c.variant?, c.name));
    format!(
        "{}pub(super) const DATATYPE_NAMES: &[(TypeHandle, &str)] = &[{}];\n\
         pub const CLASS_NAMES: &[(i32, &str)] = &[{}];\n\
         pub fn class_code(class: ErrorClass) -> i32 {{ match class {{ {} }} }}\n",
        all.iter().map(definition).collect::<String>(),
        names("Datatypes"),
        names("Error classes"),
        all.iter().filter_map(arm).collect::<String>(),
    )
}

/// The entry points of C.
pub fn rust_exports() -> String {
    let mut source = String::new();
    for function in functions() {
        for binding in function.bindings() {
            source += &entry_points(&function, binding);
        }
    }
    source + &conversions("MPI") + &conversions("PMPI")
}

/// Binaries built for MPICH 5 call these as functions.
fn conversions(prefix: &str) -> String {
    let export = |name: &str, rest: &str| {
        format!("#[unsafe(no_mangle)]\nextern \"C\" fn {prefix}_{name}{rest}\n")
    };
    let integers = CONVERTED.iter().flat_map(|(name, _)| {
        ["c2f", "f2c", "toint", "fromint"]
            .map(|way| export(name, &format!("_{way}(it: i32) -> i32 {{ it }}")))
    });
    integers.collect()
}

/// The profiling name has the body, and the `MPI_` name jumps to it, so a tool can replace either.
fn entry_points(function: &Function, binding: Binding) -> String {
    let body = body(function, binding);
    let value = match function.returns {
        Some("double") => "f64",
        Some(_) => "i64",
        None => "i32",
    };
    let parameters = function.parameters.iter();
    let names = parameters.clone().map(|it| it.name).collect::<Vec<_>>().join(", ");
    let list: String =
        parameters.map(|it| format!("{}: {}, ", it.name, raw_type(it, binding))).collect();
    let name = function.symbol(binding);
    format!(
        "#[unsafe(no_mangle)]\n#[inline(never)]\n\
         unsafe extern \"C-unwind\" fn P{name}({list}) -> {value} {{ unsafe {{ {body} }} }}\n\
         #[unsafe(no_mangle)]\n\
         unsafe extern \"C-unwind\" fn {name}({list}) -> {value} {{ unsafe {{ P{name}({names}) }} }}\n"
    )
}

pub(crate) fn body(function: &Function, binding: Binding) -> String {
    let name = match binding {
        Binding::Large => format!("{:?}", function.symbol(binding)),
        _ => format!("{:?}", function.name),
    };
    if function.is("tool") {
        return crate::tools::body(function);
    }
    let scope = scope(function, binding);
    let taken = || function.parameters.iter().filter(|parameter| !parameter.is_command_line());
    let mut arguments: Vec<_> = taken().map(|parameter| argument(parameter, binding)).collect();
    if function.is("grouped") {
        let kinds: Vec<_> = taken().map(|parameter| parameter.kind).collect();
        for at in (0..kinds.len()).rev() {
            let (group, len) = match kinds[at..] {
                ["buffer", _, "Datatype", ..] => ("Data", 3),
                ["buffer", _, _, "Datatype", ..] => ("Blocks", 4),
                _ => continue,
            };
            let members = arguments[at..at + len].join(", ");
            arguments.splice(at..at + len, [format!("{group}({members})")]);
        }
    }
    if let Some(form) = function.form {
        let (variant, added) = match form {
            Form::Blocking => ("Blocking", 0),
            Form::Immediate => ("Immediate", 1),
            Form::Persistent => ("Persistent", 2),
        };
        let added = arguments.split_off(arguments.len() - added).join(", ");
        arguments.insert(0, format!("crate::collective::Form::{variant}({name}, {added})"));
    }
    if function.is("r-form") {
        let request = arguments.pop_if(|_| taken().any(|parameter| parameter.kind == "Request"));
        arguments.push(request.map_or("None".to_owned(), |request| format!("Some({request})")));
    }
    arguments.splice(..0, function.first_argument.map(str::to_owned));
    if function.is("tells-width") {
        let width = if binding == Binding::Large { "Width::Wide" } else { "Width::Narrow" };
        arguments.insert(0, width.to_owned());
    }
    if function.is("tells-name") {
        arguments.insert(0, name.clone());
    }
    let Function { module, implementation, .. } = function;
    let call = format!("crate::{module}::{implementation}({})", arguments.join(", "));
    if function.returns.is_some() {
        return call;
    }
    let mut checks = String::new();
    if !function.is("anytime") {
        checks +=
            &format!("if !admits({name}, || {scope}) {{ break 'code not_running({name}) }}\n");
    }
    for parameter in taken().filter(|_| binding != Binding::Fortran) {
        let (argument, lowest) = (parameter.name, lowest_address(parameter));
        if lowest > 0 {
            checks += &format!(
                "if {argument}.addr() < {lowest} {{ break 'code missing({name}, {argument:?}, {scope}) }}\n"
            );
        }
    }
    format!(
        "'code: {{ {checks} let scope = {scope};\n\
         match {call} {{ Ok(()) => 0, Err(failure) => raise({name}, failure, scope) }} }}"
    )
}

/// The object whose error handler hears of a failure.
fn scope(function: &Function, binding: Binding) -> String {
    // A call on files that has none falls to `MPI_FILE_NULL` (MPI 5.0, section 15.7).
    match function.parameters.iter().find(|parameter| parameter.kind == "File") {
        Some(Parameter { name, direction: Direction::In, .. }) if binding != Binding::Fortran => {
            return format!("Scope::File({name}.into())");
        }
        Some(Parameter { name, direction: Direction::In | Direction::InOut, .. }) => {
            return format!("Scope::File({name}.as_ref().map_or(Handle::NULL, |&it| it.into()))");
        }
        _ if function.module.starts_with("file::") => return "Scope::File(Handle::NULL)".into(),
        _ => {}
    }
    let owner = function.parameters.iter().find(|parameter| {
        matches!(parameter.kind, "Comm" | "Win" | "Session")
            && parameter.direction != Direction::Out
    });
    match owner {
        Some(Parameter { kind, name, direction: Direction::In, .. })
            if binding != Binding::Fortran =>
        {
            format!("Scope::{kind}({name})")
        }
        Some(Parameter { kind, name, .. }) => {
            format!("Scope::{kind}({name}.as_ref().copied().unwrap_or(Handle::NULL))")
        }
        // A call that makes an object from none is given the object's handler.
        None if function.parameters.iter().any(|it| it.kind == "Errhandler" && it.is_input()) => {
            "Scope::Given(errhandler)".to_owned()
        }
        None => "Scope::Process".to_owned(),
    }
}

/// Addresses below this are refused: null, and `MPI_STATUS_IGNORE` where a status is needed.
fn lowest_address(parameter: &Parameter) -> usize {
    match parameter.kind {
        _ if parameter.is_array => 0,
        "buffer" | "weights" => 0,
        "Status" if parameter.direction != Direction::Out => 2,
        "string" if !parameter.is_input() => 0,
        "string" | "FortranStatus" | "F08Status" => 1,
        _ => usize::from(!parameter.is_input()),
    }
}

pub(crate) fn raw_type(parameter: &Parameter, binding: Binding) -> String {
    let wide = parameter.is_wide(binding) == Some(true);
    let by_value = parameter.is_input() && !parameter.is_array && binding != Binding::Fortran;
    let value = match parameter.kind {
        "File" if binding != Binding::Fortran => "FilePointer".to_owned(),
        _ if wide => "i64".to_owned(),
        kind => rust_type(kind),
    };
    match parameter.kind {
        _ if parameter.is_callback() => "Callback",
        _ if parameter.is_roots_text() => "*mut u8",
        "buffer" | "string" | "word" | "oldword" | "argc" | "argv" | "envv" => "*mut u8",
        "pointer" | "cpointer" => "*mut usize",
        "Status" | "FortranStatus" | "F08Status" => "*mut RawStatus",
        "weights" | "ranges" => "*mut i32",
        _ if by_value => return value,
        _ => return format!("*mut {value}"),
    }
    .to_owned()
}

/// The bytes of a string that Fortran passes. Names keep the blanks at their start.
pub(crate) fn fortran_text(name: &str) -> String {
    let text = format!("fortran::text({name}, {name}_length)");
    let is_name = name.ends_with("_name") || name == "string";
    if is_name { text } else { format!("fortran::stripped({text})") }
}

/// The expression that the implementation receives.
fn argument(parameter: &Parameter, binding: Binding) -> String {
    let Parameter { name, kind, is_array, direction } = *parameter;
    let fortran = binding == Binding::Fortran;
    let input = parameter.is_input();
    let width = parameter.is_wide(binding).map(|wide| if wide { "Wide" } else { "Narrow" });
    let value = if fortran { format!("*{name}") } else { name.to_owned() };
    let word = match (fortran, kind) {
        (false, _) => "Language::C",
        (true, "word") => "Language::Fortran",
        (true, _) => "Language::OldFortran",
    };
    let array = format!("Array::new({name}, {name:?})");
    match (kind, width) {
        _ if parameter.is_callback() => name.to_owned(),
        ("rootstring", _) => format!("Place::new({name})"),
        _ if parameter.is_roots_text() => format!("Strings::new({name})"),
        ("buffer", _) if fortran => format!("Address::new(fortran::buffer({name}))"),
        ("buffer", _) => format!("Address::new({name})"),
        ("string", _) if fortran => fortran_text(name),
        ("string", _) if input => format!("c_text({name})"),
        ("string", _) => format!("TextOut::new({name})"),
        ("word" | "oldword", _) if input => format!("Word::new({name}, {word})"),
        ("word" | "oldword", _) => format!("WordOut::new({name}, {word})"),
        ("weights", _) => format!("Weights::new({name}, {name:?})"),
        ("ranges", _) => array,
        ("File", _) if input => format!("FileHandle::from({value})"),
        ("File", _) => format!("FileOut(cell({name}))"),
        ("index", _) => format!("Indices::new({array})"),
        ("Status", _) if direction == Direction::Out => format!("Statuses::new({name})"),
        ("Status" | "FortranStatus" | "F08Status", _) => format!("cell({name})"),
        (_, Some(width)) if is_array && direction != Direction::Out => {
            format!("Integers::{width}({array})")
        }
        _ if is_array => array,
        (_, Some(_)) if input => format!("i64::from({value})"),
        (_, Some(width)) => format!("IntegerOut::{width}(cell({name}))"),
        ("bool", _) if input => format!("{value} != 0"),
        _ if input => value,
        _ => format!("cell({name})"),
    }
}
