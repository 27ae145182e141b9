//! The arena of interned expressions, and what is known about each.

use super::{ExprMap, Op, Prim, Range, Type, budget, id};
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use std::hash::{Hash, Hasher};
use std::ops::Index;

id! {
    /// An expression in an [`Exprs`]. Equal ids are equal expressions, and operands have lower ids.
    Expr
}
id! {
    /// A variable in an [`Exprs`]. Its name is only for people.
    Var
}

pub type Operands = SmallVec<[Expr; 4]>;

/// One operation on other expressions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    pub ty: Type,
    pub operands: Operands,
}

/// What holds of a node wherever it is evaluated.
#[derive(Clone, Debug)]
struct Facts {
    range: Range,
    /// Sorted.
    locals: SmallVec<[Var; 4]>,
    reads_memory: bool,
    has_effects: bool,
    calls_host: bool,
    may_overflow: bool,
}

#[derive(Clone, Debug, Hash)]
struct Variable {
    name: String,
    ty: Type,
    is_local: bool,
    range: Range,
    /// For a loop counter, its last value.
    last: Option<Expr>,
}

/// Holds expressions, each once. Its constructors return the normal form.
#[derive(Clone, Debug, Default)]
pub struct Exprs {
    nodes: IndexSet<Node, FxBuildHasher>,
    facts: Vec<Facts>,
    variables: Vec<Variable>,
    /// The answers of [`Exprs::upper_bound`].
    pub(super) upper_bounds: ExprMap<i128>,
}

/// The other fields follow from these.
impl Hash for Exprs {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.nodes.as_slice(), &self.variables).hash(state);
    }
}

impl Exprs {
    /// A variable that has one value for a whole run: a scalar argument, or part of a buffer's shape.
    pub fn parameter(&mut self, name: impl Into<String>, ty: Type) -> Var {
        self.declare(Variable {
            name: name.into(),
            ty,
            is_local: false,
            range: ty.range(),
            last: None,
        })
    }

    /// A variable that a definition or a statement binds.
    pub fn local(&mut self, name: impl Into<String>, ty: Type) -> Var {
        self.local_in(name, ty, ty.range())
    }

    /// A local whose value is certain to lie in `range`.
    pub fn local_in(&mut self, name: impl Into<String>, ty: Type, range: Range) -> Var {
        self.declare(Variable { name: name.into(), ty, is_local: true, range, last: None })
    }

    /// An index that takes only values in `first..extent`.
    pub fn counter(&mut self, name: impl Into<String>, first: i64, extent: Expr) -> Var {
        let last = self.offset(extent, -1);
        let range = Range::new(first.into(), self.upper_bound(last).max(first.into()));
        let var = self.local_in(name, Type::INDEX, range);
        self.variables[var.index()].last = Some(last);
        var
    }

    fn declare(&mut self, variable: Variable) -> Var {
        budget::spend(budget::VARIABLE);
        self.variables.push(variable);
        Var::new(self.variables.len() - 1)
    }

    pub fn name(&self, var: Var) -> &str {
        &self.variables[var.index()].name
    }

    /// The value of a variable.
    pub fn var(&mut self, var: Var) -> Expr {
        self.intern(Op::Var(var), self.variables[var.index()].ty, &[])
    }

    pub(super) fn var_range(&self, var: Var) -> Range {
        self.variables[var.index()].range
    }

    pub(super) fn last_value(&self, counter: Var) -> Option<Expr> {
        self.variables[counter.index()].last
    }

    /// Adds a node exactly as given. Only the constructors, which have normalized it, call this.
    pub(super) fn intern(&mut self, op: Op, ty: Type, operands: &[Expr]) -> Expr {
        let (index, is_new) = self.nodes.insert_full(Node { op, ty, operands: operands.into() });
        if is_new {
            self.facts.push(self.derive_facts(&self.nodes[index]));
            budget::spend(budget::EXPRESSION + self.facts[index].locals.len());
        }
        budget::spend(1 + operands.len());
        Expr::new(index)
    }

