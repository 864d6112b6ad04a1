//! The table of predefined datatypes.

use serde::{Deserialize, Serialize};

/// How a predefined type's value is laid out and computed with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scalar {
    None,
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    F16,
    /// The high half of an `F32`.
    Bf16,
    F32,
    F64,
    /// C's `long double`.
    Extended,
    /// IEEE binary128, Fortran's `REAL*16`.
    Quad,
}

impl Scalar {
    pub(crate) const fn size(self) -> usize {
        match self {
            Self::None => 0,
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
            Self::I128 | Self::Extended | Self::Quad => 16,
        }
    }
}

/// The groups that decide which reductions a type has (MPI 4.1, section 6.9.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Integer,
    Float,
    Logical,
    /// Two scalars: the real and imaginary parts.
    Complex,
    Byte,
    /// A value and its index, for `MPI_MINLOC` and `MPI_MAXLOC`.
    Pair(Basic, Basic),
    Opaque,
}

macro_rules! predefined {
    ($($variant:ident $name:literal $scalar:ident $family:ident $(($value:ident, $index:ident))?;)*) => {
        /// A predefined datatype.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[repr(u64)] pub enum Basic { $(#[doc = $name] $variant,)* }

        impl Basic {
            /// Every predefined type, in the order of `as usize`.
            pub const ALL: &[Basic] = &[$(Self::$variant,)*];

            /// Its name in the standard.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub(crate) const fn scalar(self) -> Scalar {
                match self { $(Self::$variant => Scalar::$scalar,)* }
            }

            #[inline(always)]
            pub(crate) const fn family(self) -> Family {
                match self {
                    $(Self::$variant => Family::$family $((Self::$value, Self::$index))?,)*
                }
            }
        }
    };
}

