//! Adds the Funcs that a good schedule needs and the algorithm lacks.
//!
//! - A long reduction onto few points is factored: strips are reduced in parallel, then combined.
//! - The data-dependent index of a histogram becomes a Func, so that it can be computed in vectors.
//! - A Func with updates gets a copy after it, in whose tiles all its stages run together.

use super::blocks::is_accumulating;
use super::form::Forms;
use super::freedom::Pin;
use super::model::Stage;
use super::plan::{Lessons, Plan, Site};
use crate::ir::*;
use rustc_hash::FxHashSet;

/// The number of strips is fixed, so that float sums do not depend on the machine.
const STRIPS: f64 = 32.0;
/// A Func or a reduction with fewer points than this is left alone.
const FEWEST_POINTS: f64 = 50_000.0;

/// A pipeline that is gaining Funcs.
struct Editor {
    pipeline: Pipeline,
    /// For each Func, the original one that it must come just before, or itself.
    anchors: Vec<FuncId>,
    names: FxHashSet<String>,
}

/// The plan's pipeline with the additions that would help it, and what the next plan should know.
pub fn improve(plan: &Plan) -> (Pipeline, Lessons) {
    let (model, mut lessons) = (plan.model, Lessons::default());
    let mut forms = Forms::new(model.pipeline, model.parameters);
    let mut editor = Editor {
        pipeline: model.pipeline.clone(),
        anchors: model.pipeline.func_ids().collect(),
        names: (model.pipeline.funcs.iter().map(|func| func.name.clone()))
            .chain(model.pipeline.arguments.iter().map(|argument| argument.name.clone()))
            .collect(),
    };
    for id in model.pipeline.func_ids().filter(|&id| plan.has_free_loops(id)) {
        let (func, node) = (&model.pipeline[id], &model[id]);
        if plan[id].site == Site::Root {
            lessons.unfused.insert(func.name.clone());
        }
        let mut is_factored = false;
        for (index, stage) in node.stages.iter().enumerate() {
            if !stage.may_regroup || stage.points() < FEWEST_POINTS || node.freedom.is_partial {
                continue;
            }
            if stage.scatters && !model.machine.is_gpu {
                lessons.stored.extend(editor.extract_indices(id, index, &mut forms));
            }
            if let Some(rows) =
                strip_length(stage, model.points(id)).filter(|_| plan[id].site == Site::Root)
            {
                editor.factor(id, index, rows);
                is_factored = true;
            }
        }
        if is_factored || !deserves_wrapper(plan, id) {
            continue;
        }
        let is_scan = plan[id].site == Site::Root && !node.stages[1..].iter().all(is_accumulating);
        let leader = match &plan[id].uses[..] {
            [only] if is_scan && plan[only.by.func].stages.len() == 1 => only.by.func,
            _ => id,
        };
        if leader == id {
            editor.wrap(id);
        }
        let name = &model.pipeline[leader].name;
        lessons.stored.insert(name.clone());
        lessons.leaders.extend(is_scan.then(|| name.clone()));
    }
    (editor.finish(), lessons)
}

/// How much of the outermost reduction variable a strip takes, if the stage has no other parallelism.
fn strip_length(stage: &Stage, stored: f64) -> Option<f64> {
    let free = stage.axes.iter().filter(|axis| axis.dim.is_some() && !axis.is_channel());
    let tasks: f64 = free.map(|axis| axis.span.extent()).product();
    let outermost = stage.axes.last().filter(|axis| axis.dim.is_none())?.span.extent();
    let pays = tasks <= STRIPS && outermost >= STRIPS && 8.0 * STRIPS * stored <= stage.points();
    pays.then(|| (outermost / STRIPS).log2().ceil().exp2())
}

