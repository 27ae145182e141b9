//! The loop nest that the passes work on.

use super::storage::StorageId;
use crate::ir::program::{Field, Piece, Service};
use crate::ir::{Expr, Exprs, FuncId, Memory, Op, Partition, Prim, Type, Var, deeper};
use smallvec::{SmallVec, smallvec};

pub type Block = Vec<Stmt>;

/// One step. What it binds or allocates lasts to the end of its block.
#[derive(Clone, Debug)]
pub enum Stmt {
    For(For),
    If {
        condition: Expr,
        bias: Bias,
        then: Block,
        otherwise: Block,
    },
    /// Marks the statements that compute a Func.
    Produce {
        func: FuncId,
        body: Block,
    },
    /// Evaluates the operands of all the stores, and then stores. If it is contended, other threads
    /// assign to the same elements, and the whole must be atomic.
    Assign {
        stores: Vec<Store>,
        contended: bool,
    },
    Let {
        var: Var,
        value: Expr,
    },
    Prefetch(Expr),
    /// Stores a vector at an aligned `Load`, past the cache.
    Stream {
        target: Expr,
        value: Expr,
    },
    Service {
        result: Option<Var>,
        service: Service,
        arguments: Vec<Expr>,
    },
    Fail(Expr),
    Describe {
        var: Var,
        element: Type,
        rank: usize,
    },
    GetField {
        var: Var,
        descriptor: Expr,
        field: Field,
    },
    SetField {
        descriptor: Expr,
        field: Field,
        value: Expr,
    },

    // These three last until storage is flattened.
    /// Room for every element of the storage that the rest of the block touches.
    Realize(StorageId),
    /// Points a descriptor at a region of memory.
    Expose {
        descriptor: Expr,
        memory: Memory,
        region: Vec<Span>,
    },
    /// Fills the storage from the cache, or else runs the body and remembers the result.
    Memoize {
        storage: StorageId,
        key: Vec<Expr>,
        eviction_key: Option<Expr>,
        body: Block,
    },

    // These replace them.
    Allocate {
        memory: Memory,
        elements: Expr,
    },
    /// The memory is at this handle, unless that is null. Its last use must be in the same block.
    Alias {
        memory: Memory,
        handle: Expr,
    },
    /// The memory has had its last use.
    Free(Memory),
}

/// Runs the body with the counter in `start..end`.
#[derive(Clone, Debug)]
pub struct For {
    pub counter: Var,
    pub start: Expr,
    pub end: Expr,
    pub mode: Mode,
    pub partition: Partition,
    /// No iteration touches what another stores, apart from storing the same value again.
    pub independent: bool,
    pub body: Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Serial,
    /// Serial, and covers only the few iterations at the edges of a partitioned loop.
    Edge,
    Parallel,
    /// Over the blocks of a GPU, until kernels are outlined.
    Block,
    /// Over the threads or lanes of a block, likewise.
    Thread,
    Unrolled,
    /// If it reduces, several lanes may assign to one element.
    Vector {
        reduces: bool,
    },
}

/// What is expected of a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bias {
    Unknown,
    /// It holds except at the edges of the loops round it.
    Interior,
    /// It nearly always holds, and the other branch is not worth optimizing.
    Likely,
}

/// `target = value`, or `target = combine(target, value)`, where the mask holds.
#[derive(Clone, Debug)]
pub struct Store {
    /// An `Element`, and later a `Load`, that names the place.
    pub target: Expr,
    pub value: Expr,
    pub mask: Expr,
    pub combine: Option<Prim>,
}

/// The indices from `min` to `max` inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub min: Expr,
    pub max: Expr,
}

impl Span {
    pub fn with_extent(exprs: &mut Exprs, min: Expr, extent: Expr) -> Span {
        let end = exprs.add(min, extent);
        Span { min, max: exprs.offset(end, -1) }
    }

    pub fn extent(self, exprs: &mut Exprs) -> Expr {
        let width = exprs.sub(self.max, self.min);
        exprs.offset(width, 1)
    }

