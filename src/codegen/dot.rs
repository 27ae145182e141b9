//! Sums runs of narrow integers, or of their products, with the instructions made for that.

use super::builder::{Builder, Val, result_of};
use super::function::Translator;
use super::parts::{Parts, whole_type};
use crate::ir::program::{Inst, Value};
use crate::ir::{Prim, Range, Type};

/// What is summed: the products of two vectors, or the lanes of one.
#[derive(Clone, Copy)]
struct Terms {
    a: Value,
    b: Option<Value>,
}

/// A way to sum each short run of terms exactly.
#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// x86's `psadbw`, which sums the distances between two vectors.
    SumBytes,
    /// x86's `vpdpbusd`.
    Vnni,
    /// x86's `pmaddubsw`, where it cannot saturate.
    BytePairs,
    /// That, and then `pmaddwd` by ones.
    BytePairsTwice,
    /// `pmaddwd` of the even bytes plus that of the odd ones, which cannot saturate.
    SplitBytes,
    /// x86's `pmaddwd`.
    WordPairs,
    /// NEON's `sdot` and `udot`.
    Neon,
    /// NEON's `saddlp` and `uaddlp`, of bytes.
    NeonPairs,
}

impl Method {
    /// How many terms make one sum, and its type.
    fn sums(self) -> (usize, Type) {
        match self {
            Method::SumBytes => (8, Type::U64),
            Method::BytePairs | Method::NeonPairs => (2, Type::I16),
            Method::WordPairs => (2, Type::I32),
            _ => (4, Type::I32),
        }
    }
}

impl<'c> Translator<'_, 'c> {
    /// The sums of runs of a vector, plus the accumulator, if the target has a shortcut for them.
    pub fn dot(&self, ty: Type, source: Value, accumulator: Option<Value>) -> Option<Parts<'c>> {
        let (builder, lanes) = (self.builder, self.function.ty(source).lanes());
        if !ty.is_integer() || lanes < 4 {
            return None;
        }
        let run = lanes / ty.lanes();
        let (method, terms, types) = self.choose_method(self.terms(source), ty, run)?;
        // Only here does LLVM need to be told to add in the same instruction.
        if accumulator.is_some() && (method, run) != (Method::Vnni, 4) {
            return None;
        }
        let (a, b, neutral) = match (method, self.distance(terms.a)) {
            (Method::SumBytes, Some([a, b])) => (a, Some(b), 0),
            (Method::SumBytes, None) => (terms.a, None, 0),
            _ => (terms.a, terms.b, 1),
        };
        let a = self.narrowed(a, types[0]);
        let b = match b {
            Some(b) => self.narrowed(b, types[1]),
            None => builder.parts(types[1].with_lanes(lanes), |_, ty, _| builder.int(ty, neutral)),
        };
        let sums = builder.sum_registers(method, &a, &b, accumulator.map(|sum| self.parts(sum)));
        Some(builder.reduce(Prim::Add, &builder.cast_parts(&sums, ty), ty.lanes()))
    }

    fn terms(&self, source: Value) -> Terms {
        let value = self.unwidened(source);
        let ty = self.function.ty(value);
        if let Some([a, b]) = self.operands(Prim::Mul, value)
            && ty.bits <= 32
            // A product that wraps must do so as the sum does.
            && (ty.bits == self.function.ty(source).bits
                || ty.range().contains(self.range(a) * self.range(b)))
        {
            return Terms { a, b: Some(b) };
        }
        Terms { a: value, b: None }
    }

    /// The bytes that this is the distance between, in the form that `absd` is expanded to.
    fn distance(&self, value: Value) -> Option<[Value; 2]> {
        let [up, down] = self.operands(Prim::Or, value)?;
        let [a, b] = self.operands(Prim::SaturatingSub, up)?;
        let is_byte = self.function.ty(value).element() == Type::U8;
        (is_byte && self.operands(Prim::SaturatingSub, down)? == [b, a]).then_some([a, b])
    }

    /// The operands of a value, if this prim makes it.
    pub fn operands(&self, wanted: Prim, value: Value) -> Option<[Value; 2]> {
        match self.definition(value)? {
            Inst::Compute { prim, operands, .. } if *prim == wanted => operands[..].try_into().ok(),
            _ => None,
        }
    }

    /// The best method, with the terms in the order that it takes them, and their types.
    fn choose_method(
        &self,
        terms: Terms,
        sum: Type,
        run: usize,
    ) -> Option<(Method, Terms, [Type; 2])> {
        let (target, [i8, u8, i16]) = (self.builder.target(), [Type::I8, Type::U8, Type::I16]);
        let (x86, features) = (target.is_x86(), target.features);
        let ranges = |terms: Terms| {
            [self.range(terms.a), terms.b.map_or(Range::point(1), |b| self.range(b))]
        };
        let sums_fit = |count, ty: Type| {
            let [a, b] = ranges(terms);
            a.magnitude().max(b.magnitude()) <= 1 << 16
                && ty.range().contains(a * b * Range::point(count))
        };
        let byte_pairs = features.sse41 && sums_fit(2, i16);
        let (vnni, wide) = (features.avx_vnni || features.avx512_vnni, sum.bits >= 32);
        let candidates = [
            (x86 && terms.b.is_none(), Method::SumBytes, [u8, u8]),
            (vnni && wide, Method::Vnni, [u8, i8]),
            (byte_pairs && wide, Method::BytePairsTwice, [u8, i8]),
            (x86 && wide, Method::SplitBytes, [u8, i8]),
            (x86 && wide, Method::SplitBytes, [u8, u8]),
            (x86 && wide, Method::SplitBytes, [i8, i8]),
            (byte_pairs, Method::BytePairs, [u8, i8]),
            (
                x86 && wide && (sum.bits == 32 || sums_fit(2, Type::I32)),
                Method::WordPairs,
                [i16, i16],
            ),
            (features.arm_dot_prod && wide, Method::Neon, [u8, u8]),
            (features.arm_dot_prod && wide, Method::Neon, [i8, i8]),
            (features.arm_dot_prod && wide, Method::Neon, [u8, i8]),
            (target.is_arm() && terms.b.is_none(), Method::NeonPairs, [u8, u8]),
            (target.is_arm() && terms.b.is_none(), Method::NeonPairs, [i8, i8]),
        ];
        let swapped = terms.b.map(|b| Terms { a: b, b: Some(terms.a) });
        let usable = candidates.into_iter().filter(|&(available, method, _)| {
            available && sum.bits >= 16 && run.is_multiple_of(method.sums().0)
        });
        usable.into_iter().find_map(|(_, method, types)| {
            let fits = |terms: &Terms| (0..2).all(|n| types[n].range().contains(ranges(*terms)[n]));
            Some((method, [terms].into_iter().chain(swapped).find(fits)?, types))
        })
    }
}

