//! Spells a schedule as Halide's C++.

use super::cpp::Source;
use super::naming::{LoopNames, Naming};
use crate::frontend::schema::OUTERMOST;
use crate::ir::{Alignment, Bound, Definition, Func, Level, LoopKind, MemoryType, Partition};
use crate::ir::{Pipeline, Split, StageSchedule, Var, deeper};

impl Pipeline {
    /// The schedule as C++, for a person to read or to paste after the algorithm.
    ///
    /// It declares the variables that it uses. Each Func and argument must be in scope under its own
    /// name, with `_` for what an identifier cannot hold; that includes Funcs made by `in` and `rfactor`.
    ///
    /// ```
    /// let text = hlpipe::Pipeline::load("tests/data/formats/blur.v21.hlpipe")?.schedule_text();
    /// assert!(text.contains("rows\n    .compute_at(blur, "));
    /// # Ok::<(), hlpipe::Error>(())
    /// ```
    pub fn schedule_text(&self) -> String {
        let mut printer =
            Printer { pipeline: self, loops: &LoopNames::new(self), source: Source::new(self) };
        self.funcs.iter().rev().for_each(|func| printer.func(func));
        printer.source.finish()
    }
}

struct Printer<'a> {
    pipeline: &'a Pipeline,
    loops: &'a LoopNames,
    source: Source<'a>,
}

