//! Translates each [`Prim`]. Any value may become an index, so none may be left undefined.

use super::{Built, Val, Writer};
use crate::ir::{Kind, Prim, Type};
use rspirv::dr::Operand;
use rspirv::spirv::{Decoration, GlslStd450Op as Glsl, Op, OpenclStd100Op as Cl, Word};

impl Writer {
    pub fn prim(&mut self, prim: Prim, ty: Type, operands: &[Val]) -> Val {
        match (prim, operands) {
            (Prim::Cast, &[value]) => self.cast(value, ty),
            (Prim::Reinterpret, &[value]) if value.ty.is_float() == ty.is_float() => {
                Val { ty, ..value }
            }
            (Prim::Reinterpret, &[value]) => self.op(Op::Bitcast, ty, &[value.id]),
            (Prim::Select, &[condition, a, b]) => self.select(condition, a, b),
            (Prim::Fma, _) => self.float_function((Glsl::Fma, Cl::fma), operands),
            (_, &[value]) => self.unary(prim, value),
            (_, [first, rest @ ..]) => rest.iter().fold(*first, |a, &b| self.apply(prim, a, b)),
            (_, []) => unreachable!("{prim:?} takes operands"),
        }
    }

    fn apply(&mut self, prim: Prim, a: Val, b: Val) -> Val {
        use Op::*;
        let ty = a.ty;
        if ty.is_bool() {
            return self.logical(prim, a, b);
        }
        let by_kind = |float, signed, unsigned| match ty.kind {
            Kind::Float => float,
            Kind::Int => signed,
            _ => unsigned,
        };
        let op = match prim {
            Prim::Add => by_kind(FAdd, IAdd, IAdd),
            Prim::Sub => by_kind(FSub, ISub, ISub),
            Prim::Mul => by_kind(FMul, IMul, IMul),
            Prim::Quot => by_kind(FDiv, SDiv, UDiv),
            Prim::Eq => by_kind(FOrdEqual, IEqual, IEqual),
            Prim::Lt => by_kind(FOrdLessThan, SLessThan, ULessThan),
            Prim::Le => by_kind(FOrdLessThanEqual, SLessThanEqual, ULessThanEqual),
            Prim::And => BitwiseAnd,
            Prim::Or => BitwiseOr,
            Prim::Xor => BitwiseXor,
            Prim::Shl | Prim::Shr => return self.shift(prim, a, b),
            _ => return self.composite(prim, a, b),
        };
        let compares = matches!(prim, Prim::Eq | Prim::Lt | Prim::Le);
        let result = self.op(op, if compares { Type::BOOL } else { ty }, &[a.id, b.id]);
        // Lowering has taken every liberty that is allowed.
        if ty.is_float() && self.is_vulkan && !compares {
            self.builder.decorate(result.id, Decoration::NoContraction, []);
        }
        if let (FDiv, Some(&(a, None)), Some(&(b, None))) =
            (op, self.wholes.get(&a.id), self.wholes.get(&b.id))
        {
            self.wholes.insert(result.id, (a, Some(b)));
        }
        result
    }

    pub fn with(&mut self, prim: Prim, a: Val, constant: i128) -> Val {
        let b = self.int(a.ty, constant);
        self.apply(prim, a, b)
    }

    fn select(&mut self, condition: Val, a: Val, b: Val) -> Val {
        self.op(Op::Select, a.ty, &[condition.id, a.id, b.id])
    }

    fn logical(&mut self, prim: Prim, a: Val, b: Val) -> Val {
        let op = match prim {
            Prim::And => Op::LogicalAnd,
            Prim::Or => Op::LogicalOr,
            Prim::Xor => Op::LogicalNotEqual,
            _ => {
                let [a, b] = [a, b].map(|operand| self.cast(operand, Type::U32));
                let result = self.apply(prim, a, b);
                return self.cast(result, Type::BOOL);
            }
        };
        self.op(op, Type::BOOL, &[a.id, b.id])
    }

