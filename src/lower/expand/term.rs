//! Expressions with Rust's operators, so that an expansion reads as its formula.

use crate::ir::{Expr, Exprs, Kind, Op, Prim, Range, Type};
use smallvec::SmallVec;
use std::cell::RefCell;
use std::ops;

/// Builds what `body` makes of the operands.
pub fn formula(
    exprs: &mut Exprs,
    operands: &[Expr],
    body: impl for<'a> FnOnce(&[Term<'a>]) -> Term<'a>,
) -> Expr {
    let arena = RefCell::new(std::mem::take(exprs));
    let terms: SmallVec<[Term; 4]> =
        operands.iter().map(|&expr| Term { arena: &arena, expr }).collect();
    let result = body(&terms).expr;
    *exprs = arena.take();
    result
}

/// An expression and its arena. Each operator is one [`Prim`], so `/` and `%` are `Quot` and `Rem`.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    arena: &'a RefCell<Exprs>,
    expr: Expr,
}

/// A term, or a number that takes the type of the term beside it.
pub trait Operand<'a>: Copy {
    fn beside(self, other: Term<'a>) -> Term<'a>;
}

impl<'a> Operand<'a> for Term<'a> {
    fn beside(self, _: Term<'a>) -> Term<'a> {
        self
    }
}

impl<'a> Operand<'a> for i128 {
    fn beside(self, other: Term<'a>) -> Term<'a> {
        other.build(|exprs| exprs.int(exprs.ty(other.expr), self))
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Term<'a>) -> Term<'a> {
        other.build(|exprs| exprs.float(exprs.ty(other.expr), self))
    }
}

/// Defines a method for each operation whose result has the type of its one operand.
macro_rules! unary {
    ($($name:ident = $prim:ident),*) => {$(
        pub fn $name(self) -> Self {
            self.build(|exprs| exprs.prim(Prim::$prim, &[self.expr]))
        }
    )*};
}

/// Defines a method for each two-operand constructor of [`Exprs`].
macro_rules! binary {
    ($($name:ident),*) => {$(
        pub fn $name(self, other: impl Operand<'a>) -> Self {
            let other = other.beside(self);
            self.build(|exprs| exprs.$name(self.expr, other.expr))
        }
    )*};
}

impl<'a> Term<'a> {
    unary!(abs = Abs, sqrt = Sqrt, floor = Floor, leading_zeros = LeadingZeros);
    binary!(min, max, eq, lt, le);

    /// The operands, if this prim makes the term.
    pub fn operands<const N: usize>(self, prim: Prim) -> Option<[Self; N]> {
        let operands = self.arena.borrow().as_prim(self.expr, prim)?;
        Some(operands.map(|expr| Term { expr, ..self }))
    }

    fn build(self, make: impl FnOnce(&mut Exprs) -> Expr) -> Self {
        Term { expr: make(&mut self.arena.borrow_mut()), ..self }
    }

    /// Any operation on this term and others.
    pub fn make(self, op: Op, ty: Type, others: &[Self]) -> Self {
        let operands: SmallVec<[Expr; 4]> = [self].iter().chain(others).map(|t| t.expr).collect();
        self.build(|exprs| exprs.make(op, ty, &operands))
    }

    pub fn with(self, prim: Prim, other: impl Operand<'a>) -> Self {
        self.make(Op::Prim(prim), self.ty(), &[other.beside(self)])
    }

    /// `Op::Div` or `Op::Mod`.
    pub fn euclidean(self, op: Op, divisor: impl Operand<'a>) -> Self {
        self.make(op, self.ty(), &[divisor.beside(self)])
    }

    /// A constant of this term's type.
    pub fn constant(self, value: impl Operand<'a>) -> Self {
        value.beside(self)
    }

    pub fn gt(self, other: impl Operand<'a>) -> Self {
        other.beside(self).lt(self)
    }

    pub fn select(self, if_true: Self, if_false: impl Operand<'a>) -> Self {
        let if_false = if_false.beside(if_true);
        self.build(|exprs| exprs.select(self.expr, if_true.expr, if_false.expr))
    }

    /// `value` where the condition holds, and this term elsewhere.
    pub fn unless(self, condition: Self, value: impl Operand<'a>) -> Self {
        condition.select(value.beside(self), self)
    }

    pub fn cast(self, ty: Type) -> Self {
        self.build(|exprs| exprs.cast(ty, self.expr))
    }

    pub fn reinterpret(self, ty: Type) -> Self {
        self.build(|exprs| exprs.reinterpret(ty, self.expr))
    }

    /// The same bits, as an unsigned integer.
    pub fn unsigned(self) -> Self {
        self.reinterpret(self.ty().with_kind(Kind::UInt))
    }

    /// The same bits, as a signed integer.
    pub fn signed(self) -> Self {
        self.reinterpret(self.ty().with_kind(Kind::Int))
    }

    /// The same integer in twice the bits.
    pub fn widened(self) -> Self {
        self.cast(self.ty().with_bits((self.ty().bits * 2).max(8)))
    }

    /// The upper half of the product of integers of at most 32 bits.
    pub fn multiply_high(self, other: impl Operand<'a>) -> Self {
        ((self.widened() * other.beside(self).widened()) >> self.width()).cast(self.ty())
    }

    pub fn ty(self) -> Type {
        self.arena.borrow().ty(self.expr)
    }

    /// The number of bits in the type.
    pub fn width(self) -> i128 {
        self.ty().bits.into()
    }

    pub fn range(self) -> Range {
        self.arena.borrow().range(self.expr)
    }

    pub fn is_uniform(self) -> bool {
        self.arena.borrow().is_uniform(self.expr)
    }
}

macro_rules! operators {
    ($($trait:ident::$method:ident = $prim:ident),*) => {$(
        impl<'a, R: Operand<'a>> ops::$trait<R> for Term<'a> {
            type Output = Self;

            fn $method(self, other: R) -> Self {
                self.with(Prim::$prim, other)
            }
        }
    )*};
}

operators!(Add::add = Add, Sub::sub = Sub, Mul::mul = Mul, Div::div = Quot, Rem::rem = Rem);
operators!(BitAnd::bitand = And, BitOr::bitor = Or, BitXor::bitxor = Xor);
operators!(Shl::shl = Shl, Shr::shr = Shr);

impl ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.build(|exprs| exprs.not(self.expr))
    }
}

impl ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.ty().is_float() {
            self.make(Op::Prim(Prim::Neg), self.ty(), &[])
        } else {
            self.constant(0) - self
        }
    }
}
