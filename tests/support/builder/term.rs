//! Expressions with Rust's operators, which mean what Halide's do.

use super::{Builder, Value};
use hlpipe::ir::{Expr, Exprs, Intrinsic, Op, Prim, Type};
use std::{fmt, ops};

#[derive(Clone, Copy)]
pub struct Term<'a> {
    builder: &'a Builder,
    pub expr: Expr,
}

/// A term, or a number that takes the type that its place calls for.
pub trait IntoTerm<'a>: Copy {
    fn into_term(self, builder: &'a Builder, ty: Type) -> Term<'a>;
}

impl<'a> IntoTerm<'a> for Term<'a> {
    fn into_term(self, _: &'a Builder, ty: Type) -> Term<'a> {
        assert_eq!(self.ty(), ty, "{self} has the wrong type");
        self
    }
}

impl<'a> IntoTerm<'a> for i32 {
    fn into_term(self, builder: &'a Builder, ty: Type) -> Term<'a> {
        builder.constant(Value::from_int(ty, self))
    }
}

impl<'a> IntoTerm<'a> for f64 {
    fn into_term(self, builder: &'a Builder, ty: Type) -> Term<'a> {
        builder.constant(Value::from_float(ty, self))
    }
}

impl Builder {
    pub fn i32<'a>(&'a self, value: impl IntoTerm<'a>) -> Term<'a> {
        value.into_term(self, Type::I32)
    }

    pub fn constant(&self, value: Value) -> Term<'_> {
        self.term(|exprs| exprs.with_bits(value.ty(), value.bits()))
    }

    /// Any node.
    pub fn make<'a>(&'a self, op: Op, ty: Type, operands: &[Term<'a>]) -> Term<'a> {
        let operands: Vec<_> = operands.iter().map(|operand| operand.expr).collect();
        self.term(|exprs| exprs.make(op, ty, &operands))
    }

    pub(super) fn term(&self, make: impl FnOnce(&mut Exprs) -> Expr) -> Term<'_> {
        Term { builder: self, expr: make(&mut self.edit().exprs) }
    }
}

/// Defines a method for each two-operand constructor of [`Exprs`].
macro_rules! binary {
    ($($name:ident),*) => {$(
        pub fn $name(self, other: impl IntoTerm<'a>) -> Term<'a> {
            let other = self.like(other);
            self.builder.term(|exprs| exprs.$name(self.expr, other.expr))
        }
    )*};
}

impl<'a> Term<'a> {
    binary!(min, max, eq, lt, le);

    pub fn ty(self) -> Type {
        self.builder.edit().exprs.ty(self.expr)
    }

    /// A value of this term's type.
    pub fn like(self, value: impl IntoTerm<'a>) -> Term<'a> {
        value.into_term(self.builder, self.ty())
    }

    /// An operation on this term and another, all of one type.
    pub fn with(self, op: Op, other: impl IntoTerm<'a>) -> Term<'a> {
        self.builder.make(op, self.ty(), &[self, self.like(other)])
    }

    /// An operation on this term alone.
    pub fn apply(self, op: Op, ty: Type) -> Term<'a> {
        self.builder.make(op, ty, &[self])
    }

    pub fn cast(self, ty: Type) -> Term<'a> {
        self.apply(Op::Prim(Prim::Cast), ty)
    }

    pub fn likely(self) -> Term<'a> {
        self.apply(Op::Likely, self.ty())
    }

    pub fn clamp(self, min: impl IntoTerm<'a>, max: impl IntoTerm<'a>) -> Term<'a> {
        self.min(max).max(min)
    }

    pub fn select(self, if_true: Term<'a>, if_false: impl IntoTerm<'a>) -> Term<'a> {
        let operands = [self, if_true, if_true.like(if_false)];
        self.builder.make(Op::Prim(Prim::Select), if_true.ty(), &operands)
    }
}

macro_rules! operators {
    ($($trait:ident::$method:ident = $op:expr;)*) => {$(
        impl<'a, R: IntoTerm<'a>> ops::$trait<R> for Term<'a> {
            type Output = Term<'a>;

            fn $method(self, other: R) -> Term<'a> {
                self.with($op, other)
            }
        }
    )*};
}

operators! {
    Add::add = Op::Prim(Prim::Add);
    Sub::sub = Op::Prim(Prim::Sub);
    Mul::mul = Op::Prim(Prim::Mul);
    Div::div = Op::Div;
    Rem::rem = Op::Mod;
    BitAnd::bitand = Op::Prim(Prim::And);
    BitOr::bitor = Op::Prim(Prim::Or);
    BitXor::bitxor = Op::Prim(Prim::Xor);
    Shl::shl = Op::Intrinsic(Intrinsic::ShiftLeft);
    Shr::shr = Op::Intrinsic(Intrinsic::ShiftRight);
}

impl ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.apply(Op::Prim(Prim::Not), self.ty())
    }
}

impl fmt::Display for Term<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let pipeline = self.builder.pipeline.borrow();
        let name_of = |op: &Op| match *op {
            Op::Read(source, _) if pipeline.types_of(source).len() == 1 => {
                pipeline.name_of(source).into()
            }
            Op::Read(source, element) => format!("{}.{element}", pipeline.name_of(source)),
            _ => format!("{op:?}"),
        };
        let (text, shared) = pipeline.exprs.print(&[self.expr], &name_of);
        write!(f, "{}", [text, shared].concat().join("\n    with "))
    }
}