    pub fn covers(self, exprs: &mut Exprs, other: Span) -> Expr {
        let ends = [exprs.le(self.min, other.min), exprs.le(other.max, self.max)];
        exprs.all(ends)
    }

    /// The smallest span that covers both.
    pub fn hull(self, exprs: &mut Exprs, other: Span) -> Span {
        let min = exprs.tight(Prim::Min, &[self.min, other.min]);
        Span { min, max: exprs.tight(Prim::Max, &[self.max, other.max]) }
    }

    pub fn map(self, mut f: impl FnMut(Expr) -> Expr) -> Span {
        Span { min: f(self.min), max: f(self.max) }
    }
}

impl For {
    pub fn new(counter: Var, start: Expr, end: Expr, mode: Mode, body: Block) -> For {
        For { counter, start, end, mode, partition: Partition::Never, independent: false, body }
    }

    /// The values of the counter.
    pub fn span(&self, exprs: &mut Exprs) -> Span {
        Span { min: self.start, max: exprs.offset(self.end, -1) }
    }
}

impl Store {
    pub fn memory(&self, exprs: &Exprs) -> Memory {
        accessed(&exprs[self.target].op).expect("a target is an access")
    }
}

/// The memory that a node reads.
pub fn accessed(op: &Op) -> Option<Memory> {
    match *op {
        Op::Element(memory) | Op::Load(memory) | Op::Gather(memory) => Some(memory),
        _ => None,
    }
}

/// `then` if the condition holds, and `otherwise` if not.
pub fn branch(exprs: &Exprs, condition: Expr, bias: Bias, then: Block, otherwise: Block) -> Block {
    match exprs.as_bool(condition) {
        Some(true) => then,
        Some(false) => otherwise,
        None if then.is_empty() && otherwise.is_empty() => then,
        None => vec![Stmt::If { condition, bias, then, otherwise }],
    }
}

pub fn when(exprs: &Exprs, condition: Expr, bias: Bias, then: Block) -> Block {
    branch(exprs, condition, bias, then, Vec::new())
}

/// `target = value`.
pub fn copy(exprs: &mut Exprs, target: Expr, value: Expr) -> Stmt {
    Stmt::Assign {
        stores: vec![Store { target, value, mask: exprs.bool(true), combine: None }],
        contended: false,
    }
}

/// Splits a message into its fixed parts and the values that fill the gaps.
pub fn pieces(exprs: &Exprs, message: &[Expr]) -> (Vec<Piece>, Vec<Expr>) {
    let mut values = Vec::new();
    let piece = |&part: &Expr| match &exprs[part].op {
        Op::Str(text) => Piece::Text(text.clone()),
        // Halide prints a constant f64 as it would an f32.
        Op::Float(bits) if f64::from_bits(*bits).is_finite() => {
            Piece::Text(format!("{:.6}", f64::from_bits(*bits)).into())
        }
        _ => {
            values.push(part);
            Piece::Value(if exprs.ty(part).is_index() { Type::I64 } else { exprs.ty(part) })
        }
    };
    (message.iter().map(piece).collect(), values)
}

