//! Decodes Funcs: their definitions, and the part of the schedule that their stages share.

use super::expr::Scope;
use super::flat::Table;
use super::graph::stages_of;
use super::schema::{self, ExprTag, ExternArgumentType, bound, definition, extern_argument, func};
use super::schema::{func_schedule, reduction_variable, specialization, storage_dim, variable};
use super::typing::read_type;
use super::{Decoder, invalid, limits, loops, names, within};
use crate::ir::*;
use crate::{Error, Result};
use rustc_hash::FxHashMap;

/// Where in a Func a definition is.
#[derive(Clone, Copy)]
pub struct Place<'p, 'a> {
    pub func: FuncId,
    pub stage: usize,
    /// The names of the Func's variables.
    vars: &'p [&'a str],
    /// How many specializations enclose the definition.
    nesting: usize,
}

impl<'a> Decoder<'a> {
    /// Adds a Func with what is needed to read it, and no stages yet.
    pub fn declare_func(&mut self, table: Table<'a>) -> Result<()> {
        let name = table.get(func::NAME)?;
        let func = self.signature(name, table).map_err(|error| within("Func", name, error))?;
        self.pipeline.funcs.push(func);
        Ok(())
    }

    fn signature(&mut self, name: &str, table: Table<'a>) -> Result<Func> {
        let (vars, types) = (table.get(func::ARGS)?, table.get(func::OUTPUT_TYPES)?);
        limits::RANK.check(vars.len())?;
        if limits::TUPLE.check(types.len())? == 0 {
            return invalid("it has no definition");
        }
        let debug_file = table.get(func::DEBUG_FILE)?;
        Ok(Func {
            name: name.to_owned(),
            vars: vars.iter().map(|name| self.local(name)).collect(),
            types: types.into_iter().map(read_type).collect::<Result<_>>()?,
            stages: Vec::new(),
            external: None,
            schedule: FuncSchedule::default(),
            buffers: Vec::new(),
            tracing: Tracing {
                loads: table.get(func::TRACE_LOADS)?,
                stores: table.get(func::TRACE_STORES)?,
                realizations: table.get(func::TRACE_REALIZATIONS)?,
                tags: table.get(func::TRACE_TAGS)?,
            },
            debug_file: (!debug_file.is_empty()).then(|| debug_file.to_owned()),
        })
    }

    pub fn define_func(&mut self, func: FuncId, table: Table<'a>) -> Result<()> {
        let (vars, stages) = (table.get(func::ARGS)?, stages_of(table)?);
        let pure_stage = Place { func, stage: 0, vars: &vars, nesting: 0 };
        if !table.get(func::EXTERN_FUNCTION_NAME)?.is_empty() {
            if stages.len() > 1 {
                return invalid("it is extern, so it cannot have updates");
            }
            self.pipeline.funcs[func.index()].external =
                Some(self.extern_stage(pure_stage, table)?);
        }
        for (stage, table) in stages.into_iter().enumerate() {
            let definition = self.definition(Place { stage, ..pure_stage }, table)?;
            self.pipeline.funcs[func.index()].stages.push(definition);
        }
        Ok(())
    }

