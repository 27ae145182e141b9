//! Expansions give the bits that the operations they replace are defined to give.

use crate::support::{Dice, FLOATS, INTEGERS, Recipe, Value, evaluate, meaning, numeric_types};
use hlpipe::Target;
use hlpipe::ir::{Expr, Exprs, Intrinsic, Kind, Math, Op, Prim, Range, Type, Var};
use hlpipe::lower::expand::{Expander, integer_division};

/// Has neither fused multiply-adds nor f16 conversions.
pub const PLAIN: &str = "x86-64-linux-sse41";
pub const MODERN: &str = "x86-64-linux-avx2-fma-f16c";

/// Expands `e`, and checks that only what every back end has is left.
pub fn expand(exprs: &mut Exprs, e: Expr, target: &str) -> Expr {
    let target: Target = target.parse().unwrap();
    let expanded = Expander::new(&target).apply(exprs, e);
    exprs.walk([expanded], |part, node| {
        let is_allowed = match node.op {
            Op::Intrinsic(_) | Op::Strict(_) => false,
            Op::Div | Op::Mod => node.ty.is_index(),
            Op::Math(_) => node.ty == Type::F64,
            Op::Prim(Prim::Fma) => target.has_fma(),
            Op::Prim(Prim::Cast | Prim::Reinterpret) if node.ty == Type::F16 => {
                target.features.f16c
            }
            _ => carrier(node.ty) == node.ty,
        };
        assert!(is_allowed, "{} remains", exprs.show(part));
        true
    });
    expanded
}

/// The type that holds a value of `ty` after expansion.
fn carrier(ty: Type) -> Type {
    if ty.is_float() && ty.bits == 16 { Type::U16 } else { ty }
}

/// An operand of which the compiler knows everything, something or nothing.
struct Operand {
    e: Expr,
    ty: Type,
    var: Option<Var>,
    range: Range,
}

impl Operand {
    /// `range` holds the values worth trying, and an operand may be known to stay in it.
    fn new(exprs: &mut Exprs, dice: &mut Dice, ty: Type, range: Range) -> Operand {
        let mut operand = Operand { e: exprs.bool(true), ty, var: None, range };
        let (a, b) = (operand.sample(dice), operand.sample(dice));
        let var = match dice.int(0..=3) {
            0 if !a.is_nan() => {
                return Operand { e: exprs.with_bits(ty, a.bits()), ..operand };
            }
            1 if ty.is_integer() => {
                operand.range = Range::point(a.int()).union(Range::point(b.int()));
                exprs.local_in("ranged", ty, operand.range)
            }
            2 => exprs.parameter("parameter", carrier(ty)),
            _ => exprs.local("local", carrier(ty)),
        };
        let bits = exprs.var(var);
        Operand { e: exprs.reinterpret(ty, bits), var: Some(var), ..operand }
    }

    fn sample(&self, dice: &mut Dice) -> Value {
        let (value, Range { min, max }) = (dice.value(self.ty), self.range);
        match self.ty.is_float() {
            true => value,
            false => Value::from_int(self.ty, min + (value.int() - min).rem_euclid(max - min + 1)),
        }
    }
}

/// Compares an operation with its expansion, on many kinds and values of operands.
fn check(op: Op, ty: Type, operands: &[(Type, Range)]) {
    let mut compared = 0;
    for seed in 0..24 {
        let (exprs, dice) = (&mut Exprs::default(), &mut Dice::new(seed));
        let operands: Vec<_> =
            operands.iter().map(|&(ty, range)| Operand::new(exprs, dice, ty, range)).collect();
        let e = exprs.make(op.clone(), ty, &operands.iter().map(|o| o.e).collect::<Vec<_>>());
        let expanded = expand(exprs, e, if seed % 2 == 0 { PLAIN } else { MODERN });
        assert_eq!(exprs.ty(expanded), carrier(ty), "{}", exprs.show(e));
        let roots: Vec<_> = operands.iter().map(|o| o.e).chain([expanded]).collect();
        let recipe = Recipe::new(exprs, &roots);
        for _ in 0..20 {
            let mut bind = |o: &Operand| {
                Some((o.var?, Value::from_bits(carrier(o.ty), o.sample(dice).bits())))
            };
            let variables: Vec<_> = operands.iter().filter_map(&mut bind).collect();
            let mut values = recipe.evaluate(&variables);
            let actual = values.pop().unwrap();
            let expected = meaning::apply(&op, ty, &values);
            let actual = meaning::apply(&Op::Prim(Prim::Reinterpret), ty, &[actual]);
            assert!(
                !expected.is_known() || expected.agrees_with(actual),
                "{op:?} of {values:?} is {expected:?}, but {} gives {actual:?}",
                exprs.show(expanded)
            );
            compared += usize::from(expected.is_known());
        }
    }
    assert!(compared >= 40, "{op:?} in {ty} was nearly always unspecified");
}