impl<'c> Builder<'_, 'c> {
    /// Applies a method to vectors of any width.
    fn sum_registers(
        &self,
        method: Method,
        a: &[Val<'c>],
        b: &[Val<'c>],
        accumulator: Option<&[Val<'c>]>,
    ) -> Parts<'c> {
        let (ty, (run, sum)) = (whole_type(a), method.sums());
        let mut sums = Vec::new();
        let mut first = 0;
        while first < ty.lanes() {
            let bytes = (ty.lanes() - first) * ty.bytes();
            let widest = match method {
                Method::Vnni if !self.target().features.avx512_vnni => 32,
                _ => self.target().vector_bytes(),
            };
            let end = first + bytes.next_power_of_two().clamp(16, widest) / ty.bytes();
            let start = match accumulator {
                Some(parts) => self.slice(parts, first / run..end / run),
                None => self.int(sum.with_lanes((end - first) / run), 0),
            };
            let [a, b] = [a, b].map(|parts| self.slice(parts, first..end));
            sums.push(self.sum_register(method, start, a, b));
            first = end;
        }
        self.shuffle(&sums, 0..ty.lanes() / run)
    }

    /// `start` has the result's type. Only `Vnni` takes one that is not zero.
    fn sum_register(&self, method: Method, start: Val<'c>, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        let (ty, words) = (start.ty, Type::I16.with_lanes(a.ty.lanes() * a.ty.bytes() / 2));
        let x86 = |names: [&str; 3], ty: Type, arguments: &[Val<'c>]| {
            let name = names[(words.lanes() / 8).ilog2() as usize];
            result_of(self.call_intrinsic(&format!("llvm.x86.{name}"), &[], arguments), ty)
        };
        let word_pairs =
            |a, b| x86(["sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"], ty, &[a, b]);
        let byte_pairs = || {
            let names = ["ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"];
            x86(names, words, &[a, b])
        };
        let neon = |name, arguments: &[Val<'c>]| {
            let name = format!("llvm.aarch64.neon.{name}");
            result_of(self.call_intrinsic(&name, &[ty, a.ty], arguments), ty)
        };
        match method {
            Method::SumBytes => {
                let names = ["sse2.psad.bw", "avx2.psad.bw", "avx512.psad.bw.512"];
                x86(names, ty, &[a, b])
            }
            Method::Vnni => {
                let names = ["avx512.vpdpbusd.128", "avx512.vpdpbusd.256", "avx512.vpdpbusd.512"];
                x86(names, ty, &[start, a, b])
            }
            Method::BytePairs => byte_pairs(),
            Method::BytePairsTwice => word_pairs(byte_pairs(), self.int(words, 1)),
            Method::SplitBytes => {
                let [(a_even, a_odd), (b_even, b_odd)] = [a, b].map(|bytes| {
                    let pairs = self.reinterpret(bytes, words.with_kind(bytes.ty.kind));
                    let high = |pairs| self.apply_int(Prim::Shr, pairs, 8);
                    (high(self.apply_int(Prim::Shl, pairs, 8)), high(pairs))
                });
                self.apply(Prim::Add, word_pairs(a_even, b_even), word_pairs(a_odd, b_odd))
            }
            Method::WordPairs => word_pairs(a, b),
            Method::NeonPairs if a.ty.is_signed() => neon("saddlp", &[a]),
            Method::NeonPairs => neon("uaddlp", &[a]),
            Method::Neon if a.ty.is_signed() => neon("sdot", &[start, a, b]),
            Method::Neon if !b.ty.is_signed() => neon("udot", &[start, a, b]),
            // a * b = (a - 128) * b - (-128) * b, where both new factors are signed bytes.
            Method::Neon => {
                let [shifted, bias] = [self.apply_int(Prim::Xor, a, -128), self.int(a.ty, -128)]
                    .map(|a| neon("sdot", &[start, a, b]));
                self.apply(Prim::Sub, shifted, bias)
            }
        }
    }
}