predefined! {
    Byte "MPI_BYTE" U8 Byte;
    Packed "MPI_PACKED" U8 Opaque;
    Char "MPI_CHAR" I8 Integer;
    SignedChar "MPI_SIGNED_CHAR" I8 Integer;
    UnsignedChar "MPI_UNSIGNED_CHAR" U8 Integer;
    WChar "MPI_WCHAR" I32 Opaque;
    Short "MPI_SHORT" I16 Integer;
    UnsignedShort "MPI_UNSIGNED_SHORT" U16 Integer;
    Int "MPI_INT" I32 Integer;
    Unsigned "MPI_UNSIGNED" U32 Integer;
    Long "MPI_LONG" I64 Integer;
    UnsignedLong "MPI_UNSIGNED_LONG" U64 Integer;
    LongLong "MPI_LONG_LONG_INT" I64 Integer;
    UnsignedLongLong "MPI_UNSIGNED_LONG_LONG" U64 Integer;
    Float "MPI_FLOAT" F32 Float;
    Double "MPI_DOUBLE" F64 Float;
    LongDouble "MPI_LONG_DOUBLE" Extended Float;
    Float16 "MPI_FLOAT16_T" F16 Float;
    Bfloat16 "MPI_BFLOAT16_T" Bf16 Float;
    Int8 "MPI_INT8_T" I8 Integer;
    Int16 "MPI_INT16_T" I16 Integer;
    Int32 "MPI_INT32_T" I32 Integer;
    Int64 "MPI_INT64_T" I64 Integer;
    Uint8 "MPI_UINT8_T" U8 Integer;
    Uint16 "MPI_UINT16_T" U16 Integer;
    Uint32 "MPI_UINT32_T" U32 Integer;
    Uint64 "MPI_UINT64_T" U64 Integer;
    Aint "MPI_AINT" I64 Integer;
    Offset "MPI_OFFSET" I64 Integer;
    Count "MPI_COUNT" I64 Integer;
    CBool "MPI_C_BOOL" U8 Logical;
    CFloatComplex "MPI_C_COMPLEX" F32 Complex;
    CDoubleComplex "MPI_C_DOUBLE_COMPLEX" F64 Complex;
    CLongDoubleComplex "MPI_C_LONG_DOUBLE_COMPLEX" Extended Complex;
    CxxBool "MPI_CXX_BOOL" U8 Logical;
    CxxFloatComplex "MPI_CXX_FLOAT_COMPLEX" F32 Complex;
    CxxDoubleComplex "MPI_CXX_DOUBLE_COMPLEX" F64 Complex;
    CxxLongDoubleComplex "MPI_CXX_LONG_DOUBLE_COMPLEX" Extended Complex;
    Character "MPI_CHARACTER" I8 Integer;
    Logical "MPI_LOGICAL" I32 Logical;
    Logical1 "MPI_LOGICAL1" I8 Logical;
    Logical2 "MPI_LOGICAL2" I16 Logical;
    Logical4 "MPI_LOGICAL4" I32 Logical;
    Logical8 "MPI_LOGICAL8" I64 Logical;
    Logical16 "MPI_LOGICAL16" I128 Logical;
    Integer "MPI_INTEGER" I32 Integer;
    Integer1 "MPI_INTEGER1" I8 Integer;
    Integer2 "MPI_INTEGER2" I16 Integer;
    Integer4 "MPI_INTEGER4" I32 Integer;
    Integer8 "MPI_INTEGER8" I64 Integer;
    Integer16 "MPI_INTEGER16" I128 Integer;
    Real "MPI_REAL" F32 Float;
    DoublePrecision "MPI_DOUBLE_PRECISION" F64 Float;
    Real2 "MPI_REAL2" F16 Float;
    Real4 "MPI_REAL4" F32 Float;
    Real8 "MPI_REAL8" F64 Float;
    Real16 "MPI_REAL16" Quad Float;
    Complex "MPI_COMPLEX" F32 Complex;
    DoubleComplex "MPI_DOUBLE_COMPLEX" F64 Complex;
    Complex4 "MPI_COMPLEX4" F16 Complex;
    Complex8 "MPI_COMPLEX8" F32 Complex;
    Complex16 "MPI_COMPLEX16" F64 Complex;
    Complex32 "MPI_COMPLEX32" Quad Complex;
    FloatInt "MPI_FLOAT_INT" F32 Pair(Float, Int);
    DoubleInt "MPI_DOUBLE_INT" F64 Pair(Double, Int);
    LongInt "MPI_LONG_INT" I64 Pair(Long, Int);
    ShortInt "MPI_SHORT_INT" I16 Pair(Short, Int);
    TwoInt "MPI_2INT" I32 Pair(Int, Int);
    LongDoubleInt "MPI_LONG_DOUBLE_INT" Extended Pair(LongDouble, Int);
    TwoInteger "MPI_2INTEGER" I32 Pair(Integer, Integer);
    TwoReal "MPI_2REAL" F32 Pair(Real, Real);
    TwoDoublePrecision "MPI_2DOUBLE_PRECISION" F64 Pair(DoublePrecision, DoublePrecision);
    Lb "MPI_LB" None Opaque;
    Ub "MPI_UB" None Opaque;
}

/// The size and extent of each type. They are read on every send, so they are looked up.
static SIZES: [(u8, u8); Basic::ALL.len()] = {
    let mut sizes = [(0, 0); Basic::ALL.len()];
    let mut at = 0;
    while at < sizes.len() {
        let basic = Basic::ALL[at];
        let scalar = basic.scalar().size();
        let (size, extent) = match basic.family() {
            Family::Complex => (2 * scalar, 2 * scalar),
            Family::Pair(_, index) => (scalar + index.scalar().size(), 2 * basic.alignment()),
            _ => (scalar, scalar),
        };
        sizes[at] = (size as u8, extent as u8);
        at += 1;
    }
    sizes
};

impl Basic {
    /// The bytes of data in one element.
    #[inline]
    pub fn size(self) -> usize {
        SIZES[self as usize].0 as usize
    }

    /// The distance between elements. Only pairs with padding have more than their size.
    #[inline]
    pub fn extent(self) -> usize {
        SIZES[self as usize].1 as usize
    }

    /// Whether the two are laid out and computed with alike, as `MPI_INT` and `MPI_INT32_T` are.
    pub fn is_like(self, other: Self) -> bool {
        (self.scalar(), self.size()) == (other.scalar(), other.size())
    }

    pub(crate) const fn alignment(self) -> usize {
        let least = match self.family() {
            Family::Pair(_, index) => index.scalar().size(),
            _ => 1,
        };
        if self.scalar().size() > least { self.scalar().size() } else { least }
    }
}
