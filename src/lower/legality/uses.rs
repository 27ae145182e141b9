//! Finds what a stage reads, leaving out what its specializations rule out.

use crate::ir::{Definition, Expr, ExprMap, Exprs, FuncId, Op, Prim, Source, deeper};
use std::borrow::Cow;

/// A definition that can run, and what it evaluates given the conditions under which it does.
pub struct Variant<'a> {
    pub definition: &'a Definition,
    pub expressions: Vec<Expr>,
}

pub fn variants<'a>(exprs: &mut Cow<Exprs>, stage: &'a Definition) -> Vec<Variant<'a>> {
    let mut found = Vec::new();
    collect(exprs, stage, ExprMap::default(), &mut found);
    found
}

/// `known` has the values that enclosing conditions give to expressions.
fn collect<'a>(
    exprs: &mut Cow<Exprs>,
    definition: &'a Definition,
    mut known: ExprMap<Expr>,
    found: &mut Vec<Variant<'a>>,
) {
    for specialization in &definition.specializations {
        let condition = simplified(exprs, [specialization.condition], &known)[0];
        let holds = exprs.as_bool(condition);
        if let Ok(special) = &specialization.outcome
            && holds != Some(false)
        {
            let mut known = known.clone();
            assume(exprs.to_mut(), specialization.condition, true, &mut known);
            deeper(|| collect(exprs, special, known, found));
        }
        if holds == Some(true) {
            return;
        }
        assume(exprs.to_mut(), specialization.condition, false, &mut known);
    }
    let expressions = simplified(exprs, definition.expressions(), &known);
    found.push(Variant { definition, expressions });
}

fn assume(exprs: &mut Exprs, condition: Expr, holds: bool, known: &mut ExprMap<Expr>) {
    let fact = if holds { condition } else { exprs.not(condition) };
    for part in exprs.conjuncts(fact) {
        known.insert(part, exprs.bool(true));
        known.insert(exprs.not(part), exprs.bool(false));
        if let Some([a, b]) = exprs.as_prim(part, Prim::Eq)
            && exprs.as_int(b).is_some()
        {
            known.insert(a, b);
        }
    }
    known.insert(condition, exprs.bool(holds));
}

fn simplified(
    exprs: &mut Cow<Exprs>,
    roots: impl IntoIterator<Item = Expr>,
    known: &ExprMap<Expr>,
) -> Vec<Expr> {
    if known.is_empty() {
        return roots.into_iter().collect();
    }
    let (exprs, mut done) = (exprs.to_mut(), known.clone());
    roots.into_iter().map(|root| exprs.rewrite(root, &mut done, &mut |_, e| e)).collect()
}

/// One value of a Func that an expression needs.
pub struct Use {
    pub func: FuncId,
    pub value: usize,
    /// Whether it needs the buffer itself, to pass to an extern function.
    pub needs_memory: bool,
}

pub fn uses(exprs: &Exprs, roots: impl IntoIterator<Item = Expr>) -> Vec<Use> {
    let mut found = Vec::new();
    exprs.walk(roots, |_, node| {
        if let Op::Read(Source::Func(func), value) | Op::Descriptor(Source::Func(func), value) =
            node.op
        {
            found.push(Use { func, value, needs_memory: matches!(node.op, Op::Descriptor(..)) });
        }
        true
    });
    found
}
