//! Constructors keep the value of what they normalize, and ranges and bounds hold.

use crate::support::{Bindings, Dice, FLOATS, INTEGERS, Value, evaluate, meaning};
use hlpipe::ir::{Expr, Exprs, Op, Prim, Range, Type, Var};

/// Grows expressions from one another, and checks each at several settings of the variables.
struct Garden {
    exprs: Exprs,
    dice: Dice,
    seed: u64,
    settings: Vec<Bindings>,
    grown: Vec<Expr>,
}

impl Garden {
    fn new(seed: u64) -> Garden {
        let settings = vec![Bindings::new(); 12];
        Garden { exprs: Exprs::default(), dice: Dice::new(seed), seed, settings, grown: Vec::new() }
    }

    fn plant(&mut self, var: Var, mut value: impl FnMut(&mut Dice, &Exprs, &Bindings) -> Value) {
        for setting in &mut self.settings {
            setting.push((var, value(&mut self.dice, &self.exprs, setting)));
        }
        self.grown.push(self.exprs.var(var));
    }

    fn variable(&mut self, name: &str, ty: Type, range: Range) {
        let var = self.exprs.local_in(name, ty, range);
        self.plant(var, |dice, _, _| match ty.is_float() {
            true => dice.value(ty),
            false => Value::from_int(ty, within(dice, range)),
        });
    }

    /// A counter whose extent depends on what has grown so far.
    fn counter(&mut self) {
        let (limit, one) = (self.existing(Type::INDEX), self.exprs.index(1));
        let extent = self.exprs.max(limit, one);
        let var = self.exprs.counter("i", 0, extent);
        self.plant(var, |dice, exprs, setting| {
            let last = evaluate(exprs, extent, setting).int() - 1;
            Value::from_int(Type::INDEX, within(dice, Range::new(0, last)))
        });
    }

    /// An earlier expression as `ty`, more often a recent one.
    fn existing(&mut self, ty: Type) -> Expr {
        let matching: Vec<_> = self.grown.iter().filter(|&&e| self.exprs.ty(e) == ty).collect();
        if matching.is_empty() || self.dice.chance(3) {
            let other = self.dice.pick(&self.grown);
            return self.make(Op::Prim(Prim::Cast), ty, &[other]);
        }
        let first = if self.dice.chance(50) { matching.len().saturating_sub(3) } else { 0 };
        *self.dice.pick(&matching[first..])
    }

    fn constant(&mut self, ty: Type, wild_percent: i32) -> Expr {
        let value = match self.dice.chance(wild_percent) {
            true => self.dice.value(ty),
            false => Value::from_int(ty, self.dice.pick(&[-8, -3, -1, 0, 1, 2, 2, 3, 4, 6, 7, 8])),
        };
        self.exprs.with_bits(ty, value.bits())
    }

    /// Makes a node, and checks it against the operation on its operands' values.
    fn make(&mut self, op: Op, ty: Type, operands: &[Expr]) -> Expr {
        let e = self.exprs.make(op.clone(), ty, operands);
        let exprs = &self.exprs;
        let mut is_specified = true;
        assert_eq!(exprs.ty(e), ty);
        for setting in &self.settings {
            let values: Vec<_> = operands.iter().map(|&o| evaluate(exprs, o, setting)).collect();
            let (expected, actual) =
                (meaning::apply(&op, ty, &values), evaluate(exprs, e, setting));
            let story = || {
                let operands: Vec<_> = operands.iter().map(|&o| exprs.show(o)).collect();
                let (seed, made) = (self.seed, exprs.show(e));
                format!("seed {seed}: {op:?} of {operands:?} = {values:?} became {made}")
            };
            is_specified &= expected.is_known();
            if expected.is_known() {
                assert!(expected.agrees_with(actual), "{} = {actual:?}", story());
                let range = exprs.range(e);
                assert!(ty.is_float() || range.includes(actual.int()), "{} in {range:?}", story());
            }
        }
        if is_specified && exprs.as_bits(e).is_none() {
            self.grown.push(e);
        }
        if is_specified { e } else { self.exprs.number(ty, 1) }
    }

    /// Applies one of `ops`, a comparison or a choice to expressions of type `ty`.
    fn grow(&mut self, ty: Type, ops: &[Op], wild_percent: i32) -> Expr {
        use Prim::*;
        let op = self.dice.pick(ops);
        let scales = matches!(op, Op::Div | Op::Mod | Op::Prim(Mul | Shl | Shr));
        let mut operand = |constant_percent| match self.dice.chance(constant_percent) {
            true => self.constant(ty, wild_percent),
            false => self.existing(ty),
        };
        let (a, b) = (operand(8), operand(if scales { 85 } else { 30 }));
        match op {
            Op::Prim(Eq | Lt | Le) => self.make(op, Type::BOOL, &[a, b]),
            Op::Prim(Select) => {
                let condition = self.existing(Type::BOOL);
                self.make(op, ty, &[condition, a, b])
            }
            Op::Prim(Not | Abs | Neg | Popcount | LeadingZeros | Floor | Round | Sqrt)
            | Op::Likely => self.make(op, ty, &[a]),
            _ => self.make(op, ty, &[a, b]),
        }
    }

