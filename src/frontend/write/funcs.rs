//! Writes Funcs, with their definitions and schedules.

use super::Writer;
use super::expr::{func_index, owner_names};
use super::naming::Naming;
use super::table::{Offset, table};
use crate::Result;
use crate::frontend::flat::Coded;
use crate::frontend::schema::{
    self, Device, ExternArgumentType, PrefetchStrategy, ROOT, SplitType,
};
use crate::frontend::schema::{bound, definition, dim, extern_argument, func, func_schedule};
use crate::frontend::schema::{fuse_level, loop_level, prefetch, reduction_domain};
use crate::frontend::schema::{reduction_variable, specialization, split, storage_dim};
use crate::ir::*;

/// What a `LoopLevel` holds. The default is inlined.
#[derive(Default)]
struct LoopLevel<'a> {
    func: &'a str,
    stage: Option<usize>,
    var: &'a str,
    is_reduction: bool,
}

impl Writer<'_> {
    pub fn func(&mut self, func: &Func) -> Result<Offset> {
        let naming = Naming::of_func(&self.pipeline.exprs, func);
        let stages = self.each(func.stages.iter().enumerate(), |writer, (stage, definition)| {
            writer.definition(func, &naming, definition, stage == 0)
        })?;
        self.naming = naming;
        let vars: Vec<String> =
            func.vars.iter().map(|&var| self.naming[var].full.clone()).collect();
        let external = func.external.as_ref();
        let arguments = external.iter().flat_map(|stage| &stage.arguments);
        Ok(table!(self.builder, {
            func::NAME => &func.name,
            func::ORIGIN_NAME => &func.name,
            func::OUTPUT_TYPES => self.each(&func.types, |writer, &ty| Ok(writer.ty(ty)))?,
            func::REQUIRED_TYPES => [],
            func::REQUIRED_DIMS => -1,
            func::ARGS => &vars,
            func::SCHEDULE => self.func_schedule(&func.schedule, &vars)?,
            func::INIT_DEF => stages[0],
            func::UPDATES => &stages[1..],
            func::DEBUG_FILE => func.debug_file.as_deref().unwrap_or_default(),
            func::OUTPUT_BUFFERS_NAMES => self.buffer_names(func),
            func::EXTERN_ARGUMENTS => self.each(arguments, Writer::extern_argument)?,
            func::EXTERN_FUNCTION_NAME => external.map_or("", |stage| &stage.name),
            func::EXTERN_DEVICE => Device::Host,
            func::EXTERN_PROXY_EXPR => self.optional(external.and_then(|stage| stage.proxy))?,
            func::TRACE_LOADS => func.tracing.loads,
            func::TRACE_STORES => func.tracing.stores,
            func::TRACE_REALIZATIONS => func.tracing.realizations,
            func::TRACE_TAGS => &func.tracing.tags,
        }))
    }

    fn extern_argument(&mut self, argument: &ExternArgument) -> Result<Offset> {
        let (kind, source, value) = match *argument {
            ExternArgument::Value(value) => (ExternArgumentType::Expr, None, Some(value)),
            ExternArgument::Buffer(source) => {
                let kind = match source {
                    Source::Func(_) => ExternArgumentType::Func,
                    Source::Input(_) => ExternArgumentType::ImageParam,
                    Source::Embedded(_) => ExternArgumentType::Buffer,
                };
                (kind, Some(source), None)
            }
        };
        let [parameter, image] =
            source.map_or(["", ""], |source| owner_names(self.pipeline, source));
        Ok(table!(self.builder, {
            extern_argument::TYPE => kind,
            extern_argument::FUNC_INDEX => func_index(source),
            extern_argument::BUFFER_NAME => image,
            extern_argument::EXPR => self.optional(value)?,
            extern_argument::IMAGE_PARAM_NAME => parameter,
        }))
    }

    fn definition(
        &mut self,
        func: &Func,
        naming: &Naming,
        definition: &Definition,
        is_pure: bool,
    ) -> Result<Offset> {
        let specializations = self.each(&definition.specializations, |writer, special| {
            // Halide wants a definition even where it fails.
            let body = match &special.outcome {
                Ok(body) => deeper(|| writer.definition(func, naming, body, is_pure))?,
                Err(_) => writer.plain_definition(func, naming, definition, is_pure, &[])?,
            };
            Ok(table!(writer.builder, {
                specialization::CONDITION => writer.expr(special.condition)?,
                specialization::DEFINITION => body,
                specialization::FAILURE_MESSAGE => special.outcome.as_ref().err().map_or("", |m| m),
            }))
        })?;
        self.plain_definition(func, naming, definition, is_pure, &specializations)
    }

    fn plain_definition(
        &mut self,
        func: &Func,
        naming: &Naming,
        definition: &Definition,
        is_pure: bool,
        specializations: &[Offset],
    ) -> Result<Offset> {
        self.naming = naming.with_definition(&self.pipeline.exprs, definition);
        let reductions = self.each(&definition.reductions, |writer, reduction| {
            Ok(table!(writer.builder, {
                reduction_variable::VAR => &writer.naming[reduction.var].full,
                reduction_variable::MIN => writer.expr(reduction.min)?,
                reduction_variable::EXTENT => writer.expr(reduction.extent)?,
            }))
        })?;
        self.domain = Some(table!(self.builder, {
            reduction_domain::DEFINED => true,
            reduction_domain::DOMAIN => &reductions,
            reduction_domain::PREDICATE => self.constant(Type::BOOL, 1),
        }));
        let values = match func.external {
            Some(_) => func.types.iter().map(|&ty| self.undef(ty)).collect(),
            None => self.each(definition.values.iter().copied(), Writer::expr)?,
        };
        Ok(table!(self.builder, {
            definition::IS_INIT => is_pure,
            definition::PREDICATE => self.expr(definition.predicate)?,
            definition::VALUES => values,
            definition::ARGS => self.each(definition.coordinates.iter().copied(), Writer::expr)?,
            definition::SCHEDULE => self.stage_schedule(&definition.schedule, &reductions)?,
            definition::SPECIALIZATIONS => specializations,
            definition::SOURCE_LOCATION => "",
        }))
    }

    fn stage_schedule(
        &mut self,
        schedule: &StageSchedule,
        reductions: &[Offset],
    ) -> Result<Offset> {
        use schema::stage_schedule::*;
        Ok(table!(self.builder, {
            RVARS => reductions,
            SPLITS => self.each(&schedule.splits, Writer::split)?,
            DIMS => self.each(&schedule.loops, |writer, each| Ok(writer.dim(each)))?,
            PREFETCHES => self.each(&schedule.prefetches, Writer::prefetch)?,
            FUSE_LEVEL => self.fuse_level(schedule),
            FUSED_PAIRS => [],
            TOUCHED => schedule.touched,
            ALLOW_RACE_CONDITIONS => schedule.allow_races,
            ATOMIC => schedule.atomic,
            OVERRIDE_ASSOCIATIVITY_TEST => schedule.assume_associative,
        }))
    }

    fn split(&mut self, split: &Split) -> Result<Offset> {
        let (kind, old, outer, inner, parts) = match *split {
            Split::Split { old, outer, inner, factor, tail } => {
                (SplitType::Split, old, outer, Some(inner), Some((factor, tail)))
            }
            Split::Fuse { inner, outer, fused } => {
                (SplitType::Fuse, fused, outer, Some(inner), None)
            }
            Split::Rename { old, new } => (SplitType::Rename, old, new, None, None),
        };
        let (factor, tail) = parts.unzip();
        Ok(table!(self.builder, {
            split::OLD_VAR => &self.naming[old].full,
            split::OUTER => &self.naming[outer].full,
            split::INNER => inner.map_or("", |inner| &self.naming[inner].full),
            split::FACTOR => self.optional(factor)?,
            split::EXACT => self.naming[old].is_reduction,
            split::TAIL => tail.unwrap_or(Tail::RoundUp),
            split::TYPE => kind,
        }))
    }

    fn dim(&mut self, each: &Loop) -> Offset {
        let is_gpu =
            matches!(each.kind, LoopKind::GpuBlock | LoopKind::GpuThread | LoopKind::GpuLane);
        table!(self.builder, {
            dim::VAR => &self.naming[each.var].full,
            dim::FOR_TYPE => each.kind,
            dim::DEVICE => if is_gpu { Device::DefaultGpu } else { Device::None },
            dim::DIM_TYPE => each.role,
            dim::PARTITION_POLICY => each.partition,
        })
    }

    fn prefetch(&mut self, prefetch: &Prefetch) -> Result<Offset> {
        Ok(table!(self.builder, {
            prefetch::NAME => self.pipeline.name_of(prefetch.source),
            prefetch::AT => &self.naming[prefetch.at].short,
            prefetch::FROM => &self.naming[prefetch.from].short,
            prefetch::OFFSET => self.expr(prefetch.offset)?,
            prefetch::STRATEGY => PrefetchStrategy::GuardWithIf,
            prefetch::PARAM_NAME => owner_names(self.pipeline, prefetch.source)[0],
        }))
    }

    fn fuse_level(&mut self, schedule: &StageSchedule) -> Offset {
        let with = schedule.compute_with.as_ref();
        let alignments = with.map_or(&[][..], |with| &with.alignments);
        let shared = schedule.loops.iter().rev().take(alignments.len());
        let shared: Vec<_> = shared.map(|each| self.naming[each.var].clone()).collect();
        let level = with.zip(shared.last()).map(|(with, innermost)| LoopLevel {
            func: &self.pipeline[with.func].name,
            stage: Some(with.stage),
            var: &innermost.short,
            is_reduction: innermost.is_reduction,
        });
        table!(self.builder, {
            fuse_level::LEVEL => self.loop_level(level.unwrap_or_default(), true),
            fuse_level::ALIGN_NAMES => shared.iter().map(|name| &name.short),
            fuse_level::ALIGN_STRATEGIES => alignments.iter().map(|a| a.code()).collect::<Vec<_>>(),
        })
    }

    fn func_schedule(&mut self, schedule: &FuncSchedule, vars: &[String]) -> Result<Offset> {
        let FuncSchedule { compute, store, hoist, .. } = schedule;
        let storage = self.each(&schedule.storage, |writer, stored| {
            Ok(table!(writer.builder, {
                storage_dim::VAR => &vars[stored.dim],
                storage_dim::ALIGNMENT => writer.optional(stored.alignment)?,
                storage_dim::BOUND => writer.optional(stored.bound)?,
                storage_dim::FOLD_FACTOR => writer.optional(stored.fold)?,
                storage_dim::FOLD_FORWARD => stored.fold_forward,
            }))
        })?;
        let bound = |writer: &mut Self, bound: &Bound| {
            Ok(table!(writer.builder, {
                bound::VAR => &vars[bound.dim],
                bound::MIN => writer.optional(bound.min)?,
                bound::EXTENT => writer.optional(bound.extent)?,
                bound::MODULUS => writer.optional(bound.modulus)?,
                bound::REMAINDER => writer.optional(bound.remainder)?,
            }))
        };
        // Which accelerator it was is not kept.
        let is_known = schedule.memory != MemoryType::Accelerator;
        Ok(table!(self.builder, {
            func_schedule::COMPUTE_LEVEL => self.level(compute, &Level::Inline),
            func_schedule::STORE_LEVEL => self.level(store, compute),
            func_schedule::HOIST_STORAGE_LEVEL => self.level(hoist, store),
            func_schedule::STORAGE_DIMS => storage,
            func_schedule::BOUNDS => self.each(&schedule.bounds, bound)?,
            func_schedule::ESTIMATES => self.each(&schedule.estimates, bound)?,
            func_schedule::WRAPPERS => [],
            func_schedule::MEMORY_TYPE => if is_known { schedule.memory } else { MemoryType::Auto },
            func_schedule::MEMOIZED => schedule.memoized,
            func_schedule::ASYNC => schedule.asynchronous,
            func_schedule::RING_BUFFER => self.optional(schedule.ring_buffer)?,
            func_schedule::EVICTION_KEY => self.optional(schedule.eviction_key)?,
        }))
    }

    fn level(&mut self, level: &Level, default: &Level) -> Offset {
        let (func, var, loops) = match level {
            Level::At { func, var, loops } if level != default => {
                (&self.pipeline[*func], var, loops)
            }
            Level::Root if level != default => {
                return self.loop_level(LoopLevel { var: ROOT, ..LoopLevel::default() }, false);
            }
            _ => return self.loop_level(LoopLevel::default(), false),
        };
        let found = self.loops.level(func, loops).map(|(name, stage)| (name.clone(), stage));
        let level = LoopLevel {
            func: &func.name,
            stage: found.as_ref().and_then(|found| found.1),
            var: found.as_ref().map_or(var, |found| &found.0.short),
            is_reduction: found.as_ref().is_some_and(|found| found.0.is_reduction),
        };
        self.loop_level(level, false)
    }

    fn loop_level(&mut self, level: LoopLevel, is_locked: bool) -> Offset {
        table!(self.builder, {
            loop_level::FUNC_NAME => level.func,
            loop_level::STAGE_INDEX => level.stage.map_or(-1, |stage| stage as i32),
            loop_level::VAR_NAME => level.var,
            loop_level::IS_RVAR => level.is_reduction,
            loop_level::LOCKED => is_locked,
        })
    }
}
