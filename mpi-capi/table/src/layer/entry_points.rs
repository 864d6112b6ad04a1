//! Makes a layer's entry points. Each converts its arguments, calls the engine's entry point of
//! the same language, and converts what that has stored. Every argument is a machine word.

use super::families::Family;
use super::values::handle_kinds;
use super::{Target, targets};
use crate::fortran::{Procedure, passed, spellings};
use crate::kind::{Binding, Direction, Parameter};
use crate::{Abi, Function, constants};

pub(super) fn all(abi: Abi) -> String {
    let entry_point = |(index, target): (usize, &Target)| match target {
        Target::C(function, binding) if function.is_in(abi) => {
            let names = function.parameters.iter().map(|it| it.name.to_owned()).collect();
            let symbols = c_symbols(function, *binding, abi);
            Call { function, binding: *binding, abi }.entry_point(index, names, &symbols)
        }
        Target::Fortran(procedure, f08) if abi == Abi::OpenMpi => {
            let names = passed(procedure, *f08).into_iter().map(|(name, _)| name).collect();
            let call = Call { function: &procedure.function, binding: Binding::Fortran, abi };
            call.entry_point(index, names, &fortran_symbols(procedure, *f08))
        }
        _ => String::new(),
    };
    targets().iter().enumerate().map(entry_point).collect()
}

/// Open MPI 4 has the persistent collectives as an extension.
fn names(function: &Function, name: String, abi: Abi) -> Vec<String> {
    let is_extension = abi == Abi::OpenMpi && function.form.is_some() && name.ends_with("_init");
    is_extension.then(|| name.replacen("MPI", "MPIX", 1)).into_iter().chain([name]).collect()
}

fn c_symbols(function: &Function, binding: Binding, abi: Abi) -> Vec<String> {
    let names = names(function, function.symbol(binding), abi);
    names.into_iter().flat_map(|name| [format!("P{name}"), name]).collect()
}

/// Open MPI's `mpi_f08` passes a buffer by its address, as `mpif.h` does.
fn fortran_symbols(procedure: &Procedure, f08: bool) -> Vec<String> {
    let has_two_forms = procedure.takes("cpointer");
    let mut symbols = Vec::new();
    for name in names(&procedure.function, procedure.name.clone(), Abi::OpenMpi) {
        for name in [format!("P{name}"), name].map(|name| name.to_lowercase()) {
            if procedure.takes("pointer") {
                symbols.extend(spellings(&format!("{name}_cptr")));
            }
            if !(has_two_forms && f08) {
                symbols.extend(spellings(&name));
            }
            symbols.extend((f08 || !has_two_forms).then(|| format!("{name}_f08_")));
        }
    }
    symbols
}

struct Call<'a> {
    function: &'a Function,
    binding: Binding,
    abi: Abi,
}

/// What becomes of an argument.
enum Conversion {
    /// The engine is given this expression.
    Word(String),
    /// The engine is given a copy of what it points to, of this type and with this length if any.
    Copy(String, Option<String>),
}

