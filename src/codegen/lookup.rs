//! Looks values up in a table that is held in registers.

use super::builder::{Builder, Val, result_of};
use super::parts::whole_type;
use crate::ir::Prim;

impl<'c> Builder<'_, 'c> {
    /// [`Inst::Permute`](crate::ir::program::Inst::Permute), for one part of the indices.
    pub fn look_up(&self, table: &[Val<'c>], indices: Val<'c>) -> Val<'c> {
        let (ty, is_wide) = (whole_type(table), self.target().features.avx512);
        let register = indices.ty.with_lanes(self.target().vector_bytes() / ty.bytes());
        let (lanes, size) = (register.lanes(), ty.bytes().ilog2() as usize);
        // A table that is shorter than a register is repeated in each segment of one.
        let nth_register = |n: usize| {
            let picks = (n * lanes..).take(lanes).map(|lane| lane % ty.lanes());
            self.reinterpret(self.shuffle(table, picks)[0], register)
        };
        let low = nth_register(0);
        let piece = |first| {
            let at = self.slice(&[indices], first..first + lanes);
            // LLVM 22 garbles a shuffle of 64-bit lanes once it finds that only two are needed.
            let at = if ty.bits == 64 { self.opaque(at) } else { at };
            let (name, arguments) = if ty.lanes() < lanes {
                let name = if is_wide { "avx512.pshuf.b.512" } else { "avx2.pshuf.b" };
                (name.to_owned(), vec![low, self.apply_int(Prim::And, at, 15)])
            } else if !is_wide {
                ("avx2.permd".to_owned(), vec![low, at])
            } else if ty.lanes() == lanes {
                (format!("avx512.permvar.{}.512", ["qi", "hi", "si", "di"][size]), vec![low, at])
            } else {
                let suffix = ["qi", "hi", "d", "q"][size];
                (format!("avx512.vpermi2var.{suffix}.512"), vec![low, at, nth_register(1)])
            };
            result_of(self.call_intrinsic(&format!("llvm.x86.{name}"), &[], &arguments), register)
        };
        let pieces: Vec<_> = (0..indices.ty.lanes()).step_by(lanes).map(piece).collect();
        let found = self.slice(&pieces, 0..indices.ty.lanes());
        self.reinterpret(found, ty.with_lanes(found.ty.lanes()))
    }
}