/// Lists a statement's parts, by shared or by exclusive reference.
macro_rules! parts {
    ($exprs:ident, $blocks:ident, $iter:ident, $($mutable:ident)?) => {
        /// The expressions of this statement itself.
        pub fn $exprs(&$($mutable)? self) -> SmallVec<[&$($mutable)? Expr; 4]> {
            match self {
                Stmt::For(For { start, end, .. }) => smallvec![start, end],
                Stmt::Assign { stores, .. } => {
                    stores.$iter().flat_map(|Store { target, value, mask, .. }| [target, value, mask]).collect()
                }
                Stmt::If { condition: e, .. }
                | Stmt::Let { value: e, .. }
                | Stmt::Prefetch(e)
                | Stmt::Fail(e)
                | Stmt::GetField { descriptor: e, .. }
                | Stmt::Alias { handle: e, .. }
                | Stmt::Allocate { elements: e, .. } => smallvec![e],
                Stmt::Service { arguments, .. } => arguments.$iter().collect(),
                Stmt::SetField { descriptor: place, value, .. } | Stmt::Stream { target: place, value } => {
                    smallvec![place, value]
                }
                Stmt::Expose { descriptor, region, .. } => {
                    region.$iter().flat_map(|Span { min, max }| [min, max]).chain([descriptor]).collect()
                }
                Stmt::Memoize { key, eviction_key, .. } => key.$iter().chain(eviction_key).collect(),
                Stmt::Produce { .. } | Stmt::Describe { .. } | Stmt::Realize(_) | Stmt::Free(_) => smallvec![],
            }
        }

        pub fn $blocks(&$($mutable)? self) -> SmallVec<[&$($mutable)? Block; 2]> {
            match self {
                Stmt::For(For { body, .. }) | Stmt::Produce { body, .. } | Stmt::Memoize { body, .. } => {
                    smallvec![body]
                }
                Stmt::If { then, otherwise, .. } => smallvec![then, otherwise],
                _ => smallvec![],
            }
        }
    };
}

impl Stmt {
    parts!(exprs, blocks, iter,);
    parts!(exprs_mut, blocks_mut, iter_mut, mut);

    /// The variable that this binds for the rest of its block.
    pub fn binding(&self) -> Option<Var> {
        match *self {
            Stmt::Let { var, .. } | Stmt::Describe { var, .. } | Stmt::GetField { var, .. } => {
                Some(var)
            }
            Stmt::Service { result, .. } => result,
            _ => None,
        }
    }
}

/// Visits every statement, parents first.
pub fn visit<'a>(block: &'a [Stmt], f: &mut impl FnMut(&'a Stmt)) {
    for stmt in block {
        f(stmt);
        deeper(|| stmt.blocks().into_iter().for_each(|inner| visit(inner, f)));
    }
}

/// The variables that some statements bind, counters included.
pub fn bound_in(block: &[Stmt]) -> Vec<Var> {
    let mut bound = Vec::new();
    visit(block, &mut |stmt| {
        bound.extend(if let Stmt::For(each) = stmt { Some(each.counter) } else { stmt.binding() })
    });
    bound
}

/// Replaces every expression, and drops the branches and loops that then never run.
pub fn map_exprs(
    exprs: &mut Exprs,
    block: Block,
    f: &mut impl FnMut(&mut Exprs, Expr) -> Expr,
) -> Block {
    let mut result = Vec::with_capacity(block.len());
    for mut stmt in block {
        stmt.exprs_mut().into_iter().for_each(|e| *e = f(exprs, *e));
        match stmt {
            Stmt::If { condition, then, otherwise, .. } if exprs.as_bool(condition).is_some() => {
                let taken = if exprs.as_bool(condition) == Some(true) { then } else { otherwise };
                result.extend(deeper(|| map_exprs(exprs, taken, f)));
            }
            Stmt::For(For { start, end, .. }) if exprs.range(end).max <= exprs.range(start).min => {
            }
            _ => {
                for inner in stmt.blocks_mut() {
                    *inner = deeper(|| map_exprs(exprs, std::mem::take(inner), f));
                }
                result.push(stmt);
            }
        }
    }
    result
}

/// Replaces each statement by what `f` makes of it, children first.
pub fn map_stmts(block: Block, f: &mut impl FnMut(Stmt) -> Block) -> Block {
    let Ok(block) = try_map_stmts::<std::convert::Infallible>(block, &mut |stmt| Ok(f(stmt)));
    block
}

/// Like [`map_stmts`], but stops at the first error.
pub fn try_map_stmts<E>(
    block: Block,
    f: &mut impl FnMut(Stmt) -> Result<Block, E>,
) -> Result<Block, E> {
    let mut result = Vec::with_capacity(block.len());
    for mut stmt in block {
        for inner in stmt.blocks_mut() {
            *inner = deeper(|| try_map_stmts(std::mem::take(inner), f))?;
        }
        result.extend(f(stmt)?);
    }
    Ok(result)
}
