//! The part of PMIx's ABI that Keel uses. It is the same from version 3 on.

use std::ffi::{CStr, c_char, c_int, c_void};

pub type Status = c_int;

pub const SUCCESS: Status = 0;
pub const UNREACHABLE: Status = -25;
pub const LOST_CONNECTION: Status = -61;
/// What version 3 says instead.
pub const LOST_SERVER: Status = -101;
pub const EVENT_HANDLED: Status = -334;

/// In place of a rank: the job as a whole.
pub const WILDCARD: u32 = u32::MAX - 1;
/// The scope of a value that ranks on every host may read.
pub const GLOBAL: u8 = 3;

const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT16: u16 = 13;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;
const PROC_RANK: u16 = 40;

/// `pmix_proc_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Proc {
    pub namespace: [u8; 256],
    pub rank: u32,
}

/// `pmix_value_t`.
#[repr(C)]
pub struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    short: u16,
    number: u32,
    text: *mut c_char,
    bytes: Bytes,
    /// The largest member, a `pmix_envar_t`.
    room: [usize; 3],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Bytes {
    start: *mut u8,
    len: usize,
}

/// `pmix_info_t`.
#[repr(C)]
pub struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

const _: () = assert!(size_of::<Proc>() == 260 && size_of::<Info>() == 552);

/// A value that has been copied out of libpmix.
pub enum Owned {
    Number(u32),
    Bytes(Vec<u8>),
}

impl Value {
    /// It points into `bytes`.
    pub fn of(bytes: &mut [u8]) -> Self {
        let mut data = Data { room: [0; 3] };
        data.bytes = Bytes { start: bytes.as_mut_ptr(), len: bytes.len() };
        Self { kind: BYTE_OBJECT, data }
    }

    /// Frees the value, by hand since version 3 has only a macro for that.
    ///
    /// # Safety
    /// `PMIx_Get` has returned `value`, and nothing else frees it.
    pub unsafe fn take(value: *mut Self) -> Option<Owned> {
        // SAFETY: `kind` names the member that is set, and libpmix allocates with `malloc`.
        unsafe {
            let Self { kind, data } = value.as_ref()?;
            let copy = |start: *mut u8, len| {
                let bytes = std::slice::from_raw_parts(start, len).to_vec();
                libc::free(start.cast());
                Some(Owned::Bytes(bytes))
            };
            let owned = match *kind {
                UINT16 => Some(Owned::Number(data.short.into())),
                UINT32 | PROC_RANK => Some(Owned::Number(data.number)),
                STRING if !data.text.is_null() => copy(data.text.cast(), libc::strlen(data.text)),
                BYTE_OBJECT if !data.bytes.start.is_null() => {
                    copy(data.bytes.start, data.bytes.len)
                }
                _ => None,
            };
            libc::free(value.cast());
            owned
        }
    }
}

impl Info {
    /// A directive that is switched on.
    pub fn flag(name: &CStr) -> Self {
        let (mut key, mut data) = ([0; 512], Data { room: [0; 3] });
        key[..name.count_bytes()].copy_from_slice(name.to_bytes());
        data.flag = true;
        Self { key, flags: 0, value: Value { kind: BOOL, data } }
    }
}

type Opaque = *mut c_void;
pub type EventHandled = unsafe extern "C" fn(Status, Opaque, usize, Opaque, Opaque, Opaque);
pub type OnEvent = extern "C" fn(
    usize,
    Status,
    Opaque,
    Opaque,
    usize,
    Opaque,
    usize,
    Option<EventHandled>,
    Opaque,
);
pub type OnRegistered = extern "C" fn(Status, usize, Opaque);

macro_rules! functions {
    ($($field:ident = $name:literal ($($argument:ty),*) -> $result:ty;)*) => {
        #[derive(Clone, Copy)]
        pub struct Functions {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Functions {
            /// # Safety
            /// `library` is a libpmix, and stays loaded for as long as these are used.
            pub unsafe fn of(
                library: &libloading::os::unix::Library,
            ) -> Result<Self, libloading::Error> {
                // SAFETY: the types are those of the PMIx standard.
                unsafe { Ok(Self { $($field: *library.get($name)?,)* }) }
            }
        }
    };
}

functions! {
    version = b"PMIx_Get_version" () -> *const c_char;
    error_string = b"PMIx_Error_string" (Status) -> *const c_char;
    init = b"PMIx_Init" (*mut Proc, *const Info, usize) -> Status;
    finalize = b"PMIx_Finalize" (*const Info, usize) -> Status;
    abort = b"PMIx_Abort" (c_int, *const c_char, *const Proc, usize) -> Status;
    put = b"PMIx_Put" (u8, *const c_char, *mut Value) -> Status;
    commit = b"PMIx_Commit" () -> Status;
    fence = b"PMIx_Fence" (*const Proc, usize, *const Info, usize) -> Status;
    get = b"PMIx_Get" (*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> Status;
    register = b"PMIx_Register_event_handler"
        (*mut Status, usize, *const Info, usize, OnEvent, OnRegistered, Opaque) -> Status;
}
