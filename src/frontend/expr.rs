//! Decodes and checks expressions. A `Let` becomes sharing.

use super::flat::{Table, Tagged};
use super::schema::{ExprTag, binding, call, immediate, operator, variable};
use super::typing::{is_well_typed, read_type};
use super::{Decoder, invalid, limits, names};
use crate::ir::{Expr, ExprMap, FuncId, Kind, Op, Operands, Type, deeper};
use crate::{Error, Result};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

/// An expression as the file holds it, or `None` where it is undefined.
pub type Raw<'a> = Tagged<'a, ExprTag>;

/// What an expression may mention besides the arguments. By default, as in a schedule, nothing.
#[derive(Default)]
pub struct Scope<'a> {
    /// The Func whose definition holds the expression.
    pub func: Option<FuncId>,
    /// In an update, the variable of each pure dimension, which reads of the Func itself must keep.
    pub pure: Option<Vec<Option<Expr>>>,
    pub variables: FxHashMap<&'a str, Expr>,
    /// How many values each `scatter_gather` has, once one has been met.
    pub copies: Option<usize>,
}

/// What decoding remembers from one expression to the next.
#[derive(Default)]
pub struct Progress {
    nodes: usize,
    depth: usize,
    /// The results of `strict_float`.
    pub strict: ExprMap<Expr>,
    /// Within a specialization's condition, whether it has read a Func that only a run can compute.
    pub reads_unknown: Option<bool>,
}

impl<'a> Decoder<'a> {
    pub fn expr(&mut self, raw: Raw<'a>) -> Result<Expr> {
        let (tag, node) = raw.ok_or_else(|| Error::Format("an expression is missing".into()))?;
        self.progress.nodes = limits::NODES.check(self.progress.nodes + 1)?;
        self.progress.depth = limits::DEPTH.check(self.progress.depth + 1)?;
        let result = deeper(|| self.node(tag, node));
        self.progress.depth -= 1;
        result
    }

    pub fn exprs(&mut self, raws: impl IntoIterator<Item = Raw<'a>>) -> Result<Operands> {
        raws.into_iter().map(|raw| self.expr(raw)).collect()
    }

    pub fn optional(&mut self, raw: Raw<'a>) -> Result<Option<Expr>> {
        raw.map(|_| self.expr(raw)).transpose()
    }

    pub fn condition(&mut self, raw: Raw<'a>) -> Result<Expr> {
        let condition = self.expr(raw)?;
        self.expect("a condition", condition, Type::BOOL)
    }

    /// An integer of a schedule, as an i32.
    pub fn integer(&mut self, raw: Raw<'a>) -> Result<Expr> {
        let value = self.expr(raw)?;
        match self.pipeline.exprs.ty(value) {
            ty if ty.is_integer() => Ok(self.pipeline.exprs.cast(Type::I32, value)),
            ty => invalid(format!("a size or bound has type {ty}, but must be an integer")),
        }
    }

    pub fn optional_integer(&mut self, raw: Raw<'a>) -> Result<Option<Expr>> {
        raw.map(|_| self.integer(raw)).transpose()
    }

    /// Gives `value` if it has the type that `what` must have.
    pub fn expect(&self, what: &str, value: Expr, wanted: Type) -> Result<Expr> {
        match self.pipeline.exprs.ty(value) {
            ty if ty == wanted => Ok(value),
            ty => invalid(format!("{what} has type {ty}, but must have type {wanted}")),
        }
    }

    pub fn in_scope<R>(&mut self, scope: Scope<'a>, decode: impl FnOnce(&mut Self) -> R) -> R {
        let outer = std::mem::replace(&mut self.scope, scope);
        let result = decode(self);
        self.scope = outer;
        result
    }

