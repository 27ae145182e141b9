//! What each operation on lanes means. None of them traps.

use super::lanewise::Lanes;
use super::step::Kernel;
use crate::bytecode::opcodes::{Element, FloatPredicate, IntPredicate, Opcode};

/// Evaluates the body with the two names standing for the unsigned and signed types of a size.
macro_rules! with_integers {
    ($element:expr, |$U:ident, $S:ident| $body:expr) => {
        match $element.bytes() {
            1 => with_integers!(@ $U = u8, $S = i8, $body),
            2 => with_integers!(@ $U = u16, $S = i16, $body),
            4 => with_integers!(@ $U = u32, $S = i32, $body),
            _ => with_integers!(@ $U = u64, $S = i64, $body),
        }
    };
    (@ $U:ident = $unsigned:ty, $S:ident = $signed:ty, $body:expr) => {{
        #[allow(dead_code)]
        type $U = $unsigned;
        #[allow(dead_code)]
        type $S = $signed;
        $body
    }};
}
pub(super) use with_integers;

macro_rules! with_float {
    ($element:expr, |$F:ident| $body:expr) => {
        if $element == Element::F32 {
            type $F = f32;
            $body
        } else {
            type $F = f64;
            $body
        }
    };
}

/// An operation whose slots all have one type.
pub fn operation(opcode: Opcode, element: Element, on: Lanes) -> (Kernel, usize) {
    use Opcode::*;
    if element.is_float() {
        return with_float!(element, |F| match opcode {
            Add => on.binary(|a: F, b| a + b),
            Sub => on.binary(|a: F, b| a - b),
            Mul => on.binary(|a: F, b| a * b),
            Div => on.binary(|a: F, b| a / b),
            MulAdd => on.any(|a: F, b: F, c: F, _| a * b + c),
            Fma => on.plain(|a: F, b, c, _| a.mul_add(b, c)),
            Min => on.binary(|a: F, b| if a < b { a } else { b }),
            Max => on.binary(|a: F, b| if a > b { a } else { b }),
            Neg => on.unary(|a: F| -a),
            Abs => on.unary(F::abs),
            Sqrt => on.unary(F::sqrt),
            Floor => on.unary(F::floor),
            Ceil => on.unary(F::ceil),
            Trunc => on.unary(F::trunc),
            Round => on.unary(F::round_ties_even),
            _ => unreachable!("{opcode:?} is not an operation on floats"),
        });
    }
    with_integers!(element, |U, S| match opcode {
        Add => on.binary(U::wrapping_add),
        Sub => on.binary(U::wrapping_sub),
        Mul => on.binary(U::wrapping_mul),
        MulAdd => on.any(|a: U, b, c, _| a.wrapping_mul(b).wrapping_add(c)),
        Neg => on.unary(S::wrapping_neg),
        Abs => on.unary(S::wrapping_abs),
        Min => on.binary(S::min),
        Max => on.binary(S::max),
        MinUnsigned => on.binary(U::min),
        MaxUnsigned => on.binary(U::max),
        AddSat => on.binary(S::saturating_add),
        SubSat => on.binary(S::saturating_sub),
        AddSatUnsigned => on.binary(U::saturating_add),
        SubSatUnsigned => on.binary(U::saturating_sub),
        And => on.binary(|a: U, b| a & b),
        Or => on.binary(|a: U, b| a | b),
        Xor => on.binary(|a: U, b| a ^ b),
        Shl => on.binary(|a: U, b| a << (b % U::BITS as U)),
        Shr => on.binary(|a: U, b| a as S >> (b % U::BITS as U)),
        ShrUnsigned => on.binary(|a: U, b| a >> (b % U::BITS as U)),
        ShlBy => on.any(|a: U, (), (), count| a.wrapping_shl(count)),
        ShrBy => on.any(|a: S, (), (), count| a.wrapping_shr(count)),
        ShrByUnsigned => on.any(|a: U, (), (), count| a.wrapping_shr(count)),
        Div => on.plain(|a: S, b: S, (), _| if b == 0 { 0 } else { a.wrapping_div(b) }),
        Rem => on.plain(|a: S, b, (), _| a.checked_rem(b).unwrap_or(0)),
        DivUnsigned => on.plain(|a: U, b, (), _| a.checked_div(b).unwrap_or(0)),
        RemUnsigned => on.plain(|a: U, b, (), _| a.checked_rem(b).unwrap_or(0)),
        Popcount => on.plain(|a: U, (), (), _| a.count_ones() as U),
        LeadingZeros => on.plain(|a: U, (), (), _| a.leading_zeros() as U),
        TrailingZeros => on.plain(|a: U, (), (), _| a.trailing_zeros() as U),
        _ => unreachable!("{opcode:?} is not an operation on integers"),
    })
}

