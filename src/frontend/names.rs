//! What Halide calls each operation, for reading and for writing.

use super::schema::ExprTag;
use crate::ir::{Intrinsic, Math, Op, Prim};

/// Nodes that are one operation. `And`, `Or` and `Not` take only bools.
pub const OPERATORS: &[(ExprTag, Op)] = &[
    (ExprTag::Add, Op::Prim(Prim::Add)),
    (ExprTag::Sub, Op::Prim(Prim::Sub)),
    (ExprTag::Mul, Op::Prim(Prim::Mul)),
    (ExprTag::Cast, Op::Prim(Prim::Cast)),
    (ExprTag::Div, Op::Div),
    (ExprTag::Mod, Op::Mod),
    (ExprTag::Min, Op::Prim(Prim::Min)),
    (ExprTag::Max, Op::Prim(Prim::Max)),
    (ExprTag::Eq, Op::Prim(Prim::Eq)),
    (ExprTag::Lt, Op::Prim(Prim::Lt)),
    (ExprTag::Le, Op::Prim(Prim::Le)),
    (ExprTag::And, Op::Prim(Prim::And)),
    (ExprTag::Or, Op::Prim(Prim::Or)),
    (ExprTag::Not, Op::Prim(Prim::Not)),
    (ExprTag::Select, Op::Prim(Prim::Select)),
    (ExprTag::Reinterpret, Op::Prim(Prim::Reinterpret)),
];

/// Intrinsics that are one operation. Of several with one name, the types pick.
pub const INTRINSICS: &[(&str, Op)] = &[
    ("abs", Op::Intrinsic(Intrinsic::Abs)),
    ("abs", Op::Prim(Prim::Abs)),
    ("absd", Op::Intrinsic(Intrinsic::Absd)),
    ("bitwise_and", Op::Prim(Prim::And)),
    ("bitwise_not", Op::Prim(Prim::Not)),
    ("bitwise_or", Op::Prim(Prim::Or)),
    ("bitwise_xor", Op::Prim(Prim::Xor)),
    ("concat_bits", Op::Intrinsic(Intrinsic::ConcatBits)),
    ("count_leading_zeros", Op::Prim(Prim::LeadingZeros)),
    ("count_trailing_zeros", Op::Prim(Prim::TrailingZeros)),
    ("div_round_to_zero", Op::Intrinsic(Intrinsic::DivRoundToZero)),
    ("extract_bits", Op::Intrinsic(Intrinsic::ExtractBits)),
    ("halving_add", Op::Intrinsic(Intrinsic::HalvingAdd)),
    ("halving_sub", Op::Intrinsic(Intrinsic::HalvingSub)),
    ("if_then_else", Op::IfElse),
    ("lerp", Op::Intrinsic(Intrinsic::Lerp)),
    ("likely", Op::Likely),
    ("likely_if_innermost", Op::LikelyIfInnermost),
    ("memoize_expr", Op::Memoize),
    ("mod_round_to_zero", Op::Intrinsic(Intrinsic::ModRoundToZero)),
    ("mul_shift_right", Op::Intrinsic(Intrinsic::MulShiftRight)),
    ("mux", Op::Intrinsic(Intrinsic::Mux)),
    ("popcount", Op::Prim(Prim::Popcount)),
    ("promise_clamped", Op::Promise),
    ("return_second", Op::Then),
    ("round", Op::Prim(Prim::Round)),
    ("rounding_halving_add", Op::Intrinsic(Intrinsic::RoundingHalvingAdd)),
    ("rounding_mul_shift_right", Op::Intrinsic(Intrinsic::RoundingMulShiftRight)),
    ("rounding_shift_left", Op::Intrinsic(Intrinsic::RoundingShiftLeft)),
    ("rounding_shift_right", Op::Intrinsic(Intrinsic::RoundingShiftRight)),
    ("saturating_add", Op::Prim(Prim::SaturatingAdd)),
    ("saturating_cast", Op::Intrinsic(Intrinsic::SaturatingCast)),
    ("saturating_sub", Op::Prim(Prim::SaturatingSub)),
    ("scatter_gather", Op::ScatterGather),
    ("shift_left", Op::Intrinsic(Intrinsic::ShiftLeft)),
    ("shift_right", Op::Intrinsic(Intrinsic::ShiftRight)),
    ("strict_add", Op::Strict(Prim::Add)),
    ("strict_cast", Op::Prim(Prim::Cast)),
    ("strict_div", Op::Strict(Prim::Quot)),
    ("strict_eq", Op::Prim(Prim::Eq)),
    ("strict_fma", Op::Prim(Prim::Fma)),
    ("strict_le", Op::Prim(Prim::Le)),
    ("strict_lt", Op::Prim(Prim::Lt)),
    ("strict_max", Op::Prim(Prim::Max)),
    ("strict_min", Op::Prim(Prim::Min)),
    ("strict_mul", Op::Strict(Prim::Mul)),
    ("strict_sub", Op::Strict(Prim::Sub)),
    ("undef", Op::Undef),
    ("unsafe_promise_clamped", Op::Promise),
    ("widen_right_add", Op::Intrinsic(Intrinsic::WidenRightAdd)),
    ("widen_right_mul", Op::Intrinsic(Intrinsic::WidenRightMul)),
    ("widen_right_sub", Op::Intrinsic(Intrinsic::WidenRightSub)),
    ("widening_add", Op::Intrinsic(Intrinsic::WideningAdd)),
    ("widening_mul", Op::Intrinsic(Intrinsic::WideningMul)),
    ("widening_shift_left", Op::Intrinsic(Intrinsic::WideningShiftLeft)),
    ("widening_shift_right", Op::Intrinsic(Intrinsic::WideningShiftRight)),
    ("widening_sub", Op::Intrinsic(Intrinsic::WideningSub)),
];

