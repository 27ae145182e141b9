//! Decides which functions to compile, under what symbols, and which of them together.

use crate::ir::program::{Block, Function, FunctionId, Inst};
use crate::ir::{Program, deeper};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use std::cmp::Reverse;

/// The entry point of loaded code. No C identifier has a dot, so our symbols clash with none.
pub const LOADED_ENTRY: &str = "hlpipe.entry";

/// Functions share a unit until it has this many values, which repays the cost of starting one.
const UNIT_VALUES: usize = 200;

/// How code meets the rest of its process.
#[derive(Clone, Copy)]
pub enum Linkage {
    /// It finds its imports in its context.
    Loaded,
    /// It calls its imports by name.
    Object,
}

/// A program's distinct functions.
pub struct Plan<'a> {
    pub program: &'a Program,
    pub linkage: Linkage,
    /// Each function and its symbol. A [`FunctionId`] in a body is a position here.
    functions: Vec<(Function, String)>,
}

/// Functions that become one object file.
#[derive(Default)]
pub struct Unit {
    /// Callees come before their callers.
    pub functions: Vec<FunctionId>,
    /// All of them are cold.
    pub cold: bool,
    /// There is no other unit.
    pub whole: bool,
}

impl<'a> Plan<'a> {
    pub fn new(program: &'a Program, linkage: Linkage) -> Plan<'a> {
        let (entry, callees) = program.functions.split_last().expect("there is an entry point");
        let mut distinct = IndexMap::<Function, String, FxBuildHasher>::default();
        let mut ids = Vec::new();
        for function in callees {
            let symbol = symbol(&function.name, distinct.len());
            let slot = distinct.entry(anonymous(function, &ids));
            ids.push(FunctionId::new(slot.index()));
            slot.or_insert(symbol);
        }
        let entry = (anonymous(entry, &ids), LOADED_ENTRY.to_owned());
        Plan { program, linkage, functions: distinct.into_iter().chain([entry]).collect() }
    }

    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id.index()].0
    }

    pub fn symbol(&self, id: FunctionId) -> &str {
        &self.functions[id.index()].1
    }

    pub fn entry(&self) -> FunctionId {
        FunctionId::new(self.functions.len() - 1)
    }

    /// Every function in one unit.
    pub fn whole(&self) -> Unit {
        Unit { functions: self.ids().collect(), cold: false, whole: true }
    }

    /// Every function in some unit. The longest jobs come first, so that threads finish together.
    pub fn units(&self) -> Vec<Unit> {
        let values = |id: FunctionId| self.function(id).types.len();
        let (cold, mut hot): (Vec<_>, Vec<_>) = self.ids().partition(|&id| self.function(id).cold);
        hot.sort_by_key(|&id| Reverse(values(id)));
        let mut units: Vec<Unit> = Vec::new();
        for id in hot {
            let has_room = |unit: &&mut Unit| {
                unit.functions.iter().map(|&member| values(member)).sum::<usize>() < UNIT_VALUES
            };
            match units.last_mut().filter(has_room) {
                Some(unit) => unit.functions.push(id),
                None => units.push(Unit { functions: vec![id], ..Unit::default() }),
            }
        }
        units.iter_mut().for_each(|unit| unit.functions.sort());
        if !cold.is_empty() {
            units.push(Unit { functions: cold, cold: true, whole: false });
        }
        units
    }

    fn ids(&self) -> impl Iterator<Item = FunctionId> {
        (0..self.functions.len()).map(FunctionId::new)
    }
}

/// A symbol that a profiler's user can recognize, and whose form the name cannot affect.
fn symbol(name: &str, index: usize) -> String {
    let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '_' };
    format!("hlpipe.{index}.{}", name.chars().take(48).map(plain).collect::<String>())
}

/// A copy that equals that of any function which does the same, given its callees' new ids.
fn anonymous(function: &Function, ids: &[FunctionId]) -> Function {
    let mut copy = Function { name: String::new(), ..function.clone() };
    renumber_callees(&mut copy.body, ids);
    copy
}

fn renumber_callees(block: &mut Block, ids: &[FunctionId]) {
    for inst in block {
        match inst {
            Inst::Call { function, .. } | Inst::Parallel { function, .. } => {
                *function = ids[function.index()];
            }
            Inst::Loop { body, .. } => deeper(|| renumber_callees(body, ids)),
            Inst::If { then, otherwise, .. } => deeper(|| {
                renumber_callees(then, ids);
                renumber_callees(otherwise, ids);
            }),
            _ => {}
        }
    }
}
