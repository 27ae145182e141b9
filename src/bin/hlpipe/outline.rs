//! A schedule as its author wrote it, drawn as nested loops.

use hlpipe::Pipeline;
use hlpipe::ir::{Definition, Func, Level, LoopId, LoopKind, deeper};

/// Leaves out inlined Funcs, and draws Funcs that are computed with each other apart.
pub fn outline(pipeline: &Pipeline) -> String {
    let drawn = vec![false; pipeline.funcs.len()];
    let mut outline = Outline { pipeline, drawn, text: String::new() };
    outline.level(None, 0);
    outline.text
}

struct Outline<'a> {
    pipeline: &'a Pipeline,
    /// For each Func. One that is computed in several places is drawn in full only once.
    drawn: Vec<bool>,
    text: String,
}

impl Outline<'_> {
    /// Draws what happens inside a loop, or else at the root.
    fn level(&mut self, inside: Option<LoopId>, depth: usize) {
        for (index, func) in self.pipeline.funcs.iter().enumerate() {
            let is_here = |level: &Level| match level {
                Level::Inline => inside.is_none() && func.is_output(),
                Level::Root => inside.is_none(),
                Level::At { loops, .. } => inside.is_some_and(|id| loops.contains(&id)),
            };
            if !is_here(&func.schedule.compute) {
                if is_here(&func.schedule.store) {
                    self.line(depth, format!("store {}", func.name));
                }
            } else if std::mem::replace(&mut self.drawn[index], true) {
                self.line(depth, format!("compute {}, as above", func.name));
            } else {
                deeper(|| self.func(func, depth));
            }
        }
    }

    fn func(&mut self, func: &Func, depth: usize) {
        for (stage, definition) in func.stages.iter().enumerate() {
            let verb = if stage == 0 { "compute" } else { "update" };
            self.line(depth, format!("{verb} {}", func.name));
            self.definition(definition, depth + 1);
        }
    }

    fn definition(&mut self, definition: &Definition, mut depth: usize) {
        for specialization in &definition.specializations {
            let condition = self.pipeline.exprs.show(specialization.condition);
            self.line(depth, format!("when {condition}"));
            match &specialization.outcome {
                Ok(variant) => deeper(|| self.definition(variant, depth + 1)),
                Err(message) => self.line(depth + 1, format!("fail {message:?}")),
            }
        }
        if !definition.specializations.is_empty() {
            self.line(depth, "otherwise".into());
            depth += 1;
        }
        // The first is `__outermost`, which is a place but not a loop.
        for (nesting, each) in definition.schedule.loops.iter().rev().enumerate() {
            if nesting > 0 {
                let name = self.pipeline.exprs.name(each.var);
                self.line(depth, format!("{} {name}", keyword(each.kind)));
                depth += 1;
            }
            self.level(Some(each.id), depth);
        }
    }

    fn line(&mut self, depth: usize, text: String) {
        self.text += &format!("{}{text}\n", "  ".repeat(depth));
    }
}

fn keyword(kind: LoopKind) -> &'static str {
    match kind {
        LoopKind::Serial => "for",
        LoopKind::Parallel => "parallel",
        LoopKind::Vectorized => "vectorized",
        LoopKind::Unrolled => "unrolled",
        LoopKind::Extern => "extern",
        LoopKind::GpuBlock => "gpu_block",
        LoopKind::GpuThread => "gpu_thread",
        LoopKind::GpuLane => "gpu_lane",
    }
}
