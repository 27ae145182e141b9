//! Does integer arithmetic on narrow data in 16 bits, where a vector holds twice as many lanes.
//!
//! `u8((i32(a) + 2 * i32(b) + 1) >> 2)` is computed in u16, since every step fits. A step that does
//! not fit may still wrap, as long as only its low bits are used.

use crate::ir::{Expr, ExprMap, Exprs, Op, Operands, Prim, Type, deeper};
use crate::lower::stmt::{Block, Stmt, map_stmts};

/// Stores that combine lanes are left alone, since dot product instructions widen as they multiply.
pub fn narrow(exprs: &mut Exprs, block: Block) -> Block {
    let mut narrower = Narrower::default();
    map_stmts(block, &mut |mut stmt| {
        if let Stmt::Assign { stores, .. } = &mut stmt {
            for store in stores.iter_mut().filter(|store| store.combine.is_none()) {
                store.value = narrower.apply(exprs, store.value);
            }
        }
        vec![stmt]
    })
}

#[derive(Default)]
struct Narrower {
    done: ExprMap<Expr>,
    low_bits: ExprMap<Option<Expr>>,
}

impl Narrower {
    fn apply(&mut self, exprs: &mut Exprs, e: Expr) -> Expr {
        // An index stays exactly what its bounds were found for.
        if !exprs.reads_memory(e) || exprs.ty(e).is_index() {
            return e;
        }
        if let Some(&done) = self.done.get(&e) {
            return done;
        }
        let ty = exprs.ty(e);
        let narrowed = match exprs.as_prim(e, Prim::Cast) {
            Some([wide]) if is_wide(exprs, wide) && ty.is_integer() && ty.bits <= 16 => {
                self.low_bits(exprs, wide)
            }
            None if is_wide(exprs, e) => exact_type(exprs, e)
                .and_then(|exact| self.low_bits(exprs, e).map(|low| exprs.cast(exact, low))),
            _ => None,
        };
        let result = match narrowed {
            Some(narrow) => exprs.cast(ty, narrow),
            None => exprs.map_operands(e, |exprs, operand| self.apply(exprs, operand)),
        };
        self.done.insert(e, result);
        result
    }

    /// The value as a u16, if finding that takes no wide step.
    fn low_bits(&mut self, exprs: &mut Exprs, e: Expr) -> Option<Expr> {
        if let Some(&known) = self.low_bits.get(&e) {
            return known;
        }
        let result = deeper(|| self.derive(exprs, e));
        self.low_bits.insert(e, result);
        result
    }

    fn derive(&mut self, exprs: &mut Exprs, e: Expr) -> Option<Expr> {
        use Prim::*;
        if exprs.ty(e).bits <= 16 || exprs.is_uniform(e) {
            let value = self.apply(exprs, e);
            return Some(exprs.cast(Type::U16, value));
        }
        let (Op::Prim(prim), operands) = (exprs[e].op.clone(), exprs[e].operands.clone()) else {
            return None;
        };
        let counts_fit =
            || Type::new(crate::ir::Kind::UInt, 4).range().contains(exprs.range(operands[1]));
        let ty = match prim {
            Cast if exprs.ty(operands[0]).is_integer() => return self.low_bits(exprs, operands[0]),
            Add | Sub | Mul | And | Or | Xor | Select => Type::U16,
            Shl if counts_fit() => Type::U16,
            Shr if counts_fit() => exact_type(exprs, operands[0])?,
            Min | Max | Abs => {
                let fit = |ty: &Type| {
                    operands
                        .iter()
                        .chain([&e])
                        .all(|&operand| ty.range().contains(exprs.range(operand)))
                };
                [Type::I16, Type::U16]
                    .into_iter()
                    .take(if prim == Abs { 1 } else { 2 })
                    .find(fit)?
            }
            Quot if exprs
                .as_int(operands[1])
                .is_some_and(|divisor| (1..1 << 15).contains(&divisor)) =>
            {
                exact_type(exprs, operands[0])?
            }
            _ => return None,
        };
        let mut narrow = Operands::new();
        for (i, &operand) in operands.iter().enumerate() {
            let is_condition = prim == Select && i == 0;
            narrow.push(if is_condition {
                self.apply(exprs, operand)
            } else {
                self.low_bits(exprs, operand).map(|low| exprs.cast(ty, low))?
            });
        }
        let result = exprs.make(Op::Prim(prim), ty, &narrow);
        Some(exprs.cast(Type::U16, result))
    }
}

fn is_wide(exprs: &Exprs, e: Expr) -> bool {
    let ty = exprs.ty(e);
    ty.is_integer() && !ty.is_index() && ty.bits > 16
}

/// A 16-bit type that holds every value of `e`.
fn exact_type(exprs: &Exprs, e: Expr) -> Option<Type> {
    [Type::U16, Type::I16].into_iter().find(|ty| ty.range().contains(exprs.range(e)))
}
