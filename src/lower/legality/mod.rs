//! Refuses schedules that would change what a pipeline computes, or that describe no loop nest.
//!
//! Halide checks most of this as each directive is applied, but a file need not come from Halide, and
//! Halide misses some. What needs bounds, such as whether a vector's width is constant, is left to
//! the passes that have them.

mod fusion;
mod levels;
mod order;
mod tails;
mod uses;

#[cfg(test)]
mod tests;

use crate::ir::{Definition, Expr, ExternArgument, Func, FuncId, Kind, Level, LoopKind, Op};
use crate::ir::{Pipeline, Source};
use crate::{Error, Result};
use std::borrow::Cow;

/// Gives an error that names the Func, the directive and the reason, if any schedule is illegal.
pub fn check(pipeline: &Pipeline) -> Result<()> {
    // Few pipelines need an expression to be built.
    let mut exprs = Cow::Borrowed(&pipeline.exprs);
    let mut placement = levels::Placement::new(pipeline);
    for id in pipeline.func_ids().rev() {
        let func = &pipeline[id];
        if !placement.is_used(id) {
            continue;
        }
        check_directives(pipeline, func).map_err(|reason| refusal(func, 0, reason))?;
        for (stage, definition) in func.stages.iter().enumerate() {
            for variant in definition.variants() {
                check_loop_kinds(pipeline, func, variant)
                    .and_then(|()| tails::check(&pipeline.exprs, variant, stage > 0))
                    .and_then(|()| order::check(&mut exprs, id, variant))
                    .map_err(|reason| refusal(func, stage, reason))?;
            }
        }
        placement.place(&mut exprs, id).map_err(|reason| refusal(func, 0, reason))?;
    }
    fusion::check(pipeline)?;
    check_cache_keys(pipeline)
}

/// The outcome of a check that leaves it to its caller to name the Func.
type Verdict<T = ()> = std::result::Result<T, String>;

fn refusal(func: &Func, stage: usize, reason: String) -> Error {
    match stage.checked_sub(1) {
        None => Error::Invalid(format!("Func {}: {reason}", func.name)),
        Some(update) => Error::Invalid(format!("Func {}, update {update}: {reason}", func.name)),
    }
}

/// Whether a Func has no loops or storage of its own.
fn is_substituted(func: &Func) -> bool {
    func.schedule.compute == Level::Inline && func.stages.len() == 1 && func.external.is_none()
}

/// The directive that makes a loop of this kind, if its iterations may run at the same time.
fn concurrent_directive(kind: LoopKind) -> Option<&'static str> {
    let is_serial = matches!(kind, LoopKind::Serial | LoopKind::Unrolled | LoopKind::Extern);
    (!is_serial).then(|| kind.directive())
}

fn check_directives(pipeline: &Pipeline, func: &Func) -> Verdict {
    let schedule = &func.schedule;
    let is_inline = schedule.compute == Level::Inline;
    let refuse_if =
        |is_illegal, reason: &str| if is_illegal { Err(reason.to_owned()) } else { Ok(()) };
    refuse_if(
        is_inline && schedule.store != Level::Inline,
        "store_at and store_root need compute_at or compute_root, but it is inlined",
    )?;
    refuse_if(
        is_inline && schedule.hoist != Level::Inline,
        "hoist_storage needs compute_at or compute_root, but it is inlined",
    )?;
    refuse_if(
        is_substituted(func) && !func.stages[0].specializations.is_empty(),
        "specialize needs compute_at or compute_root, but it is inlined",
    )?;
    refuse_if(
        schedule.memoized && is_substituted(func),
        "memoize needs compute_at or compute_root, but it is inlined",
    )?;
    refuse_if(
        schedule.memoized && func.is_output(),
        "memoize cannot apply to an output, whose memory is the caller's",
    )?;
    refuse_if(
        schedule.memoized && schedule.store != schedule.compute,
        "memoize needs it to be stored where it is computed",
    )?;
    refuse_if(
        schedule.ring_buffer.is_some()
            && schedule.hoist == schedule.store
            && !is_inline
            && !func.is_output(),
        "ring_buffer needs hoist_storage to a level outside where it is stored",
    )?;
    refuse_if(
        func.debug_file.is_some() && func.types.len() > 1,
        "debug_to_file cannot write a tuple",
    )?;

    let sizes = (schedule.bounds.iter().map(|bound| ("align_bounds", bound.modulus)))
        .chain(schedule.storage.iter().map(|stored| ("align_storage", stored.alignment)))
        .chain([("ring_buffer", schedule.ring_buffer)]);
    for (directive, size) in sizes {
        if let Some(size @ ..=0) = size.and_then(|size| pipeline.exprs.as_int(size)) {
            return Err(format!("{directive} needs a positive number, not {size}"));
        }
    }
    Ok(())
}

