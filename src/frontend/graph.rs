//! Which Funcs the outputs need once wrappers are applied, and the order to realize them in.

use super::dialect::Dialect;
use super::expr::{Raw, operands_of};
use super::flat::Table;
use super::limits;
use super::schema::{self, CallType, ExprTag, ExternArgumentType, call, definition, func};
use super::schema::{extern_argument, func_schedule, loop_level, wrapper_ref};
use crate::ir::{FuncId, deeper};
use crate::{Error, Result};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

/// The Funcs of a file. Within this module they are numbered by their position in it.
pub struct Graph<'a> {
    entries: Vec<Entry<'a>>,
    by_name: FxHashMap<&'a str, usize>,
    /// The position of each [`FuncId`].
    order: Vec<usize>,
    pub outputs: Vec<FuncId>,
}

struct Entry<'a> {
    name: &'a str,
    table: Table<'a>,
    /// What each consumer calls instead. The consumer `""` stands for all the others.
    wrappers: FxHashMap<&'a str, usize>,
    /// When the search from the outputs first met this Func.
    found: Option<usize>,
    callees: Vec<usize>,
    /// What this Func names, and each wrapper that its calls go through.
    wrapped: FxHashSet<usize>,
    /// The Funcs that some stage of this one is computed with.
    leaders: Vec<usize>,
    followers: Vec<usize>,
    is_placing: bool,
    id: Option<FuncId>,
}

impl<'a> Graph<'a> {
    pub fn new(root: Table<'a>, dialect: Dialect) -> Result<Graph<'a>> {
        let tables = root.get(schema::pipeline::FUNCS)?;
        let count = limits::FUNCS.check(tables.len())?;
        let entries = tables.into_iter().map(|table| Entry::new(table, count, dialect));
        let entries: Vec<Entry> = entries.collect::<Result<_>>()?;
        let by_name: FxHashMap<_, _> = entries.iter().map(|entry| entry.name).zip(0..).collect();
        if by_name.len() != count {
            return Err(Error::Format("two Funcs have the same name".into()));
        }
        let mut graph = Graph { entries, by_name, order: Vec::new(), outputs: Vec::new() };

        let names = root.get(schema::pipeline::OUTPUT_NAMES)?;
        let outputs: Vec<usize> = names.iter().map(|n| graph.position(n)).collect::<Result<_>>()?;
        if outputs.is_empty() {
            return Err(Error::Format("it has no outputs".into()));
        }
        let needed = graph.search(&outputs)?;
        graph.check_wrappers_are_used()?;
        needed.iter().try_for_each(|&func| graph.link_leaders(func))?;
        outputs.iter().try_for_each(|&output| graph.place(output))?;
        graph.outputs = outputs.iter().filter_map(|&output| graph.entries[output].id).collect();
        Ok(graph)
    }

    /// The table of each [`FuncId`].
    pub fn tables(&self) -> Vec<Table<'a>> {
        self.order.iter().map(|&position| self.entries[position].table).collect()
    }

    /// The Func with this name, if the outputs need it.
    pub fn id(&self, name: &str) -> Option<FuncId> {
        self.entries[*self.by_name.get(name)?].id
    }

