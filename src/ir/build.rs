//! The constructors of expressions.
//!
//! Indices get the full normal form of `linear`. Other values keep the shape that their author gave
//! them, less constants and identities. Every rule here is exact, also when integers wrap and for NaN.

use super::{Expr, Exprs, Intrinsic, Node, Op, Prim, Type};

/// Defines a constructor for each operation whose result has the type of its first operand.
macro_rules! constructors {
    ($($name:ident($first:ident $(, $rest:ident)*) = $op:expr;)*) => {$(
        pub fn $name(&mut self, $first: Expr $(, $rest: Expr)*) -> Expr {
            self.make($op, self.ty($first), &[$first $(, $rest)*])
        }
    )*};
}

impl Exprs {
    constructors! {
        add(a, b) = Op::Prim(Prim::Add);
        sub(a, b) = Op::Prim(Prim::Sub);
        mul(a, b) = Op::Prim(Prim::Mul);
        div(a, b) = Op::Div;
        modulo(a, b) = Op::Mod;
        min(a, b) = Op::Prim(Prim::Min);
        max(a, b) = Op::Prim(Prim::Max);
        and(a, b) = Op::Prim(Prim::And);
        or(a, b) = Op::Prim(Prim::Or);
        xor(a, b) = Op::Prim(Prim::Xor);
        not(a) = Op::Prim(Prim::Not);
        shl(a, count) = Op::Prim(Prim::Shl);
        shr(a, count) = Op::Prim(Prim::Shr);
        likely(a) = Op::Likely;
    }

    /// Applies an operation whose result has the type of its first operand.
    pub fn prim(&mut self, prim: Prim, operands: &[Expr]) -> Expr {
        self.make(Op::Prim(prim), self.ty(operands[0]), operands)
    }

    pub fn eq(&mut self, a: Expr, b: Expr) -> Expr {
        self.compare(Prim::Eq, a, b)
    }

    pub fn lt(&mut self, a: Expr, b: Expr) -> Expr {
        self.compare(Prim::Lt, a, b)
    }

    pub fn le(&mut self, a: Expr, b: Expr) -> Expr {
        self.compare(Prim::Le, a, b)
    }

    fn compare(&mut self, prim: Prim, a: Expr, b: Expr) -> Expr {
        self.make(Op::Prim(prim), Type::BOOL.with_lanes(self.ty(a).lanes()), &[a, b])
    }

    pub fn select(&mut self, condition: Expr, a: Expr, b: Expr) -> Expr {
        self.make(Op::Prim(Prim::Select), self.ty(a), &[condition, a, b])
    }

    pub fn clamp(&mut self, value: Expr, min: Expr, max: Expr) -> Expr {
        let capped = self.min(value, max);
        self.max(capped, min)
    }

    /// Converts each lane to the element type of `ty`.
    pub fn cast(&mut self, ty: Type, value: Expr) -> Expr {
        self.make(Op::Prim(Prim::Cast), ty.with_lanes(self.ty(value).lanes()), &[value])
    }

    pub fn reinterpret(&mut self, ty: Type, value: Expr) -> Expr {
        self.make(Op::Prim(Prim::Reinterpret), ty, &[value])
    }

    pub fn text(&mut self, text: &str) -> Expr {
        self.intern(Op::Str(text.into()), Type::HANDLE, &[])
    }

    /// The conjunction of any number of conditions.
    pub fn all(&mut self, conditions: impl IntoIterator<Item = Expr>) -> Expr {
        let always = self.bool(true);
        conditions.into_iter().fold(always, |all, condition| self.and(all, condition))
    }

    /// The conditions that must all hold for `condition` to.
    pub fn conjuncts(&self, condition: Expr) -> Vec<Expr> {
        let (mut pending, mut found) = (vec![condition], Vec::new());
        let mut seen = super::ExprSet::default();
        while let Some(next) = pending.pop() {
            match self.as_prim(next, Prim::And) {
                _ if !seen.insert(next) || self.as_bool(next) == Some(true) => {}
                Some([a, b]) => pending.extend([b, a]),
                None => found.push(next),
            }
        }
        found
    }

    /// The normal form of any well-typed node.
    pub fn make(&mut self, op: Op, ty: Type, operands: &[Expr]) -> Expr {
        let simpler = (self.fold(&op, ty, operands))
            .or_else(|| self.normalize_index(&op, ty, operands))
            .or_else(|| self.apply_identities(&op, ty, operands));
        simpler.unwrap_or_else(|| self.intern_unless_constant(op, ty, operands))
    }

    pub(super) fn intern_unless_constant(&mut self, op: Op, ty: Type, operands: &[Expr]) -> Expr {
        let e = self.intern(op, ty, operands);
        match self.range(e).as_point() {
            Some(value) if !self.has_effects(e) => self.int(ty, value),
            _ => e,
        }
    }