fn any(ty: Type) -> (Type, Range) {
    (ty, ty.range())
}

/// A count of less than `limit` either way.
fn count(ty: Type, limit: u8) -> (Type, Range) {
    let most = i128::from(limit) - 1;
    (ty, Range::new(if ty.is_signed() { -most } else { 0 }, most))
}

fn signed(ty: Type) -> Type {
    ty.with_kind(Kind::Int)
}

fn unsigned(ty: Type) -> Type {
    ty.with_kind(Kind::UInt)
}

fn wide(ty: Type) -> Type {
    ty.with_bits(ty.bits * 2)
}

fn intrinsic(intrinsic: Intrinsic, ty: Type, operands: &[(Type, Range)]) {
    check(Op::Intrinsic(intrinsic), ty, operands);
}

#[test]
fn shifts() {
    use Intrinsic::*;
    for ty in INTEGERS {
        for count_type in [signed(ty), unsigned(ty)] {
            for shift in [ShiftLeft, ShiftRight, RoundingShiftLeft, RoundingShiftRight] {
                intrinsic(shift, ty, &[any(ty), count(count_type, ty.bits)]);
            }
            for shift in
                [WideningShiftLeft, WideningShiftRight].into_iter().filter(|_| ty.bits < 64)
            {
                intrinsic(shift, wide(ty), &[any(ty), count(count_type, 2 * ty.bits)]);
            }
        }
    }
}

#[test]
fn averages_and_distances() {
    use Intrinsic::*;
    for ty in INTEGERS {
        for average in [HalvingAdd, RoundingHalvingAdd, HalvingSub] {
            intrinsic(average, ty, &[any(ty); 2]);
        }
        intrinsic(Abs, unsigned(ty), &[any(ty)]);
        intrinsic(Absd, unsigned(ty), &[any(ty); 2]);
    }
}

#[test]
fn bools_are_integers_of_one_bit() {
    use Intrinsic::*;
    let (ty, operand) = (Type::BOOL, any(Type::BOOL));
    for op in [HalvingAdd, RoundingHalvingAdd, HalvingSub, Absd, DivRoundToZero, ModRoundToZero] {
        intrinsic(op, ty, &[operand; 2]);
    }
    for op in [ShiftLeft, ShiftRight, RoundingShiftLeft, RoundingShiftRight] {
        intrinsic(op, ty, &[operand; 2]);
    }
    for op in [MulShiftRight, RoundingMulShiftRight] {
        intrinsic(op, ty, &[operand; 3]);
    }
    intrinsic(WideningMul, Type::U8, &[operand; 2]);
    check(Op::Div, ty, &[operand; 2]);
    check(Op::Mod, ty, &[operand; 2]);
}

#[test]
fn widening_arithmetic() {
    use Intrinsic::*;
    for ty in INTEGERS.into_iter().filter(|ty| ty.bits < 64) {
        intrinsic(WideningAdd, wide(ty), &[any(ty); 2]);
        intrinsic(WideningSub, wide(signed(ty)), &[any(ty); 2]);
        intrinsic(WideningMul, wide(ty), &[any(ty); 2]);
        intrinsic(WideningMul, wide(signed(ty)), &[any(ty), any(signed(ty))]);
        for op in [WidenRightAdd, WidenRightSub, WidenRightMul] {
            intrinsic(op, wide(ty), &[any(wide(ty)), any(ty)]);
        }
    }
}

#[test]
fn scaled_products() {
    for ty in INTEGERS {
        let width = i128::from(ty.bits);
        let counts =
            [0, 1, width - 2, width - 1, width, width + 1, 2 * width - 1].map(Range::point);
        for op in [Intrinsic::MulShiftRight, Intrinsic::RoundingMulShiftRight] {
            for counts in counts.into_iter().chain([Range::new(0, 2 * width - 1)]) {
                intrinsic(op, ty, &[any(ty), any(ty), (unsigned(ty), counts)]);
            }
        }
    }
}