    fn definition(&mut self, place: Place<'_, 'a>, table: Table<'a>) -> Result<Definition> {
        let schedule = table.child(definition::SCHEDULE)?;
        let (mut named, mut reductions) = (Vec::new(), Vec::new());
        for table in schedule.get(schema::stage_schedule::RVARS)? {
            let name = table.get(reduction_variable::VAR)?;
            let min = self.integer(table.get(reduction_variable::MIN)?)?;
            let extent = self.integer(table.get(reduction_variable::EXTENT)?)?;
            let var = self.local(name);
            named.push(loops::Variable { name, var, is_reduction: true });
            reductions.push(ReductionVar { var, min, extent });
            limits::RANK.check(reductions.len())?;
        }

        // A pure variable may have the name of a reduction variable, which then hides it.
        let raw_coordinates = table.get(definition::ARGS)?;
        let mut pure = Vec::new();
        for (d, (&name, &raw)) in place.vars.iter().zip(&raw_coordinates).enumerate() {
            let is_pure = match raw {
                Some((ExprTag::Variable, node)) => {
                    node.get(variable::NAME)? == name
                        && node.get(variable::PARAM_NAME)?.is_empty()
                        && named[..reductions.len()].iter().all(|rvar| rvar.name != name)
                }
                _ => false,
            };
            let var = self.pipeline[place.func].vars[d];
            named.extend(is_pure.then_some(loops::Variable { name, var, is_reduction: false }));
            pure.push(is_pure.then(|| self.pipeline.exprs.var(var)));
        }
        if place.stage == 0 && (pure.contains(&None) || !reductions.is_empty()) {
            return invalid("its pure definition must be at exactly its variables");
        }

        let variables = named.iter().map(|v| (v.name, self.pipeline.exprs.var(v.var))).collect();
        let pure = (place.stage > 0).then_some(pure);
        let scope = Scope { func: Some(place.func), pure, variables, copies: None };
        let assignment = self.in_scope(scope, |decoder| decoder.assignment(place, table))?;
        Ok(Definition {
            reductions,
            schedule: self.stage_schedule(place, schedule, &named)?,
            specializations: self.specializations(place, table)?,
            ..assignment
        })
    }

    /// A definition with only its coordinates, values and predicate.
    fn assignment(&mut self, place: Place, table: Table<'a>) -> Result<Definition> {
        let coordinates = self.exprs(table.get(definition::ARGS)?)?.into_vec();
        self.check_coordinates("it", &coordinates, place.vars.len())?;
        let mut values = Vec::new();
        if self.pipeline[place.func].external.is_none() {
            values = self.exprs(table.get(definition::VALUES)?)?.into_vec();
            let types = values.iter().map(|&value| self.pipeline.exprs.ty(value));
            if !types.eq(self.pipeline[place.func].types.iter().copied()) {
                return invalid(format!("the values of stage {} have other types", place.stage));
            }
        }
        let always = self.pipeline.exprs.bool(true);
        let predicate = self.optional(table.get(definition::PREDICATE)?)?.unwrap_or(always);
        if place.stage == 0 && predicate != always {
            return invalid("its pure definition cannot have a predicate");
        }
        Ok(Definition {
            coordinates,
            values,
            predicate: self.expect("a predicate", predicate, Type::BOOL)?,
            reductions: Vec::new(),
            schedule: StageSchedule::default(),
            specializations: Vec::new(),
        })
    }

    /// One whose condition reads what the run computes is never taken, which changes no result.
    fn specializations(
        &mut self,
        place: Place<'_, 'a>,
        definition: Table<'a>,
    ) -> Result<Vec<Specialization>> {
        let (mut all, mut skips_any) = (Vec::new(), false);
        for table in definition.get(definition::SPECIALIZATIONS)? {
            self.progress.reads_unknown = Some(false);
            let mut condition = self.condition(table.get(specialization::CONDITION)?)?;
            if self.progress.reads_unknown.take() == Some(true) {
                (condition, skips_any) = (self.pipeline.exprs.bool(false), true);
            }
            let outcome = self.outcome(place, table)?;
            let never_fails = |definition: &Definition| {
                let mut inner =
                    definition.variants().into_iter().flat_map(|variant| &variant.specializations);
                inner.all(|specialization| specialization.outcome.is_ok())
            };
            if skips_any && !outcome.as_ref().is_ok_and(never_fails) {
                return invalid(
                    "specialize_fail follows a condition that reads an updated or extern Func",
                );
            }
            all.push(Specialization { condition, outcome });
        }
        Ok(all)
    }