fn deserves_wrapper(plan: &Plan, id: FuncId) -> bool {
    let (node, func) = (&plan.model[id], &plan.model.pipeline[id]);
    let is_pure =
        |d: usize| node.stages.iter().all(|s| s.axis_of(d).is_some_and(|axis| axis.is_pure));
    let is_long = |d: usize| node.region.as_ref().is_some_and(|region| region[d].extent() >= 16.0);
    let dims = || 0..func.vars.len();
    let has_tiles = dims().any(|d| is_pure(d) && is_long(d));
    let pays = match plan[id].site {
        Site::Root => has_tiles,
        Site::Row { .. } | Site::Tile(_) => has_tiles && dims().all(is_pure),
        Site::Inline | Site::Block(_) => false,
    };
    let work: f64 = node.stages.iter().map(Stage::points).sum();
    // An output that is only partly defined keeps the rest of what the caller had in it.
    let is_movable =
        node.freedom.pin == Pin::Free || (func.is_output() && !node.freedom.is_partial);
    pays && is_movable
        && func.stages.len() > 1
        && work >= FEWEST_POINTS
        && !plan.model.machine.is_gpu
}

impl Editor {
    /// `f[g(r)] += 1` becomes `index[r] = g(r)` and `f[index(r)] += 1`. Gives the new Funcs' names.
    fn extract_indices(&mut self, id: FuncId, stage: usize, forms: &mut Forms) -> Vec<String> {
        let mut names = Vec::new();
        let mut update = self.pipeline[id].stages[stage].clone();
        for coordinate in update.coordinates.clone() {
            let exprs = &mut self.pipeline.exprs;
            // A narrow type says how far the index can reach.
            let narrow =
                exprs.as_prim(coordinate, Prim::Cast).filter(|&[from]| exprs.ty(from).is_integer());
            let [value] = narrow.unwrap_or([coordinate]);
            // Reduction variables come first, so that the Func is dense along the innermost loop.
            let mut vars = exprs.locals(value).to_vec();
            vars.sort_by_key(|&var| update.reductions.iter().position(|r| r.var == var).ok_or(var));
            if !exprs.reads_memory(value)
                || vars.is_empty()
                || exprs.as_bool(update.predicate) != Some(true)
                || forms.is_positional(value)
            {
                continue;
            }
            let at: Vec<Expr> = vars.iter().map(|&var| exprs.var(var)).collect();
            let index = self.add(id, "index", &vars, &[value]);
            names.push(self.pipeline[index].name.clone());
            let exprs = &mut self.pipeline.exprs;
            let read = exprs.make(Op::Read(Source::Func(index), 0), exprs.ty(value), &at);
            let mut done = ExprMap::from_iter([(value, read)]);
            update = map_definition(&update, |e| exprs.rewrite(e, &mut done, &mut |_, e| e));
        }
        self.pipeline.funcs[id.index()].stages[stage] = update;
        names
    }

    /// `f[c] += v(r)` becomes `strips[c, u] += v(u * length + r)` and `f[x] += strips[x, u]`.
    fn factor(&mut self, id: FuncId, stage: usize, length: f64) {
        let Func { vars, types, .. } = self.pipeline[id].clone();
        let update = self.pipeline[id].stages[stage].clone();
        let exprs = &mut self.pipeline.exprs;
        let sums: Vec<Accumulation> =
            Recurrence::of(exprs, id, &update).accumulations.into_iter().flatten().collect();
        let identity =
            |(sum, &ty): (&Accumulation, _)| Accumulation::identity(exprs, sum.operator, ty);
        let identities: Vec<Expr> = sums.iter().zip(&types).map(identity).collect();
        let strip = exprs.local("strip", Type::I32);
        let strips = self.add(id, "strips", &[&vars[..], &[strip]].concat(), &identities);
        let own_vars = self.pipeline[strips].vars.clone();

        let exprs = &mut self.pipeline.exprs;
        let [zero, one, length] = [0, 1, length as i32].map(|value| exprs.int(Type::I32, value));
        let mut reductions = update.reductions.clone();
        let whole = reductions.pop().expect("a strip is part of a reduction variable");
        let within = ReductionVar { var: whole.var, min: zero, extent: length };
        let (number, step) = (exprs.var(own_vars[vars.len()]), exprs.var(within.var));
        let start = exprs.mul(number, length);
        let (offset, last) = (exprs.add(start, step), exprs.sub(whole.extent, one));
        // The clamp changes no iteration that runs, and tells bounds inference where the last ends.
        let (is_inside, clamped) = (exprs.le(offset, last), exprs.min(offset, last));
        let position = exprs.add(whole.min, clamped);
        let renamed: Vec<_> =
            vars.iter().zip(&own_vars).map(|(&old, &new)| (old, exprs.var(new))).collect();
        let mut moved = Substitution::new(renamed.into_iter().chain([(whole.var, position)]));
        let values = sums.iter().map(|sum| sum.operand).collect();
        let mut partial =
            map_definition(&Definition { values, ..update.clone() }, |e| moved.apply(exprs, e));
        partial.coordinates.push(number);
        partial.predicate = exprs.and(partial.predicate, is_inside);
        partial.reductions = reductions.into_iter().chain([within]).collect();
        accumulate(exprs, strips, &sums, &mut partial);

        let last_strip = exprs.div(last, length);
        let each = ReductionVar { var: strip, min: zero, extent: exprs.add(last_strip, one) };
        let coordinates: Vec<Expr> = vars.iter().map(|&var| exprs.var(var)).collect();
        let at = [&coordinates[..], &[exprs.var(strip)]].concat();
        let values = read_all(exprs, strips, &types, &at);
        let predicate = exprs.bool(true);
        let mut merge =
            Definition { coordinates, values, reductions: vec![each], predicate, ..update };
        accumulate(exprs, id, &sums, &mut merge);
        self.pipeline.funcs[strips.index()].stages.push(partial);
        self.pipeline.funcs[id.index()].stages[stage] = merge;
    }