    /// The table of any Func of the file.
    pub fn table(&self, name: &str) -> Result<Table<'a>> {
        Ok(self.entries[self.position(name)?].table)
    }

    /// The Func at a `func_index`, if the outputs need it.
    pub fn at(&self, index: i32) -> Result<Option<FuncId>> {
        Ok(self.entries[checked_index(index, self.entries.len())?].id)
    }

    /// What `caller` reads where its definition names `callee`.
    pub fn callee(&self, caller: FuncId, callee: &str) -> Result<Option<FuncId>> {
        let chain = self.wrapper_chain(self.order[caller.index()], self.position(callee)?)?;
        Ok(chain.last().and_then(|&last| self.entries[last].id))
    }

    fn position(&self, name: &str) -> Result<usize> {
        let position = self.by_name.get(name).copied();
        position
            .ok_or_else(|| Error::Format(format!("it uses a Func {name} that it does not hold")))
    }

    /// `callee`, then its wrapper for `caller`, then that one's, and so on.
    fn wrapper_chain(&self, caller: usize, callee: usize) -> Result<Vec<usize>> {
        let wrapper_of = |&wrapped: &usize| {
            let wrappers = &self.entries[wrapped].wrappers;
            let global = || wrappers.get("").filter(|_| !wrappers.values().any(|&w| w == caller));
            let wrapper = wrappers.get(self.entries[caller].name).or_else(global);
            wrapper.copied().filter(|_| wrapped != caller)
        };
        let chain = std::iter::successors(Some(callee), wrapper_of).take(limits::NESTING.most + 1);
        let chain: Vec<usize> = chain.collect();
        limits::NESTING.check(chain.len())?;
        Ok(chain)
    }

    /// Finds the callees of all that the outputs need, depth first, and lists them.
    fn search(&mut self, outputs: &[usize]) -> Result<Vec<usize>> {
        let mut needed = Vec::new();
        let mut pending: Vec<usize> = outputs.iter().rev().copied().collect();
        while let Some(func) = pending.pop() {
            if self.entries[func].found.is_none() {
                self.entries[func].found = Some(needed.len());
                needed.push(func);
                self.find_callees(func)?;
                pending.extend(self.entries[func].callees.iter().rev());
            }
        }
        Ok(needed)
    }

    fn find_callees(&mut self, caller: usize) -> Result<()> {
        let table = self.entries[caller].table;
        let mut callees = IndexSet::<usize, FxBuildHasher>::default();
        for name in called_names(table)? {
            let chain = self.wrapper_chain(caller, self.position(name)?)?;
            callees.extend(chain.last().filter(|&&callee| callee != caller));
            self.entries[caller].wrapped.extend(chain);
        }
        for argument in table.get(func::EXTERN_ARGUMENTS)? {
            if argument.get(extern_argument::TYPE)? == ExternArgumentType::Func {
                let index = argument.get(extern_argument::FUNC_INDEX)?;
                callees.insert(checked_index(index, self.entries.len())?);
            }
        }
        self.entries[caller].callees = callees.into_iter().collect();
        Ok(())
    }

    fn check_wrappers_are_used(&self) -> Result<()> {
        for Entry { name, wrappers, .. } in &self.entries {
            for (consumer, wrapper) in wrappers {
                let entry = self.by_name.get(consumer).map(|&position| &self.entries[position]);
                if entry.is_some_and(|e| e.found.is_some() && !e.wrapped.contains(wrapper)) {
                    return Err(Error::Invalid(format!(
                        "Func {name}: it has a wrapper in {consumer}, which does not call it"
                    )));
                }
            }
        }
        Ok(())
    }

    fn link_leaders(&mut self, follower: usize) -> Result<()> {
        let Entry { name, table, .. } = self.entries[follower];
        for stage in stages_of(table)? {
            let Some((_, level)) = fuse_level_of(stage.child(definition::SCHEDULE)?)? else {
                continue;
            };
            let leader = level.get(loop_level::FUNC_NAME)?;
            let position = self.by_name.get(leader).filter(|&&p| self.entries[p].found.is_some());
            let Some(&position) = position else {
                return Err(Error::Invalid(format!(
                    "Func {name}: compute_with names {leader}, which the pipeline does not use"
                )));
            };
            self.entries[follower].leaders.push(position);
            self.entries[position].followers.push(follower);
        }
        Ok(())
    }

    /// Gives ids to all that `func` needs, and then to it and the Funcs it is computed with.
    fn place(&mut self, func: usize) -> Result<()> {
        let Entry { name, id, is_placing, .. } = self.entries[func];
        if id.is_some() {
            return Ok(());
        }
        let mut group = self.group_of(func);
        if is_placing {
            let reason = match group.len() {
                1 => "it depends on itself through other Funcs",
                _ => "compute_with joins it to a Func that needs it, or that it needs",
            };
            return Err(Error::Invalid(format!("Func {name}: {reason}")));
        }
        group.iter().for_each(|&member| self.entries[member].is_placing = true);
        let mut callees: Vec<usize> =
            group.iter().flat_map(|&member| &self.entries[member].callees).copied().collect();
        callees.sort_by_key(|&callee| self.entries[callee].rank());
        deeper(|| callees.into_iter().try_for_each(|callee| self.place(callee)))?;

        group.sort_by_key(|&member| self.entries[member].rank());
        group.into_iter().try_for_each(|member| self.place_after_leaders(member))
    }

    fn place_after_leaders(&mut self, func: usize) -> Result<()> {
        let entry = &mut self.entries[func];
        if entry.id.is_some() {
            return Ok(());
        }
        if !std::mem::take(&mut entry.is_placing) {
            let name = entry.name;
            return Err(Error::Invalid(format!("Func {name}: compute_with leads back to it")));
        }
        let leaders = entry.leaders.clone();
        deeper(|| leaders.into_iter().try_for_each(|leader| self.place_after_leaders(leader)))?;
        self.entries[func].id = Some(FuncId::new(self.order.len()));
        self.order.push(func);
        Ok(())
    }

    /// `func` and all that `compute_with` joins it to.
    fn group_of(&self, func: usize) -> Vec<usize> {
        let mut group = IndexSet::<usize, FxBuildHasher>::from_iter([func]);
        let mut next = 0;
        while let Some(&member) = group.get_index(next) {
            let Entry { leaders, followers, .. } = &self.entries[member];
            group.extend(leaders.iter().chain(followers));
            next += 1;
        }
        group.into_iter().collect()
    }
}

