//! Recognizes updates whose iterations may be regrouped or reordered.
//!
//! Float sums and products count as associative unless they are strict, and which of two equal
//! keys an argmin keeps counts as not mattering. Both are as in Halide.

use super::{Definition, Expr, ExprMap, Exprs, FuncId, Intrinsic, Kind, Math, Op, Prim, Source};
use super::{Type, Var, deeper};

/// How an update combines the old values of its Func with new ones.
#[derive(Clone, Debug, PartialEq)]
pub struct Recurrence {
    /// For each value of the tuple, its form if that is a simple one.
    pub accumulations: Vec<Option<Accumulation>>,
    /// Whether runs of consecutive iterations may be reduced apart, and the results combined in order.
    pub is_associative: bool,
    /// Whether, besides, the iterations may run in any order.
    pub is_commutative: bool,
}

/// `new = operator(old, operand)`, where the operand does not read the Func.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accumulation {
    /// `Add`, `Mul`, `Min`, `Max`, `And`, `Or`, `Xor` or an unsigned `SaturatingAdd`.
    pub operator: Prim,
    pub operand: Expr,
}

impl Recurrence {
    /// Analyzes one update of `func`.
    pub fn of(exprs: &mut Exprs, func: FuncId, update: &Definition) -> Recurrence {
        let values = &update.values;
        let old: Vec<Expr> = (values.iter().enumerate())
            .map(|(i, &value)| {
                exprs.make(Op::Read(Source::Func(func), i), exprs.ty(value), &update.coordinates)
            })
            .collect();
        let mut matcher =
            Matcher { exprs, func, is_new: ExprMap::default(), operands: ExprMap::default() };
        // Otherwise the order decides where, or whether, an iteration stores.
        let has_fixed_sites =
            update.coordinates.iter().chain([&update.predicate]).all(|&e| matcher.is_new(e));
        let accumulations: Vec<_> = (values.iter().zip(&old))
            .map(|(&value, &old)| matcher.accumulation(value, old).filter(|_| has_fixed_sites))
            .collect();

        let (mut is_associative, mut is_commutative) = (has_fixed_sites, has_fixed_sites);
        for (i, &value) in values.iter().enumerate() {
            if matcher.is_new(value) {
                // The last iteration wins, unless all store the same.
                is_commutative &=
                    update.reductions.iter().all(|r| !matcher.exprs.mentions(value, r.var));
            } else if accumulations[i].is_none()
                && !matcher.is_capped_sum(value, old[i])
                && !matcher.is_extremum_keeping_nan(value, old[i])
                && !(accumulations.iter().zip(&old))
                    .any(|(&key, &old_key)| matcher.follows_key(value, old[i], key, old_key))
                && !(0..values.len()).any(|j| {
                    matcher.is_complex_product([value, values[j]], [old[i], old[j]])
                        || matcher.is_complex_product([values[j], value], [old[j], old[i]])
                })
            {
                (is_associative, is_commutative) = (false, false);
                break;
            }
        }
        Recurrence { accumulations, is_associative, is_commutative }
    }
}

impl Accumulation {
    /// The operand that leaves a value of this type as it is.
    pub fn identity(exprs: &mut Exprs, operator: Prim, ty: Type) -> Expr {
        match operator {
            Prim::Mul => exprs.number(ty, 1),
            Prim::And => exprs.int(ty, -1),
            Prim::Min if ty.is_float() => exprs.float(ty, f64::INFINITY),
            Prim::Max if ty.is_float() => exprs.float(ty, f64::NEG_INFINITY),
            Prim::Min => exprs.int(ty, ty.range().max),
            Prim::Max => exprs.int(ty, ty.range().min),
            _ => exprs.number(ty, 0),
        }
    }
}

impl Definition {
    /// Whether iterations with different values of `var` are sure to touch different elements of
    /// `func`: some coordinate is `var`, in the store and in each read of `func`.
    pub fn is_independent_along(&self, exprs: &Exprs, func: FuncId, var: Var) -> bool {
        let mut dims: Vec<usize> = (0..self.coordinates.len()).collect();
        dims.retain(|&d| exprs.as_var(self.coordinates[d]) == Some(var));
        exprs.walk(self.expressions(), |_, node| {
            if matches!(node.op, Op::Read(source, _) if source == Source::Func(func)) {
                dims.retain(|&d| node.operands[d] == self.coordinates[d]);
            }
            !dims.is_empty()
        });
        !dims.is_empty()
    }

    /// What each iteration evaluates: the predicate, the coordinates and the values.
    pub fn expressions(&self) -> impl Iterator<Item = Expr> + '_ {
        [self.predicate].into_iter().chain(self.coordinates.iter().chain(&self.values).copied())
    }
}

