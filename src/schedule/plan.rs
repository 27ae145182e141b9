//! The decisions that make up a schedule, and the order in which they are taken.

use super::blocks::Block;
use super::choices::{Choice, Choices};
use super::model::{Model, Read, Stage};
use super::nest::Tile;
use super::vectors::Lanes;
use crate::ir::FuncId;
use rustc_hash::FxHashSet;
use std::ops::{Index, IndexMut};

pub struct Plan<'a> {
    pub model: &'a Model<'a>,
    choices: &'a Choices,
    pub lessons: &'a Lessons,
    pub funcs: Vec<Planned>,
}

/// What an earlier plan showed, by the names of Funcs.
#[derive(Default)]
pub struct Lessons {
    /// No consumer could take them in, so storing them costs a trip to memory.
    pub unfused: FxHashSet<String>,
    /// They are stored whatever that costs, so that a Func with updates can run in their loops.
    pub stored: FxHashSet<String>,
    /// They stay at the root, so that a scan before them can run in their tiles.
    pub leaders: FxHashSet<String>,
}

#[derive(Default)]
pub struct Planned {
    pub site: Site,
    /// The reads of it by stages that have loops.
    pub uses: Vec<Use>,
    /// Empty if it is substituted, or not needed.
    pub stages: Vec<PlannedStage>,
    /// The dimensions that are stored innermost: a few channels, and then the dense one.
    pub interleaved_dim: Option<usize>,
    pub dense_dim: Option<usize>,
}

pub struct PlannedStage {
    /// With the reads and the arithmetic of all that is substituted into it.
    pub stage: Stage,
    pub lanes: Lanes,
    /// Roughly how many instructions one point has.
    pub size: f64,
    pub block: Block,
    /// `None` unless it is computed at the root.
    pub tile: Option<Tile>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct StageId {
    pub func: FuncId,
    pub index: usize,
}

#[derive(Clone, PartialEq)]
pub struct Use {
    pub by: StageId,
    pub read: Read,
}

/// Where a Func is computed.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Site {
    /// At each use.
    #[default]
    Inline,
    /// For each block of a consumer, in registers.
    Block(StageId),
    /// For each row of blocks. If it slides, it keeps what earlier rows of the tile computed.
    Row {
        host: StageId,
        slides: bool,
    },
    Tile(StageId),
    Root,
}

impl<'a> Plan<'a> {
    pub fn new(model: &'a Model, choices: &'a Choices, lessons: &'a Lessons) -> Plan<'a> {
        let funcs = model.funcs.iter().map(|_| Planned::default()).collect();
        let mut plan = Plan { model, choices, lessons, funcs };
        plan.choose_inlining();
        if !model.machine.is_gpu {
            plan.choose_blocks();
            plan.choose_groups();
        }
        plan
    }

    pub fn choice(&self, id: FuncId) -> Choice {
        self.choices.funcs.get(&self.model.pipeline[id].name).copied().unwrap_or_default()
    }

    pub fn stages_of(&self, func: FuncId) -> impl Iterator<Item = StageId> + use<> {
        (0..self[func].stages.len()).map(move |index| StageId { func, index })
    }

    /// Whether a Func's loops may be rearranged, and take in other Funcs.
    pub fn has_free_loops(&self, id: FuncId) -> bool {
        self[id].site != Site::Inline && !self.model[id].freedom.is_ordered
    }
}

impl Index<FuncId> for Plan<'_> {
    type Output = Planned;

    fn index(&self, id: FuncId) -> &Planned {
        &self.funcs[id.index()]
    }
}

impl IndexMut<FuncId> for Plan<'_> {
    fn index_mut(&mut self, id: FuncId) -> &mut Planned {
        &mut self.funcs[id.index()]
    }
}

impl Index<StageId> for Plan<'_> {
    type Output = PlannedStage;

    fn index(&self, id: StageId) -> &PlannedStage {
        &self[id.func].stages[id.index]
    }
}

impl IndexMut<StageId> for Plan<'_> {
    fn index_mut(&mut self, id: StageId) -> &mut PlannedStage {
        &mut self[id.func].stages[id.index]
    }
}
