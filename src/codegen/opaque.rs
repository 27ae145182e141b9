//! Hides a value from LLVM, where what it would make of it is slow or wrong. This costs no instruction.
//!
//! It also turns poison into one definite value. `freeze` does not: LLVM 22 may read a frozen
//! constant from a different register at each use.

use super::builder::{Builder, Built, Val, result_of};
use inkwell::types::BasicType;

const NARROWEST_REGISTER: usize = 16;

impl<'c> Builder<'_, 'c> {
    /// The same value, of which LLVM knows nothing: an integer, or a vector for x86.
    pub fn opaque(&self, value: Val<'c>) -> Val<'c> {
        let ty = value.ty;
        if !ty.is_vector() {
            return self.through_register(value, "=r,0");
        }
        let bytes = (ty.lanes() * ty.bytes()).next_power_of_two();
        // AVX alone has no integer instructions that are as wide as its registers.
        let widest = if self.target().features.avx2 { self.target().vector_bytes() } else { 16 };
        let register = bytes.clamp(NARROWEST_REGISTER, widest) / ty.bytes();
        let constraints = if self.target().features.avx512 { "=v,0" } else { "=x,0" };
        let piece = |first| {
            self.through_register(self.slice(&[value], first..first + register), constraints)
        };
        let pieces: Vec<_> = (0..ty.lanes()).step_by(register).map(piece).collect();
        self.slice(&pieces, 0..ty.lanes())
    }

    fn through_register(&self, value: Val<'c>, constraints: &str) -> Val<'c> {
        let ty = self.llvm_type(value.ty);
        let signature = ty.fn_type(&[ty.into()], false);
        let (text, constraints) = (String::new(), constraints.to_owned());
        let nothing =
            self.context.create_inline_asm(signature, text, constraints, false, false, None, false);
        let call = self.llvm.build_indirect_call(signature, nothing, &[value.raw.into()], "");
        result_of(call.built(), value.ty)
    }
}