#[test]
fn division() {
    let truncating = [Intrinsic::DivRoundToZero, Intrinsic::ModRoundToZero].map(Op::Intrinsic);
    for ty in INTEGERS {
        for op in [Op::Div, Op::Mod].iter().chain(&truncating) {
            check(op.clone(), ty, &[any(ty); 2]);
            check(op.clone(), ty, &[any(ty), count(ty, 100)]);
            check(op.clone(), ty, &[count(ty, 127), count(ty, 12)]);
        }
    }
}

/// A multiplier that is too coarse first fails just below the last multiple of the divisor.
#[test]
fn division_by_constants_holds_at_the_top_of_each_range() {
    let tops = [255, 1020, 4590, 32767, 65535, 1 << 20, (1 << 31) - 1, (1 << 32) - 1];
    for ty in [Type::U16, Type::U32, Type::I32, Type::I64] {
        for top in tops.into_iter().filter(|&top| ty.range().includes(top)) {
            for divisor in 1..=255 {
                let exprs = &mut Exprs::default();
                let var = exprs.local_in("a", ty, Range::new(0, top));
                let (a, b) = (exprs.var(var), exprs.int(ty, divisor));
                let quotient = integer_division(exprs, &Op::Div, a, b);
                for a in [top, top / divisor * divisor, top / divisor * divisor - 1] {
                    let actual = evaluate(exprs, quotient, &[(var, Value::from_int(ty, a))]);
                    assert_eq!(actual.int(), a / divisor, "{a} / {divisor} in {ty}");
                }
            }
        }
    }
}

#[test]
fn division_keeps_the_lanes_of_vectors() {
    let (exprs, ty) = (&mut Exprs::default(), Type::I32.with_lanes(8));
    let vars = [exprs.local("a", ty), exprs.local("b", ty), exprs.parameter("p", ty)];
    let [a, b, p] = vars.map(|var| exprs.var(var));
    for divisor in [b, p, exprs.int(ty, 7), exprs.int(ty, -8)] {
        let remainder = integer_division(exprs, &Op::Mod, a, divisor);
        exprs.walk([remainder], |_, node| {
            assert_eq!(node.ty.lanes(), 8);
            true
        });
    }
}

#[test]
fn conversions() {
    for from in numeric_types() {
        for to in numeric_types() {
            check(Op::Prim(Prim::Cast), to, &[any(from)]);
            intrinsic(Intrinsic::SaturatingCast, to, &[any(from)]);
        }
    }
}

/// Rounding twice goes wrong only just beside a tie.
#[test]
fn wide_values_round_to_sixteen_bits_once() {
    let beside_ties = [
        (Type::F16, Value::from_float(Type::F64, 2049.0 + 1e-9), 2050.0),
        (Type::F16, Value::from_float(Type::F64, 2051.0 - 1e-9), 2050.0),
        (Type::F16, Value::from_float(Type::F64, 65520.0 - 1e-9), 65504.0),
        (Type::F16, Value::from_float(Type::F64, 2f64.powi(-25) + 1e-20), 2f64.powi(-24)),
        (Type::BF16, Value::from_float(Type::F64, -257.0 - 1e-9), -258.0),
        (Type::BF16, Value::from_int(Type::I32, (257 << 22) + 1), 258.0 * 2f64.powi(22)),
        (Type::BF16, Value::from_int(Type::U64, (257i128 << 55) + 1), 258.0 * 2f64.powi(55)),
        (Type::BF16, Value::from_int(Type::I64, (-259i128 << 54) + 1), -258.0 * 2f64.powi(54)),
    ];
    for (ty, value, expected) in beside_ties {
        for target in [PLAIN, MODERN] {
            let exprs = &mut Exprs::default();
            let var = exprs.local("x", value.ty());
            let x = exprs.var(var);
            let cast = exprs.cast(ty, x);
            let expanded = expand(exprs, cast, target);
            let bits = evaluate(exprs, expanded, &[(var, value)]).bits();
            assert_eq!(Value::from_bits(ty, bits).float(), expected, "{value:?} on {target}");
        }
    }
}

