//! Constant bounds on integers, found once when a node is interned.

use super::{Exprs, Node, Op, Prim};
use std::ops::{Add, Mul, Neg, Sub};

/// The integers from `min` to `max` inclusive. Its arithmetic saturates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Range {
    pub min: i128,
    pub max: i128,
}

impl Range {
    pub const fn new(min: i128, max: i128) -> Range {
        Range { min, max }
    }

    pub const fn point(value: i128) -> Range {
        Range::new(value, value)
    }

    /// `-2^bits ..= 2^bits`.
    pub const fn around_zero(bits: u32) -> Range {
        Range::new(-1 << bits, 1 << bits)
    }

    pub fn as_point(self) -> Option<i128> {
        (self.min == self.max).then_some(self.min)
    }

    pub fn contains(self, other: Range) -> bool {
        self.min <= other.min && other.max <= self.max
    }

    pub fn includes(self, value: i128) -> bool {
        self.contains(Range::point(value))
    }

    pub fn union(self, other: Range) -> Range {
        Range::new(self.min.min(other.min), self.max.max(other.max))
    }

    /// The largest absolute value.
    pub fn magnitude(self) -> i128 {
        self.min.saturating_abs().max(self.max.saturating_abs())
    }

    /// The product with a constant, which is most of the work of bounding a sum.
    pub fn scaled(self, factor: i64) -> Range {
        let end = |end: i128| {
            i64::try_from(end).map_or_else(
                |_| end.saturating_mul(factor.into()),
                |end| i128::from(end) * i128::from(factor),
            )
        };
        if factor < 0 {
            Range::new(end(self.max), end(self.min))
        } else {
            Range::new(end(self.min), end(self.max))
        }
    }

    /// The range of a function that is monotonic in each argument.
    fn corners(self, other: Range, f: impl Fn(i128, i128) -> i128) -> Range {
        let ends = |a| Range::point(f(a, other.min)).union(Range::point(f(a, other.max)));
        ends(self.min).union(ends(self.max))
    }
}

impl Add for Range {
    type Output = Range;

    fn add(self, other: Range) -> Range {
        Range::new(self.min.saturating_add(other.min), self.max.saturating_add(other.max))
    }
}

impl Neg for Range {
    type Output = Range;

    fn neg(self) -> Range {
        Range::new(self.max.saturating_neg(), self.min.saturating_neg())
    }
}

impl Sub for Range {
    type Output = Range;

    fn sub(self, other: Range) -> Range {
        self + -other
    }
}

impl Mul for Range {
    type Output = Range;

    fn mul(self, other: Range) -> Range {
        self.corners(other, i128::saturating_mul)
    }
}

impl Exprs {
    /// Bounds on a node's value before it wraps to its type.
    pub fn exact_range(&self, node: &Node) -> Range {
        let any = node.ty.range();
        if !node.ty.is_integer() {
            return any;
        }
        let ranges = || node.operands.iter().map(|&operand| self.range(operand));
        let operand = |i: usize| self.range(node.operands[i]);
        match &node.op {
            Op::Int(bits) => Range::point(node.ty.wrap((*bits).into())),
            Op::Var(var) => self.var_range(*var),
            Op::Sum { coefficients, constant } => (ranges().zip(coefficients.iter()))
                .fold(Range::point((*constant).into()), |sum, (r, &c)| sum + r.scaled(c)),
            Op::Prim(prim) if self.ty(node.operands[0]).is_integer() => {
                self.prim_range(*prim, node)
            }
            Op::Div if operand(1).min > 0 => operand(0).corners(operand(1), i128::div_euclid),
            Op::Div => operand(0).union(-operand(0)),
            Op::Mod => Range::new(0, (operand(1).magnitude() - 1).max(0)),
            // The range of `Within` holds only under its condition, so it is not a fact of the node.
            Op::Likely | Op::LikelyIfInnermost | Op::Promise | Op::Within | Op::Memoize => {
                operand(0)
            }
            Op::IfElse => operand(1).union(operand(2)),
            Op::Then | Op::Require => operand(1),
            Op::Shuffle(_) => ranges().reduce(Range::union).unwrap_or(any),
            Op::Lanes(values) => {
                values.iter().map(|&v| Range::point(v.into())).reduce(Range::union).unwrap_or(any)
            }
            _ => any,
        }
    }

    fn prim_range(&self, prim: Prim, node: &Node) -> Range {
        let any = node.ty.range();
        let ranges = node.operands.iter().map(|&operand| self.range(operand));
        let operand = |i: usize| self.range(node.operands[i]);
        let a = operand(0);
        let b = operand(node.operands.len().min(2) - 1);
        let counts = Range::new(0, i128::from(node.ty.bits) - 1);
        let saturate =
            |r: Range| Range::new(r.min.clamp(any.min, any.max), r.max.clamp(any.min, any.max));
        match prim {
            Prim::Cast => a,
            Prim::Add => a + b,
            Prim::Sub => a - b,
            Prim::Mul => a * b,
            Prim::SaturatingAdd => saturate(a + b),
            Prim::SaturatingSub => saturate(a - b),
            Prim::Quot if b.min > 0 => a.corners(b, |a, b| a / b),
            Prim::Min => ranges.fold(a, |a, b| Range::new(a.min.min(b.min), a.max.min(b.max))),
            Prim::Max => ranges.fold(a, |a, b| Range::new(a.min.max(b.min), a.max.max(b.max))),
            Prim::Select => operand(1).union(operand(2)),
            Prim::Eq if a.max < b.min || b.max < a.min => Range::point(0),
            Prim::Lt => Range::new((a.max < b.min).into(), (a.min < b.max).into()),
            Prim::Le => Range::new((a.max <= b.min).into(), (a.min <= b.max).into()),
            Prim::And if a.min >= 0 && b.min >= 0 => Range::new(0, a.max.min(b.max)),
            Prim::And if a.min >= 0 || b.min >= 0 => {
                Range::new(0, if a.min >= 0 { a.max } else { b.max })
            }
            Prim::Or | Prim::Xor if a.min >= 0 && b.min >= 0 => {
                Range::new(0, (a.max.max(b.max) as u128 + 1).next_power_of_two() as i128 - 1)
            }
            Prim::Shl if counts.contains(b) => a.corners(b, |a, b| a.saturating_mul(1 << b)),
            Prim::Shr if counts.contains(b) => a.corners(b, |a, b| a >> b),
            Prim::Abs => Range::new(a.min.max(-a.max).max(0), a.magnitude()),
            Prim::Popcount | Prim::LeadingZeros | Prim::TrailingZeros => {
                Range::new(0, node.ty.bits.into())
            }
            _ => any,
        }
    }
}