impl<'a> Entry<'a> {
    fn new(table: Table<'a>, count: usize, dialect: Dialect) -> Result<Entry<'a>> {
        let mut wrappers = FxHashMap::default();
        let global = if dialect.0 >= 22 { table.get(func::GLOBAL_WRAPPER)? } else { None };
        for wrapper in table.child(func::SCHEDULE)?.get(func_schedule::WRAPPERS)? {
            let index = checked_index(wrapper.get(wrapper_ref::FUNC_INDEX)?, count)?;
            wrappers.insert(wrapper.get(wrapper_ref::FUNC_NAME)?, index);
        }
        if let Some(wrapper) = global {
            wrappers.insert("", checked_index(wrapper.get(wrapper_ref::FUNC_INDEX)?, count)?);
        }
        Ok(Entry {
            name: table.get(func::NAME)?,
            table,
            wrappers,
            found: None,
            callees: Vec::new(),
            wrapped: FxHashSet::default(),
            leaders: Vec::new(),
            followers: Vec::new(),
            is_placing: false,
            id: None,
        })
    }

    /// Independent Funcs are realized in this order, as in Halide, where prints and traces show it:
    /// by name less the suffix that makes it unique, and then as they were met.
    fn rank(&self) -> (&'a str, Option<usize>) {
        let stem = self.name.split_once('$').map_or(self.name, |parts| parts.0);
        (stem.trim_end_matches(|c: char| c.is_ascii_digit()), self.found)
    }
}

/// The pure definition, then each update.
pub fn stages_of(func: Table) -> Result<Vec<Table>> {
    Ok([vec![func.child(func::INIT_DEF)?], func.get(func::UPDATES)?].concat())
}

/// A stage's `FuseLoopLevel` and the level in it, if it is computed with another.
pub fn fuse_level_of(schedule: Table) -> Result<Option<(Table, Table)>> {
    let Some(fuse) = schedule.get(schema::stage_schedule::FUSE_LEVEL)? else { return Ok(None) };
    let level = fuse.child(schema::fuse_level::LEVEL)?;
    Ok((!level.get(loop_level::FUNC_NAME)?.is_empty()).then_some((fuse, level)))
}

/// The Funcs that the definitions of `func` call, in the order of evaluation.
fn called_names(func: Table<'_>) -> Result<IndexSet<&str, FxBuildHasher>> {
    let mut pending: Vec<Raw> = Vec::new();
    let mut definitions = stages_of(func)?;
    definitions.reverse();
    while let Some(stage) = definitions.pop() {
        pending.push(stage.get(definition::PREDICATE)?);
        pending.extend(stage.get(definition::VALUES)?);
        pending.extend(stage.get(definition::ARGS)?);
        for special in stage.get(definition::SPECIALIZATIONS)?.into_iter().rev() {
            if special.get(schema::specialization::FAILURE_MESSAGE)?.is_empty() {
                definitions.push(special.child(schema::specialization::DEFINITION)?);
            }
        }
    }
    pending.push(func.get(func::EXTERN_PROXY_EXPR)?);

    // Parents first and from the right is the order of evaluation, reversed.
    let mut names = Vec::new();
    while let Some(next) = pending.pop() {
        let Some((tag, node)) = next else { continue };
        if tag == ExprTag::Call && node.get(call::CALL_TYPE)? == CallType::Halide {
            names.push(node.get(call::NAME)?);
        }
        pending.extend(operands_of(tag, node)?);
    }
    Ok(names.into_iter().rev().collect())
}

fn checked_index(index: i32, count: usize) -> Result<usize> {
    let position = usize::try_from(index).ok().filter(|&position| position < count);
    position.ok_or_else(|| Error::Format(format!("it uses Func number {index} of {count}")))
}
