//! Translates each [`Prim`], on values that are one part each.
//!
//! LLVM's instruction selection finds saturating packs, averages and high multiplies in these plain
//! forms. For scalars it is also kept to forms that its fast selector knows, on which cold code
//! depends: that has no integer `min`, `max` or `abs`, and cannot compare or select bools.

use super::builder::{Builder, Built, Val, result_of};
use crate::ir::{Kind, Prim, Type};
use inkwell::values::{BasicValueEnum, InstructionOpcode as Opcode};
use inkwell::{FloatPredicate, IntPredicate};

impl<'c> Builder<'_, 'c> {
    pub fn compute(&self, prim: Prim, ty: Type, operands: &[Val<'c>]) -> Val<'c> {
        match (prim, operands) {
            (Prim::Cast, &[value]) => self.cast(value, ty),
            (Prim::Reinterpret, &[value]) => self.reinterpret(value, ty),
            (Prim::Select, &[condition, a, b]) => self.select(condition, a, b),
            (Prim::Fma, _) => self.intrinsic("llvm.fma", ty, operands),
            (_, &[value]) => self.unary(prim, value),
            (_, [first, rest @ ..]) => rest.iter().fold(*first, |a, &b| self.apply(prim, a, b)),
            (_, []) => unreachable!("{prim:?} takes operands"),
        }
    }

    /// A prim of two operands.
    pub fn apply(&self, prim: Prim, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        let ty = a.ty;
        if ty.kind == Kind::Handle {
            let [a, b] = [a, b].map(|handle| self.reinterpret(handle, ty.with_kind(Kind::UInt)));
            let result = self.apply(prim, a, b);
            return if result.ty.is_bool() { result } else { self.reinterpret(result, ty) };
        }
        let binary = |opcode| self.binary(opcode, a, b);
        let by_kind = |float, signed, unsigned| match ty.kind {
            Kind::Float => binary(float),
            _ => binary(if ty.is_signed() { signed } else { unsigned }),
        };
        let by_sign = |signed, unsigned| {
            self.intrinsic(if ty.is_signed() { signed } else { unsigned }, ty, &[a, b])
        };
        let selects = ty.is_float() || !ty.is_vector();
        match prim {
            Prim::Add => by_kind(Opcode::FAdd, Opcode::Add, Opcode::Add),
            Prim::Sub => by_kind(Opcode::FSub, Opcode::Sub, Opcode::Sub),
            Prim::Mul => by_kind(Opcode::FMul, Opcode::Mul, Opcode::Mul),
            Prim::Quot => by_kind(Opcode::FDiv, Opcode::SDiv, Opcode::UDiv),
            Prim::Rem => by_kind(Opcode::FRem, Opcode::SRem, Opcode::URem),
            Prim::Min | Prim::Max if let Some(result) = self.x86_extremum(prim, a, b) => result,
            Prim::Min if selects => self.select(self.compare(Prim::Lt, a, b), a, b),
            Prim::Max if selects => self.select(self.compare(Prim::Lt, b, a), a, b),
            Prim::Min => by_sign("llvm.smin", "llvm.umin"),
            Prim::Max => by_sign("llvm.smax", "llvm.umax"),
            Prim::Eq | Prim::Lt | Prim::Le => self.compare(prim, a, b),
            Prim::And => binary(Opcode::And),
            Prim::Or => binary(Opcode::Or),
            Prim::Xor => binary(Opcode::Xor),
            Prim::Shl => self.shift(Opcode::Shl, a, b),
            Prim::Shr => self.shift(if ty.is_signed() { Opcode::AShr } else { Opcode::LShr }, a, b),
            Prim::SaturatingAdd => by_sign("llvm.sadd.sat", "llvm.uadd.sat"),
            Prim::SaturatingSub => by_sign("llvm.ssub.sat", "llvm.usub.sat"),
            _ => unreachable!("{prim:?} does not take two operands"),
        }
    }

    /// x86 has our min and max of floats as instructions. LLVM misses them where a limit is zero.
    fn x86_extremum(&self, prim: Prim, a: Val<'c>, b: Val<'c>) -> Option<Val<'c>> {
        let is_zero = matches!(b.raw, BasicValueEnum::VectorValue(lanes) if lanes.is_null());
        let register = self.target().vector_bytes().min(32) / 4;
        let has_masks = self.target().features.avx512;
        if !(is_zero && self.target().is_x86_cpu() && a.ty.element() == Type::F32)
            || has_masks
            || !a.ty.lanes().is_multiple_of(register)
        {
            return None;
        }
        let operation = if prim == Prim::Min { "min" } else { "max" };
        let name = match register {
            8 => format!("llvm.x86.avx.{operation}.ps.256"),
            _ => format!("llvm.x86.sse.{operation}.ps"),
        };
        let piece = |first| {
            let operands = [a, b].map(|whole| self.slice(&[whole], first..first + register));
            result_of(self.call_intrinsic(&name, &[], &operands), operands[0].ty)
        };
        let pieces: Vec<_> = (0..a.ty.lanes()).step_by(register).map(piece).collect();
        Some(self.slice(&pieces, 0..a.ty.lanes()))
    }

    /// A prim whose second operand is a constant.
    pub fn apply_int(&self, prim: Prim, a: Val<'c>, b: i64) -> Val<'c> {
        self.apply(prim, a, self.int(a.ty, b))
    }

    pub fn unary(&self, prim: Prim, value: Val<'c>) -> Val<'c> {
        let ty = value.ty;
        let intrinsic = |name| self.intrinsic(name, ty, &[value]);
        // The flag would make one input give poison.
        let total = |name| self.intrinsic(name, ty, &[value, self.int(Type::BOOL, 0)]);
        match prim {
            Prim::Not => self.apply_int(Prim::Xor, value, -1),
            Prim::Neg if ty.is_float() => match value.raw {
                BasicValueEnum::VectorValue(raw) => {
                    Val::new(self.llvm.build_float_neg(raw, "").built(), ty)
                }
                raw => Val::new(self.llvm.build_float_neg(raw.into_float_value(), "").built(), ty),
            },
            Prim::Neg => self.apply(Prim::Sub, self.int(ty, 0), value),
            Prim::Abs if ty.is_float() => intrinsic("llvm.fabs"),
            Prim::Abs if ty.is_vector() => total("llvm.abs"),
            Prim::Abs => self.apply(Prim::Max, value, self.unary(Prim::Neg, value)),
            Prim::Popcount => intrinsic("llvm.ctpop"),
            Prim::LeadingZeros => total("llvm.ctlz"),
            Prim::TrailingZeros => total("llvm.cttz"),
            Prim::Sqrt => intrinsic("llvm.sqrt"),
            Prim::Floor => intrinsic("llvm.floor"),
            Prim::Ceil => intrinsic("llvm.ceil"),
            Prim::Trunc => intrinsic("llvm.trunc"),
            // Without an instruction for it, `roundeven` calls a function that few C libraries have.
            Prim::Round => intrinsic("llvm.nearbyint"),
            _ => unreachable!("{prim:?} does not take one operand"),
        }
    }

    fn compare(&self, prim: Prim, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        if a.ty == Type::BOOL {
            return self.compare(prim, self.cast(a, Type::U8), self.cast(b, Type::U8));
        }
        let (float, signed, unsigned) = match prim {
            Prim::Eq => (FloatPredicate::OEQ, IntPredicate::EQ, IntPredicate::EQ),
            Prim::Lt => (FloatPredicate::OLT, IntPredicate::SLT, IntPredicate::ULT),
            _ => (FloatPredicate::OLE, IntPredicate::SLE, IntPredicate::ULE),
        };
        let integer = if a.ty.is_signed() { signed } else { unsigned };
        let ty = Type::BOOL.with_lanes(a.ty.lanes());
        use BasicValueEnum::{FloatValue, IntValue, VectorValue};
        match (a.raw, b.raw) {
            (IntValue(a), IntValue(b)) => {
                Val::new(self.llvm.build_int_compare(integer, a, b, "").built(), ty)
            }
            (FloatValue(a), FloatValue(b)) => {
                Val::new(self.llvm.build_float_compare(float, a, b, "").built(), ty)
            }
            (VectorValue(x), VectorValue(y)) if a.ty.is_float() => {
                Val::new(self.llvm.build_float_compare(float, x, y, "").built(), ty)
            }
            (VectorValue(a), VectorValue(b)) => {
                Val::new(self.llvm.build_int_compare(integer, a, b, "").built(), ty)
            }
            _ => unreachable!("cannot compare {} with {}", a.ty, b.ty),
        }
    }

    fn select(&self, condition: Val<'c>, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        if a.ty == Type::BOOL {
            let change = self.apply(Prim::And, condition, self.apply(Prim::Xor, a, b));
            return self.apply(Prim::Xor, b, change);
        }
        let chosen = match condition.raw {
            BasicValueEnum::VectorValue(lanes) => self.llvm.build_select(lanes, a.raw, b.raw, ""),
            scalar => self.llvm.build_select(scalar.into_int_value(), a.raw, b.raw, ""),
        };
        Val::new(chosen.built(), a.ty)
    }

    /// In LLVM, a count out of range gives poison.
    fn shift(&self, opcode: Opcode, value: Val<'c>, count: Val<'c>) -> Val<'c> {
        let (count, ty) = (self.cast(count, value.ty), value.ty);
        // LLVM 22 loses the sign of a 64-bit product of 16-bit numbers that is shifted and then narrowed.
        let is_at_risk = opcode != Opcode::Shl && ty.is_vector() && ty.bits == 64;
        let is_x86 = self.target().is_x86_cpu();
        let value = if is_at_risk && is_x86 { self.opaque(value) } else { value };
        match count.raw {
            // A mask would cost an instruction, and hide that all lanes have the same count.
            BasicValueEnum::VectorValue(lanes) if is_x86 && !lanes.is_const() => {
                self.opaque(self.binary(opcode, value, count))
            }
            _ => {
                let count = self.apply_int(Prim::And, count, i64::from(value.ty.bits) - 1);
                self.binary(opcode, value, count)
            }
        }
    }

    pub fn cast(&self, value: Val<'c>, to: Type) -> Val<'c> {
        let from = value.ty;
        let opcode = match (from.kind, to.kind) {
            (Kind::Handle, _) => {
                return self.cast(self.reinterpret(value, from.with_kind(Kind::UInt)), to);
            }
            (_, Kind::Handle) => {
                return self.reinterpret(self.cast(value, to.with_kind(Kind::UInt)), to);
            }
            (Kind::Float, Kind::Float) if to.bits > from.bits => Opcode::FPExt,
            (Kind::Float, Kind::Float) if to.bits < from.bits => Opcode::FPTrunc,
            (Kind::Float, Kind::Float) => return value,
            (Kind::Float, _) => return self.float_to_integer(value, to),
            (_, Kind::Float) if from.is_signed() => Opcode::SIToFP,
            (_, Kind::Float) => Opcode::UIToFP,
            _ if to.bits == from.bits => return Val { ty: to, ..value },
            _ if let Some(halves) = self.low_halves(value, to) => return halves,
            _ if to.bits < from.bits => Opcode::Trunc,
            _ if from.is_signed() => Opcode::SExt,
            _ => Opcode::ZExt,
        };
        self.convert(opcode, value, to)
    }

    fn float_to_integer(&self, value: Val<'c>, to: Type) -> Val<'c> {
        if to.bits >= 32 {
            let (opcode, saturating) = match to.is_signed() {
                true => (Opcode::FPToSI, "llvm.fptosi.sat"),
                false => (Opcode::FPToUI, "llvm.fptoui.sat"),
            };
            // Out of range, the plain form is poison. Only on x86 does the other cost more.
            return match self.target().is_x86_cpu() {
                // LLVM 22 cannot always widen a hidden vector, and finds no poison in a hidden operand.
                true if to.is_vector() => self.convert(opcode, self.opaque(value), to),
                true => self.opaque(self.convert(opcode, value, to)),
                false => result_of(self.call_intrinsic(saturating, &[to, value.ty], &[value]), to),
            };
        }
        // Any result will do out of range, and vector units narrow most cheaply by saturating.
        let wide = self.float_to_integer(value, Type::I32.with_lanes(to.lanes()));
        if let Some(packed) = self.pack(wide, to.element()) {
            return packed;
        }
        let raised = self.apply_int(Prim::Max, wide, to.range().min as i64);
        self.cast(self.apply_int(Prim::Min, raised, to.range().max as i64), to)
    }

    pub fn reinterpret(&self, value: Val<'c>, to: Type) -> Val<'c> {
        let bits = |handles: Type| handles.with_kind(Kind::UInt);
        match (value.ty.kind, to.kind) {
            (Kind::Handle, Kind::Handle) => value,
            (Kind::Handle, _) => {
                self.reinterpret(self.convert(Opcode::PtrToInt, value, bits(value.ty)), to)
            }
            (_, Kind::Handle) => {
                self.convert(Opcode::IntToPtr, self.reinterpret(value, bits(to)), to)
            }
            _ => self.convert(Opcode::BitCast, value, to),
        }
    }
}