    /// The definition of a specialization, or its message of failure.
    fn outcome(
        &mut self,
        place: Place<'_, 'a>,
        table: Table<'a>,
    ) -> Result<Result<Definition, String>> {
        Ok(match table.get(specialization::FAILURE_MESSAGE)? {
            "" => {
                let place = Place { nesting: limits::NESTING.check(place.nesting + 1)?, ..place };
                Ok(deeper(|| self.definition(place, table.child(specialization::DEFINITION)?))?)
            }
            message => Err(message.to_owned()),
        })
    }

    fn extern_stage(&mut self, place: Place<'_, 'a>, table: Table<'a>) -> Result<ExternStage> {
        let arguments = table.get(func::EXTERN_ARGUMENTS)?.into_iter();
        let arguments =
            arguments.map(|table| self.extern_argument(table)).collect::<Result<_>>()?;
        let vars = self.pipeline[place.func].vars.clone();
        let vars = vars.into_iter().map(|var| self.pipeline.exprs.var(var));
        let variables = place.vars.iter().copied().zip(vars).collect();
        let scope = Scope { func: Some(place.func), variables, ..Scope::default() };
        let proxy = table.get(func::EXTERN_PROXY_EXPR)?;
        let proxy = self.in_scope(scope, |decoder| decoder.optional(proxy))?;
        Ok(ExternStage { name: table.get(func::EXTERN_FUNCTION_NAME)?.into(), arguments, proxy })
    }

    fn extern_argument(&mut self, table: Table<'a>) -> Result<ExternArgument> {
        let source = match table.get(extern_argument::TYPE)? {
            ExternArgumentType::Expr => {
                return self.expr(table.get(extern_argument::EXPR)?).map(ExternArgument::Value);
            }
            ExternArgumentType::Func => {
                self.graph.at(table.get(extern_argument::FUNC_INDEX)?)?.map(Source::Func)
            }
            ExternArgumentType::Buffer => self.embedded(table.get(extern_argument::BUFFER_NAME)?),
            ExternArgumentType::ImageParam => {
                self.input(table.get(extern_argument::IMAGE_PARAM_NAME)?)
            }
            ExternArgumentType::Undefined => None,
        };
        let missing = || Error::Invalid("an argument of its extern function is undefined".into());
        source.map(ExternArgument::Buffer).ok_or_else(missing)
    }

    /// Decodes a Func's schedule, once every Func has its loops.
    pub fn schedule_func(&mut self, func: FuncId, table: Table<'a>) -> Result<()> {
        let dims: FxHashMap<&str, usize> = table.get(func::ARGS)?.into_iter().zip(0..).collect();
        let table = table.child(func::SCHEDULE)?;
        let [compute, store, hoist] = match self.pipeline[func].is_output() {
            true => [Level::Root, Level::Root, Level::Root],
            false => self.levels(table)?,
        };
        let mut bounds = |field| -> Result<Vec<Bound>> {
            let tables: Vec<Table> = table.get(field)?;
            tables.into_iter().map(|table| self.bound(table, &dims)).collect()
        };
        let (bounds, estimates) =
            (bounds(func_schedule::BOUNDS)?, bounds(func_schedule::ESTIMATES)?);
        // Halide 17 gained ring buffers without a new version number. The last union is always written.
        let (ring_buffer, eviction_key) =
            if self.dialect.0 > 17 || table.has(func_schedule::EVICTION_KEY)? {
                (table.get(func_schedule::RING_BUFFER)?, table.get(func_schedule::EVICTION_KEY)?)
            } else {
                (None, table.get(func_schedule::EVICTION_KEY_17)?)
            };
        self.pipeline.funcs[func.index()].schedule = FuncSchedule {
            compute,
            store,
            hoist,
            storage: self.storage(table, &dims)?,
            bounds,
            estimates,
            memory: table.get(func_schedule::MEMORY_TYPE)?,
            memoized: table.get(func_schedule::MEMOIZED)?,
            eviction_key: self.optional(eviction_key)?,
            asynchronous: table.get(func_schedule::ASYNC)?,
            ring_buffer: self.optional_integer(ring_buffer)?,
        };
        self.bypass_inlined_wrappers(func);
        let checks = table.get(func_schedule::TYPE_CHANGE_CHECKS)?;
        checks.into_iter().try_for_each(|check| self.type_change_check(check))
    }