    fn shift(&mut self, prim: Prim, value: Val, count: Val) -> Val {
        let count = self.cast(count, value.ty);
        let count = self.with(Prim::And, count, i128::from(value.ty.bits) - 1);
        let op = match prim {
            Prim::Shl => Op::ShiftLeftLogical,
            _ if value.ty.is_signed() => Op::ShiftRightArithmetic,
            _ => Op::ShiftRightLogical,
        };
        self.op(op, value.ty, &[value.id, count.id])
    }

    /// The operations for which the two APIs share no instruction.
    fn composite(&mut self, prim: Prim, a: Val, b: Val) -> Val {
        use Prim::*;
        match prim {
            Min | Max => {
                let prefers_a =
                    if prim == Min { self.apply(Lt, a, b) } else { self.apply(Lt, b, a) };
                self.select(prefers_a, a, b)
            }
            Rem => {
                let quotient = self.apply(Quot, a, b);
                let multiple = self.apply(Mul, quotient, b);
                self.apply(Sub, a, multiple)
            }
            // Limits `b` to what cannot overflow.
            SaturatingAdd | SaturatingSub => {
                let range = a.ty.range();
                let [least, most] = [range.min, range.max].map(|end| self.int(a.ty, end));
                let [low, high] = match (prim, a.ty.is_signed()) {
                    (SaturatingAdd, false) => [least, self.apply(Sub, most, a)],
                    (_, false) => [least, a],
                    (SaturatingAdd, true) => {
                        let [below, above] = [Min, Max].map(|side| self.with(side, a, 0));
                        [self.apply(Sub, least, below), self.apply(Sub, most, above)]
                    }
                    (_, true) => {
                        let [below, above] = [Min, Max].map(|side| self.with(side, a, -1));
                        [self.apply(Sub, above, most), self.apply(Sub, below, least)]
                    }
                };
                let raised = self.apply(Max, b, low);
                let limited = self.apply(Min, raised, high);
                self.apply(if prim == SaturatingAdd { Add } else { Sub }, a, limited)
            }
            _ => unreachable!("{prim:?} does not take two operands"),
        }
    }

    fn unary(&mut self, prim: Prim, value: Val) -> Val {
        let ty = value.ty;
        let function = match prim {
            Prim::Not => return self.with(Prim::Xor, value, -1),
            Prim::Neg if ty.is_float() => return self.op(Op::FNegate, ty, &[value.id]),
            Prim::Neg => {
                let zero = self.int(ty, 0);
                return self.apply(Prim::Sub, zero, value);
            }
            Prim::Abs if !ty.is_float() => {
                let negated = self.unary(Prim::Neg, value);
                return self.apply(Prim::Max, value, negated);
            }
            Prim::Popcount | Prim::LeadingZeros | Prim::TrailingZeros => {
                let count = self.count_bits(prim, Val { ty: ty.with_kind(Kind::UInt), ..value });
                return self.cast(count, ty);
            }
            Prim::Abs => (Glsl::FAbs, Cl::fabs),
            Prim::Sqrt => (Glsl::Sqrt, Cl::sqrt),
            Prim::Floor => (Glsl::Floor, Cl::floor),
            Prim::Ceil => (Glsl::Ceil, Cl::ceil),
            Prim::Trunc => (Glsl::Trunc, Cl::trunc),
            Prim::Round => (Glsl::RoundEven, Cl::rint),
            _ => unreachable!("{prim:?} does not take one operand"),
        };
        self.float_function(function, &[value])
    }

    /// Vulkan counts only the ones in 32 bits.
    fn count_bits(&mut self, prim: Prim, value: Val) -> Val {
        let counted = match prim {
            Prim::LeadingZeros => {
                let smeared = (0..value.ty.bits.ilog2()).fold(value, |smeared, step| {
                    let shifted = self.with(Prim::Shr, smeared, 1 << step);
                    self.apply(Prim::Or, smeared, shifted)
                });
                self.unary(Prim::Not, smeared)
            }
            Prim::TrailingZeros => {
                let (below, zeros) = (self.with(Prim::Sub, value, 1), self.unary(Prim::Not, value));
                self.apply(Prim::And, below, zeros)
            }
            _ => value,
        };
        let zero = self.int(Type::U32, 0);
        (0..value.ty.bits).step_by(32).fold(zero, |total, first| {
            let part = self.with(Prim::Shr, counted, first.into());
            let part = self.cast(part, Type::U32);
            let count = self.op(Op::BitCount, Type::U32, &[part.id]);
            self.apply(Prim::Add, total, count)
        })
    }

