//! Turns the left and right sides of a definition into plain stores.

use super::stmt::Store;
use crate::ir::{Expr, ExprMap, Exprs, Op, Operands, Prim, deeper};
use crate::{Error, Result};

/// Repeats the stores once for each position of their `scatter_gather`s, and turns `undef` into masks.
pub fn expand(exprs: &mut Exprs, func: &str, stores: Vec<Store>) -> Result<Vec<Store>> {
    let (mut copies, mut has_undef) = (Vec::new(), false);
    exprs.walk(stores.iter().flat_map(|store| [store.target, store.value]), |_, node| {
        copies.extend((node.op == Op::ScatterGather).then_some(node.operands.len()));
        has_undef |= node.op == Op::Undef;
        true
    });
    let mut stores = match copies.first() {
        None => stores,
        Some(&count) if copies.iter().all(|&other| other == count) => {
            (0..count).flat_map(|position| pick(exprs, &stores, position)).collect()
        }
        Some(_) => {
            return Err(Error::Invalid(format!(
                "the scatters and gathers of Func {func} differ in size"
            )));
        }
    };
    if has_undef {
        let mut done = ExprMap::default();
        stores.retain_mut(|store| {
            let Some((target, value)) =
                defined(exprs, store.target, &mut done).zip(defined(exprs, store.value, &mut done))
            else {
                return false;
            };
            (store.target, store.value, store.mask) =
                (target.value, value.value, exprs.and(target.mask, value.mask));
            true
        });
    }
    Ok(stores)
}

fn pick(exprs: &mut Exprs, stores: &[Store], position: usize) -> Vec<Store> {
    let mut done = ExprMap::default();
    let mut rule = |exprs: &mut Exprs, e: Expr| {
        if exprs[e].op == Op::ScatterGather { exprs[e].operands[position] } else { e }
    };
    let mut picked = |e| exprs.rewrite(e, &mut done, &mut rule);
    stores
        .iter()
        .map(|store| Store { target: picked(store.target), value: picked(store.value), ..*store })
        .collect()
}

/// A value, and where it is not `undef`.
#[derive(Clone, Copy)]
struct Partial {
    value: Expr,
    mask: Expr,
}

fn defined(exprs: &mut Exprs, e: Expr, done: &mut ExprMap<Option<Partial>>) -> Option<Partial> {
    if let Some(&known) = done.get(&e) {
        return known;
    }
    let node = exprs[e].clone();
    let parts: Vec<_> =
        deeper(|| node.operands.iter().map(|&operand| defined(exprs, operand, done)).collect());
    let result = match (&node.op, parts.as_slice()) {
        (Op::Undef, _) => None,
        (Op::Prim(Prim::Select), &[Some(condition), a, b]) => a.or(b).map(|either| {
            let never = Partial { mask: exprs.bool(false), ..either };
            let (a, b) = (a.unwrap_or(never), b.unwrap_or(never));
            let mask = exprs.select(condition.value, a.mask, b.mask);
            Partial {
                value: exprs.select(condition.value, a.value, b.value),
                mask: exprs.and(condition.mask, mask),
            }
        }),
        _ => parts.into_iter().collect::<Option<Vec<_>>>().map(|parts| {
            let operands: Operands = parts.iter().map(|part| part.value).collect();
            Partial {
                value: exprs.with_operands(e, &operands),
                mask: exprs.all(parts.iter().map(|part| part.mask)),
            }
        }),
    };
    done.insert(e, result);
    result
}

/// Writes `f = f + a + b` as a store that adds `a + b`, and likewise for other operators, so that
/// lanes or threads can contribute to one element in any order. Changes all the stores or none.
pub fn find_combiner(exprs: &mut Exprs, stores: &mut [Store]) {
    let combined: Option<Vec<Store>> =
        stores.iter().map(|store| as_combination(exprs, store)).collect();
    if let Some(combined) = combined {
        stores.clone_from_slice(&combined);
    }
}

fn as_combination(exprs: &mut Exprs, store: &Store) -> Option<Store> {
    use Prim::*;
    let (ty, Op::Read(own, _)) = (exprs.ty(store.value), exprs[store.target].op.clone()) else {
        return None;
    };
    let prim = match exprs[store.value].op {
        _ if ty.is_float() && ty.bits == 16 => return None,
        Op::Prim(Sub) => Add,
        Op::Prim(prim @ (Add | Mul | Min | Max | And | Or | Xor)) => prim,
        Op::Prim(SaturatingAdd) if !ty.is_signed() => SaturatingAdd,
        _ => return None,
    };
    let value = without(exprs, store.value, store.target, prim)??;
    let reads_itself =
        |e| exprs.contains(e, |node| matches!(node.op, Op::Read(source, _) if source == own));
    let independent = ![value, store.mask]
        .into_iter()
        .chain(exprs[store.target].operands.clone())
        .any(reads_itself);
    independent.then_some(Store { value, combine: Some(prim), ..*store })
}

/// What is left of a chain of one operator once `operand` is taken out, if it is there.
pub fn without(exprs: &mut Exprs, chain: Expr, operand: Expr, prim: Prim) -> Option<Option<Expr>> {
    let mut others = Vec::new();
    let mut rest = chain;
    while rest != operand {
        let (inner, other) = match (exprs.as_prim(rest, prim), exprs.as_prim(rest, Prim::Sub)) {
            (Some([a, b]), _) if exprs.contains(a, |node| *node == exprs[operand]) => (a, b),
            (Some([a, b]), _) => (b, a),
            (_, Some([a, b])) if prim == Prim::Add => {
                let zero = exprs.number(exprs.ty(b), 0);
                (a, exprs.sub(zero, b))
            }
            _ => return None,
        };
        others.push(other);
        rest = inner;
    }
    Some(others.into_iter().rev().reduce(|a, b| exprs.prim(prim, &[a, b])))
}