const OPERATORS: [Prim; 8] = {
    use Prim::*;
    [Add, Mul, Min, Max, And, Or, Xor, SaturatingAdd]
};

struct Matcher<'a> {
    exprs: &'a mut Exprs,
    func: FuncId,
    is_new: ExprMap<bool>,
    /// The answers of [`Matcher::operand`], for one operator and one old value.
    operands: ExprMap<Option<Expr>>,
}

impl Matcher<'_> {
    /// Whether `e` does not read the Func.
    fn is_new(&mut self, e: Expr) -> bool {
        if !self.exprs.reads_memory(e) {
            return true;
        }
        if let Some(&known) = self.is_new.get(&e) {
            return known;
        }
        let node = self.exprs[e].clone();
        let is_new = !matches!(node.op, Op::Read(source, _) if source == Source::Func(self.func))
            && deeper(|| node.operands.iter().all(|&operand| self.is_new(operand)));
        self.is_new.insert(e, is_new);
        is_new
    }

    fn accumulation(&mut self, value: Expr, old: Expr) -> Option<Accumulation> {
        let ty = self.exprs.ty(value);
        let applies = |operator: &Prim| match operator {
            Prim::Add | Prim::Mul | Prim::Min | Prim::Max => ty.kind != Kind::Handle,
            Prim::SaturatingAdd => ty.kind == Kind::UInt,
            _ => ty.is_integer(),
        };
        OPERATORS.into_iter().filter(applies).find_map(|operator| {
            self.operands.clear();
            Some(Accumulation { operator, operand: self.operand(operator, value, old)? })
        })
    }

    /// The `y` for which `e` is `operator(old, y)`.
    fn operand(&mut self, operator: Prim, e: Expr, old: Expr) -> Option<Expr> {
        if e == old {
            return Some(Accumulation::identity(self.exprs, operator, self.exprs.ty(e)));
        }
        if let Some(&known) = self.operands.get(&e) {
            return known;
        }
        let operand = deeper(|| self.find_operand(operator, e, old));
        self.operands.insert(e, operand);
        operand
    }

    fn find_operand(&mut self, operator: Prim, e: Expr, old: Expr) -> Option<Expr> {
        let node = self.exprs[e].clone();
        let (a, b) = match (&node.op, &*node.operands) {
            _ if self.is_new(e) => return None,
            (Op::Likely | Op::LikelyIfInnermost, &[a]) => return self.operand(operator, a, old),
            (Op::Prim(Prim::Select), &[condition, a, b]) if self.is_new(condition) => {
                let (a, b) = (self.operand(operator, a, old)?, self.operand(operator, b, old)?);
                return Some(self.exprs.select(condition, a, b));
            }
            (Op::Prim(Prim::Select), &[condition, a, b]) => {
                self.choice(condition, a, b).filter(|&chosen| chosen == operator).map(|_| (a, b))?
            }
            (Op::Prim(Prim::Sub), &[a, b]) if operator == Prim::Add && self.is_new(b) => {
                let rest = self.operand(operator, a, old)?;
                return Some(self.exprs.sub(rest, b));
            }
            (Op::Div, &[a, b]) if operator == Prim::Mul && node.ty.is_float() && self.is_new(b) => {
                let rest = self.operand(operator, a, old)?;
                return Some(self.exprs.div(rest, b));
            }
            (&Op::Prim(prim), &[a, b]) if prim == operator => (a, b),
            (Op::Intrinsic(Intrinsic::WidenRightAdd), &[a, b]) if operator == Prim::Add => {
                (a, self.exprs.cast(node.ty, b))
            }
            _ => return None,
        };
        let (recursive, new) = if self.is_new(b) { (a, b) } else { (b, a) };
        if recursive == old || !self.is_new(new) {
            return self.is_new(new).then_some(new);
        }
        let rest = self.operand(operator, recursive, old)?;
        Some(self.exprs.prim(operator, &[rest, new]))
    }

    /// Whether `condition` holding picks `a` as the `Min` or as the `Max` of `a` and `b`.
    fn choice(&self, condition: Expr, a: Expr, b: Expr) -> Option<Prim> {
        let compared = [Prim::Lt, Prim::Le].map(|prim| self.exprs.as_prim(condition, prim));
        match compared.into_iter().flatten().next()? {
            operands if operands == [a, b] => Some(Prim::Min),
            operands if operands == [b, a] => Some(Prim::Max),
            _ => None,
        }
    }

    /// Whether `value` is replaced just when a running min or max is, as in an argmin.
    fn follows_key(
        &mut self,
        value: Expr,
        old: Expr,
        key: Option<Accumulation>,
        old_key: Expr,
    ) -> bool {
        let (Some(key), Some([condition, a, b])) = (key, self.exprs.as_prim(value, Prim::Select))
        else {
            return false;
        };
        let (new, chosen) = match a == old {
            true => (b, self.choice(condition, old_key, key.operand)),
            false => (a, self.choice(condition, key.operand, old_key).filter(|_| b == old)),
        };
        chosen == Some(key.operator) && self.is_new(new)
    }

    /// Whether the values are `(p c - q d, p d + q c)`, where the old ones are `(p, q)`.
    fn is_complex_product(&mut self, [real, imaginary]: [Expr; 2], [p, q]: [Expr; 2]) -> bool {
        let factor = |product, of| self.other_operand(product, &Op::Prim(Prim::Mul), of);
        let factors = || {
            let [pc, qd] = self.exprs.as_prim(real, Prim::Sub)?;
            let [left, right] = self.exprs.as_prim(imaginary, Prim::Add)?;
            let (c, d) = (factor(pc, p)?, factor(qd, q)?);
            let are_crossed = |pd, qc| factor(pd, p) == Some(d) && factor(qc, q) == Some(c);
            (are_crossed(left, right) || are_crossed(right, left)).then_some([c, d])
        };
        factors().is_some_and(|factors| factors.into_iter().all(|factor| self.is_new(factor)))
    }

    /// Whether `value` adds something unsigned to `old`, and stops at a constant.
    fn is_capped_sum(&mut self, value: Expr, old: Expr) -> bool {
        let ty = self.exprs.ty(value);
        if ty.kind != Kind::UInt {
            return false;
        }
        let addend = self.addend_in_wider_type(value, old).or_else(|| {
            // `select(old > max - y, max, old + y)`
            let [condition, full, sum] = self.exprs.as_prim(value, Prim::Select)?;
            let addend = self.other_operand(sum, &Op::Prim(Prim::Add), old)?;
            let room = self.exprs.sub(full, addend);
            let overflows = self.choice(condition, room, old) == Some(Prim::Min);
            (overflows && self.exprs.as_int(full) == Some(ty.range().max)).then_some(addend)
        });
        addend.is_some_and(|addend| self.is_new(addend) && self.exprs.range(addend).min >= 0)
    }

    /// The `y` in `narrow(min(wide(old) + y, cap))`, or in a saturating cast of that sum.
    fn addend_in_wider_type(&mut self, value: Expr, old: Expr) -> Option<Expr> {
        let sum = match self.exprs.as_op(value, &Op::Intrinsic(Intrinsic::SaturatingCast)) {
            Some([sum]) => sum,
            None => {
                let [capped] = self.exprs.as_prim(value, Prim::Cast)?;
                let [sum, cap] = self.exprs.as_prim(capped, Prim::Min)?;
                self.exprs.ty(old).range().includes(self.exprs.as_int(cap)?).then_some(sum)?
            }
        };
        let sum = match self.exprs.as_prim(sum, Prim::Cast) {
            Some([inner]) if self.exprs.range(inner) == self.exprs.range(sum) => inner,
            _ => sum,
        };
        let wide = self.exprs.cast(self.exprs.ty(sum), old);
        (self.other_operand(sum, &Op::Intrinsic(Intrinsic::WideningAdd), old))
            .or_else(|| self.other_operand(sum, &Op::Prim(Prim::Add), wide).filter(|_| wide != old))
    }

    /// Whether `value` is `select(is_nan(old) || old < y, old, y)`, or the like for a max.
    fn is_extremum_keeping_nan(&mut self, value: Expr, old: Expr) -> bool {
        let Some([condition, a, b]) = self.exprs.as_prim(value, Prim::Select) else { return false };
        let Some(tests) = self.exprs.as_prim::<2>(condition, Prim::Or) else { return false };
        let is_nan = |test| self.exprs.as_op(test, &Op::Math(Math::IsNan)) == Some([a]);
        tests.into_iter().any(is_nan)
            && tests.into_iter().any(|test| self.choice(test, a, b).is_some())
            && ((a == old && self.is_new(b)) || (b == old && self.is_new(a)))
    }

    /// The other operand of `e`, if it applies `op` to `one` and another.
    fn other_operand(&self, e: Expr, op: &Op, one: Expr) -> Option<Expr> {
        let [a, b] = self.exprs.as_op(e, op)?;
        if a == one { Some(b) } else { (b == one).then_some(a) }
    }
}
