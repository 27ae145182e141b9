//! Turns a [`Pipeline`] into a [`Program`].

pub mod expand;
pub mod legality;

use crate::ir::{ArgumentId, Dimension, Pipeline, Program};
use crate::{Error, Result, Target};
use std::collections::BTreeMap;

/// What is known about the arguments beyond what the pipeline says. The program checks each on entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Facts {
    /// Parts of the shapes of buffers. Nothing else is assumed, not even a dense dimension 0.
    pub shapes: BTreeMap<ArgumentId, Vec<Dimension<Option<i32>>>>,
    /// The bits of scalars.
    pub scalars: BTreeMap<ArgumentId, u64>,
}

/// Makes the program that runs `pipeline`, or answers a bounds query if a buffer has no memory.
pub fn lower(_pipeline: &Pipeline, _facts: &Facts, _target: &Target) -> Result<Program> {
    Err(Error::Unsupported("lowering".into()))
}

/// The loop nest that [`lower`] makes, as text.
pub fn loop_nest(_pipeline: &Pipeline, _facts: &Facts, _target: &Target) -> Result<String> {
    Err(Error::Unsupported("lowering".into()))
}