#[test]
fn float_arithmetic() {
    use Prim::*;
    for ty in FLOATS {
        for op in [Add, Sub, Mul, Quot].map(Op::Strict).into_iter().chain([Min, Max].map(Op::Prim))
        {
            check(op, ty, &[any(ty); 2]);
        }
        check(Op::Mod, ty, &[any(ty); 2]);
        for prim in [Abs, Neg, Sqrt, Floor, Ceil, Trunc, Round] {
            check(Op::Prim(prim), ty, &[any(ty)]);
        }
        for comparison in [Eq, Lt, Le] {
            check(Op::Prim(comparison), Type::BOOL, &[any(ty); 2]);
        }
        for test in [Math::IsNan, Math::IsInf, Math::IsFinite] {
            check(Op::Math(test), Type::BOOL, &[any(ty)]);
        }
        check(Op::Prim(Select), ty, &[any(Type::BOOL), any(ty), any(ty)]);
    }
}

#[test]
fn integer_lerp() {
    for ty in INTEGERS.into_iter().filter(|ty| ty.bits < 64).chain([Type::BOOL]) {
        for weight in [Type::BOOL, Type::U8, Type::U16, Type::U32, Type::F32, Type::F64] {
            intrinsic(Intrinsic::Lerp, ty, &[any(ty), any(ty), any(weight)]);
        }
    }
}

#[test]
fn bits_and_choices() {
    for ty in INTEGERS.into_iter().chain(FLOATS) {
        let part = any(if ty.is_signed() { Type::I8 } else { Type::U8 });
        intrinsic(Intrinsic::ConcatBits, ty, &vec![part; ty.bytes()]);
        for result in [Type::U8, Type::I16, Type::F32, Type::I64] {
            intrinsic(Intrinsic::ExtractBits, result, &[any(ty), count(Type::U32, ty.bits)]);
        }
        for index in [count(Type::I32, 5), count(Type::U8, 5), any(Type::BOOL)] {
            intrinsic(Intrinsic::Mux, ty, &[index, any(ty), any(ty), any(ty), any(ty)]);
        }
    }
}

#[test]
fn printed_halves_become_f32() {
    let exprs = &mut Exprs::default();
    let (text, value) = (exprs.text("value"), exprs.float(Type::F16, 1.5));
    let print = exprs.make(Op::Print, Type::I32, &[text, value]);
    let expanded = expand(exprs, print, PLAIN);
    assert_eq!(exprs.as_op(expanded, &Op::Print), Some([text, exprs.float(Type::F32, 1.5)]));
}

#[test]
fn only_arithmetic_that_is_not_strict_is_relaxed() {
    let exprs = &mut Exprs::default();
    let [a, b] = ["a", "b"].map(|name| exprs.local(name, Type::F32)).map(|var| exprs.var(var));
    let [zero, four, tiny] = [0.0, 4.0, 1e-39].map(|value| exprs.float(Type::F32, value));
    let (product, quarter) = (exprs.mul(a, b), exprs.div(a, four));
    let (strict, other_quarter) =
        (exprs.make(Op::Strict(Prim::Mul), Type::F32, &[a, b]), exprs.div(b, four));
    let strict_target = &format!("{MODERN}-strict_float");
    let cases = [
        (exprs.add(quarter, b), MODERN, "fma(a, 0.25, b)"),
        (exprs.add(quarter, b), PLAIN, "((a * 0.25) + b)"),
        (exprs.add(quarter, b), strict_target, "((a / 4.0) + b)"),
        (exprs.sub(product, a), MODERN, "fma(a, b, neg(a))"),
        (exprs.sub(a, product), MODERN, "fma(a, neg(b), a)"),
        (exprs.sub(product, product), MODERN, "((a * b) - (a * b))"),
        (exprs.add(strict, a), MODERN, "((a * b) + a)"),
        (exprs.make(Op::Strict(Prim::Add), Type::F32, &[product, a]), MODERN, "((a * b) + a)"),
        (exprs.add(quarter, other_quarter), MODERN, "((a + b) * 0.25)"),
        (exprs.div(quarter, four), MODERN, "(a * 0.0625)"),
        (exprs.div(a, tiny), MODERN, "(a / 1e-39)"),
        (exprs.div(a, b), MODERN, "(a / b)"),
        (exprs.add(zero, a), MODERN, "a"),
    ];
    for (e, target, expected) in cases {
        let expanded = expand(exprs, e, target);
        assert_eq!(exprs.show(expanded), expected);
    }
}