pub fn conversion(opcode: Opcode, from: Element, to: Element, on: Lanes) -> (Kernel, usize) {
    /// As `as` does, but in a form that vectorizes.
    macro_rules! truncate {
        ($F:ty, $I:ty) => {
            on.unary(|a: $F| {
                let (least, beyond) = (<$I>::MIN as $F, (<$I>::MAX as i128 + 1) as $F);
                let is_inside = a > least && a < beyond;
                // SAFETY: the value is in the integer's range, so it is not NaN.
                let inside: $I = unsafe { if is_inside { a } else { 0.0 }.to_int_unchecked() };
                let raised = if a <= least { <$I>::MIN } else { inside };
                if a >= beyond { <$I>::MAX } else { raised }
            })
        };
    }
    match opcode {
        Opcode::ResizeSigned | Opcode::ResizeUnsigned => with_integers!(from, |U, S| {
            with_integers!(to, |Resized, _Signed| match opcode {
                Opcode::ResizeSigned if const { U::BITS < Resized::BITS } => {
                    on.unary(|a: S| a as Resized)
                }
                _ => on.unary(|a: U| a as Resized),
            })
        }),
        Opcode::ResizeFloat => with_float!(from, |F| with_float!(to, |G| on.unary(|a: F| a as G))),
        Opcode::FromSigned | Opcode::FromUnsigned => with_integers!(from, |U, S| {
            with_float!(to, |F| match opcode {
                Opcode::FromSigned => on.unary(|a: S| a as F),
                _ => on.unary(|a: U| a as F),
            })
        }),
        _ => with_integers!(to, |U, S| {
            with_float!(from, |F| match opcode {
                Opcode::ToSigned => truncate!(F, S),
                _ => truncate!(F, U),
            })
        }),
    }
}

/// A product that is wider than its factors. A dot takes the four bytes of each lane as one word.
pub fn product(opcode: Opcode, on: Lanes) -> (Kernel, usize) {
    macro_rules! dot {
        ($A:ty, $B:ty) => {
            on.binary(|a: u32, b| {
                let product = |bit: u32| i32::from((a >> bit) as $A) * i32::from((b >> bit) as $B);
                product(0) + product(8) + product(16) + product(24)
            })
        };
    }
    match opcode {
        Opcode::MulHigh => on.binary(|a: i16, b| ((i32::from(a) * i32::from(b)) >> 16) as i16),
        Opcode::MulHighUnsigned => {
            on.binary(|a: u16, b| ((u32::from(a) * u32::from(b)) >> 16) as u16)
        }
        Opcode::Dot => dot!(i8, i8),
        Opcode::DotUnsigned => dot!(u8, u8),
        _ => dot!(u8, i8),
    }
}

pub fn select(element: Element, on: Lanes) -> (Kernel, usize) {
    with_integers!(element, |U, _S| on.any(|mask: u8, a: U, b, _| if mask != 0 { a } else { b }))
}

/// Also gives whether the inputs must change places.
pub fn compare_ints(
    predicate: IntPredicate,
    element: Element,
    on: Lanes,
) -> ((Kernel, usize), bool) {
    use IntPredicate::*;
    let kernel = with_integers!(element, |U, S| match predicate {
        Eq => on.binary(|a: U, b| u8::from(a == b)),
        Ne => on.plain(|a: U, b: U, (), _| u8::from(a != b)),
        Slt | Sgt => on.binary(|a: S, b| u8::from(a < b)),
        Sle | Sge => on.binary(|a: S, b| u8::from(a <= b)),
        Ult | Ugt => on.binary(|a: U, b| u8::from(a < b)),
        Ule | Uge => on.binary(|a: U, b| u8::from(a <= b)),
    });
    (kernel, matches!(predicate, Sgt | Sge | Ugt | Uge))
}

/// The immediate is the predicate's number.
pub fn compare_floats(predicate: FloatPredicate, element: Element, on: Lanes) -> (Kernel, usize) {
    with_float!(element, |F| match predicate {
        FloatPredicate::Oeq => on.binary(|a: F, b| u8::from(a == b)),
        FloatPredicate::Olt => on.binary(|a: F, b| u8::from(a < b)),
        FloatPredicate::Ole => on.binary(|a: F, b| u8::from(a <= b)),
        _ => on.plain(|a: F, b: F, (), predicate| u8::from(holds(predicate, a.partial_cmp(&b)))),
    })
}

fn holds(predicate: u32, order: Option<std::cmp::Ordering>) -> bool {
    use FloatPredicate::*;
    match (FloatPredicate::from_number(predicate), order) {
        (Some(predicate), None) => predicate >= Ueq,
        (Some(Oeq | Ueq), Some(order)) => order.is_eq(),
        (Some(Ogt | Ugt), Some(order)) => order.is_gt(),
        (Some(Oge | Uge), Some(order)) => order.is_ge(),
        (Some(Olt | Ult), Some(order)) => order.is_lt(),
        (Some(Ole | Ule), Some(order)) => order.is_le(),
        (Some(One | Une), Some(order)) => order.is_ne(),
        (predicate, _) => matches!(predicate, Some(Ord | True)),
    }
}