    fn float_function(&mut self, (glsl, cl): (Glsl, Cl), operands: &[Val]) -> Val {
        let instruction = if self.is_vulkan { glsl as Word } else { cl as Word };
        let (ty, ids) = (operands[0].ty, operands.iter().map(|operand| Operand::IdRef(operand.id)));
        let type_id = self.ty(ty);
        Val { id: self.builder.ext_inst(type_id, None, self.library, instruction, ids).built(), ty }
    }

    fn cast(&mut self, value: Val, to: Type) -> Val {
        let from = value.ty;
        let op = match (from.is_float(), to.is_float()) {
            (true, false) => return self.truncate(value, to),
            (a, b) if a == b && from.bits == to.bits => return Val { ty: to, ..value },
            (true, true) => Op::FConvert,
            _ if from.is_bool() => {
                let [one, zero] = [1, 0].map(|number| self.int(Type::U32, number));
                let number = self.select(value, one, zero);
                return self.cast(number, to);
            }
            _ if to.is_bool() => {
                let low = self.with(Prim::And, value, 1);
                return self.with(Prim::Eq, low, 1);
            }
            (_, true) if from.is_signed() => Op::ConvertSToF,
            (_, true) => Op::ConvertUToF,
            _ if from.is_signed() => Op::SConvert,
            _ => Op::UConvert,
        };
        let may_be_narrowed =
            !self.is_vulkan && from.is_integer() && from.bits > 8 && to.is_float();
        let value = if may_be_narrowed { self.hidden(value) } else { value };
        let result = self.op(op, to, &[value.id]);
        if self.is_vulkan && (from, to) == (Type::I32, Type::F32) {
            self.wholes.insert(result.id, (value, None));
        }
        result
    }

    /// The same value, of which the driver knows nothing. The vectorizer of LLVM 19, which PoCL 7.1
    /// has, can lose the sign of a narrow integer that is widened and then converted to a float.
    pub fn hidden(&mut self, value: Val) -> Val {
        // That word is a coordinate, so its top bit is clear.
        let zero = self.with(Prim::Shr, self.kernel.words[0], 63);
        let zero = self.cast(zero, value.ty);
        self.apply(Prim::Xor, value, zero)
    }

    /// Converts a float to an integer, which SPIR-V defines only within range.
    fn truncate(&mut self, value: Val, to: Type) -> Val {
        let (wide, ty) = (if to.bits < 32 { Type::I32 } else { to }, value.ty);
        let (least, beyond) = (wide.range().min as f64, (wide.range().max + 1) as f64);
        let [least, most] = match ty.bits {
            32 => [least as f32, (beyond as f32).next_down()].map(|end| end.to_bits().into()),
            _ => [least, beyond.next_down()].map(f64::to_bits),
        }
        .map(|bits| self.bits(ty, bits));
        let raised = self.apply(Prim::Max, value, least);
        let limited = self.apply(Prim::Min, raised, most);
        let op = if wide.is_signed() { Op::ConvertFToS } else { Op::ConvertFToU };
        let mut result = self.op(op, wide, &[limited.id]);
        // Lowering divides small integers as floats, but Vulkan's quotient may fall just short.
        if let Some(&(a, Some(b))) = self.wholes.get(&value.id) {
            let [a, b] = [a, b].map(|whole| Val { ty: Type::U32, ..whole });
            let (either, divisor) = (self.apply(Prim::Or, a, b), self.with(Prim::Max, b, 1));
            let (is_small, exact) =
                (self.with(Prim::Lt, either, 1 << 22), self.apply(Prim::Quot, a, divisor));
            let exact = self.cast(exact, wide);
            result = self.select(is_small, exact, result);
        }
        self.cast(result, to)
    }
}