fn check_loop_kinds(pipeline: &Pipeline, func: &Func, definition: &Definition) -> Verdict {
    let mut may_be_extern = func.external.is_some();
    for each in &definition.schedule.loops {
        let reason = match each.kind {
            LoopKind::Extern if may_be_extern => continue,
            LoopKind::Extern => Some("only the innermost loops of an extern stage can be its own"),
            LoopKind::Serial => None,
            _ if is_substituted(func) => Some("it is inlined, and so has no loops"),
            LoopKind::Parallel | LoopKind::Unrolled => None,
            _ => func.external.as_ref().map(|_| "it is an extern stage"),
        };
        if let Some(reason) = reason {
            let (directive, var) = (each.kind.directive(), pipeline.exprs.name(each.var));
            return Err(format!("{directive}({var}) is illegal: {reason}"));
        }
        may_be_extern = false;
    }
    Ok(())
}

/// A cache key holds the values of scalars. It cannot tell when memory has changed.
fn check_cache_keys(pipeline: &Pipeline) -> Result<()> {
    if !pipeline.funcs.iter().any(|func| func.schedule.memoized) {
        return Ok(());
    }
    let mut unkeyed: Vec<Option<&str>> = Vec::new();
    for id in pipeline.func_ids() {
        let found = unkeyed_argument(pipeline, id, &unkeyed);
        if let Some(name) = found.filter(|_| pipeline[id].schedule.memoized) {
            let reason = format!("memoize cannot tell when {name} changes; use memoize_tag");
            return Err(refusal(&pipeline[id], 0, reason));
        }
        unkeyed.push(found);
    }
    Ok(())
}

/// A buffer or handle that a Func depends on outside any `memoize_tag`, given those of its producers.
fn unkeyed_argument<'a>(
    pipeline: &'a Pipeline,
    id: FuncId,
    earlier: &[Option<&'a str>],
) -> Option<&'a str> {
    let of_source = |source| match source {
        Source::Input(_) => Some(pipeline.name_of(source)),
        Source::Func(func) => *earlier.get(func.index())?,
        Source::Embedded(_) => None,
    };
    let (func, mut found) = (&pipeline[id], None);
    let mut roots: Vec<Expr> = func
        .stages
        .iter()
        .flat_map(Definition::variants)
        .flat_map(Definition::expressions)
        .collect();
    for argument in func.external.iter().flat_map(|stage| &stage.arguments) {
        match *argument {
            ExternArgument::Value(value) => roots.push(value),
            ExternArgument::Buffer(source) => found = found.or(of_source(source)),
        }
    }
    pipeline.exprs.walk(roots, |_, node| {
        found = found.or(match node.op {
            Op::Read(source, _) => of_source(source),
            Op::Var(var) if node.ty.kind == Kind::Handle => Some(pipeline.exprs.name(var)),
            _ => None,
        });
        node.op != Op::Memoize || node.operands.len() == 1
    });
    found
}