    fn apply_identities(&mut self, op: &Op, ty: Type, operands: &[Expr]) -> Option<Expr> {
        match (op, operands) {
            (Op::Prim(Prim::Cast), &[a]) => self.simplify_cast(ty, a),
            (Op::Prim(Prim::Reinterpret), &[a]) => match self.as_prim(a, Prim::Reinterpret) {
                _ if self.ty(a) == ty => Some(a),
                Some([inner]) => Some(self.reinterpret(ty, inner)),
                None => {
                    let from = self.ty(a);
                    (ty.is_integer() && from.is_integer() && from.bits == ty.bits)
                        .then(|| self.cast(ty, a))
                }
            },
            (Op::Prim(Prim::Not), &[a]) => self.simplify_not(a),
            (Op::Prim(Prim::Select) | Op::IfElse, &[condition, a, b]) => {
                self.simplify_select(op, condition, a, b)
            }
            (Op::Likely | Op::LikelyIfInnermost, &[a]) => {
                matches!(self[a].op, Op::Int(_) | Op::Float(_) | Op::Likely).then_some(a)
            }
            (Op::Intrinsic(Intrinsic::Mux), &[index, ref values @ ..]) => {
                let chosen = usize::try_from(self.as_int(index)?).ok().and_then(|i| values.get(i));
                chosen.or(values.last()).copied()
            }
            (Op::Require, &[condition, value, ..]) => self.as_bool(condition)?.then_some(value),
            (Op::Then, &[effect, value]) => (!self.has_effects(effect)).then_some(value),
            (Op::Shuffle(lanes), _) => self.simplify_shuffle(lanes, ty, operands),
            (_, &[a, b]) if self.has_effects(a) || self.has_effects(b) => None,
            (_, &[a, b]) if self.ty(a).is_integer() => self.simplify_integers(op, ty, a, b),
            (Op::Prim(Prim::Mul) | Op::Div, &[a, b]) if self.as_float(b) == Some(1.0) => Some(a),
            (Op::Prim(Prim::Mul), &[a, b]) if self.as_float(a).is_some() => Some(self.mul(b, a)),
            _ => None,
        }
    }

    fn simplify_cast(&mut self, ty: Type, a: Expr) -> Option<Expr> {
        let from = self.ty(a);
        if from == ty {
            return Some(a);
        }
        let [inner] = self.as_prim(a, Prim::Cast)?;
        let integers = from.is_integer() && self.ty(inner).is_integer();
        let kept_value = from.range().contains(self.range(inner));
        // Converting 64-bit integers to floats is slow, so a narrowing cast before that is worth keeping.
        let skippable = if ty.is_integer() { kept_value || ty.bits <= from.bits } else { false };
        (integers && skippable).then(|| self.cast(ty, inner))
    }

    fn simplify_not(&mut self, a: Expr) -> Option<Expr> {
        let Node { op: Op::Prim(prim), operands, ty } = self[a].clone() else { return None };
        match (prim, &*operands) {
            (Prim::Not, &[inner]) => Some(inner),
            (Prim::Lt, &[x, y]) if self.ty(x).is_integer() => Some(self.le(y, x)),
            (Prim::Le, &[x, y]) if self.ty(x).is_integer() => Some(self.lt(y, x)),
            (Prim::Or, &[x, y]) if ty.is_bool() => {
                let (x, y) = super::deeper(|| (self.not(x), self.not(y)));
                Some(self.and(x, y))
            }
            _ => None,
        }
    }

    fn simplify_select(&mut self, op: &Op, condition: Expr, a: Expr, b: Expr) -> Option<Expr> {
        if let Some(holds) = self.as_bool(condition) {
            return Some(if holds { a } else { b });
        }
        if self.has_effects(condition) {
            return None;
        }
        if let Some([opposite]) = self.as_prim(condition, Prim::Not) {
            return Some(self.make(op.clone(), self.ty(a), &[opposite, b, a]));
        }
        // An arm that tests the same condition again already knows the answer.
        let known = |arm, side: usize| match self.as_op::<3>(arm, op) {
            Some(inner) if inner[0] == condition && !self.has_effects(arm) => inner[side],
            _ => arm,
        };
        let arms = (known(a, 1), known(b, 2));
        if arms != (a, b) {
            return Some(self.make(op.clone(), self.ty(a), &[condition, arms.0, arms.1]));
        }
        (a == b).then_some(a)
    }

    fn simplify_integers(&mut self, op: &Op, ty: Type, a: Expr, b: Expr) -> Option<Expr> {
        use Prim::*;
        let constant = self.as_int(b);
        let Op::Prim(prim) = *op else {
            return (*op == Op::Div && constant == Some(1)).then_some(a);
        };
        let commutes = matches!(prim, Add | Mul | Min | Max | Eq | And | Or | Xor | SaturatingAdd);
        if commutes && constant.is_none() && self.as_int(a).is_some() {
            return Some(self.make(op.clone(), ty, &[b, a]));
        }
        let (left, right) = (self.range(a), self.range(b));
        let all_ones = constant == Some(ty.wrap(-1));
        let opposite = ty.is_bool() && matches!(prim, And | Or) && self.are_opposite(a, b);
        match prim {
            Add | Sub | Or | Xor | Shl | Shr | SaturatingAdd | SaturatingSub
                if constant == Some(0) =>
            {
                Some(a)
            }
            Mul | Quot if constant == Some(1) => Some(a),
            And if all_ones => Some(a),
            Or if all_ones => Some(b),
            And | Or if opposite => Some(self.int(ty, prim == Or)),
            Min | Max | And | Or if a == b => Some(a),
            Sub | Xor | Lt if a == b => Some(self.int(ty, 0)),
            Eq | Le if a == b => Some(self.int(ty, 1)),
            Min if left.max <= right.min => Some(a),
            Min if right.max <= left.min => Some(b),
            Max if left.min >= right.max => Some(a),
            Max if right.min >= left.max => Some(b),
            Eq if self.ty(a).is_bool() => {
                constant.map(|value| if value == 1 { a } else { self.not(a) })
            }
            _ => None,
        }
    }

    fn are_opposite(&self, a: Expr, b: Expr) -> bool {
        self.as_prim(a, Prim::Not) == Some([b]) || self.as_prim(b, Prim::Not) == Some([a])
    }
}
