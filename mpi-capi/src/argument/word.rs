//! Values that MPI keeps for the program: a pointer in C, and an integer in Fortran.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    C,
    Fortran,
    /// The calls of MPI-1, whose integers are narrower than an address.
    OldFortran,
}

#[derive(Clone, Copy)]
pub struct Word {
    pub value: isize,
    pub language: Language,
    /// The argument as it was passed, which in Fortran is the value's address.
    pub passed: usize,
}

impl Word {
    /// # Safety
    /// In Fortran it must point to an integer of the language's width.
    pub unsafe fn new(passed: *mut u8, language: Language) -> Self {
        // SAFETY: as the caller promised.
        let value = unsafe {
            match language {
                Language::C => passed as isize,
                Language::Fortran => passed.cast::<isize>().read_unaligned(),
                Language::OldFortran => passed.cast::<i32>().read() as isize,
            }
        };
        Self { value, language, passed: passed as usize }
    }
}

/// Where to store a [`Word`].
pub struct WordOut {
    place: *mut u8,
    pub language: Language,
}

impl WordOut {
    /// # Safety
    /// It must be valid during the call for a value of the language's width.
    pub unsafe fn new(place: *mut u8, language: Language) -> Self {
        Self { place, language }
    }

    pub fn set(&self, value: isize) {
        // SAFETY: as its maker promised.
        unsafe {
            match self.language {
                Language::OldFortran => self.place.cast::<i32>().write(value as i32),
                _ => self.place.cast::<isize>().write_unaligned(value),
            }
        }
    }
}
