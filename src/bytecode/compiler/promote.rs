//! Keeps a local array in slots if all its accesses are at fixed places, as those of a tile of
//! accumulators are. Its loads and stores become moves, most of which are then fused away.

use crate::bytecode::module::{Function, Instruction, Slot, SlotType};
use crate::bytecode::opcodes::Opcode;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The slot for each part of an array, by its displacement and type.
type Cells = BTreeMap<(i64, SlotType), Slot>;

/// Gives the first of the new slots, which are the last. Like arrays, they start as zeros.
pub fn promote(function: &mut Function) -> Slot {
    let handles = function.code.iter().filter(|each| each.opcode == Opcode::Local);
    let mut arrays: FxHashMap<Slot, Cells> =
        handles.flat_map(|local| local.result).map(|handle| (handle, Cells::new())).collect();
    for instruction in &function.code {
        let mut escaping = &instruction.inputs[..];
        if let Some((handle, displacement, value)) = fixed_access(instruction) {
            escaping = &escaping[2..];
            if let Some(cells) = arrays.get_mut(&handle) {
                cells.insert((displacement, function.slots[value]), 0);
            }
        }
        escaping.iter().for_each(|input| _ = arrays.remove(input));
    }
    arrays.retain(|_, cells| {
        let mut neighbours = cells.keys().zip(cells.keys().skip(1));
        neighbours.all(|((start, ty), (next, _))| next.abs_diff(*start) >= ty.bytes() as u64)
    });

    let (first, sizes) = (function.slots.len(), std::mem::take(&mut function.locals));
    let mut code = std::mem::take(&mut function.code);
    for instruction in &mut code {
        if let (Opcode::Local, Some(handle)) = (instruction.opcode, instruction.result) {
            if let Some(cells) = arrays.get_mut(&handle) {
                cells.iter_mut().for_each(|(&(_, ty), cell)| *cell = function.add_slot(ty));
            } else {
                function.locals.push(sizes[instruction.numbers[0] as usize]);
                instruction.numbers[0] = function.locals.len() as i64 - 1;
            }
        } else if let Some((handle, displacement, value)) = fixed_access(instruction)
            && let Some(cells) = arrays.get(&handle)
        {
            let cell = cells[&(displacement, function.slots[value])];
            let (to, from) =
                if instruction.result.is_some() { (value, cell) } else { (cell, value) };
            *instruction = Instruction::new(Opcode::Move, Some(to), &[from], &[]);
        }
    }
    function.code = code;
    first
}

/// The handle, the displacement and the value of a plain load or store that has no index.
fn fixed_access(instruction: &Instruction) -> Option<(Slot, i64, Slot)> {
    let Instruction { opcode, result, inputs, numbers } = instruction;
    (matches!(opcode, Opcode::Load | Opcode::Store) && numbers[0] == 0)
        .then(|| (inputs[0], numbers[1], result.unwrap_or_else(|| inputs[2])))
}
