//! Decodes the loops of each stage, and the levels that name them.
//!
//! In a file a split's results are named by appending to what it consumed (`x.xo`), and a level
//! names a loop by the last part of that.

use super::flat::{Coded, Table};
use super::funcs::Place;
use super::graph::fuse_level_of;
use super::schema::{OUTERMOST, ROOT, SplitType, UNSET_LEVEL, dim, func_schedule, fuse_level};
use super::schema::{loop_level, prefetch, split, stage_schedule};
use super::{Decoder, invalid, limits};
use crate::Result;
use crate::ir::*;
use rustc_hash::FxHashMap;

/// A variable that a definition starts from.
pub struct Variable<'a> {
    pub name: &'a str,
    pub var: Var,
    pub is_reduction: bool,
}

/// The name of each loop of one definition, innermost first.
type Nest<'a> = Vec<(&'a str, LoopId)>;

/// What the file calls the loops that have been decoded.
#[derive(Default)]
pub struct Names<'a> {
    count: usize,
    /// For each Func, the stage and the loops of each definition.
    nests: FxHashMap<FuncId, Vec<(usize, Nest<'a>)>>,
}

/// The variables that no split has consumed yet, each with whether it descends from a reduction.
///
/// What is split from `__outermost`, as `gpu_single_thread` does, has one iteration and no variable.
type Live<'a> = FxHashMap<&'a str, Option<(Var, bool)>>;

impl<'a> Decoder<'a> {
    pub fn local(&mut self, name: &str) -> Var {
        self.pipeline.exprs.local(name.rsplit_once('.').map_or(name, |parts| parts.1), Type::I32)
    }

