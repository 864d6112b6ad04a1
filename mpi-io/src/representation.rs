//! How data looks in a file (MPI 4.1, section 14.5), and its conversion on the way.

use crate::Way;
use crate::script::buffer_of;
use mpi_core::{Basic, Buffer, Datatype, Result, can_allocate};
use std::sync::Arc;

/// The bytes that a predefined type takes in a file.
pub type SizeInFile = Arc<dyn Fn(Basic) -> Result<usize> + Send + Sync>;

/// The program's function for one access. It converts so many predefined items, from the start of
/// the access's buffer to these bytes of the file, or back.
pub type Conversion = Box<dyn FnOnce(&mut [u8], usize) -> Result<()> + Send>;

#[derive(Clone, Default)]
pub enum Representation {
    #[default]
    Native,
    External32,
    /// One that the program has registered.
    User(SizeInFile),
}

impl Representation {
    fn size_of(&self, basic: Basic) -> Result<usize> {
        match self {
            Self::Native => Ok(basic.size()),
            Self::External32 => Ok(Datatype::from(basic).external_size()),
            Self::User(size_of) => size_of(basic),
        }
    }

    /// The datatype as it lies in a file.
    pub(crate) fn in_file(&self, datatype: &Datatype) -> Result<Datatype> {
        match self {
            Self::Native => Ok(datatype.clone()),
            _ => datatype.scaled(&|basic| self.size_of(basic)),
        }
    }
}

/// The program's buffer, and its data as the file has it.
pub(crate) struct Converted {
    data: Buffer,
    representation: Representation,
    conversion: Option<Conversion>,
    /// `None` where the two are the same bytes.
    bytes: Option<Vec<u8>>,
}

impl Converted {
    pub fn new(
        way: Way,
        data: Buffer,
        representation: &Representation,
        mut conversion: Option<Conversion>,
    ) -> Result<Self> {
        let len = match representation {
            Representation::Native => data.len(),
            _ => representation.in_file(&data.datatype())?.size().saturating_mul(data.count()),
        };
        let is_external = matches!(representation, Representation::External32);
        let mut bytes = None;
        if len > 0 && (is_external || conversion.is_some()) {
            if !can_allocate(len) {
                bail!(NoMem, "there is no memory in which to convert {len} bytes");
            }
            let bytes = bytes.insert(vec![0; len]);
            match conversion.take_if(|_| way == Way::Write) {
                Some(convert) => convert(bytes, data.datatype().elements(data.len()).unwrap_or(0))?,
                // SAFETY: the buffer is used only here.
                None if way == Way::Write => data.pack_external(&unsafe { buffer_of(bytes) }),
                None => {}
            }
        } else if len != data.len() {
            bail!(
                Conversion,
                "{} bytes take {len} in the file, but there is no function to convert them",
                data.len()
            );
        }
        Ok(Self { data, representation: representation.clone(), conversion, bytes })
    }

    /// # Safety
    /// It must not be used once this is finished or dropped.
    pub unsafe fn in_file(&mut self) -> Buffer {
        // SAFETY: as the caller promised.
        self.bytes.as_mut().map_or_else(|| self.data.clone(), |bytes| unsafe { buffer_of(bytes) })
    }

    /// Ends an access that has moved `len` of the file's bytes, and returns the program's.
    pub fn finish(mut self, way: Way, len: usize) -> Result<usize> {
        let Some(mut bytes) = self.bytes.take() else { return Ok(len) };
        if way == Way::Write {
            return Ok(self.data.len());
        }
        let (datatype, each) = (self.data.datatype(), bytes.len() / self.data.count());
        let whole = len / each * datatype.size();
        let partial = self.native_len(len % each)?;
        if let Some(convert) = self.conversion {
            let items = datatype.elements(whole + partial).unwrap_or(0);
            return convert(&mut bytes, items).and(Ok(whole + partial));
        }
        // SAFETY: the buffers are used only here. The last two are one element, packed.
        unsafe {
            let (from, rest) = bytes.split_at_mut(len / each * each);
            Buffer::typed(self.data.origin(), len / each, &datatype)
                .unpack_external(&buffer_of(from));
            if partial > 0 {
                let mut last = vec![0; datatype.size()];
                let room =
                    Buffer::typed(self.data.origin(), 1, &datatype).packed_at(last.as_mut_ptr());
                room.unpack_external(&buffer_of(&mut rest[..each]));
                self.data.unpack(whole, &last[..partial]);
            }
        }
        Ok(whole + partial)
    }

    /// The program's bytes for the whole items among the first `len` of one element in the file.
    fn native_len(&self, mut len: usize) -> Result<usize> {
        let (mut native, mut outcome) = (0, Ok(()));
        self.data.datatype().for_each_run(usize::from(len > 0), &mut |basic, count| match self
            .representation
            .size_of(basic)
        {
            Ok(size) => {
                let items = len.checked_div(size).unwrap_or(0).min(count);
                native += items * basic.size();
                len = if items == count { len - items * size } else { 0 };
            }
            Err(error) => outcome = Err(error),
        });
        outcome.and(Ok(native))
    }
}
