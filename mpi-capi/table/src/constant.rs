//! Reads `constants.txt`.

/// In the order of the table's columns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Abi {
    /// The engine's own.
    Mpich,
    /// That of MPI 5.0, chapter 20.
    Standard,
    /// That of versions 4 and 5.
    OpenMpi,
}

/// A named value.
pub struct Constant {
    /// Without `MPI_`.
    pub name: &'static str,
    /// The value in C, in MPICH's ABI.
    pub value: i32,
    values: [Option<i32>; 3],
    pub(crate) section: &'static str,
    pub(crate) kind: &'static str,
    /// Its name in mpi-core, if it is an error class that Keel raises.
    pub(crate) variant: Option<&'static str>,
    /// The object whose address it is in Open MPI's C, if it is a handle.
    pub object: Option<&'static str>,
}

impl Constant {
    /// `None` if the ABI lacks it. Open MPI's value of a handle is Fortran's.
    pub fn value_in(&self, abi: Abi) -> Option<i32> {
        self.values[abi as usize]
    }

    /// The value in MPICH's Fortran.
    pub fn fortran_value(&self) -> i32 {
        match self.kind {
            "length" => self.value - 1,
            "key" => self.value + 1,
            _ => self.value,
        }
    }

    /// Its handle type without `MPI_`, if it is a handle.
    pub fn handle_type(&self) -> Option<&'static str> {
        self.kind.starts_with(char::is_uppercase).then_some(self.kind)
    }
}

/// Every constant, in the table's order.
pub fn constants() -> Vec<Constant> {
    let constant = |row: crate::Row| {
        let words: Vec<_> = row.text.split(' ').collect();
        let number = |word: &str| match word.strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16).map(u32::cast_signed),
            None => word.parse(),
        };
        let values =
            [1, 2, 3].map(|at| (words[at] != "-").then(|| number(words[at]).expect(row.text)));
        let (last, is_handle) = (words.get(4).copied(), row.tag.starts_with(char::is_uppercase));
        Constant {
            name: words[0],
            value: values[0].expect(row.text),
            values,
            section: row.title,
            kind: row.tag,
            variant: last.filter(|_| !is_handle),
            object: last.filter(|_| is_handle),
        }
    };
    crate::rows(include_str!("../constants.txt")).into_iter().map(constant).collect()
}