impl Printer<'_> {
    fn func(&mut self, func: &Func) {
        let naming = Naming::of_func(&self.pipeline.exprs, func);
        let mut shared = self.func_directives(func, &naming);
        for (stage, definition) in func.stages.iter().enumerate() {
            let subject = self.stage(func, stage);
            self.definition(func, &naming, definition, &subject, std::mem::take(&mut shared));
        }
    }

    fn stage(&mut self, func: &Func, stage: usize) -> String {
        let name = self.source.identifier(&func.name);
        stage.checked_sub(1).map_or(name.clone(), |update| format!("{name}.update({update})"))
    }

    /// Says whether it has any directives. A specialization starts from its parent's schedule so far,
    /// so it comes first.
    fn definition(
        &mut self,
        func: &Func,
        naming: &Naming,
        definition: &Definition,
        subject: &str,
        mut directives: Vec<String>,
    ) -> bool {
        for specialization in &definition.specializations {
            match &specialization.outcome {
                Ok(special) => {
                    let condition = self.source.expr(specialization.condition);
                    let subject = format!("{subject}.specialize({condition})");
                    // Even with no directives, it must be made before the parent's are given.
                    if !deeper(|| self.definition(func, naming, special, &subject, Vec::new())) {
                        self.source.statement(&subject, &[]);
                    }
                }
                Err(message) => {
                    let message = Source::string(message);
                    self.source.statement(&format!("{subject}.specialize_fail({message})"), &[]);
                }
            }
        }
        let naming = naming.with_definition(&self.pipeline.exprs, definition);
        directives.extend(self.nest_directives(func, &naming, definition));
        directives.extend(self.loop_directives(&naming, &definition.schedule));
        if !directives.is_empty() {
            self.source.statement(subject, &directives);
        }
        !directives.is_empty()
    }

    fn func_directives(&mut self, func: &Func, naming: &Naming) -> Vec<String> {
        let schedule = &func.schedule;
        let mut all = Vec::new();
        let default = if func.is_output() { &Level::Root } else { &Level::Inline };
        for (at, root, level, default) in [
            ("compute_at", "compute_root", &schedule.compute, default),
            ("store_at", "store_root", &schedule.store, &schedule.compute),
            ("hoist_storage", "hoist_storage_root", &schedule.hoist, &schedule.store),
        ] {
            all.extend((level != default).then(|| self.level(at, root, level)));
        }
        if !schedule.storage.iter().map(|stored| stored.dim).is_sorted() {
            let order =
                self.vars(naming, schedule.storage.iter().map(|stored| func.vars[stored.dim]));
            all.push(format!("reorder_storage({order})"));
        }
        for stored in &schedule.storage {
            let direction = if stored.fold_forward { "" } else { ", false" };
            for (directive, size, rest) in [
                ("align_storage", stored.alignment, ""),
                ("bound_storage", stored.bound, ""),
                ("fold_storage", stored.fold, direction),
            ] {
                if let Some(size) = size {
                    let var = self.vars(naming, [func.vars[stored.dim]]);
                    all.push(format!("{directive}({var}, {}{rest})", self.source.expr(size)));
                }
            }
        }
        for bound in &schedule.bounds {
            all.extend(self.bound(bound, naming, func.vars[bound.dim]));
        }
        if !matches!(schedule.memory, MemoryType::Auto | MemoryType::Accelerator) {
            all.push(format!("store_in(MemoryType::{:?})", schedule.memory).replace("Gpu", "GPU"));
        }
        let key =
            schedule.eviction_key.map(|key| format!("EvictionKey({})", self.source.expr(key)));
        all.extend(schedule.memoized.then(|| format!("memoize({})", key.unwrap_or_default())));
        all.extend(schedule.asynchronous.then(|| "async()".to_owned()));
        all.extend(
            schedule.ring_buffer.map(|size| format!("ring_buffer({})", self.source.expr(size))),
        );
        all
    }

    fn level(&mut self, at: &str, root: &str, level: &Level) -> String {
        let Level::At { func, var, loops } = level else { return format!("{root}()") };
        let func = &self.pipeline[*func];
        let name = self.source.identifier(&func.name);
        match self.loops.level(func, loops) {
            Some((var, Some(stage))) => {
                let var = self.source.var(&var.short, var.is_reduction);
                format!("{at}(LoopLevel({name}, {var}, {stage}))")
            }
            Some((var, None)) => {
                format!("{at}({name}, {})", self.source.var(&var.short, var.is_reduction))
            }
            None => format!("{at}({name}, {})", self.source.var(var, false)),
        }
    }

    fn bound(&mut self, bound: &Bound, naming: &Naming, var: Var) -> Vec<String> {
        let var = self.vars(naming, [var]);
        let [min, extent, modulus, remainder] =
            [bound.min, bound.extent, bound.modulus, bound.remainder]
                .map(|part| part.map(|part| self.source.expr(part)));
        let size = extent.map(|extent| match min {
            Some(min) => format!("bound({var}, {min}, {extent})"),
            None => format!("bound_extent({var}, {extent})"),
        });
        let alignment = modulus.map(|modulus| match remainder {
            Some(remainder) => format!("align_bounds({var}, {modulus}, {remainder})"),
            None => format!("align_extent({var}, {modulus})"),
        });
        size.into_iter().chain(alignment).collect()
    }

    /// What makes the loops and puts them in order.
    fn nest_directives(
        &mut self,
        func: &Func,
        naming: &Naming,
        definition: &Definition,
    ) -> Vec<String> {
        let schedule = &definition.schedule;
        let is_pure = |&(&var, &at): &(&Var, _)| self.pipeline.exprs.as_var(at) == Some(var);
        let pure =
            func.vars.iter().zip(&definition.coordinates).filter(is_pure).map(|pair| *pair.0);
        let mut order: Vec<Var> = definition.reductions.iter().map(|r| r.var).chain(pure).collect();
        let mut all = Vec::new();
        for split in &schedule.splits {
            all.push(match *split {
                Split::Split { old, outer, inner, factor, tail } => {
                    let vars = self.vars(naming, [old, outer, inner]);
                    format!("split({vars}, {}, TailStrategy::{tail:?})", self.source.expr(factor))
                }
                Split::Fuse { inner, outer, fused } => {
                    order.retain(|&var| var != outer);
                    format!("fuse({})", self.vars(naming, [inner, outer, fused]))
                }
                Split::Rename { old, new } => format!("rename({})", self.vars(naming, [old, new])),
            });
            let position = order.iter().position(|&var| var == split.consumed()[0]);
            position.into_iter().for_each(|at| drop(order.splice(at..=at, split.made())));
        }
        let wanted: Vec<Var> =
            schedule.loops.iter().map(|each| each.var).take(order.len()).collect();
        all.extend((wanted != order).then(|| format!("reorder({})", self.vars(naming, wanted))));
        all
    }

    /// What says how the loops run.
    fn loop_directives(&mut self, naming: &Naming, schedule: &StageSchedule) -> Vec<String> {
        let mut all = Vec::new();
        all.extend(schedule.allow_races.then(|| "allow_race_conditions()".to_owned()));
        let overridden = if schedule.assume_associative { "true" } else { "" };
        all.extend(schedule.atomic.then(|| format!("atomic({overridden})")));
        for each in &schedule.loops {
            match each.kind {
                LoopKind::Serial | LoopKind::Extern => {}
                _ if naming[each.var].short == OUTERMOST => {
                    all.push("gpu_single_thread()".to_owned())
                }
                kind => {
                    all.push(format!("{}({})", kind.directive(), self.vars(naming, [each.var])))
                }
            }
            if each.partition != Partition::Auto {
                let var = self.vars(naming, [each.var]);
                all.push(format!("partition({var}, Partition::{:?})", each.partition));
            }
        }
        for prefetch in &schedule.prefetches {
            let source = self.source.identifier(self.pipeline.name_of(prefetch.source));
            let vars = self.vars(naming, [prefetch.at, prefetch.from]);
            all.push(format!("prefetch({source}, {vars}, {})", self.source.expr(prefetch.offset)));
        }
        if let Some(with) = &schedule.compute_with {
            let (mut innermost, mut pairs) = (String::new(), Vec::new());
            for (each, alignment) in schedule.loops.iter().rev().zip(&with.alignments) {
                innermost = self.vars(naming, [each.var]);
                if *alignment != Alignment::None {
                    pairs.push(format!("{{{innermost}, LoopAlignStrategy::Align{alignment:?}}}"));
                }
            }
            let leader = self.stage(&self.pipeline[with.func], with.stage);
            let pairs = if pairs.is_empty() {
                String::new()
            } else {
                format!(", {{{}}}", pairs.join(", "))
            };
            all.push(format!("compute_with({leader}, {innermost}{pairs})"));
        }
        all
    }

    fn vars(&mut self, naming: &Naming, vars: impl IntoIterator<Item = Var>) -> String {
        let spell = |var| self.source.var(&naming[var].short, naming[var].is_reduction);
        vars.into_iter().map(spell).collect::<Vec<_>>().join(", ")
    }
}
