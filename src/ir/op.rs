//! What an expression node can do.

use super::{ArgumentId, EmbeddedId, FuncId, Var, id};
use std::sync::Arc;

/// An operation that every back end has. It works lane by lane, and never traps.
///
/// Operands have the result's type unless stated. Integers wrap, and floats follow IEEE 754.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Prim {
    /// Converts a value. Integers extend by their own signedness or keep their low bits. A float
    /// truncates towards zero, and gives some integer if it is out of range.
    Cast,
    /// The same bits as another type of the same total size; lane 0 is lowest.
    Reinterpret,
    Add,
    Sub,
    Mul,
    /// Float division, or integer division towards zero. Whoever builds an integer one must rule
    /// out a zero divisor and `MIN / -1` in its operands, since it may be evaluated speculatively.
    Quot,
    /// The remainder that goes with an integer `Quot`.
    Rem,
    /// `a < b ? a : b`. Of indices, it takes any number of operands.
    Min,
    /// `a > b ? a : b`. Of indices, it takes any number of operands.
    Max,
    /// Comparisons give bool, and false on NaN.
    Eq,
    Lt,
    Le,
    /// Bitwise, which on bools is logical.
    And,
    Or,
    Xor,
    Not,
    /// `[condition, if true, if false]`. A scalar condition may choose between vectors.
    Select,
    /// A count outside `0..bits` gives some value.
    Shl,
    /// Arithmetic if the type is signed.
    Shr,
    SaturatingAdd,
    SaturatingSub,
    Popcount,
    /// Zero gives the width of the type.
    LeadingZeros,
    TrailingZeros,
    /// Of a float, or of a signed integer, where `MIN` stays `MIN`.
    Abs,
    Neg,
    /// `a * b + c`, rounded once.
    Fma,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    /// Ties go to even.
    Round,
}

/// An operation of Halide's that lowering expands into [`Prim`]s. The names and meanings are Halide's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Intrinsic {
    /// The count may have any integer type; a negative one shifts the other way.
    ShiftLeft,
    ShiftRight,
    /// Of an integer; the result is unsigned.
    Abs,
    Absd,
    DivRoundToZero,
    ModRoundToZero,
    SaturatingCast,
    HalvingAdd,
    RoundingHalvingAdd,
    HalvingSub,
    WideningAdd,
    WideningSub,
    WideningMul,
    WideningShiftLeft,
    WideningShiftRight,
    WidenRightAdd,
    WidenRightSub,
    WidenRightMul,
    RoundingShiftLeft,
    RoundingShiftRight,
    MulShiftRight,
    RoundingMulShiftRight,
    ExtractBits,
    ConcatBits,
    Mux,
    Lerp,
}

/// A function of the math library. The last three give bool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Math {
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Atan2,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Exp,
    Log,
    Pow,
    FastInverse,
    FastInverseSqrt,
    IsNan,
    IsInf,
    IsFinite,
}

/// A question about the target, answered at compile time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TargetQuery {
    /// Whether the target has this architecture, system or feature, in Halide's spelling.
    Has(Arc<str>),
    Bits,
    /// The lanes of this many bytes that fill a vector register.
    NaturalLanes(usize),
}

/// Something that is read by coordinates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    Func(FuncId),
    Input(ArgumentId),
    Embedded(EmbeddedId),
}

id! {
    /// A flat array of elements that overlaps no other. Only lowering makes these.
    Memory
}

/// What a node does with its operands, which are listed in brackets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// An integer, bool or handle, in every lane. A `u64` is stored by its bits.
    Int(i64),
    /// The bits of an `f64` that is already rounded to the type.
    Float(u64),
    Str(Arc<str>),
    Var(Var),
    Prim(Prim),
    /// A float `Add`, `Sub`, `Mul` or `Quot` that may be neither fused nor reordered.
    Strict(Prim),
    /// Euclidean for integers, where a zero divisor gives zero.
    Div,
    Mod,
    Intrinsic(Intrinsic),
    Math(Math),
    Target(TargetQuery),
    /// `[coordinates...]`: one element of the source's tuple.
    Read(Source, usize),
    /// `[arguments...]`: a function that the host registered.
    Extern {
        name: Arc<str>,
        pure: bool,
    },
    /// The descriptor (`halide_buffer_t*`) of a buffer, to pass to an extern function.
    Descriptor(Source, usize),

    /// `[value]`: the value, which is the common case in a select, min or max.
    Likely,
    /// `[value]`: as `Likely`, but only worth acting on in an innermost loop.
    LikelyIfInnermost,
    /// `[value, min, max]`: the value, which the author says is in that range. Never trusted.
    Promise,
    /// `[value, keys...]`: the value, whose parameters the keys replace in a cache key.
    Memoize,
    /// A store of this is skipped.
    Undef,
    /// `[values...]`: repeats the update that holds it, once with each value.
    ScatterGather,
    /// `[condition, if true, if false]`: evaluates only the chosen arm.
    IfElse,
    /// `[effect, value]`: evaluates both in order, and gives the value.
    Then,
    /// `[pieces...]`: prints them, and gives an i32 zero.
    Print,
    /// `[condition, value, pieces...]`: the value, or a failure with the pieces as its message.
    Require,

    // The rest are made by lowering.
    /// `[atoms...]`: the normal form of index arithmetic. See [`super::Linear`].
    Sum {
        coefficients: Arc<[i64]>,
        constant: i64,
    },
    /// `[value, min, max]`: an index that an enclosing condition keeps in that range.
    Within,
    /// `[coordinates...]`: an element of memory whose layout is not yet chosen.
    Element(Memory),
    /// `[handle]`: the handle, which is known to point to a valid descriptor.
    Described {
        writable: bool,
    },
    /// `[index]` or `[index, mask]`: consecutive elements. Masked-off lanes read as zero.
    Load(Memory),
    /// `[index, offsets]`: for each lane, the element at the index plus that lane's i32 offset.
    /// A type twice the memory's takes the next element too.
    Gather(Memory),
    /// `[index]`: a handle to an element.
    Address(Memory),
    /// Integer constants, one for each lane.
    Lanes(Arc<[i64]>),
    /// `[sources...]`: picks from the concatenated lanes of the sources, which may be scalars.
    Shuffle(Arc<[u32]>),
    /// `[table, indices]`: for each index, that lane of the table. See [`Inst::Permute`](super::program::Inst::Permute).
    Permute,
    /// `[vector]`: combines runs of adjacent lanes, in any order, down to the result's width.
    Reduce(Prim),
}
