//! Random values and coordinates.
//!
//! Nothing here overflows an i32 or an i64, shifts too far, or converts a float that is out of range,
//! and all float arithmetic is strict.

use crate::support::{Builder, Dice, Term, Value, numeric_types};
use hlpipe::ir::{Intrinsic, Kind, Math, Op, Prim, Source, Type};

/// Something that a definition can read.
#[derive(Clone)]
pub struct Readable {
    pub name: String,
    pub source: Source,
    pub rank: usize,
    pub elements: usize,
    /// The only coordinates that it has, if it is a table.
    pub limits: Option<[i32; 2]>,
}

/// What a definition can mention.
#[derive(Clone)]
pub struct Scope<'a> {
    pub builder: &'a Builder,
    pub sources: Vec<Readable>,
    /// What each dimension of a read usually follows.
    pub axes: Vec<Term<'a>>,
    /// Reduction variables that a read may add to its coordinates.
    pub offsets: Vec<Term<'a>>,
    /// A scalar argument in `0..=4`.
    pub small: Term<'a>,
    /// A scalar argument of any type and value.
    pub scalar: Term<'a>,
}

impl<'a> Scope<'a> {
    /// A stencil: a mixture of reads, which include each of `required`.
    pub fn value(&self, dice: &mut Dice, ty: Type, required: &[Readable]) -> Term<'a> {
        let mut taps: Vec<_> =
            required.iter().map(|source| self.tap(&mut dice.fork(), ty, source)).collect();
        for mut dice in dice.some(3, 40) {
            let is_again = dice.chance(60);
            let source = required.last().filter(|_| is_again).unwrap_or(self.source(&mut dice));
            taps.push(self.tap(&mut dice, ty, source));
        }
        taps.into_iter().reduce(mix).unwrap_or_else(|| self.leaf(dice, ty))
    }

    fn tap(&self, dice: &mut Dice, ty: Type, source: &Readable) -> Term<'a> {
        let value = convert(self.read(&mut dice.fork(), source), ty);
        dice.some(2, 20).into_iter().fold(value, |a, mut dice| {
            // Half of the operations happen in another type.
            let inner = dice.maybe(50).map_or(ty, |mut dice| dice.pick(&numeric_types()));
            convert(self.operation(&mut dice, convert(a, inner)), ty)
        })
    }

    fn source(&self, dice: &mut Dice) -> &Readable {
        dice.pick_by(&self.sources, |source| &source.name).expect("there is always an input")
    }

    fn read(&self, dice: &mut Dice, source: &Readable) -> Term<'a> {
        let limit = |x: Term<'a>| source.limits.map_or(x, |[min, max]| x.clamp(min, max));
        let element = dice.int(0..=5) as usize % source.elements;
        let at: Vec<_> =
            (0..source.rank).map(|d| limit(self.coordinate(&mut dice.fork(), d))).collect();
        self.builder.read(source.source, element, &at)
    }

    fn axis(&self, d: usize) -> Term<'a> {
        if self.axes.is_empty() { self.builder.i32(0) } else { self.axes[d % self.axes.len()] }
    }

    fn coordinate(&self, dice: &mut Dice, d: usize) -> Term<'a> {
        let mut x = self.axis(d + usize::from(dice.chance(5)));
        if let Some(mut dice) = dice.maybe(55) {
            x = x + dice.int(-2..=2);
        }
        if let Some(mut dice) = dice.maybe(22) {
            let k = dice.int(1..=6);
            x = match dice.int(0..=17) {
                0..=2 => x * 2,
                3..=5 => x / 2,
                6 => x / 3 + k % 2,
                7 => x * 3 / 2,
                8 => x >> 1,
                9 => x.like(k) - x,
                10 => x.like(k),
                11 => x.likely().clamp(0, 2 * k),
                12 => x % (k + 1),
                13 => x.lt(k).select(x, x + 2),
                14 => x + self.small,
                15 => x + self.axis(d + 1),
                16 => x + self.data(&mut dice, 0, 2),
                _ => self.data(&mut dice, -1, k),
            };
        }
        if let Some(mut dice) = dice.named("wide").maybe(2) {
            let (scale, other) = (dice.pick(&[8, 20, 28, 30]), self.axis(d + 1).cast(Type::I64));
            let far = self.small.cast(Type::I64) * (1 << 30) * (1 << dice.int(0..=28));
            x = (((x.cast(Type::I64) * (1 << scale) + other + far) >> scale) - (far >> scale))
                .cast(Type::I32);
        }
        self.offsets.iter().skip(d).step_by(2).fold(x, |x, &offset| x + offset)
    }

    /// An i32 in `min..=max` that depends on data.
    pub fn data(&self, dice: &mut Dice, min: i32, max: i32) -> Term<'a> {
        let source = self.source(dice);
        let byte = convert(self.read(&mut dice.fork(), source), Type::U8).cast(Type::I32);
        match dice.int(0..=2) {
            0 => (byte / 32 + (min - 1)).clamp(min, max),
            1 => byte % (max - min + 1) + min,
            _ => (byte & (max - min)) + min,
        }
    }

    pub fn condition(&self, dice: &mut Dice) -> Term<'a> {
        let variables = [&self.axes[..], &self.offsets, &[self.small]].concat();
        let (a, b) = (dice.pick(&variables), dice.pick(&variables));
        match dice.int(0..=5) {
            0 => a.lt(dice.int(1..=8)),
            1 => (a + b * 2).le(dice.int(4..=20)),
            2 => ((a + b / 2) % 2).eq(0),
            3 => a.le(b + 1) & !b.eq(2),
            4 => self.small.lt(2),
            _ => self.data(dice, 0, 3).lt(2),
        }
    }

    fn leaf(&self, dice: &mut Dice, ty: Type) -> Term<'a> {
        let leaf = match dice.int(0..=6) {
            0 => self.builder.constant(
                Some(dice.value(ty)).filter(|v| !v.is_nan()).unwrap_or(Value::from_int(ty, 3)),
            ),
            1 => self.builder.i32(dice.int(1..=9)),
            2 => self.scalar,
            3 => self.axis(0) + self.axis(1) * 7,
            _ => {
                let source = self.source(dice);
                self.read(dice, source)
            }
        };
        convert(leaf, ty)
    }

    /// Some operation on `a` and other values. The result may have another type.
    fn operation(&self, dice: &mut Dice, a: Term<'a>) -> Term<'a> {
        let [b, c] = [(); 2].map(|()| self.leaf(&mut dice.fork(), a.ty()));
        match dice.int(0..=19) {
            0 => self.condition(dice).select(a, b),
            1 => self.condition(dice).select(a.likely(), b),
            2 => self.builder.make(Op::IfElse, a.ty(), &[self.condition(dice), a, b]),
            3 => dice.pick(&[a.lt(b), a.le(b), !a.eq(b)]).select(c, a),
            4 => self.builder.make(
                Op::Intrinsic(Intrinsic::Mux),
                a.ty(),
                &[self.axis(0) % 4, a, b, c],
            ),
            _ if a.ty().is_bool() => dice.pick(&[a & b, a | b, !a, a.eq(b)]),
            5 => a.with(Op::Prim(dice.pick(&[Prim::Min, Prim::Max])), b),
            _ if a.ty().is_float() => on_floats(dice, a, b),
            _ => self.on_integers(dice, a, b, c),
        }
    }

    fn on_integers(&self, dice: &mut Dice, a: Term<'a>, b: Term<'a>, c: Term<'a>) -> Term<'a> {
        use Intrinsic::*;
        let (ty, width) = (a.ty(), i32::from(a.ty().bits));
        let (unsigned, wide) = (ty.with_kind(Kind::UInt), ty.with_bits(ty.bits.min(32) * 2));
        let call =
            |op, ty, operands: &[Term<'a>]| self.builder.make(Op::Intrinsic(op), ty, operands);
        let count = c.cast(unsigned) & (width - 1);
        let count = if dice.chance(40) { count } else { count.like(dice.int(1..=width - 1)) };
        let divisor = if dice.chance(50) { b } else { b.like(dice.int(1..=20)) };
        match dice.int(0..=if width == 64 { 12 } else { 16 }) {
            0 => dice.pick(&[a & b, a | b, a ^ b, !a]),
            1 => wrapping(a, dice.pick(&[Prim::Add, Prim::Sub, Prim::Mul]), b),
            2 => a.with(dice.pick(&[Op::Div, Op::Mod]), divisor),
            3 => a.with(
                Op::Intrinsic(dice.pick(&[DivRoundToZero, ModRoundToZero])),
                (divisor | 3) ^ 1,
            ),
            4 => a.with(Op::Prim(dice.pick(&[Prim::SaturatingAdd, Prim::SaturatingSub])), b),
            5 => a.with(Op::Intrinsic(dice.pick(&[HalvingAdd, RoundingHalvingAdd, HalvingSub])), b),
            6 => call(dice.pick(&[ShiftRight, RoundingShiftRight]), ty, &[a, count]),
            7 => {
                let count = count.cast(ty.with_kind(Kind::Int)) - width / 2;
                call(
                    dice.pick(&[ShiftLeft, RoundingShiftLeft]),
                    unsigned,
                    &[a.cast(unsigned), count],
                )
            }
            8 => dice.pick(&[call(Abs, unsigned, &[a]), call(Absd, unsigned, &[a, b])]),
            9 => call(SaturatingCast, dice.pick(&numeric_types()), &[a]),
            10 => a.apply(
                Op::Prim(dice.pick(&[Prim::Popcount, Prim::LeadingZeros, Prim::TrailingZeros])),
                ty,
            ),
            11 => call(dice.pick(&[MulShiftRight, RoundingMulShiftRight]), ty, &[a, b, count + 1]),
            12 => call(ExtractBits, Type::U8, &[a, count]),
            13 => call(Lerp, ty, &[a, b, c.cast(dice.pick(&[Type::U8, Type::U16]))]),
            14 => call(dice.pick(&[WideningAdd, WideningMul]), wide, &[a, b]) >> 1,
            15 => call(WideningSub, wide.with_kind(Kind::Int), &[a, b]) / 3,
            _ => call(ConcatBits, wide, &[a, b]) / 5,
        }
    }
}

fn on_floats<'a>(dice: &mut Dice, a: Term<'a>, b: Term<'a>) -> Term<'a> {
    use Prim::*;
    match dice.int(0..=5) {
        0 => a.apply(Op::Prim(dice.pick(&[Abs, Floor, Ceil, Trunc, Round])), a.ty()),
        1 => a.apply(Op::Prim(Abs), a.ty()).apply(Op::Prim(Sqrt), a.ty()),
        2 => a.apply(Op::Math(Math::IsFinite), Type::BOOL).select(a, b),
        _ => a.with(Op::Strict(dice.pick(&[Add, Sub, Mul, Quot])), b),
    }
}

/// Whether overflow in this type is unspecified.
pub fn must_not_overflow(ty: Type) -> bool {
    ty.is_signed() && ty.bits >= 32
}

/// Integer arithmetic that wraps in every type.
fn wrapping<'a>(a: Term<'a>, prim: Prim, b: Term<'a>) -> Term<'a> {
    let ty = if must_not_overflow(a.ty()) { a.ty().with_kind(Kind::UInt) } else { a.ty() };
    a.cast(ty).with(Op::Prim(prim), b.cast(ty)).cast(a.ty())
}

/// A value that depends on both operands, and on their order.
pub fn mix<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    match a.ty() {
        Type::BOOL => a ^ b,
        ty if ty.is_float() => a.with(Op::Strict(Prim::Mul), 0.75).with(Op::Strict(Prim::Add), b),
        ty if must_not_overflow(ty) => (a >> 2) - (b >> 1) + (a & 3) * 4 + (b & 1),
        _ => a * 3 + b,
    }
}

/// A cast that is specified for every value.
pub fn convert(a: Term, ty: Type) -> Term {
    match (a.ty().is_float(), ty.is_float()) {
        // The minimum also replaces a NaN.
        (true, false) => a.clamp(-32768.0, 32768.0).cast(Type::I32).cast(ty),
        // A larger value would drown all that it is added to.
        (false, true) if a.ty().bits > 8 => (a % 1000).cast(ty),
        _ => a.cast(ty),
    }
}
