//! Reads `constants.txt`.

/// A named value of the ABI.
pub struct Constant {
    /// Without `MPI_`.
    pub name: &'static str,
    /// The value in C.
    pub value: i32,
    pub(crate) section: &'static str,
    kind: &'static str,
}

impl Constant {
    /// The value in Fortran.
    pub fn fortran_value(&self) -> i32 {
        match self.kind {
            "length" => self.value - 1,
            "key" => self.value + 1,
            _ => self.value,
        }
    }

    /// Its handle type without `MPI_`, if it is a handle.
    pub(crate) fn handle_type(&self) -> Option<&'static str> {
        self.kind.starts_with(char::is_uppercase).then_some(self.kind)
    }
}

/// Every constant, in the table's order.
pub fn constants() -> Vec<Constant> {
    let constant = |row: crate::Row| {
        let (name, value) = row.text.split_once(' ').expect(row.text);
        let value = match value.strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16).map(u32::cast_signed),
            None => value.parse(),
        };
        Constant { name, value: value.expect(row.text), section: row.title, kind: row.tag }
    };
    crate::rows(include_str!("../constants.txt")).into_iter().map(constant).collect()
}
