//! Defines intrinsics, division, math functions and 16-bit floats in terms of [`Prim`]s.
//!
//! Every back end shares these definitions. They work on scalars and have no branches, so that they
//! widen to vectors, and they keep to the shapes for which processors have instructions.
//!
//! ```text
//! rounding_halving_add(a, b)    u8((u16(a) + u16(b) + 1) >> 1)
//! x / 4.0 + y                   fma(x, 0.25, y)
//! ```

mod division;
mod double;
mod half;
mod intrinsic;
mod math;
mod relax;
mod term;

pub use division::integer_division;
pub use intrinsic::intrinsic;

use crate::ir::{Expr, ExprMap, Exprs, Node, Op, Prim, Type};
use crate::{GpuApi, Target};
use half::Halves;
use math::Library;
use term::formula;

/// Rewrites scalar expressions into what every back end has. Shared parts are rewritten once.
///
/// What remains is no intrinsic, no strict operation, no `Div` or `Mod` but those of indices, and
/// no math function but those that the C library computes in f64. A 16-bit float becomes its bits,
/// as a u16.
pub struct Expander {
    library: Library,
    without_intrinsics: ExprMap<Expr>,
    halves: Halves,
    relaxed: ExprMap<Expr>,
    finished: ExprMap<Expr>,
}

impl Expander {
    pub fn new(target: &Target) -> Expander {
        Expander {
            library: Library {
                has_fma: target.has_fma(),
                has_c_library: true,
                strict: target.features.strict_float,
            },
            without_intrinsics: ExprMap::default(),
            halves: Halves::new(target.features.f16c || target.is_arm()),
            relaxed: ExprMap::default(),
            finished: ExprMap::default(),
        }
    }

    /// For code that runs on the target's GPU. No API promises to convert f16, and Vulkan may split
    /// a fused multiply-add.
    pub fn for_kernels(target: &Target) -> Expander {
        let (host, has_fma) = (Expander::new(target), target.gpu != Some(GpuApi::Vulkan));
        let library = Library { has_fma, has_c_library: false, ..host.library };
        Expander { library, halves: Halves::new(false), ..host }
    }

    /// Expands `e`, which must not hold an earlier result: that no longer says what was strict.
    pub fn apply(&mut self, exprs: &mut Exprs, e: Expr) -> Expr {
        let library = self.library;
        let mut e = exprs.rewrite(e, &mut self.without_intrinsics, &mut intrinsic);
        e = self.halves.apply(exprs, e);
        if !library.strict {
            let mut relax = |exprs: &mut Exprs, e| relax::relax(exprs, e, library.has_fma);
            e = exprs.rewrite(e, &mut self.relaxed, &mut relax);
        }
        exprs.rewrite(e, &mut self.finished, &mut |exprs, e| finish(exprs, e, library))
    }
}

/// The last step, whose results nothing may reorder.
fn finish(exprs: &mut Exprs, e: Expr, library: Library) -> Expr {
    let Node { op, ty, operands } = exprs[e].clone();
    match (&op, &*operands) {
        _ if ty.is_index() => e,
        (&Op::Strict(prim), _) => exprs.prim(prim, &operands),
        (Op::Div | Op::Mod, &[a, b]) if ty.is_integer() => integer_division(exprs, &op, a, b),
        (Op::Div, _) => exprs.prim(Prim::Quot, &operands),
        (Op::Mod, _) => formula(exprs, &operands, |x| x[0] - x[1] * (x[0] / x[1]).floor()),
        (&Op::Math(function), _) => formula(exprs, &operands, |x| library.call(function, x)),
        // Only i32 converts to floats in one instruction on every processor.
        (Op::Prim(Prim::Cast), &[a])
            if ty.is_float()
                && exprs.ty(a).is_integer()
                && Type::I32.range().contains(exprs.range(a)) =>
        {
            formula(exprs, &operands, |x| x[0].cast(Type::I32).cast(ty))
        }
        _ => e,
    }
}
