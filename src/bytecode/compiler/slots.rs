//! Lets values share a slot when they are not live together, so that a frame stays in the cache.

use crate::bytecode::module::{Function, Slot, SlotType};
use crate::bytecode::opcodes::Opcode;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Slots from `cells` on carry their values between iterations, and keep to themselves.
pub fn share(function: &mut Function, cells: Slot) {
    let ends = ends_of_life(function);
    let types = function.slots.clone();
    function.slots.truncate(function.parameters);
    let mut assigned: Vec<Option<Slot>> = vec![None; types.len()];
    (0..function.parameters).for_each(|parameter| assigned[parameter] = Some(parameter));

    let mut idle = FxHashMap::<SlotType, Vec<Slot>>::default();
    let mut live = BinaryHeap::<Reverse<(usize, Slot)>>::new();
    let mut code = std::mem::take(&mut function.code);
    for (position, instruction) in code.iter_mut().enumerate() {
        // A result may take the place of an input, unless lanes move.
        let horizon = position + usize::from(instruction.opcode != Opcode::Shuffle);
        while let Some(&Reverse((end, slot))) = live.peek()
            && end < horizon
        {
            live.pop();
            idle.entry(function.slots[slot]).or_default().push(slot);
        }
        for slot in instruction.inputs.iter_mut().chain(&mut instruction.result) {
            let value = *slot;
            *slot = *assigned[value].get_or_insert_with(|| {
                if value >= cells {
                    return function.add_slot(types[value]);
                }
                let reused = idle.get_mut(&types[value]).and_then(Vec::pop);
                let slot = reused.unwrap_or_else(|| function.add_slot(types[value]));
                live.push(Reverse((ends[value], slot)));
                slot
            });
        }
    }
    function.code = code;
}

/// The last position at which each slot is needed. One that enters a loop is needed all through it.
fn ends_of_life(function: &Function) -> Vec<usize> {
    let loops = function.code.iter().enumerate().filter(|(_, each)| each.opcode == Opcode::Loop);
    let mut coming: Vec<_> = loops.flat_map(|(end, each)| Some((each.target()?, end))).collect();
    coming.sort_by_key(|&(start, end)| (Reverse(start), end));
    let mut open: Vec<(usize, usize)> = Vec::new();
    let mut starts = vec![usize::MAX; function.slots.len()];
    let mut ends = vec![0; function.slots.len()];
    for (position, instruction) in function.code.iter().enumerate() {
        open.pop_if(|&mut (_, end)| end < position);
        while let Some(entered) = coming.pop_if(|&mut (start, _)| start == position) {
            open.push(entered);
        }
        for slot in instruction.slots() {
            starts[slot] = starts[slot].min(position);
            let entered = open.iter().find(|(start, _)| *start > starts[slot]);
            ends[slot] = ends[slot].max(entered.map_or(position, |&(_, end)| end + 1));
        }
    }
    ends
}
