//! Makes the code shorter, by joining an instruction with the one that feeds it.
//!
//! Most slots are written once. The others are counters, the results of branches, and the cells of
//! promoted arrays, which at first only `move` touches.

use super::retarget;
use crate::bytecode::module::{Function, Instruction, Slot};
use crate::bytecode::opcodes::Opcode;

/// Slots from `cells` on are those of promoted arrays.
pub fn fuse(function: &mut Function, cells: Slot) {
    fuse_pairs(function);
    read_in_place(function, cells);
    remove_unused(function);
    write_in_place(function, cells);
}

/// Removes what has no effect but on a slot that nothing reads.
pub fn remove_unused(function: &mut Function) {
    let mut reads = Uses::of(function).reads;
    let mut is_kept = vec![true; function.code.len()];
    for (position, instruction) in function.code.iter().enumerate().rev() {
        let has_effect = matches!(instruction.opcode, Opcode::CallImport | Opcode::Allocate);
        if !has_effect && instruction.result.is_some_and(|result| reads[result] == 0) {
            is_kept[position] = false;
            instruction.inputs.iter().for_each(|&input| reads[input] -= 1);
        }
    }
    keep(function, &is_kept);
}

/// Makes `mul_add` and `load_splat`. The first of each pair is left unused.
fn fuse_pairs(function: &mut Function) {
    let (uses, code) = (Uses::of(function), &mut function.code);
    for position in 0..code.len() {
        let Instruction { opcode, result, ref inputs, .. } = code[position];
        let feeder = |input: Slot, opcode| {
            uses.sole_feeder(input, position).map(|at| &code[at]).filter(|it| it.opcode == opcode)
        };
        let fused = match opcode {
            Opcode::Add => [[0, 1], [1, 0]].into_iter().find_map(|[product, addend]| {
                let factors = &feeder(inputs[product], Opcode::Mul)?.inputs;
                let inputs = [factors[0], factors[1], inputs[addend]];
                Some(Instruction::new(Opcode::MulAdd, result, &inputs, &[]))
            }),
            // Memory might change if anything came between them.
            Opcode::Splat => feeder(inputs[0], Opcode::Load)
                .filter(|load| std::ptr::eq(*load, &code[position - 1]))
                .map(|load| Instruction { opcode: Opcode::LoadSplat, result, ..load.clone() }),
            _ => None,
        };
        if let Some(fused) = fused {
            code[position] = fused;
        }
    }
}

/// Reads a cell itself instead of a copy, if it does not change before the copy's last use.
fn read_in_place(function: &mut Function, cells: Slot) {
    let uses = Uses::of(function);
    let mut next_write = vec![usize::MAX; function.slots.len()];
    let mut replacements = Vec::from_iter(0..function.slots.len());
    for (position, instruction) in function.code.iter().enumerate().rev() {
        let Some(result) = instruction.result else { continue };
        if let (Opcode::Move, &[cell]) = (instruction.opcode, &instruction.inputs[..])
            && cell >= cells
            && uses.last_read[result] <= next_write[cell]
            && uses.blocks[uses.last_read[result]] == uses.blocks[position]
        {
            replacements[result] = cell;
        }
        next_write[result] = position;
    }
    let inputs = function.code.iter_mut().flat_map(|instruction| &mut instruction.inputs);
    inputs.for_each(|input| *input = replacements[*input]);
}

/// Computes a value straight into the slot that it is moved to, if that is idle in the meantime.
fn write_in_place(function: &mut Function, cells: Slot) {
    let (uses, code) = (Uses::of(function), &mut function.code);
    let mut last_mention = vec![0; function.slots.len()];
    let mut is_kept = vec![true; code.len()];
    for position in 0..code.len() {
        if let (Opcode::Move, Some(to), &[from]) =
            (code[position].opcode, code[position].result, &code[position].inputs[..])
            && from < cells
            && function.slots[from] == function.slots[to]
            && let Some(feeder) = uses.sole_feeder(from, position).filter(|&at| is_kept[at])
            && last_mention[to] <= feeder
            && !(code[feeder].opcode == Opcode::Shuffle && code[feeder].inputs.contains(&to))
        {
            code[feeder].result = Some(to);
            is_kept[position] = false;
        }
        code[position].slots().for_each(|slot| last_mention[slot] = position);
    }
    keep(function, &is_kept);
}

fn keep(function: &mut Function, is_kept: &[bool]) {
    let count =
        |kept: &mut usize, &is_kept| Some(std::mem::replace(kept, *kept + usize::from(is_kept)));
    let positions: Vec<usize> = is_kept.iter().scan(0, count).collect();
    retarget(&mut function.code, |target| positions[target]);
    let mut is_kept = is_kept.iter();
    function.code.retain(|_| is_kept.next() == Some(&true));
}

/// How each slot is used.
struct Uses {
    reads: Vec<usize>,
    writes: Vec<usize>,
    last_read: Vec<usize>,
    last_write: Vec<usize>,
    /// For each instruction, the position of the first in its basic block.
    blocks: Vec<usize>,
}

impl Uses {
    fn of(function: &Function) -> Uses {
        let [mut reads, mut writes, mut last_read, mut last_write] =
            [(); 4].map(|()| vec![0; function.slots.len()]);
        let mut blocks = vec![0; function.code.len()];
        for (position, instruction) in function.code.iter().enumerate() {
            for &input in &instruction.inputs {
                (reads[input], last_read[input]) = (reads[input] + 1, position);
            }
            if let Some(result) = instruction.result {
                (writes[result], last_write[result]) = (writes[result] + 1, position);
            }
            if let Some(target) = instruction.target() {
                (blocks[target], blocks[position + 1]) = (target, position + 1);
            }
        }
        (1..blocks.len()).for_each(|at| blocks[at] = blocks[at].max(blocks[at - 1]));
        Uses { reads, writes, last_read, last_write, blocks }
    }

    /// The instruction in the same block that writes a slot which only the one at `position` reads.
    fn sole_feeder(&self, slot: Slot, position: usize) -> Option<usize> {
        let feeder = self.last_write[slot];
        let is_private = self.reads[slot] == 1 && self.writes[slot] == 1;
        (is_private && (self.blocks[position]..position).contains(&feeder)).then_some(feeder)
    }
}
