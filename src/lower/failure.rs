//! Statements that stop a run with one of Halide's error codes.

use super::stmt::{Bias, Block, Stmt, branch, pieces};
use crate::ir::program::Service;
use crate::ir::{Expr, Exprs, Type};

/// Halide's `halide_error_code_t`.
#[derive(Clone, Copy)]
pub enum Code {
    ExplicitBoundsTooSmall = -2,
    BadType = -3,
    AccessOutOfBounds = -4,
    AllocationTooLarge = -5,
    ConstraintsShrinkRegion = -7,
    ConstraintViolated = -8,
    ScalarTooSmall = -9,
    ScalarTooLarge = -10,
    OutOfMemory = -11,
    BufferIsNull = -12,
    DebugToFileFailed = -13,
    UnalignedHost = -24,
    FoldFactorTooSmall = -26,
    RequirementFailed = -27,
    NegativeExtent = -28,
    SpecializeFail = -31,
    HostIsNull = -34,
    BadDimensions = -43,
    StorageBoundTooSmall = -45,
    SplitFactorNotPositive = -46,
}

/// Builds a message from alternating text and values: `message![exprs, "is ", value, "."]`.
macro_rules! message {
    ($exprs:expr, $($part:expr),+ $(,)?) => {
        [$($crate::lower::failure::Part::into_expr($part, $exprs)),+]
    };
}
pub(super) use message;

/// Text or a value in a message.
pub trait Part {
    fn into_expr(self, exprs: &mut Exprs) -> Expr;
}

impl Part for Expr {
    fn into_expr(self, _: &mut Exprs) -> Expr {
        self
    }
}

impl Part for &str {
    fn into_expr(self, exprs: &mut Exprs) -> Expr {
        exprs.text(self)
    }
}

impl Part for String {
    fn into_expr(self, exprs: &mut Exprs) -> Expr {
        exprs.text(&self)
    }
}

impl Code {
    pub fn value(self, exprs: &mut Exprs) -> Expr {
        exprs.int(Type::I32, self as i32)
    }
}

/// Fails unless the condition holds.
pub fn check(exprs: &mut Exprs, condition: Expr, code: Code, message: &[Expr]) -> Block {
    if exprs.proves(condition) {
        return Vec::new();
    }
    let code = code.value(exprs);
    branch(exprs, condition, Bias::Likely, Vec::new(), fail(exprs, code, message))
}

pub fn fail(exprs: &Exprs, code: Expr, message: &[Expr]) -> Block {
    let (pieces, arguments) = pieces(exprs, message);
    vec![
        Stmt::Service { result: None, service: Service::Report(pieces), arguments },
        Stmt::Fail(code),
    ]
}