    /// Applies the first of `ops` that suits the types.
    pub fn apply<'o>(
        &mut self,
        name: &dyn std::fmt::Debug,
        ops: impl IntoIterator<Item = &'o Op>,
        ty: Type,
        operands: &[Expr],
    ) -> Result<Expr> {
        let exprs = &mut self.pipeline.exprs;
        let types: SmallVec<[Type; 4]> = operands.iter().map(|&a| exprs.ty(a)).collect();
        let Some(op) = ops.into_iter().find(|op| is_well_typed(op, ty, &types)) else {
            let types: Vec<String> = types.iter().map(Type::to_string).collect();
            return invalid(format!("{name:?} cannot give {ty} from ({})", types.join(", ")));
        };
        Ok(exprs.make(op.clone(), ty, operands))
    }

    fn node(&mut self, tag: ExprTag, node: Table<'a>) -> Result<Expr> {
        use ExprTag::*;
        match tag {
            IntImm | UIntImm | FloatImm => self.number(tag, node),
            StringImm => Ok(self.pipeline.exprs.text(&node.get(immediate::STRING)?)),
            Variable => self.variable(node),
            Let => self.binding(node),
            Call => self.call(node),
            Load | Ramp | Broadcast | Shuffle | VectorReduce => {
                invalid(format!("it holds a {tag:?}, which only lowering makes"))
            }
            _ => self.operator(tag, node),
        }
    }

    fn number(&mut self, tag: ExprTag, node: Table) -> Result<Expr> {
        let (exprs, ty) = (&mut self.pipeline.exprs, read_type(node.child(immediate::TYPE)?)?);
        match (tag, ty.kind) {
            (ExprTag::IntImm, Kind::Int) => Ok(exprs.int(ty, node.get(immediate::INT)?)),
            (ExprTag::UIntImm, Kind::UInt) => Ok(exprs.int(ty, node.get(immediate::UINT)?)),
            (ExprTag::FloatImm, _) if ty.is_float() => {
                Ok(exprs.float(ty, node.get(immediate::FLOAT)?))
            }
            _ => invalid(format!("a constant of kind {tag:?} has type {ty}")),
        }
    }

    fn variable(&mut self, node: Table<'a>) -> Result<Expr> {
        let name = node.get(variable::NAME)?;
        let is_embedded = !node.get(variable::IMAGE_NAME)?.is_empty();
        let is_global = is_embedded || !node.get(variable::PARAM_NAME)?.is_empty();
        let local = self.scope.variables.get(name).copied().filter(|_| !is_global);
        let Some(value) = local.or_else(|| self.global(name, is_embedded)) else {
            return invalid(format!("it uses {name} where no such variable is defined"));
        };
        self.expect(name, value, read_type(node.child(variable::TYPE)?)?)
    }

    fn binding(&mut self, node: Table<'a>) -> Result<Expr> {
        let name = node.get(binding::NAME)?;
        let value = self.expr(node.get(binding::VALUE)?)?;
        let hidden = self.scope.variables.insert(name, value);
        let body = self.expr(node.get(binding::BODY)?);
        match hidden {
            Some(hidden) => self.scope.variables.insert(name, hidden),
            None => self.scope.variables.remove(name),
        };
        body
    }

    fn operator(&mut self, tag: ExprTag, node: Table<'a>) -> Result<Expr> {
        use ExprTag::*;
        let mut operands = self.exprs(operands_of(tag, node)?)?;
        let ty = match tag {
            Cast | Reinterpret => read_type(node.child(operator::TYPE)?)?,
            Eq | Ne | Lt | Le | Gt | Ge | And | Or | Not => Type::BOOL,
            _ => self.pipeline.exprs.ty(operands[1]),
        };
        let plain = match tag {
            Ne => Eq,
            Gt => Lt,
            Ge => Le,
            _ => tag,
        };
        if matches!(tag, Gt | Ge) {
            operands.reverse();
        }
        let op = names::OPERATORS.iter().find(|entry| entry.0 == plain).map(|entry| &entry.1);
        let result = self.apply(&tag, op, ty, &operands)?;
        if matches!(ty, Type::I32 | Type::I64) {
            self.check_overflow(tag, ty, &operands)?;
        }
        Ok(if tag == Ne { self.pipeline.exprs.not(result) } else { result })
    }

    /// An i32 or i64 must not overflow. Of constants that is certain, so the author is told.
    fn check_overflow(&self, tag: ExprTag, ty: Type, operands: &[Expr]) -> Result<()> {
        let constant = |i: usize| self.pipeline.exprs.as_int(*operands.get(i)?);
        let (Some(a), Some(b)) = (constant(0), constant(1)) else { return Ok(()) };
        match tag {
            ExprTag::Add if !ty.range().includes(a + b) => {
                invalid(format!("{a} + {b} overflows {ty}"))
            }
            ExprTag::Sub if !ty.range().includes(a - b) => {
                invalid(format!("{a} - {b} overflows {ty}"))
            }
            ExprTag::Mul if !ty.range().includes(a * b) => {
                invalid(format!("{a} * {b} overflows {ty}"))
            }
            _ => Ok(()),
        }
    }
}

/// The expressions directly under a node. Those that only lowering makes have none.
pub fn operands_of(tag: ExprTag, node: Table) -> Result<SmallVec<[Raw; 3]>> {
    use ExprTag::*;
    let count = match tag {
        Call => return Ok(node.get(call::ARGS)?.into()),
        Let => return Ok(smallvec![node.get(binding::VALUE)?, node.get(binding::BODY)?]),
        IntImm | UIntImm | FloatImm | StringImm | Variable => 0,
        Load | Ramp | Broadcast | Shuffle | VectorReduce => 0,
        Cast | Reinterpret | Not => 1,
        Add | Sub | Mul | Div | Mod | Min | Max | Eq | Ne | Lt | Le | Gt | Ge | And | Or => 2,
        Select => 3,
    };
    let fields = [operator::FIRST, operator::SECOND, operator::THIRD];
    fields[..count].iter().map(|&field| node.get(field)).collect()
}
