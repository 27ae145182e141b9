//! Decisions that overrule the cost model. The tuner searches among them. Each gives a sound schedule.

use std::collections::BTreeMap;

/// By the name of the Func.
pub type Choices = BTreeMap<String, Choice>;

/// What is `None` is left to the model, and so is what cannot be done.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Choice {
    pub is_inlined: Option<bool>,
    pub depth: Option<Depth>,
    /// How many times the usual number of lanes.
    pub vectors: Option<f64>,
    /// How many rows are unrolled.
    pub rows: Option<f64>,
    /// Of its tiles, if it is computed at the root.
    pub width: Option<f64>,
    pub height: Option<f64>,
}

/// How far out a Func is computed, in the loops of the stage that it is fused into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Row,
    Tile,
    Root,
}
