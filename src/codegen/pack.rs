//! Narrows integers on AVX-512, several registers at a time.
//!
//! LLVM narrows each register apart and then joins the results, which takes twice the instructions.

use super::builder::{Builder, Val, result_of};
use super::function::Translator;
use super::parts::Parts;
use crate::ir::program::{Inst, Value};
use crate::ir::{Kind, Prim, Type, lanes_by};

const REGISTER_BYTES: usize = 64;
const SEGMENTS: usize = 4;

impl<'c> Translator<'_, 'c> {
    /// A cast of a signed vector that was just clamped to the range of the narrower type.
    pub fn saturating_cast(&self, clamped: Value, to: Type) -> Option<Parts<'c>> {
        let limited = |prim, value, limit: i128| {
            let [inner, end] = self.operands(prim, value)?;
            let is_constant = matches!(self.definition(end), Some(Inst::Constant { .. }));
            (is_constant && self.range(end).as_point() == Some(limit)).then_some(inner)
        };
        let (from, range) = (self.function.ty(clamped), to.is_integer().then(|| to.range())?);
        let capped = |value| limited(Prim::Min, value, range.max);
        let raised = |value| limited(Prim::Max, value, range.min);
        let value = from.is_signed().then_some(clamped)?;
        let value = capped(value).and_then(raised).or_else(|| raised(value).and_then(capped))?;
        self.parts(value).iter().map(|&part| self.builder.pack(part, to.element())).collect()
    }
}

impl<'c> Builder<'_, 'c> {
    /// Saturates a signed part to a narrower element, if the result fills whole registers.
    pub fn pack(&self, value: Val<'c>, to: Type) -> Option<Val<'c>> {
        let (mut from, lanes) = (value.ty.element(), value.ty.lanes());
        if !(self.fills_registers(value.ty, to) && from.bits <= 32) {
            return None;
        }
        let register = REGISTER_BYTES / from.bytes();
        let nth = |first| self.slice(&[value], first..first + register);
        let mut registers: Vec<_> = (0..lanes).step_by(register).map(nth).collect();
        let mut order: Vec<usize> = (0..lanes).collect();
        while from.bits > to.bits {
            let (source, segment) = (from, REGISTER_BYTES / SEGMENTS / from.bytes());
            from = if from.bits == 2 * to.bits { to } else { Type::I16 };
            let sign = if from.is_signed() { "ss" } else { "us" };
            let name = format!(
                "llvm.x86.avx512.pack{sign}{}.512",
                if source.bits == 32 { "dw" } else { "wb" }
            );
            let ty = from.with_lanes(REGISTER_BYTES / from.bytes());
            let pack = |pair| result_of(self.call_intrinsic(&name, &[], pair), ty);
            registers = registers.chunks(2).map(pack).collect();
            // Each segment of a result takes that segment of one source, and then of the other.
            let places = lanes_by(lanes, |at| (at / ty.lanes(), at / segment % SEGMENTS));
            order = places.into_iter().map(|at| order[at]).collect();
        }
        Some(self.shuffle(&registers, lanes_by(lanes, |at| order[at]).into_iter())[0])
    }

    /// The low halves of a part's lanes, if one permute takes them from each pair of registers.
    pub fn low_halves(&self, value: Val<'c>, to: Type) -> Option<Val<'c>> {
        let can_permute = to.bits > 8 || self.target().features.avx512_vbmi;
        if !(self.fills_registers(value.ty, to) && can_permute && value.ty.bits == 2 * to.bits) {
            return None;
        }
        let lanes = value.ty.lanes();
        let halves = self.reinterpret(value, to.with_lanes(2 * lanes));
        Some(self.shuffle(&[halves], (0..lanes).map(|lane| 2 * lane))[0])
    }

    pub fn has_avx512(&self) -> bool {
        self.target().features.avx512 && self.target().is_x86_cpu()
    }

    fn fills_registers(&self, from: Type, to: Type) -> bool {
        self.has_avx512()
            && matches!(to.kind, Kind::Int | Kind::UInt)
            && (8..from.bits).contains(&to.bits)
            && (from.lanes() * to.bytes()).is_multiple_of(REGISTER_BYTES)
    }
}