/// Extern functions whose names end in `_f16`, `_f32` or `_f64`.
pub const MATH: &[(&str, Op)] = &[
    ("acos", Op::Math(Math::Acos)),
    ("acosh", Op::Math(Math::Acosh)),
    ("asin", Op::Math(Math::Asin)),
    ("asinh", Op::Math(Math::Asinh)),
    ("atan", Op::Math(Math::Atan)),
    ("atan2", Op::Math(Math::Atan2)),
    ("atanh", Op::Math(Math::Atanh)),
    ("ceil", Op::Prim(Prim::Ceil)),
    ("cos", Op::Math(Math::Cos)),
    ("cosh", Op::Math(Math::Cosh)),
    ("exp", Op::Math(Math::Exp)),
    ("fast_inverse", Op::Math(Math::FastInverse)),
    ("fast_inverse_sqrt", Op::Math(Math::FastInverseSqrt)),
    ("floor", Op::Prim(Prim::Floor)),
    ("is_finite", Op::Math(Math::IsFinite)),
    ("is_inf", Op::Math(Math::IsInf)),
    ("is_nan", Op::Math(Math::IsNan)),
    ("log", Op::Math(Math::Log)),
    ("pow", Op::Math(Math::Pow)),
    ("sin", Op::Math(Math::Sin)),
    ("sinh", Op::Math(Math::Sinh)),
    ("sqrt", Op::Prim(Prim::Sqrt)),
    ("tan", Op::Math(Math::Tan)),
    ("tanh", Op::Math(Math::Tanh)),
    ("trunc", Op::Prim(Prim::Trunc)),
];

/// As [`MATH`], for those that take no arguments.
pub const CONSTANTS: &[(&str, f64)] =
    &[("nan", f64::NAN), ("inf", f64::INFINITY), ("neg_inf", f64::NEG_INFINITY)];

/// The name of `op` in one of these tables.
pub fn name_in<N: Copy>(table: &[(N, Op)], op: &Op) -> Option<N> {
    table.iter().find(|entry| entry.1 == *op).map(|entry| entry.0)
}

pub const PRINT: &str = "halide_print";
pub const REQUIRE: &str = "require";
pub const STRINGIFY: &str = "stringify";
pub const TARGET_ARCH_IS: &str = "target_arch_is";
pub const TARGET_OS_IS: &str = "target_os_is";
pub const TARGET_HAS_FEATURE: &str = "target_has_feature";
pub const TARGET_BITS: &str = "target_bits";
pub const TARGET_NATURAL_VECTOR_SIZE: &str = "target_natural_vector_size";

pub const REQUIREMENT_FAILED: &str = "halide_error_requirement_failed";
/// What comes before each of the two arguments of [`REQUIREMENT_FAILED`] in its message.
pub const REQUIREMENT_WORDING: [&str; 2] = ["Requirement Failed: (", ") "];
