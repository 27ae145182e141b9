//! What one point of a stage costs, in the slots of `machine`.

use super::form::Form;
use super::machine::Machine;
use super::model::{Model, Read};
use crate::ir::{Exprs, Intrinsic, Math, Node, Op, Prim, Var};

/// For each lane of a load whose lanes are scattered.
pub const GATHER: f64 = 3.0;
/// For each vector that is stored or transposed.
pub const STORE: f64 = 2.0;
pub const TRANSPOSE: f64 = 5.0;
/// For each lane of a clamped load, which needs other code at the edges.
const CLAMP: f64 = 0.08;
/// Strides up to this are dense loads and shuffles.
const WIDEST_STRIDE: f64 = 4.0;

/// The arithmetic of one point, apart from its loads and stores.
#[derive(Clone, Copy, Default)]
pub struct Arithmetic {
    pub instructions: f64,
    /// The same, each counted once for each byte of its result.
    pub bytes: f64,
}

/// How the lanes of a vector lie in the memory that they read.
#[derive(Clone, Copy, PartialEq)]
pub enum Pattern {
    Broadcast,
    Dense,
    Strided(f64),
    /// They would be dense if this dimension were stored innermost.
    Across(usize),
    Scattered,
}

impl Arithmetic {
    pub fn add(&mut self, other: Arithmetic, times: f64) {
        self.instructions += other.instructions * times;
        self.bytes += other.bytes * times;
    }

    pub fn of(exprs: &Exprs, node: &Node) -> Arithmetic {
        let by_constant = || node.operands.last().is_some_and(|&by| exprs.is_uniform(by));
        let instructions = match node.op {
            Op::Int(_) | Op::Float(_) | Op::Var(_) | Op::Read(..) | Op::Promise => 0.0,
            Op::Likely | Op::LikelyIfInnermost | Op::Prim(Prim::Reinterpret) => 0.0,
            // Unrolling usually settles it.
            Op::Intrinsic(Intrinsic::Mux) => 0.0,
            Op::Div | Op::Mod if by_constant() => {
                if node.ty.is_float() {
                    1.0
                } else {
                    2.0
                }
            }
            Op::Div | Op::Mod if node.ty.is_integer() => 40.0,
            Op::Div | Op::Mod | Op::Strict(Prim::Quot) | Op::Prim(Prim::Quot | Prim::Sqrt) => 10.0,
            Op::Math(Math::IsNan | Math::IsInf | Math::IsFinite) => 1.0,
            Op::Math(Math::FastInverse | Math::FastInverseSqrt) => 2.0,
            Op::Math(Math::Pow) => 50.0,
            Op::Math(_) => 25.0,
            Op::Intrinsic(Intrinsic::Lerp) => 3.0,
            // Most are fused with an addition.
            Op::Prim(Prim::Mul) if node.ty.is_float() => 0.5,
            _ => 1.0,
        };
        let widest = node.operands.iter().map(|&operand| exprs.ty(operand).bytes()).max();
        let bytes = node.ty.bytes().max(widest.unwrap_or(0));
        Arithmetic { instructions, bytes: instructions * bytes as f64 }
    }

    pub fn cost(self, machine: &Machine, is_vector: bool) -> f64 {
        if is_vector { self.bytes / machine.vector_bytes } else { self.instructions }
    }
}

impl Pattern {
    /// The pattern of a read as `along` steps, if `dense_dim` is stored innermost.
    pub fn of(at: &[Form], along: Var, dense_dim: Option<usize>) -> Pattern {
        let mut moving = (0..at.len()).filter(|&d| at[d].moves_with(along));
        let Some(dim) = moving.next() else { return Pattern::Broadcast };
        let slope = at[dim].slope(along).abs();
        match () {
            _ if moving.next().is_some() || at[dim].jitter.contains(&along) => Pattern::Scattered,
            _ if Some(dim) != dense_dim && slope == 1.0 => Pattern::Across(dim),
            _ if Some(dim) != dense_dim || slope > WIDEST_STRIDE => Pattern::Scattered,
            _ if at[dim].follows(along) => Pattern::Dense,
            _ => Pattern::Strided(slope),
        }
    }
}

impl Model<'_> {
    /// The cost for each point of a read, in a stage that is vectorized along a variable or is scalar.
    pub fn read_cost(&self, read: &Read, along: Option<Var>) -> f64 {
        let Some(along) = along else { return 1.0 };
        self.pattern_cost(read, Pattern::of(&read.at, along, self.dense_dim(read.source)))
    }

    /// The same, if the source could be stored in whichever order suits the read.
    pub fn best_read_cost(&self, read: &Read, along: Option<Var>) -> f64 {
        match along.map(|along| Pattern::of(&read.at, along, self.dense_dim(read.source))) {
            Some(Pattern::Across(_)) => self.pattern_cost(read, Pattern::Dense),
            _ => self.read_cost(read, along),
        }
    }

    fn pattern_cost(&self, read: &Read, pattern: Pattern) -> f64 {
        let clamp = if read.at.iter().any(Form::is_clamped) { CLAMP } else { 0.0 };
        let vectors = match pattern {
            Pattern::Broadcast => 0.5,
            Pattern::Dense => 1.0,
            Pattern::Strided(stride) => 2.0 * stride.max(1.25),
            Pattern::Across(_) | Pattern::Scattered => return GATHER,
        };
        vectors / self.machine.lanes(read.bytes) + clamp
    }
}
