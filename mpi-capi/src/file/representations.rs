//! Data representations by name, and those that the program registers (MPI 4.1, section 14.5.3).

use crate::abi::*;
use crate::argument::{Callback, Data, Language, Untyped, Width, Word};
use crate::datatype::Retained;
use crate::error::{Result, fail};
use mpi_core::{Basic, Error, ErrorClass};
use mpi_io::{Conversion, Representation, Way};
use mpi_runtime::Mutex;
use std::collections::BTreeMap;
use std::mem::transmute;
use std::sync::Arc;

static REGISTERED: Mutex<BTreeMap<Vec<u8>, Arc<Registered>>> = Mutex::new(BTreeMap::new());

pub(super) struct Registered {
    read: Callback,
    write: Callback,
    extent: Untyped,
    extra: Word,
    width: Width,
}

/// MPICH takes these names in capitals too.
fn predefined(name: &[u8]) -> Option<Representation> {
    match &name.to_ascii_lowercase()[..] {
        b"native" | b"internal" => Some(Representation::Native),
        b"external32" => Some(Representation::External32),
        _ => None,
    }
}

pub(super) fn find(name: &[u8]) -> Result<(Representation, Option<Arc<Registered>>)> {
    if let Some(representation) = predefined(name) {
        return Ok((representation, None));
    }
    let Some(registered) = REGISTERED.held().get(name).cloned() else {
        return fail!(
            UnsupportedDatarep,
            "no data representation is called \"{}\"",
            name.escape_ascii()
        );
    };
    let shared = registered.clone();
    Ok((Representation::User(Arc::new(move |basic| shared.size_of(basic))), Some(registered)))
}

pub fn register_datarep(
    width: Width,
    name: &[u8],
    read: Callback,
    write: Callback,
    extent: Callback,
    extra: Word,
) -> Result {
    let Some(extent) = extent else { return fail!(Arg, "the extent function is a null pointer") };
    if !(1..program::MPI_MAX_DATAREP_STRING.get() as usize).contains(&name.len()) {
        return fail!(
            Arg,
            "the name has {} bytes, and must have 1 to {}",
            name.len(),
            program::MPI_MAX_DATAREP_STRING.get() - 1
        );
    }
    let mut registered = REGISTERED.held();
    if predefined(name).is_some() || registered.contains_key(name) {
        return fail!(
            DupDatarep,
            "a data representation is called \"{}\" already",
            name.escape_ascii()
        );
    }
    let [read, write] = [read, write].map(|it| it.filter(|&it| !fortran::is_null_conversion(it)));
    registered.insert(name.into(), Arc::new(Registered { read, write, extent, extra, width }));
    Ok(())
}

fn refusal<T>(message: String) -> mpi_core::Result<T> {
    Err(Error::new(ErrorClass::Conversion, message))
}

impl Registered {
    fn size_of(&self, basic: Basic) -> mpi_core::Result<usize> {
        type C = unsafe extern "C-unwind" fn(usize, *mut isize, isize) -> i32;
        type Fortran = unsafe extern "C-unwind" fn(&usize, *mut isize, &isize, *mut i32);
        let datatype = TypeHandle::of(basic).unwrap_or(MPI_DATATYPE_NULL);
        let (datatype, name) = (datatype.for_callback(self.extent), basic.name());
        let (extra, mut extent, mut code) = (self.extra.value, 0, 0);
        // SAFETY: rule 2.
        unsafe {
            match self.extra.language {
                Language::C => {
                    code = transmute::<Untyped, C>(self.extent)(datatype, &mut extent, extra)
                }
                _ => transmute::<Untyped, Fortran>(self.extent)(
                    &datatype,
                    &mut extent,
                    &extra,
                    &mut code,
                ),
            }
        }
        match (code, extent) {
            (MPI_SUCCESS, 1..) => Ok(extent as usize),
            (MPI_SUCCESS, _) => refusal(format!("the extent function gives {extent} for {name}")),
            _ => refusal(format!("the extent function returned the error code {code} for {name}")),
        }
    }

    /// What converts `data`, unless the program has said that nothing need.
    pub fn conversion(
        self: Arc<Self>,
        way: Way,
        Data(start, _, datatype): Data,
    ) -> Result<Option<Conversion>> {
        let Some(function) = (if way == Way::Read { self.read } else { self.write }) else {
            return Ok(None);
        };
        let (start, datatype) = (start.pointer().expose_provenance(), Retained::new(datatype)?);
        Ok(Some(Box::new(move |bytes, count| {
            if self.width == Width::Narrow && i32::try_from(count).is_err() {
                return refusal(format!(
                    "{count} items need a representation from MPI_Register_datarep_c"
                ));
            }
            let mut code = MPI_SUCCESS;
            datatype.with_handle(|datatype| {
                code = self.convert(function, start, datatype, count as i64, bytes)
            });
            match code {
                MPI_SUCCESS => Ok(()),
                _ => refusal(format!("the conversion function returned the error code {code}")),
            }
        })))
    }

    fn convert(
        &self,
        function: Untyped,
        start: usize,
        datatype: TypeHandle,
        count: i64,
        bytes: &mut [u8],
    ) -> i32 {
        type C<N> = unsafe extern "C-unwind" fn(usize, usize, N, *mut u8, i64, isize) -> i32;
        /// The first half of the count is its value as an `INTEGER`.
        type Fortran =
            unsafe extern "C-unwind" fn(usize, &usize, &i64, *mut u8, &i64, &isize, *mut i32);
        let datatype = datatype.for_callback(function);
        let (extra, bytes, mut code) = (self.extra.value, bytes.as_mut_ptr(), 0);
        // SAFETY: rules 1 and 2.
        unsafe {
            match (self.extra.language, self.width) {
                (Language::C, Width::Wide) => {
                    code = transmute::<Untyped, C<i64>>(function)(
                        start, datatype, count, bytes, 0, extra,
                    )
                }
                (Language::C, Width::Narrow) => {
                    code = transmute::<Untyped, C<i32>>(function)(
                        start,
                        datatype,
                        count as i32,
                        bytes,
                        0,
                        extra,
                    )
                }
                _ => transmute::<Untyped, Fortran>(function)(
                    start, &datatype, &count, bytes, &0, &extra, &mut code,
                ),
            }
        }
        code
    }
}