    /// Moves a Func's stages to a new one, and leaves a copy of that.
    fn wrap(&mut self, id: FuncId) {
        let Func { vars, types, stages, .. } = self.pipeline[id].clone();
        let inner = self.add(id, "stages", &vars, &stages[0].values);
        let (own_vars, exprs) = (self.pipeline[inner].vars.clone(), &mut self.pipeline.exprs);
        let mut done: ExprMap<Expr> =
            vars.iter().zip(own_vars).map(|(&old, new)| (exprs.var(old), exprs.var(new))).collect();
        let mut redirect =
            |exprs: &mut Exprs, e| renumber(exprs, e, |f| if f == id { inner } else { f });
        let moved = |stage| map_definition(stage, |e| exprs.rewrite(e, &mut done, &mut redirect));
        self.pipeline.funcs[inner.index()].stages = stages.iter().map(moved).collect();
        let values = read_all(exprs, inner, &types, &stages[0].coordinates);
        self.pipeline.funcs[id.index()].stages = vec![Definition { values, ..stages[0].clone() }];
    }

    /// Adds `name(vars) = values` before a Func. It gets variables of its own.
    fn add(&mut self, before: FuncId, role: &str, vars: &[Var], values: &[Expr]) -> FuncId {
        let mut name = format!("{}_{role}", self.pipeline[before].name);
        while !self.names.insert(name.clone()) {
            name.push('_');
        }
        let exprs = &mut self.pipeline.exprs;
        let own: Vec<Var> =
            vars.iter().map(|&v| exprs.local(exprs.name(v).to_owned(), Type::I32)).collect();
        let coordinates: Vec<Expr> = own.iter().map(|&var| exprs.var(var)).collect();
        let mut renamed = Substitution::new(vars.iter().copied().zip(coordinates.iter().copied()));
        let definition = Definition {
            coordinates,
            values: values.iter().map(|&value| renamed.apply(exprs, value)).collect(),
            reductions: Vec::new(),
            predicate: exprs.bool(true),
            schedule: StageSchedule::default(),
            specializations: Vec::new(),
        };
        self.pipeline.funcs.push(Func {
            name,
            vars: own,
            types: values.iter().map(|&value| exprs.ty(value)).collect(),
            stages: vec![definition],
            external: None,
            schedule: FuncSchedule::default(),
            buffers: Vec::new(),
            tracing: Tracing::default(),
            debug_file: None,
        });
        self.anchors.push(before);
        FuncId::new(self.anchors.len() - 1)
    }

