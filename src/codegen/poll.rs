//! Decides which loops look at the flag that cancels a run.
//!
//! Every loop does, unless its whole work is known to be short. The innermost loops, where speed is
//! decided, are short either because their extent is a small constant or because they step through
//! memory, which ends.

use super::builder::Odds;
use super::function::Translator;
use crate::ir::program::{Block, Function, Inst, Service, Value};
use crate::ir::{Prim, Type, deeper};
use crate::runtime::abi::{Context, code};
use rustc_hash::FxHashSet;
use std::mem::offset_of;

/// The most instructions that a loop of constant extent may run without a poll.
const LONGEST_STRETCH: u64 = 1 << 20;
/// Beside this many instructions a poll costs nothing. A call is counted as this many too.
const LONG_BODY: u64 = 1 << 10;
/// What a loop that steps through memory is counted as.
const WALK: u64 = 1 << 14;

/// The counters of the loops that poll in each iteration.
pub fn polling_loops(function: &Function) -> FxHashSet<Value> {
    let definitions = vec![None; function.types.len()];
    let mut survey = Survey { definitions, polling: FxHashSet::default() };
    survey.cost(&function.body);
    survey.polling
}

impl Translator<'_, '_> {
    /// Fails if the run is cancelled.
    pub fn poll(&self) {
        let builder = self.builder;
        let flag =
            builder.load_relaxed(self.context_field(offset_of!(Context, cancelled)), Type::U8);
        let (onward, cancelled) = (builder.block(), builder.block());
        builder.branch(builder.apply_int(Prim::Eq, flag, 0), Odds::Likely, onward, cancelled);
        builder.enter(cancelled);
        builder.give(builder.int(Type::I32, code::CANCELLED.into()));
        builder.enter(onward);
    }
}

struct Survey<'a> {
    definitions: Vec<Option<&'a Inst>>,
    polling: FxHashSet<Value>,
}

impl<'a> Survey<'a> {
    /// About how many instructions the block may run between polls.
    fn cost(&mut self, block: &'a Block) -> u64 {
        block.iter().map(|inst| deeper(|| self.inst_cost(inst))).sum()
    }

    fn inst_cost(&mut self, inst: &'a Inst) -> u64 {
        match *inst {
            Inst::Loop { counter, start, end, ref body, .. } => {
                let iteration = self.cost(body) + 1;
                match self.extent(start, end).map(|extent| extent.saturating_mul(iteration)) {
                    Some(whole @ ..=LONGEST_STRETCH) => whole,
                    _ if iteration < LONG_BODY && steps_through_memory(counter, body) => WALK,
                    _ => {
                        self.polling.insert(counter);
                        iteration
                    }
                }
            }
            Inst::If { ref then, ref otherwise, .. } => self.cost(then).max(self.cost(otherwise)),
            Inst::Constant { result, .. } | Inst::Compute { result, .. } => {
                self.definitions[result.index()] = Some(inst);
                1
            }
            Inst::Service { service: Service::Activity { .. }, .. } => 1,
            Inst::Math { .. } | Inst::Service { .. } => LONG_BODY,
            Inst::Call { .. } | Inst::Parallel { .. } | Inst::Import { .. } => LONGEST_STRETCH,
            _ => 1,
        }
    }

    fn extent(&self, start: Value, end: Value) -> Option<u64> {
        let ((start_base, start), (end_base, end)) = (self.split(start), self.split(end));
        (start_base == end_base).then(|| end.wrapping_sub(start))
    }

    /// A value as the sum of another, if need be, and a constant.
    fn split(&self, value: Value) -> (Option<Value>, u64) {
        let constant = |value: Value| match self.definitions[value.index()] {
            Some(Inst::Constant { bits, .. }) => Some(bits[0]),
            _ => None,
        };
        if let Some(Inst::Compute { prim: Prim::Add, operands, .. }) =
            self.definitions[value.index()]
            && let Some(offset) = constant(operands[1])
        {
            return (Some(operands[0]), offset);
        }
        constant(value).map_or((Some(value), 0), |bits| (None, bits))
    }
}

/// Whether the body accesses an address that is a sum of multiples of the counter and other values.
fn steps_through_memory(counter: Value, body: &Block) -> bool {
    accesses_any(body, &mut FxHashSet::from_iter([counter]))
}

fn accesses_any(block: &Block, stepping: &mut FxHashSet<Value>) -> bool {
    block.iter().any(|inst| {
        let (result, operands) = match *inst {
            Inst::Load { pointer, .. }
            | Inst::Store { pointer, .. }
            | Inst::Stream { pointer, .. } => {
                return stepping.contains(&pointer);
            }
            Inst::Loop { ref body, .. } => return deeper(|| accesses_any(body, stepping)),
            Inst::If { ref then, ref otherwise, .. } => {
                return deeper(|| {
                    accesses_any(then, stepping) || accesses_any(otherwise, stepping)
                });
            }
            Inst::Offset { result, pointer, count, .. } => (result, &[pointer, count][..]),
            // `Min` is how the last vector of a row shifts inwards.
            Inst::Compute {
                result,
                prim: Prim::Add | Prim::Sub | Prim::Mul | Prim::Shl | Prim::Min,
                ref operands,
            } => (result, &operands[..]),
            _ => return false,
        };
        if operands.iter().any(|operand| stepping.contains(operand)) {
            stepping.insert(result);
        }
        false
    })
}