    fn derive_facts(&self, node: &Node) -> Facts {
        let exact = self.exact_range(node);
        let fits = node.ty.range().contains(exact);
        let mut facts = Facts {
            range: if fits { exact } else { node.ty.range() },
            locals: SmallVec::new(),
            reads_memory: matches!(
                node.op,
                Op::Read(..) | Op::Element(_) | Op::Load(_) | Op::Gather(_)
            ),
            has_effects: matches!(
                node.op,
                Op::Print | Op::Require | Op::Extern { pure: false, .. }
            ),
            calls_host: matches!(node.op, Op::Extern { .. }),
            may_overflow: node.ty.is_index() && (!fits || node.op.has_huge_constant()),
        };
        if let Op::Var(var) = node.op
            && self.variables[var.index()].is_local
        {
            facts.locals.push(var);
        }
        for operand in &node.operands {
            let operand = &self.facts[operand.index()];
            facts.reads_memory |= operand.reads_memory;
            facts.has_effects |= operand.has_effects;
            facts.calls_host |= operand.calls_host;
            facts.may_overflow |= operand.may_overflow && node.ty.is_index();
            for local in &operand.locals {
                if let Err(position) = facts.locals.binary_search(local) {
                    facts.locals.insert(position, *local);
                }
            }
        }
        facts
    }

    /// How many distinct expressions have been made.
    pub fn count(&self) -> usize {
        self.nodes.len()
    }

    pub fn ty(&self, e: Expr) -> Type {
        self[e].ty
    }

    /// Constant bounds on an integer's value. They allow for wrapping and trust no promise.
    pub fn range(&self, e: Expr) -> Range {
        self.facts[e.index()].range
    }

    /// The local variables that `e` mentions, oldest first.
    pub fn locals(&self, e: Expr) -> &[Var] {
        &self.facts[e.index()].locals
    }

    pub fn mentions(&self, e: Expr, local: Var) -> bool {
        self.locals(e).contains(&local)
    }

    pub fn reads_memory(&self, e: Expr) -> bool {
        self.facts[e.index()].reads_memory
    }

    pub fn has_effects(&self, e: Expr) -> bool {
        self.facts[e.index()].has_effects
    }

    pub fn calls_host(&self, e: Expr) -> bool {
        self.facts[e.index()].calls_host
    }

    /// Whether `e` depends on nothing but its variables.
    pub fn is_pure(&self, e: Expr) -> bool {
        !self.reads_memory(e) && !self.has_effects(e)
    }

    /// Whether `e` has one value for a whole run.
    pub fn is_uniform(&self, e: Expr) -> bool {
        self.is_pure(e) && self.locals(e).is_empty()
    }

    /// Whether some step of this index could exceed 64 bits, so that its algebra cannot be trusted.
    pub fn may_overflow(&self, e: Expr) -> bool {
        self.facts[e.index()].may_overflow
    }

    /// The value of an integer constant.
    pub fn as_int(&self, e: Expr) -> Option<i128> {
        match self[e].op {
            Op::Int(bits) => Some(self.ty(e).wrap(bits.into())),
            _ => None,
        }
    }

    /// The value of an integer constant that fits an i64, as every index does.
    pub fn as_i64(&self, e: Expr) -> Option<i64> {
        self.as_int(e)?.try_into().ok()
    }

    pub fn as_bool(&self, e: Expr) -> Option<bool> {
        self.as_int(e).map(|value| value != 0)
    }

    pub fn as_float(&self, e: Expr) -> Option<f64> {
        match self[e].op {
            Op::Float(bits) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    pub fn as_var(&self, e: Expr) -> Option<Var> {
        match self[e].op {
            Op::Var(var) => Some(var),
            _ => None,
        }
    }

    /// The operands of `e`, if it applies `op` to exactly `N` of them.
    pub fn as_op<const N: usize>(&self, e: Expr, op: &Op) -> Option<[Expr; N]> {
        (self[e].op == *op).then(|| self[e].operands.as_slice().try_into().ok())?
    }

    pub fn as_prim<const N: usize>(&self, e: Expr, prim: Prim) -> Option<[Expr; N]> {
        self.as_op(e, &Op::Prim(prim))
    }
}

impl Index<Expr> for Exprs {
    type Output = Node;

    fn index(&self, e: Expr) -> &Node {
        &self.nodes[e.index()]
    }
}