impl Call<'_> {
    fn entry_point(&self, index: usize, names: Vec<String>, symbols: &[String]) -> String {
        let (mut before, mut after, mut arguments) = (String::new(), String::new(), Vec::new());
        for name in &names {
            let parameter = self.parameter(name);
            let Some((parameter, conversion)) = parameter.zip(parameter.and_then(|it| self.of(it)))
            else {
                arguments.push(name.clone());
                continue;
            };
            match conversion {
                Conversion::Word(expression) => arguments.push(expression),
                Conversion::Copy(copy, len) => {
                    let way = if parameter.direction == Direction::Out { "blank" } else { "read" };
                    let len = len.unwrap_or_default();
                    let address = self.special(parameter).unwrap_or(name.clone());
                    before += &format!("let mut {name}_copy = {copy}::{way}({address}, {len});\n");
                    arguments.push(format!("{name}_copy.address()"));
                    match (parameter.direction, parameter.kind) {
                        (Direction::In, _) => {}
                        (Direction::InOut, "Status") => {
                            after += &format!("{name}_copy.store_whole();\n")
                        }
                        _ => after += &format!("{name}_copy.store();\n"),
                    }
                }
            }
        }
        if self.abi == Abi::OpenMpi && self.function.name == "MPI_Comm_split_type" {
            let (comm, given) = (self.value("comm"), self.raw("split_type"));
            let refused =
                if self.is_fortran() { "fortran::finish(ierror, code)" } else { "code as _" };
            before += &format!(
                "if let Some(code) = refuse_split({comm}, {given}) {{ return {refused} }}\n"
            );
        }
        if self.abi == Abi::Standard && self.function.takes("cpointer") {
            after += "c::detached(buffer_addr, code);\n";
        }
        let value = if self.function.returns == Some("double") { "f64" } else { "Word" };
        let body = format!("{}_body", symbols[symbols.len() - 1]);
        format!(
            "unsafe extern \"C-unwind\" fn {body}({}) -> {value} {{ unsafe {{\n{before}\
             let engine: unsafe extern \"C-unwind\" fn({}) -> {value} = transmute(entry_point({index}));\n\
             let code = engine({});\n{after}code }} }}\naliases!({body}: {});\n",
            names.iter().map(|name| format!("{name}: Word, ")).collect::<String>(),
            "Word, ".repeat(names.len()),
            arguments.join(", "),
            symbols.join(" ")
        )
    }

    fn is_fortran(&self) -> bool {
        self.binding == Binding::Fortran
    }

    /// The argument with the engine's special addresses for the program's, if it may be one.
    fn special(&self, parameter: &Parameter) -> Option<String> {
        let function = match (parameter.kind, self.is_fortran()) {
            // `MPI_Get_address` gives back the program's own.
            ("buffer", false) if parameter.name == "location" => return None,
            (kind @ ("buffer" | "weights"), _) => kind,
            _ if parameter.is_callback() => "callback",
            ("Status", false) => return None,
            ("Status" | "FortranStatus" | "F08Status", _) => {
                return Some(format!("fortran::status({})", parameter.name));
            }
            ("arguments" | "argumentlists", true) => "arguments",
            (_, true) if parameter.name == "array_of_errcodes" => "errcodes",
            ("T_pvar_handle", _) if parameter.is_input() => "pvar_handle",
            _ => return None,
        };
        let language = if self.is_fortran() { "fortran" } else { "c" };
        Some(format!("{language}::{function}({})", parameter.name))
    }

    /// The type that converts its values, if any does.
    fn converter(&self, parameter: &Parameter) -> Option<String> {
        match parameter.kind {
            "keyval" => Some("Key".to_owned()),
            kind if handle_kinds().any(|it| it.1 == kind) => {
                Some(if self.is_fortran() { kind.to_owned() } else { format!("Pointer<{kind}>") })
            }
            // A process's own rank is never a constant but `MPI_UNDEFINED`, which all ABIs share.
            _ if parameter.name == "rank" && !parameter.is_input() => None,
            _ => Family::of(parameter).map(|family| family.name.to_owned()),
        }
    }

    fn of(&self, parameter: &Parameter) -> Option<Conversion> {
        let name = parameter.name;
        let len = parameter.is_array.then(|| self.length(name));
        if matches!(parameter.kind, "Status" | "FortranStatus" | "F08Status") {
            let copy = if parameter.is_array { "Statuses" } else { "Status" };
            return Some(Conversion::Copy(format!("{copy}::<This>"), len.flatten()));
        }
        if self.function.name == "MPI_File_set_view" && name == "disp" {
            return self.displacement();
        }
        let Some(converter) = self.converter(parameter) else {
            return self.special(parameter).map(Conversion::Word);
        };
        Some(match len {
            Some(len) => Conversion::Copy(format!("List::<{converter}>"), Some(len.expect(name))),
            None if parameter.is_input() && !self.is_fortran() => {
                Conversion::Word(format!("by_value::<{converter}>({name})"))
            }
            None => Conversion::Copy(format!("Variable::<{converter}>"), None),
        })
    }

    /// The one constant that has 64 bits.
    fn displacement(&self) -> Option<Conversion> {
        let current = constants().into_iter().find(|it| it.name == "DISPLACEMENT_CURRENT")?;
        let (ours, theirs) = (current.value, current.value_in(self.abi)?);
        assert!(ours == theirs || !self.is_fortran());
        (ours != theirs).then(|| Conversion::Word(format!("swap(disp, {ours}, {theirs})")))
    }

    fn parameter(&self, name: &str) -> Option<&Parameter> {
        self.function.parameters.iter().find(|parameter| parameter.name == name)
    }

    /// The value of an argument that the program passes in.
    fn raw(&self, name: &str) -> String {
        let parameter = self.parameter(name).expect(name);
        match self.converter(parameter) {
            _ if self.is_fortran() => format!("*({name} as *const i32)"),
            Some(_) => format!("{name} as _"),
            None if parameter.is_wide(self.binding) == Some(true) => format!("{name} as i64"),
            None => format!("{name} as i32"),
        }
    }

    /// The same as the engine knows it.
    fn value(&self, name: &str) -> String {
        let converter = self.parameter(name).and_then(|it| self.converter(it));
        converter.map_or(self.raw(name), |it| format!("<{it}>::inward({})", self.raw(name)))
    }

    /// How many elements of an array the engine may use.
    fn length(&self, array: &str) -> Option<String> {
        let has = |name: &&str| self.parameter(name).is_some();
        let count = |names: &[&str]| {
            names.iter().copied().find(has).map(|name| format!("length({})", self.value(name)))
        };
        let neighbours =
            |side| Some(format!("(keel_engine.degrees)({}).{side}", self.value("comm")));
        let is_neighbourhood = self.function.name.to_lowercase().contains("neighbor");
        let peers = || format!("(keel_engine.peers)({})", self.value("comm"));
        match array {
            "sources" | "recvtypes" if is_neighbourhood => neighbours("sources"),
            "destinations" | "sendtypes" if is_neighbourhood => neighbours("destinations"),
            "recvtypes" => Some(peers()),
            "sendtypes" => {
                let buffer = self.special(&self.function.parameters[0])?;
                Some(format!("if {buffer} == IN_PLACE {{ 0 }} else {{ {} }}", peers()))
            }
            "sources" => count(&["indegree", "n"]),
            "destinations" if has(&"degrees") => {
                Some(format!("total(degrees, {})", count(&["n"])?))
            }
            "destinations" => count(&["outdegree"]),
            "array_of_info" => Some(format!(
                "if (keel_engine.is_root)({}, {}) {{ {} }} else {{ 0 }}",
                self.value("root"),
                self.value("comm"),
                count(&["count"])?
            )),
            "array_of_datatypes" if has(&"num_elements") => Some("total(num_elements, 1)".into()),
            "array_of_datatypes" => {
                Some(format!("(keel_engine.parts)({})", self.value("datatype")))
            }
            "ranks1" | "ranks2" => count(&["n"]),
            "array_of_distribs" | "array_of_dargs" => count(&["ndims"]),
            "array_of_requests" | "array_of_statuses" | "array_of_types" => {
                count(&["count", "incount"])
            }
            _ => None,
        }
    }
}
