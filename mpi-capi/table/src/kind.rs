//! What each kind of parameter is in C and in Fortran.
//!
//! | kind | C | large-count C | Fortran |
//! |---|---|---|---|
//! | `int`, `keyval`, a handle | `int` | | `INTEGER` |
//! | `bool` | `int` | | `LOGICAL` |
//! | `index` | `int`, from 0 | | `INTEGER`, from 1 |
//! | `count` | `int` | `MPI_Count` | `INTEGER` |
//! | `disp` | `int` | `MPI_Aint` | `INTEGER` |
//! | `extent` | `MPI_Aint` | `MPI_Count` | address-sized |
//! | `aint`, `bigcount`, `offset` | `MPI_Aint`, `MPI_Count`, `MPI_Offset` | | address-sized |
//! | `oldaint` | `MPI_Aint` | | `INTEGER` |
//! | `word`, `oldword` | `void *` | | address-sized, `INTEGER` |
//! | `pointer`, `cpointer` | `void *` to store an address in | | address-sized, unused |
//! | `argc`, `argv`, `envc`, `envv` | the command line | | absent |
//! | `rootstring` | a string that only the root need give | | `CHARACTER` |
//! | `commands`, `arguments`, `argumentlists` | a spawn's arrays of strings, likewise | | arrays of `CHARACTER` |

/// One way of calling a function.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Binding {
    C,
    /// C, with the name that ends in `_c`.
    Large,
    /// Only for the few calls that Fortran does not make through C.
    Fortran,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    In,
    Out,
    InOut,
}

#[derive(Clone)]
pub(crate) struct Parameter {
    pub direction: Direction,
    pub kind: &'static str,
    pub is_array: bool,
    pub name: &'static str,
}

impl Parameter {
    pub fn parse(text: &'static str) -> Self {
        let (direction, kind, name) = match text.split(' ').collect::<Vec<_>>()[..] {
            [kind, name] => (Direction::In, kind, name),
            ["out", kind, name] => (Direction::Out, kind, name),
            ["inout", kind, name] => (Direction::InOut, kind, name),
            _ => panic!("bad parameter: {text}"),
        };
        Self { direction, kind: kind.trim_end_matches("[]"), is_array: kind.ends_with("[]"), name }
    }

    /// Whether the large-count form gives it another type.
    pub fn widens(&self) -> bool {
        matches!(self.kind, "count" | "disp" | "extent")
    }

    pub fn is_input(&self) -> bool {
        self.direction == Direction::In
    }

    pub fn is_callback(&self) -> bool {
        self.kind.contains("_function")
    }

    /// Whether Fortran passes the length of its characters.
    pub fn is_text(&self) -> bool {
        self.kind == "string" || self.is_roots_text()
    }

    pub fn is_roots_text(&self) -> bool {
        matches!(self.kind, "rootstring" | "commands" | "arguments" | "argumentlists")
    }

    pub fn is_command_line(&self) -> bool {
        matches!(self.kind, "argc" | "argv" | "envc" | "envv")
    }

    /// For the kinds whose width varies or exceeds an `int`: whether it has 64 bits.
    pub fn is_wide(&self, binding: Binding) -> Option<bool> {
        match self.kind {
            "count" | "disp" => Some(binding == Binding::Large),
            "extent" | "aint" | "bigcount" | "offset" => Some(true),
            "oldaint" => Some(binding != Binding::Fortran),
            _ => None,
        }
    }

    pub fn c_declaration(&self, binding: Binding) -> String {
        let name = self.name;
        let constant = if self.is_input() { "const " } else { "" };
        let large = binding == Binding::Large;
        let element = match self.kind {
            "buffer" => return format!("{constant}void *{name}"),
            "string" | "rootstring" => return format!("{constant}char *{name}"),
            "word" | "oldword" | "pointer" | "cpointer" => return format!("void *{name}"),
            "weights" => return format!("{constant}int *{name}"),
            "ranges" => return format!("int {name}[][3]"),
            "level" => return format!("const int {name}, ..."),
            "argc" => return format!("int *{name}"),
            "argv" => return format!("char ***{name}"),
            "envc" => return format!("int {name}"),
            "argumentlists" => return format!("char **{name}[]"),
            "envv" | "commands" | "arguments" => return format!("char *{name}[]"),
            "FortranStatus" => return format!("{constant}MPI_Fint *{name}"),
            "F08Status" => return format!("{constant}MPI_F08_status *{name}"),
            // Not as an array even if it is one, or GCC warns of MPI_STATUSES_IGNORE.
            "Status" => return format!("{constant}MPI_Status *{name}"),
            kind if self.is_callback() => return format!("MPI_{kind} *{name}"),
            "count" | "extent" if large => "MPI_Count",
            "disp" if large => "MPI_Aint",
            "int" | "keyval" | "bool" | "index" | "count" | "disp" => "int",
            "extent" | "aint" | "oldaint" => "MPI_Aint",
            "bigcount" => "MPI_Count",
            "offset" => "MPI_Offset",
            handle => &format!("MPI_{handle}"),
        };
        match (self.is_array, self.is_input()) {
            (true, _) => format!("{constant}{element} {name}[]"),
            (false, true) => format!("{element} {name}"),
            (false, false) => format!("{element} *{name}"),
        }
    }
}
