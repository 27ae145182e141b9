//! Gives variables the names by which Halide tells them apart. In a `Pipeline` two may share one.

use crate::frontend::schema::OUTERMOST;
use crate::ir::{Definition, Exprs, Func, Loop, LoopId, Pipeline, Var};
use rustc_hash::{FxHashMap, FxHashSet};

/// What the names of `Let`s start with, and those of variables do not.
pub const LET_PREFIX: &str = "let$";

/// The names of the variables of one Func, or of one of its definitions.
#[derive(Clone, Default)]
pub struct Naming {
    names: FxHashMap<Var, Name>,
    /// The short names of the variables that no split has consumed.
    taken: FxHashSet<String>,
}

#[derive(Clone)]
pub struct Name {
    /// What directives call it.
    pub short: String,
    /// What the file calls it: the short names of its ancestors and its own, joined by dots.
    pub full: String,
    pub is_reduction: bool,
}

impl Naming {
    pub fn of_func(exprs: &Exprs, func: &Func) -> Naming {
        let mut naming = Naming::default();
        naming.taken.insert(OUTERMOST.to_owned());
        func.vars.iter().for_each(|&var| naming.add(exprs, var, "", false));
        naming
    }

    pub fn with_definition(&self, exprs: &Exprs, definition: &Definition) -> Naming {
        let mut naming = self.clone();
        definition.reductions.iter().for_each(|r| naming.add(exprs, r.var, "", true));
        for split in &definition.schedule.splits {
            let consumed: Vec<Name> =
                split.consumed().iter().map(|&var| naming[var].clone()).collect();
            consumed.iter().for_each(|name| _ = naming.taken.remove(&name.short));
            let (prefix, is_reduction) =
                (format!("{}.", consumed[0].full), consumed.iter().any(|name| name.is_reduction));
            split.made().into_iter().for_each(|var| naming.add(exprs, var, &prefix, is_reduction));
        }
        let outermost =
            Name { short: OUTERMOST.into(), full: OUTERMOST.into(), is_reduction: false };
        naming.names.extend(definition.schedule.loops.last().map(|each| (each.var, outermost)));
        naming
    }

    pub fn get(&self, var: Var) -> Option<&Name> {
        self.names.get(&var)
    }

    fn add(&mut self, exprs: &Exprs, var: Var, prefix: &str, is_reduction: bool) {
        let mut short = exprs.name(var).replace('.', "_");
        if short.is_empty() || short.starts_with(LET_PREFIX) {
            short.insert(0, 'v');
        }
        while !self.taken.insert(short.clone()) {
            short.push('_');
        }
        self.names.insert(var, Name { full: format!("{prefix}{short}"), short, is_reduction });
    }
}

impl std::ops::Index<Var> for Naming {
    type Output = Name;

    fn index(&self, var: Var) -> &Name {
        &self.names[&var]
    }
}

/// What the schedule of each Func needs to know of its consumers' loops.
pub struct LoopNames(FxHashMap<LoopId, (usize, Name)>);

impl LoopNames {
    pub fn new(pipeline: &Pipeline) -> LoopNames {
        let mut names = FxHashMap::default();
        for func in &pipeline.funcs {
            let naming = Naming::of_func(&pipeline.exprs, func);
            for (stage, definition) in func.stages.iter().enumerate() {
                for variant in definition.variants() {
                    let naming = naming.with_definition(&pipeline.exprs, variant);
                    let loops = variant.schedule.loops.iter();
                    names.extend(loops.map(|each| (each.id, (stage, naming[each.var].clone()))));
                }
            }
        }
        LoopNames(names)
    }

    /// The variable that names these loops of `func`, and their stage if the name alone means more.
    pub fn level(&self, func: &Func, loops: &[LoopId]) -> Option<(&Name, Option<usize>)> {
        let (stage, name) = self.0.get(loops.first()?)?;
        let is_namesake = |each: &Loop| {
            let (other_stage, other) = &self.0[&each.id];
            other_stage != stage && other.short == name.short && !loops.contains(&each.id)
        };
        let mut variants = func.stages.iter().flat_map(Definition::variants);
        let is_ambiguous = variants.any(|variant| variant.schedule.loops.iter().any(is_namesake));
        Some((name, is_ambiguous.then_some(*stage)))
    }
}
