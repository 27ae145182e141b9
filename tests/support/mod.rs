//! What tests share: a way to write pipelines, an evaluator that says what they mean, and a
//! generator of random ones.

#![allow(dead_code, unused_imports, reason = "each test binary uses a part of this")]

mod builder;
pub mod case;
mod dice;
mod evaluate;
mod guarded;
pub mod hostile;
pub mod meaning;
pub mod random;
mod value;

pub use builder::{Builder, Func, Image, IntoTerm, Term, make_extern};
pub use dice::{Choice, Dice};
pub use evaluate::{Bindings, Evaluator, Recipe, evaluate};
pub use value::Value;

use hlpipe::ir::Type;

pub const INTEGERS: [Type; 8] =
    [Type::U8, Type::I8, Type::U16, Type::I16, Type::U32, Type::I32, Type::U64, Type::I64];
pub const FLOATS: [Type; 4] = [Type::F32, Type::F64, Type::F16, Type::BF16];

/// Every type that arithmetic works on.
pub fn numeric_types() -> Vec<Type> {
    [&INTEGERS[..], &FLOATS, &[Type::BOOL]].concat()
}
