//! The data that the compiler's stages hand to each other.
//!
//! A [`Pipeline`] is what the author wrote: Funcs and their schedules. A [`Program`] is what a back
//! end runs: loops over machine operations. Lowering gets from one to the other by rewriting
//! expressions, which are interned in [`Exprs`] and always in normal form.

mod associative;
pub(crate) mod budget;
mod build;
mod expr;
mod fold;
pub mod kernel;
mod linear;
mod op;
mod pipeline;
mod print;
pub mod program;
mod prove;
mod range;
mod rewrite;
mod schedule;
mod shuffle;
mod types;

pub use associative::{Accumulation, Recurrence};
pub use expr::{Expr, Exprs, Node, Operands, Var};
pub use linear::Linear;
pub use op::{Intrinsic, Math, Memory, Op, Prim, Source, TargetQuery};
pub use pipeline::*;
pub use program::Program;
pub use range::Range;
pub use rewrite::{ExprMap, ExprSet, Substitution};
pub use schedule::*;
pub(crate) use shuffle::lanes_by;
pub use types::{Kind, Type};

/// Runs one step of a recursion whose depth the input decides, on a stack that grows as needed.
pub fn deeper<R>(step: impl FnOnce() -> R) -> R {
    stacker::maybe_grow(256 << 10, 8 << 20, step)
}

/// Declares a typed position in a vector.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);

        impl $name {
            pub fn new(index: usize) -> Self {
                Self(u32::try_from(index).expect("limits keep ids within 32 bits"))
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}
pub(crate) use id;
