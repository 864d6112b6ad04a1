//! The layout of `MPI_Status`, which is the same five integers in Fortran.

/// `MPI_STATUS_IGNORE` and `MPI_STATUSES_IGNORE` in C.
pub const STATUS_IGNORE: *mut RawStatus = std::ptr::without_provenance_mut(1);

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct RawStatus {
    bytes_low: u32,
    bytes_high_and_cancelled: u32,
    pub source: i32,
    pub tag: i32,
    pub error: i32,
}

impl RawStatus {
    /// Lets a callback of the program's fill it in, at an address where it has the program's layout.
    pub fn lend<T>(&mut self, callback: impl FnOnce(*mut u8) -> T) -> T {
        let ours = (&raw mut *self).cast();
        let Some(layer) = super::layer::attached() else { return callback(ours) };
        let mut theirs = [0_u64; 4];
        let theirs = (&raw mut theirs).cast();
        // SAFETY: each has room for its ABI's status.
        unsafe {
            (layer.status_outward)(ours, theirs);
            let value = callback(theirs);
            (layer.status_inward)(theirs, ours);
            value
        }
    }

    pub fn bytes(self) -> usize {
        (self.bytes_high_and_cancelled as usize >> 1) << 32 | self.bytes_low as usize
    }

    pub fn is_cancelled(self) -> bool {
        self.bytes_high_and_cancelled & 1 != 0
    }

    #[inline(always)]
    pub fn with(self, bytes: usize, is_cancelled: bool) -> Self {
        let bytes_high_and_cancelled = ((bytes >> 32) as u32) << 1 | u32::from(is_cancelled);
        Self { bytes_low: bytes as u32, bytes_high_and_cancelled, ..self }
    }
}
