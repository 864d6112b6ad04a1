//! The handles of the tools interface, which are pointers in C.

/// Names an object of any of the interface's kinds. The program may pass any bits as one.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ToolHandle(usize);

impl ToolHandle {
    pub const NULL: Self = Self(0);

    /// They differ for different numbers, and none has a meaning of its own in any ABI.
    pub const fn numbered(number: usize) -> Self {
        Self(number + 2)
    }
}

#[unsafe(no_mangle)]
pub static MPI_T_PVAR_ALL_HANDLES: ToolHandle = ToolHandle(usize::MAX);