    /// Puts producers before their consumers again.
    fn finish(self) -> Pipeline {
        let Editor { mut pipeline, anchors, .. } = self;
        let mut order: Vec<FuncId> = pipeline.func_ids().collect();
        order.sort_by_key(|&id| (anchors[id.index()], anchors[id.index()] == id));
        if order.is_sorted() {
            return pipeline;
        }
        let mut new_ids = order.clone();
        order.iter().enumerate().for_each(|(index, old)| new_ids[old.index()] = FuncId::new(index));
        let new_id = |old: FuncId| new_ids[old.index()];

        let Pipeline { exprs, funcs, outputs, requirements, arguments, .. } = &mut pipeline;
        let mut done = ExprMap::default();
        let mut fix =
            |e: &mut Expr| *e = exprs.rewrite(*e, &mut done, &mut |x, e| renumber(x, e, new_id));
        *funcs = order.iter().map(|old| funcs[old.index()].clone()).collect();
        for func in funcs {
            for stage in &mut func.stages {
                stage.coordinates.iter_mut().chain(&mut stage.values).for_each(&mut fix);
                fix(&mut stage.predicate);
                stage
                    .reductions
                    .iter_mut()
                    .flat_map(|r| [&mut r.min, &mut r.extent])
                    .for_each(&mut fix);
            }
            let bounds = func.schedule.bounds.iter_mut().chain(&mut func.schedule.estimates);
            bounds
                .flat_map(|bound| [&mut bound.min, &mut bound.extent])
                .flatten()
                .for_each(&mut fix);
            let Some(external) = &mut func.external else { continue };
            external.proxy.iter_mut().for_each(&mut fix);
            for argument in &mut external.arguments {
                match argument {
                    ExternArgument::Value(value) => fix(value),
                    ExternArgument::Buffer(Source::Func(func)) => *func = new_id(*func),
                    ExternArgument::Buffer(_) => {}
                }
            }
        }
        for Requirement { condition, message } in requirements {
            message.iter_mut().chain([condition]).for_each(&mut fix);
        }
        for argument in arguments {
            let ArgumentKind::Buffer(buffer) = &mut argument.kind else { continue };
            let constraints = buffer.constraints.iter_mut();
            constraints
                .flat_map(|d| [&mut d.min, &mut d.extent, &mut d.stride])
                .flatten()
                .for_each(&mut fix);
        }
        outputs.iter_mut().for_each(|output| *output = new_id(*output));
        pipeline
    }
}

/// Makes a definition combine its values with what the Func already holds.
fn accumulate(exprs: &mut Exprs, func: FuncId, sums: &[Accumulation], definition: &mut Definition) {
    for (index, (value, sum)) in definition.values.iter_mut().zip(sums).enumerate() {
        let old = exprs.make(
            Op::Read(Source::Func(func), index),
            exprs.ty(*value),
            &definition.coordinates,
        );
        *value = exprs.prim(sum.operator, &[old, *value]);
    }
}

fn read_all(exprs: &mut Exprs, func: FuncId, types: &[Type], at: &[Expr]) -> Vec<Expr> {
    let read = |(index, &ty)| exprs.make(Op::Read(Source::Func(func), index), ty, at);
    types.iter().enumerate().map(read).collect()
}

fn map_definition(definition: &Definition, mut f: impl FnMut(Expr) -> Expr) -> Definition {
    let mut mapped = definition.clone();
    let all =
        mapped.coordinates.iter_mut().chain(&mut mapped.values).chain([&mut mapped.predicate]);
    all.for_each(|e| *e = f(*e));
    mapped
}

/// One node, with the Func that it names replaced.
fn renumber(exprs: &mut Exprs, e: Expr, new_id: impl Fn(FuncId) -> FuncId) -> Expr {
    let op = match exprs[e].op {
        Op::Read(Source::Func(func), index) => Op::Read(Source::Func(new_id(func)), index),
        Op::Descriptor(Source::Func(func), index) => {
            Op::Descriptor(Source::Func(new_id(func)), index)
        }
        _ => return e,
    };
    let Node { ty, operands, .. } = exprs[e].clone();
    exprs.make(op, ty, &operands)
}
