//! Decisions that overrule the cost model. The tuner searches among them. Each gives a sound schedule.

use std::collections::BTreeMap;

#[derive(Clone, Default)]
pub struct Choices {
    /// By the name of the Func.
    pub funcs: BTreeMap<String, Choice>,
    pub weights: Weights,
}

/// How many times its usual estimate each of the model's least certain costs is taken to be.
#[derive(Clone, Copy)]
pub struct Weights {
    pub loops: f64,
    pub memory: f64,
    pub storing: f64,
    pub whole_tiles: f64,
    pub unrolling: f64,
}

impl Default for Weights {
    fn default() -> Weights {
        Weights { loops: 1.0, memory: 1.0, storing: 1.0, whole_tiles: 1.0, unrolling: 1.0 }
    }
}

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
