//! Reads `functions/`, and derives the forms that it only marks.

use crate::Abi;
use crate::kind::{Binding, Parameter};

/// One MPI function. Its large-count form, if it has one, is a [`Binding`] of it.
#[derive(Clone)]
pub struct Function {
    /// With `MPI_`.
    pub name: String,
    pub(crate) section: &'static str,
    pub(crate) module: &'static str,
    pub(crate) implementation: String,
    /// What the table gives the implementation before the program's arguments.
    pub(crate) first_argument: Option<&'static str>,
    pub(crate) parameters: Vec<Parameter>,
    /// The kind of its value, unless that is an error code.
    pub(crate) returns: Option<&'static str>,
    pub(crate) form: Option<Form>,
    marks: Vec<&'static str>,
}

/// Which of a collective's three forms a function is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Blocking,
    Immediate,
    Persistent,
}

const MARKS: [&str; 9] = [
    "anytime",
    "three-forms",
    "small",
    "grouped",
    "tells-name",
    "tells-width",
    "r-form",
    "c-only",
    "tool",
];

impl Function {
    pub(crate) fn is(&self, mark: &str) -> bool {
        self.marks.contains(&mark)
    }

    pub(crate) fn takes(&self, kind: &str) -> bool {
        self.parameters.iter().any(|parameter| parameter.kind == kind)
    }

    /// The standard ABI leaves out Fortran's statuses (MPI 5.0, section 20.4).
    pub(crate) fn is_in(&self, abi: Abi) -> bool {
        let knows_fortran = self.takes("FortranStatus") || self.takes("F08Status");
        abi == Abi::Mpich
            || self.name.starts_with("MPI_") && (abi == Abi::OpenMpi || !knows_fortran)
    }

    /// Those of C.
    pub(crate) fn bindings(&self) -> Vec<Binding> {
        let large = !self.is("small") && self.parameters.iter().any(Parameter::widens);
        [Binding::C].into_iter().chain(large.then_some(Binding::Large)).collect()
    }

    pub(crate) fn symbol(&self, binding: Binding) -> String {
        if binding == Binding::Large { format!("{}_c", self.name) } else { self.name.clone() }
    }

    fn parse(row: &crate::Row) -> Self {
        let (text, implementation) = row.text.split_once(" = ").unwrap_or((row.text, ""));
        let (name, rest) = text.split_once('(').expect(text);
        let (parameters, rest) = rest.split_once(')').expect(text);
        let mut marks: Vec<_> = rest.split_whitespace().collect();
        let returns = (marks.first() == Some(&"->")).then(|| marks.drain(..2).as_slice()[1]);
        assert!(marks.iter().all(|mark| MARKS.contains(mark)), "unknown mark in {text}");
        let call = implementation.strip_suffix(')').and_then(|call| call.split_once('('));
        let named = call.map_or(implementation, |(named, _)| named);
        Self {
            name: format!("MPI_{name}"),
            section: row.title,
            module: row.tag,
            implementation: if named.is_empty() { name.to_lowercase() } else { named.to_owned() },
            first_argument: call.map(|(_, argument)| argument),
            parameters: parameters.split_terminator(", ").map(Parameter::parse).collect(),
            returns,
            form: marks.contains(&"three-forms").then_some(Form::Blocking),
            marks,
        }
    }

    fn in_form(&self, form: Form, name: String, added: &[&'static str]) -> Self {
        let mut function = Self { name, form: Some(form), ..self.clone() };
        function.parameters.extend(added.iter().copied().map(Parameter::parse));
        function
    }

    fn with_other_forms(self) -> Vec<Self> {
        if self.form.is_none() {
            return vec![self];
        }
        let request = "out Request request";
        let immediate = format!("MPI_I{}", self.name["MPI_".len()..].to_lowercase());
        let immediate = self.in_form(Form::Immediate, immediate, &[request]);
        let persistent = format!("{}_init", self.name);
        let persistent = self.in_form(Form::Persistent, persistent, &["Info info", request]);
        vec![self, immediate, persistent]
    }
}

/// Every function, in the table's order.
pub fn functions() -> Vec<Function> {
    let rows = crate::rows(concat!(
        include_str!("../functions/general.txt"),
        include_str!("../functions/fortran.txt"),
        include_str!("../functions/processes.txt"),
        include_str!("../functions/files.txt"),
        include_str!("../functions/tools.txt"),
    ));
    rows.iter().map(Function::parse).flat_map(Function::with_other_forms).collect()
}