    /// Checks what the bound query says of `a - b`. Returns whether it beat plain ranges.
    fn check_bounds(&mut self, a: Expr, b: Expr) -> bool {
        let exprs = &mut self.exprs;
        // The query speaks of true values, which evaluation would wrap.
        if exprs.may_overflow(a) || exprs.may_overflow(b) {
            return false;
        }
        let difference = exprs.sub(a, b);
        let bounds = Range::new(exprs.lower_bound(difference), exprs.upper_bound(difference));
        let is_ordered = exprs.proves_le(a, b);
        let condition = exprs.le(a, b);
        let is_proved = exprs.proves(condition);
        let least = exprs.tight(Prim::Min, &[a, b]);
        for setting in &self.settings {
            let [x, y, actual, min] =
                [a, b, difference, least].map(|e| evaluate(exprs, e, setting).int());
            let story = || {
                format!("seed {}: {} = {x} and {} = {y}", self.seed, exprs.show(a), exprs.show(b))
            };
            assert!(bounds.includes(actual), "{} do not differ by {bounds:?}", story());
            assert!(x <= y || !(is_ordered || is_proved), "{} are not in order", story());
            assert_eq!(min, x.min(y), "{}", story());
        }
        bounds != exprs.range(difference)
    }
}

/// A value of the range, often at one of its ends or near zero.
fn within(dice: &mut Dice, Range { min, max }: Range) -> i128 {
    let (near, any) = (i128::from(dice.int(0..=9)), i128::from(dice.bits()) % (max - min + 1));
    dice.pick(&[min, max, min + near, max - near, near - 4, min + any]).clamp(min, max)
}

const ARITHMETIC: [Prim; 9] = [
    Prim::Add,
    Prim::Sub,
    Prim::Mul,
    Prim::Min,
    Prim::Max,
    Prim::Eq,
    Prim::Lt,
    Prim::Le,
    Prim::Select,
];

fn operations(prims: &[Prim]) -> Vec<Op> {
    let prims = ARITHMETIC.iter().chain(prims).map(|&prim| Op::Prim(prim));
    prims.chain([Op::Div, Op::Mod, Op::Likely]).collect()
}

/// Grows indices, and returns how often the bound query beat plain ranges.
fn check_indices(seed: u64, widest: Range, wild_percent: i32) -> usize {
    let garden = &mut Garden::new(seed);
    garden.variable("x", Type::INDEX, widest);
    garden.variable("y", Type::INDEX, Range::new(-20, 100));
    garden.variable("z", Type::INDEX, Range::new(0, 7));
    let mut ops = operations(&[Prim::Add, Prim::Sub, Prim::Min, Prim::Max]);
    ops.push(Op::Div);
    let mut better = 0;
    for step in 0..24 {
        if step % 10 == 4 {
            garden.counter();
        }
        garden.grow(Type::INDEX, &ops, wild_percent);
        let (a, b) = (garden.existing(Type::INDEX), garden.existing(Type::INDEX));
        better += usize::from(garden.check_bounds(a, b));
    }
    better
}

const SEEDS: u64 = 300;

#[test]
fn indices() {
    let better: usize = (0..SEEDS).map(|seed| check_indices(seed, Type::I32.range(), 2)).sum();
    assert!(better as u64 > SEEDS, "the bound query was seldom exercised");
}

#[test]
fn indices_that_overflow() {
    for seed in 0..SEEDS {
        check_indices(seed, Range::around_zero([40, 58, 61, 62][seed as usize % 4]), 30);
    }
}

#[test]
fn wrapping_integers_and_floats() {
    use Prim::*;
    let bitwise = [And, Or, Xor, Not];
    let others = [Shl, Shr, SaturatingAdd, SaturatingSub, Popcount, LeadingZeros];
    let on_integers = operations(&[&bitwise[..], &others].concat());
    let on_signed = [&on_integers[..], &[Op::Prim(Abs)]].concat();
    let on_bools = [And, Or, Xor, Not, Eq, Select].map(Op::Prim).to_vec();
    let on_floats = operations(&[Abs, Neg, Floor, Round, Sqrt]);
    for seed in 0..SEEDS {
        let garden = &mut Garden::new(seed);
        let dice = &mut garden.dice;
        let types = [dice.pick(&INTEGERS), dice.pick(&INTEGERS), dice.pick(&FLOATS), Type::BOOL];
        for ty in types {
            garden.variable("a", ty, ty.range());
            let ends = [(); 2].map(|()| Range::point(within(&mut garden.dice, ty.range())));
            garden.variable("b", ty, ends[0].union(ends[1]));
        }
        for _ in 0..40 {
            let ty = garden.dice.pick(&types);
            let ops = match ty {
                Type::BOOL => &on_bools,
                _ if ty.is_float() => &on_floats,
                _ if ty.is_signed() => &on_signed,
                _ => &on_integers,
            };
            let e = garden.grow(ty, ops, 40);
            if let Some(mut dice) = garden.dice.maybe(30) {
                garden.make(Op::Prim(Cast), dice.pick(&[&types[..], &INTEGERS].concat()), &[e]);
            }
        }
    }
}
