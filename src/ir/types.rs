//! The types of values.

use super::Range;
use serde::{Deserialize, Serialize};
use std::fmt;

/// How a value's bits are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    Int,
    UInt,
    Float,
    BFloat,
    /// A pointer.
    Handle,
    /// A coordinate or a size: a 64-bit integer that lowering keeps from overflowing, so that the
    /// algebra of the integers holds for it. It occurs in neither a `Pipeline` nor a `Program`.
    Index,
}

/// The type of a scalar, or of a vector once lowering has widened it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Type {
    pub kind: Kind,
    pub bits: u8,
    pub lanes: u16,
}

impl Type {
    pub const BOOL: Type = Type::new(Kind::UInt, 1);
    pub const I8: Type = Type::new(Kind::Int, 8);
    pub const I16: Type = Type::new(Kind::Int, 16);
    pub const I32: Type = Type::new(Kind::Int, 32);
    pub const I64: Type = Type::new(Kind::Int, 64);
    pub const U8: Type = Type::new(Kind::UInt, 8);
    pub const U16: Type = Type::new(Kind::UInt, 16);
    pub const U32: Type = Type::new(Kind::UInt, 32);
    pub const U64: Type = Type::new(Kind::UInt, 64);
    pub const F16: Type = Type::new(Kind::Float, 16);
    pub const BF16: Type = Type::new(Kind::BFloat, 16);
    pub const F32: Type = Type::new(Kind::Float, 32);
    pub const F64: Type = Type::new(Kind::Float, 64);
    pub const HANDLE: Type = Type::new(Kind::Handle, 64);
    pub const INDEX: Type = Type::new(Kind::Index, 64);

    /// A scalar type.
    pub const fn new(kind: Kind, bits: u8) -> Type {
        Type { kind, bits, lanes: 1 }
    }

    pub fn with_kind(self, kind: Kind) -> Type {
        Type { kind, ..self }
    }

    pub fn with_bits(self, bits: u8) -> Type {
        Type { bits, ..self }
    }

    pub fn with_lanes(self, lanes: usize) -> Type {
        Type { lanes: u16::try_from(lanes).expect("vector widths are limited"), ..self }
    }

    /// The type of one lane.
    pub fn element(self) -> Type {
        self.with_lanes(1)
    }

    pub fn lanes(self) -> usize {
        self.lanes.into()
    }

    /// The size of one lane in memory, where a bool takes a byte.
    pub fn bytes(self) -> usize {
        usize::from(self.bits).div_ceil(8)
    }

    /// Whether this is one of Halide's scalar types, which a buffer can hold.
    pub(crate) fn is_element(self) -> bool {
        !self.is_vector()
            && matches!(
                (self.kind, self.bits),
                (Kind::UInt, 1)
                    | (Kind::Int | Kind::UInt, 8 | 16 | 32 | 64)
                    | (Kind::Float, 16 | 32 | 64)
                    | (Kind::BFloat, 16)
                    | (Kind::Handle, 64)
            )
    }

    pub fn is_bool(self) -> bool {
        self.bits == 1
    }

    pub fn is_float(self) -> bool {
        matches!(self.kind, Kind::Float | Kind::BFloat)
    }

    /// Whether this is an integer type, bool and index included.
    pub fn is_integer(self) -> bool {
        matches!(self.kind, Kind::Int | Kind::UInt | Kind::Index)
    }

    pub fn is_signed(self) -> bool {
        matches!(self.kind, Kind::Int | Kind::Index)
    }

    pub fn is_index(self) -> bool {
        self.kind == Kind::Index
    }

    pub fn is_vector(self) -> bool {
        self.lanes > 1
    }

    /// The values of an integer type.
    pub fn range(self) -> Range {
        if self.is_signed() {
            Range::new(-1 << (self.bits - 1), (1 << (self.bits - 1)) - 1)
        } else {
            Range::new(0, (1 << self.bits) - 1)
        }
    }

    /// The value of this integer type that has the same low bits as `value`.
    pub fn wrap(self, value: i128) -> i128 {
        let unused = 128 - u32::from(self.bits);
        if self.is_signed() {
            (value << unused) >> unused
        } else {
            (((value << unused) as u128) >> unused) as i128
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            _ if self.is_bool() => write!(f, "bool"),
            Kind::Int => write!(f, "i{}", self.bits),
            Kind::UInt => write!(f, "u{}", self.bits),
            Kind::Float => write!(f, "f{}", self.bits),
            Kind::BFloat => write!(f, "bf{}", self.bits),
            Kind::Handle => write!(f, "handle"),
            Kind::Index => write!(f, "index"),
        }?;
        if self.is_vector() { write!(f, "x{}", self.lanes) } else { Ok(()) }
    }
}
