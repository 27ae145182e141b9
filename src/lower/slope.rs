//! How an index changes when a loop counter advances.

use crate::ir::{Expr, ExprMap, Exprs, Op, Prim, Range, Var, deeper};

const ANY: Range = Range::around_zero(100);
const FLAT: Range = Range::point(0);

/// Bounds on `e(counter + 1) - e(counter)`, for any number of expressions.
pub struct Slopes {
    counter: Var,
    done: ExprMap<Range>,
}

impl Slopes {
    pub fn new(counter: Var) -> Slopes {
        Slopes { counter, done: ExprMap::default() }
    }

    pub fn of(&mut self, exprs: &Exprs, e: Expr) -> Range {
        if !exprs.is_pure(e) {
            return ANY;
        }
        if !exprs.mentions(e, self.counter) {
            return FLAT;
        }
        if let Some(&slope) = self.done.get(&e) {
            return slope;
        }
        let slope = deeper(|| self.derive(exprs, e));
        let slope = Range::new(slope.min.max(ANY.min), slope.max.min(ANY.max));
        self.done.insert(e, slope);
        slope
    }

    /// Whether a condition that has become false stays false as the counter advances.
    pub fn only_falls(&mut self, exprs: &Exprs, condition: Expr) -> bool {
        exprs.conjuncts(condition).into_iter().all(|conjunct| {
            match exprs.as_prim(conjunct, Prim::Le) {
                Some([a, b]) => (self.of(exprs, a) - self.of(exprs, b)).min >= 0,
                None => self.of(exprs, conjunct) == FLAT,
            }
        })
    }

    fn derive(&mut self, exprs: &Exprs, e: Expr) -> Range {
        let node = &exprs[e];
        if !node.ty.is_index() {
            return ANY;
        }
        let slopes: Vec<Range> =
            node.operands.iter().map(|&operand| self.of(exprs, operand)).collect();
        let range = |i: usize| exprs.range(node.operands[i]);
        match &node.op {
            Op::Var(_) => Range::point(1),
            Op::Sum { coefficients, .. } => slopes
                .iter()
                .zip(coefficients.iter())
                .fold(FLAT, |sum, (&s, &c)| sum + s * Range::point(c.into())),
            Op::Within => slopes[0],
            Op::Prim(Prim::Min | Prim::Max) => {
                slopes.into_iter().reduce(Range::union).unwrap_or(ANY)
            }
            Op::Prim(Prim::Select) if slopes[0] == FLAT => slopes[1].union(slopes[2]),
            Op::Prim(Prim::Mul) if slopes[1] == FLAT => slopes[0] * range(1),
            Op::Prim(Prim::Mul) if slopes[0] == FLAT => slopes[1] * range(0),
            Op::Div if slopes[1] == FLAT && range(1).min > 0 => {
                let floor = |s: i128| s.div_euclid(range(1).min).min(s.div_euclid(range(1).max));
                Range::new(floor(slopes[0].min), -floor(-slopes[0].max))
            }
            _ => ANY,
        }
    }
}