    pub fn stage_schedule(
        &mut self,
        place: Place,
        table: Table<'a>,
        variables: &[Variable<'a>],
    ) -> Result<StageSchedule> {
        let mut live = Live::from_iter([(OUTERMOST, None)]);
        for variable in variables {
            define(&mut live, variable.name, Some((variable.var, variable.is_reduction)))?;
        }
        let tables = table.get(stage_schedule::SPLITS)?;
        limits::SPLITS.check(tables.len())?;
        let mut splits = Vec::new();
        for table in tables {
            splits.extend(self.split(table, &mut live)?);
        }
        let (loops, names) = self.loops(table, live)?;

        let position = |name: &str| find(&names, name).map(|id| id.index() - loops[0].id.index());
        let mut prefetches = Vec::new();
        for table in table.get(stage_schedule::PREFETCHES)? {
            prefetches.extend(self.prefetch(table, &loops, position)?);
        }
        let compute_with = self.compute_with(table, &loops, position)?;
        self.loops.nests.entry(place.func).or_default().push((place.stage, names));
        Ok(StageSchedule {
            splits,
            loops,
            prefetches,
            compute_with,
            touched: table.get(stage_schedule::TOUCHED)?,
            allow_races: table.get(stage_schedule::ALLOW_RACE_CONDITIONS)?,
            atomic: table.get(stage_schedule::ATOMIC)?,
            assume_associative: table.get(stage_schedule::OVERRIDE_ASSOCIATIVITY_TEST)?,
        })
    }

    fn split(&mut self, table: Table<'a>, live: &mut Live<'a>) -> Result<Option<Split>> {
        let (old, outer) = (table.get(split::OLD_VAR)?, table.get(split::OUTER)?);
        let inner = table.get(split::INNER)?;
        let (consumed, made): (&[&str], &[&str]) = match table.get(split::TYPE)? {
            SplitType::Split => (&[old], &[outer, inner]),
            SplitType::Rename => (&[old], &[outer]),
            SplitType::Fuse => (&[inner, outer], &[old]),
            // Halide 19's rfactor leaves this behind, having already done what it says.
            SplitType::Purify => return Ok(None),
        };
        let (mut inputs, mut outputs, mut is_reduction) = (Vec::new(), Vec::new(), false);
        for name in consumed {
            if let Some((var, descends)) = consume(live, name)? {
                inputs.push(var);
                is_reduction |= descends;
            }
        }
        for name in made {
            let var = (!inputs.is_empty()).then(|| self.local(name));
            define(live, name, var.map(|var| (var, is_reduction)))?;
            outputs.extend(var);
        }
        Ok(match (&*inputs, &*outputs) {
            (&[old], &[new]) => Some(Split::Rename { old, new }),
            (&[inner, outer], &[fused]) => Some(Split::Fuse { inner, outer, fused }),
            (&[old], &[outer, inner]) => {
                let factor = self.integer(table.get(split::FACTOR)?)?;
                Some(Split::Split { old, outer, inner, factor, tail: table.get(split::TAIL)? })
            }
            _ => None,
        })
    }

    /// The loops, and which each name stands for. One without a variable merges with the next outer.
    fn loops(&mut self, schedule: Table<'a>, mut live: Live<'a>) -> Result<(Vec<Loop>, Nest<'a>)> {
        let (mut loops, mut names) = (Vec::new(), Vec::new());
        let mut outermost_kind = LoopKind::Serial;
        for table in schedule.get(stage_schedule::DIMS)? {
            let (name, kind) = (table.get(dim::VAR)?, table.get(dim::FOR_TYPE)?);
            let id = LoopId::new(self.loops.count + loops.len());
            names.push((name, id));
            let Some((var, is_reduction)) = consume(&mut live, name)? else {
                if kind == LoopKind::GpuBlock {
                    outermost_kind = kind;
                }
                continue;
            };
            let role = match table.get(dim::DIM_TYPE)? {
                _ if !is_reduction => LoopRole::Pure,
                LoopRole::Reduction => LoopRole::Reduction,
                _ => LoopRole::IndependentReduction,
            };
            loops.push(Loop { id, var, kind, role, partition: table.get(dim::PARTITION_POLICY)? });
        }
        if let Some(name) = live.keys().min() {
            return invalid(format!("its schedule has no loop over {name}"));
        }
        loops.push(Loop {
            id: LoopId::new(self.loops.count + loops.len()),
            var: self.local(OUTERMOST),
            kind: outermost_kind,
            role: LoopRole::Pure,
            partition: Partition::Auto,
        });
        self.loops.count += loops.len();
        Ok((loops, names))
    }

    /// A prefetch is a hint, so one with nothing to fetch or no loop to be in is dropped.
    fn prefetch(
        &mut self,
        table: Table<'a>,
        loops: &[Loop],
        position: impl Fn(&str) -> Option<usize>,
    ) -> Result<Option<Prefetch>> {
        let source = match table.get(prefetch::PARAM_NAME)? {
            "" => self.graph.id(table.get(prefetch::NAME)?).map(Source::Func),
            parameter => self.input(parameter),
        };
        let (at_name, from_name) = (table.get(prefetch::AT)?, table.get(prefetch::FROM)?);
        let Some(at) = position(at_name) else { return Ok(None) };
        let Some(from) = position(from_name).filter(|&from| from >= at) else {
            return invalid(format!(
                "prefetch at {at_name} is from {from_name}, which is not that loop or one outside it"
            ));
        };
        let offset = self.integer(table.get(prefetch::OFFSET)?)?;
        Ok(source.map(|source| Prefetch {
            source,
            at: loops[at].var,
            from: loops[from].var,
            offset,
        }))
    }

    fn compute_with(
        &self,
        schedule: Table,
        loops: &[Loop],
        position: impl Fn(&str) -> Option<usize>,
    ) -> Result<Option<ComputeWith>> {
        let Some((fuse, level)) = fuse_level_of(schedule)? else { return Ok(None) };
        let (leader, var) = (level.get(loop_level::FUNC_NAME)?, level.get(loop_level::VAR_NAME)?);
        let stage = level.get(loop_level::STAGE_INDEX)?.try_into().unwrap_or(usize::MAX);
        // A leader comes before its followers, so its stages are there.
        let func = self.graph.id(leader).filter(|&func| stage < self.pipeline[func].stages.len());
        let Some(func) = func else {
            return invalid(format!("compute_with does not name a stage of {leader}"));
        };
        let Some(innermost) = position(var) else {
            return invalid(format!("compute_with names {var}, which is not one of its loops"));
        };
        let mut alignments = vec![Alignment::None; loops.len() - innermost];
        let names = fuse.get(fuse_level::ALIGN_NAMES)?;
        for (name, &code) in names.into_iter().zip(fuse.get(fuse_level::ALIGN_STRATEGIES)?) {
            let depth = position(name).map(|position| loops.len() - 1 - position);
            if let Some(alignment) = depth.and_then(|depth| alignments.get_mut(depth)) {
                *alignment = Alignment::from_code(code)?;
            }
        }
        Ok(Some(ComputeWith { func, stage, alignments }))
    }

    /// Where a Func is computed, stored and hoisted to. Each defaults to the one before.
    pub fn levels(&self, schedule: Table) -> Result<[Level; 3]> {
        let level = |directive, field, default: &Level| -> Result<Level> {
            Ok(self.level(directive, schedule.child(field)?)?.unwrap_or_else(|| default.clone()))
        };
        let compute = level("compute_at", func_schedule::COMPUTE_LEVEL, &Level::Inline)?;
        let store = level("store_at", func_schedule::STORE_LEVEL, &compute)?;
        let hoist = level("hoist_storage", func_schedule::HOIST_STORAGE_LEVEL, &store)?;
        Ok([compute, store, hoist])
    }

    fn level(&self, directive: &str, table: Table) -> Result<Option<Level>> {
        let (name, var) = (table.get(loop_level::FUNC_NAME)?, table.get(loop_level::VAR_NAME)?);
        match (name, var, self.graph.id(name)) {
            (_, UNSET_LEVEL, _) => {
                invalid(format!("{directive} has a LoopLevel that was never set"))
            }
            (_, "", _) => Ok(None),
            (_, ROOT, _) => Ok(Some(Level::Root)),
            (.., None) => {
                invalid(format!("{directive} names {name}, which the pipeline does not use"))
            }
            (.., Some(func)) => {
                let wanted = usize::try_from(table.get(loop_level::STAGE_INDEX)?).ok();
                let loops = (self.loops.nests[&func].iter())
                    .filter(|(stage, _)| wanted.is_none_or(|wanted| wanted == *stage))
                    .filter_map(|(_, names)| find(names, var))
                    .collect();
                Ok(Some(Level::At { func, var: var.to_owned(), loops }))
            }
        }
    }
}

/// The innermost loop whose name is `short`, or ends in it after a dot.
fn find(names: &[(&str, LoopId)], short: &str) -> Option<LoopId> {
    let matches =
        |name: &str| name.strip_suffix(short).is_some_and(|s| s.is_empty() || s.ends_with('.'));
    names.iter().find(|(name, _)| matches(name)).map(|&(_, id)| id)
}

fn define<'a>(live: &mut Live<'a>, name: &'a str, var: Option<(Var, bool)>) -> Result<()> {
    match live.insert(name, var) {
        None => Ok(()),
        Some(_) => invalid(format!("a stage has two variables called {name}")),
    }
}

fn consume(live: &mut Live, name: &str) -> Result<Option<(Var, bool)>> {
    match live.remove(name) {
        Some(var) => Ok(var),
        None => invalid(format!("its schedule uses {name} where the stage has no such variable")),
    }
}