    /// `change_type` narrows a reduction on the condition that the arguments keep it from overflowing.
    fn type_change_check(&mut self, table: Table<'a>) -> Result<()> {
        if let raw @ Some(_) = table.get(schema::type_change_check::CONDITION)? {
            let condition = self.condition(raw)?;
            let text = table.get(schema::type_change_check::MESSAGE)?;
            let [open, close] = names::REQUIREMENT_WORDING;
            let [open, close, text] =
                [open, close, &text].map(|text| self.pipeline.exprs.text(text));
            let message = vec![open, condition, close, text];
            self.pipeline.requirements.push(Requirement { condition, message });
        }
        Ok(())
    }

    /// An extern stage needs its inputs in memory. For an inlined Func that only repeats another
    /// buffer, as an `ImageParam`'s does, it gets that buffer.
    fn bypass_inlined_wrappers(&mut self, func: FuncId) {
        let mut external = self.pipeline.funcs[func.index()].external.take();
        for argument in external.iter_mut().flat_map(|stage| &mut stage.arguments) {
            while let ExternArgument::Buffer(Source::Func(input)) = *argument
                && let Some(source) = wrapped_by(&self.pipeline, &self.pipeline[input])
            {
                *argument = ExternArgument::Buffer(source);
            }
        }
        self.pipeline.funcs[func.index()].external = external;
    }

    fn storage(&mut self, schedule: Table<'a>, dims: &Dims) -> Result<Vec<StorageDim>> {
        let mut storage = Vec::new();
        for table in schedule.get(func_schedule::STORAGE_DIMS)? {
            storage.push(StorageDim {
                dim: dim_named(table.get(storage_dim::VAR)?, dims)?,
                alignment: self.optional_integer(table.get(storage_dim::ALIGNMENT)?)?,
                bound: self.optional_integer(table.get(storage_dim::BOUND)?)?,
                fold: self.optional_integer(table.get(storage_dim::FOLD_FACTOR)?)?,
                fold_forward: table.get(storage_dim::FOLD_FORWARD)?,
            });
        }
        let mut order: Vec<usize> = storage.iter().map(|stored| stored.dim).collect();
        order.sort_unstable();
        if !order.into_iter().eq(0..dims.len()) {
            return invalid("its storage order must list each dimension once");
        }
        Ok(storage)
    }

    fn bound(&mut self, table: Table<'a>, dims: &Dims) -> Result<Bound> {
        Ok(Bound {
            dim: dim_named(table.get(bound::VAR)?, dims)?,
            min: self.optional_integer(table.get(bound::MIN)?)?,
            extent: self.optional_integer(table.get(bound::EXTENT)?)?,
            modulus: self.optional_integer(table.get(bound::MODULUS)?)?,
            remainder: self.optional_integer(table.get(bound::REMAINDER)?)?,
        })
    }
}

fn wrapped_by(pipeline: &Pipeline, func: &Func) -> Option<Source> {
    let ([stage], Level::Inline) = (&*func.stages, &func.schedule.compute) else { return None };
    let read = &pipeline.exprs[*stage.values.first()?];
    let Op::Read(source, _) = read.op else { return None };
    let is_whole = func.types.len() == 1 && pipeline.types_of(source).len() == 1;
    (is_whole && *read.operands == *stage.coordinates).then_some(source)
}

/// The dimension of each of a Func's variables.
type Dims<'a> = FxHashMap<&'a str, usize>;

fn dim_named(name: &str, dims: &Dims) -> Result<usize> {
    match dims.get(name) {
        Some(&dim) => Ok(dim),
        None => invalid(format!("its schedule names {name}, which is not one of its dimensions")),
    }
}
