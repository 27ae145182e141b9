//! How a Func is computed and stored.

use super::{Expr, FuncId, Source, Var, id};
use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};

id! {
    /// One loop of one definition. No two definitions share one, not even specializations.
    LoopId
}

/// Where in the loop nest something happens.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub enum Level {
    /// At each use. A Func that cannot be substituted is computed in its consumers' innermost loops.
    #[default]
    Inline,
    Root,
    /// Inside whichever of these loops of `func` is running; all have the name `var`.
    At {
        func: FuncId,
        var: String,
        loops: Vec<LoopId>,
    },
}

/// The part of a schedule that all stages of a Func share.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct FuncSchedule {
    pub compute: Level,
    /// At or outside `compute`.
    pub store: Level,
    /// At or outside `store`.
    pub hoist: Level,
    /// Innermost first.
    pub storage: Vec<StorageDim>,
    pub bounds: Vec<Bound>,
    pub estimates: Vec<Bound>,
    pub memory: MemoryType,
    pub memoized: bool,
    pub eviction_key: Option<Expr>,
    pub asynchronous: bool,
    pub ring_buffer: Option<Expr>,
}

/// How one dimension is laid out.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct StorageDim {
    pub dim: usize,
    pub alignment: Option<Expr>,
    pub bound: Option<Expr>,
    pub fold: Option<Expr>,
    pub fold_forward: bool,
}

/// What `bound`, `bound_extent`, `align_bounds` or `align_extent` says of one dimension.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Bound {
    pub dim: usize,
    pub min: Option<Expr>,
    pub extent: Option<Expr>,
    pub modulus: Option<Expr>,
    /// Absent when only the extent is aligned.
    pub remainder: Option<Expr>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum MemoryType {
    #[default]
    Auto,
    Heap,
    Stack,
    Register,
    GpuShared,
    GpuTexture,
    /// Memory that only Hexagon or AMX has. Other targets treat it as `Auto`.
    Accelerator,
}

/// The loops of one definition.
///
/// It starts from the Func's variables that the definition leaves pure and its reduction variables.
/// Each split consumes variables and makes new ones; `loops` holds each survivor once.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct StageSchedule {
    pub splits: Vec<Split>,
    /// Innermost first. The last is `__outermost`, which has one iteration and a variable of its own.
    pub loops: Vec<Loop>,
    pub prefetches: Vec<Prefetch>,
    pub compute_with: Option<ComputeWith>,
    /// Whether the author scheduled this stage at all.
    pub touched: bool,
    pub allow_races: bool,
    pub atomic: bool,
    pub assume_associative: bool,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Split {
    Split { old: Var, outer: Var, inner: Var, factor: Expr, tail: Tail },
    Fuse { inner: Var, outer: Var, fused: Var },
    Rename { old: Var, new: Var },
}

/// What a split does when its factor does not divide the extent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tail {
    RoundUp,
    GuardWithIf,
    Predicate,
    PredicateLoads,
    PredicateStores,
    ShiftInwards,
    ShiftInwardsAndBlend,
    RoundUpAndBlend,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Loop {
    pub id: LoopId,
    pub var: Var,
    pub kind: LoopKind,
    pub role: LoopRole,
    pub partition: Partition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LoopKind {
    Serial,
    Parallel,
    Vectorized,
    Unrolled,
    /// Run by an extern stage itself.
    Extern,
    GpuBlock,
    GpuThread,
    GpuLane,
}

/// What kind of variable a loop descends from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LoopRole {
    Pure,
    /// A reduction variable whose iterations the file says are independent.
    IndependentReduction,
    Reduction,
}

/// Whether a loop gets a separate body for the iterations that need no boundary handling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Partition {
    Auto,
    Never,
    Always,
}

/// In each iteration of `at`, fetches what `source` is needed for when `from` is `offset` further on.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Prefetch {
    pub source: Source,
    pub at: Var,
    pub from: Var,
    pub offset: Expr,
}

/// Shares this stage's outer loops with those of another stage.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct ComputeWith {
    pub func: FuncId,
    pub stage: usize,
    /// One entry for each shared loop, outermost first, starting with `__outermost`.
    pub alignments: Vec<Alignment>,
}

/// Which iterations of two shared loops run together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Alignment {
    Start,
    End,
    /// Those with the same value of the loop's variable.
    None,
}

impl StageSchedule {
    /// The variables of the loops that pass the test, and all that splits made them from.
    pub fn ancestors_of(&self, test: impl Fn(&Loop) -> bool) -> FxHashSet<Var> {
        let mut found: FxHashSet<Var> =
            self.loops.iter().filter(|each| test(each)).map(|each| each.var).collect();
        for split in self.splits.iter().rev() {
            if split.made().iter().any(|var| found.contains(var)) {
                found.extend(split.consumed());
            }
        }
        found
    }
}

impl Split {
    /// Innermost first.
    pub fn consumed(&self) -> SmallVec<[Var; 2]> {
        match *self {
            Split::Split { old, .. } | Split::Rename { old, .. } => smallvec![old],
            Split::Fuse { inner, outer, .. } => smallvec![inner, outer],
        }
    }

    /// Innermost first.
    pub fn made(&self) -> SmallVec<[Var; 2]> {
        match *self {
            Split::Split { inner, outer, .. } => smallvec![inner, outer],
            Split::Fuse { fused: new, .. } | Split::Rename { new, .. } => smallvec![new],
        }
    }
}

impl LoopKind {
    /// What makes a loop of this kind in Halide.
    pub fn directive(self) -> &'static str {
        match self {
            LoopKind::Serial => "serial",
            LoopKind::Parallel => "parallel",
            LoopKind::Vectorized => "vectorize",
            LoopKind::Unrolled => "unroll",
            LoopKind::Extern => "define_extern",
            LoopKind::GpuBlock => "gpu_blocks",
            LoopKind::GpuThread => "gpu_threads",
            LoopKind::GpuLane => "gpu_lanes",
        }
    }
}
