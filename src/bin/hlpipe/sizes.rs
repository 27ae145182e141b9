//! Works out the sizes that the command line leaves unsaid, through bounds queries.
//!
//! An output is taken to be the largest input, less any border that the pipeline reads round each
//! point. The guess stands only if the queries bear it out: a resize or a matrix product fails them.

use crate::job::{Job, Operand};
use crate::list;
use anyhow::{Result, anyhow};
use hlpipe::ir::{ArgumentId, Dimension, Expr};
use hlpipe::{Compiled, Pipeline, Shape};
use indexmap::IndexMap;
use std::ops::Range;

/// The coordinates of one dimension.
type Span = Range<i64>;

/// Width and height. An input's further dimensions, such as alpha, may go unused.
const SPATIAL_RANK: usize = 2;

/// Why no guess stood, as a clause; empty if none could be made.
struct Unsized(String);

/// Gives every buffer its bounds. Bytecode comes without its pipeline.
pub fn settle(job: &mut Job, pipeline: Option<&Pipeline>, compiled: &Compiled) -> Result<()> {
    if let Some(Operand { parameter, .. }) = job.outputs.iter().find(|o| o.bounds.is_none()) {
        job.outputs = size_outputs(job, pipeline, compiled)?.map_err(|Unsized(why)| {
            let extents: Vec<_> = (0..parameter.rank).map(|d| format!("E{d}")).collect();
            let flag = format!("--extent {}={}", parameter.name, extents.join(","));
            anyhow!(
                "the size of {parameter} does not follow from the inputs{why}; add {flag}, or for an \
                 input that is smaller than the schedule's tiles, --schedule auto"
            )
        })?;
    }
    if !job.is_sized() {
        let needs = query(job, &job.outputs, compiled)?;
        for input in &mut job.inputs {
            input.bounds.get_or_insert_with(|| needs[&input.parameter.name].clone());
        }
    }
    Ok(())
}

/// The region of each buffer that these outputs need. An input that has no size yet is supposed to
/// be like the first of them, since what a boundary condition reads depends on it.
pub fn query(
    job: &Job,
    outputs: &[Operand],
    compiled: &Compiled,
) -> Result<IndexMap<String, Shape>> {
    let model = outputs.first().map(|output| spans(output.known_bounds())).unwrap_or_default();
    let mut args = job.scalar_args();
    for operand in job.inputs.iter().chain(outputs) {
        let like_model = |d| model.get(d).cloned().unwrap_or(0..1);
        let sized = or_bounds(operand, (0..operand.parameter.rank).map(like_model))?;
        args.push(operand.parameter.name.clone(), sized.region());
    }
    Ok(compiled.query(args)?)
}

fn size_outputs(
    job: &Job,
    pipeline: Option<&Pipeline>,
    compiled: &Compiled,
) -> Result<Result<Vec<Operand>, Unsized>> {
    let sized_inputs =
        || job.inputs.iter().filter_map(|i| Some((&i.parameter.name, i.bounds.as_ref()?)));
    let largest = sized_inputs().max_by_key(|(_, bounds)| bounds.len());
    let whole = largest.map(|(_, bounds)| spans(bounds)).unwrap_or_default();
    let spatial_rank = whole.len().min(SPATIAL_RANK);

    let fixed: Vec<_> = job.outputs.iter().map(|output| fixed_spans(pipeline, output)).collect();
    let mut has_free_dimensions = false;
    for (_, fixed) in job.outputs.iter().zip(&fixed).filter(|(o, _)| o.bounds.is_none()) {
        let Some(last_free) = fixed.iter().rposition(Option::is_none) else { continue };
        if last_free >= whole.len() || fixed.len() < spatial_rank {
            return Ok(Err(Unsized(String::new())));
        }
        has_free_dimensions = true;
    }
    let outputs_over = |free: &[Span]| -> Result<Vec<Operand>> {
        let span =
            |(d, fixed): (usize, &Option<Span>)| fixed.clone().unwrap_or_else(|| free[d].clone());
        let outputs = job.outputs.iter().zip(&fixed);
        outputs
            .map(|(output, fixed)| or_bounds(output, fixed.iter().enumerate().map(span)))
            .collect()
    };
    let Some((name, given)) = largest.filter(|_| has_free_dimensions) else {
        return outputs_over(&[]).map(Ok);
    };
    let needs_of = |free: &[Span]| query(job, &outputs_over(free)?, compiled);

    let needed = &needs_of(&whole)?[name];
    let [read, has] =
        [needed, given].map(|it| format!("{} from {}", list(&it.extents()), list(&it.mins())));
    let why = Unsized(format!(" (one as large as `{name}` would read {read} of its {has})"));
    let read = spans(needed);
    let interior: Vec<_> =
        whole.iter().zip(&read).map(|(whole, read)| inset(whole, read)).collect();
    if interior.iter().any(Span::is_empty) {
        return Ok(Err(why));
    }

    let needs = needs_of(&interior)?;
    let uses_all = sized_inputs()
        .filter(|(_, bounds)| bounds.rank() >= spatial_rank)
        .all(|(name, bounds)| spans(bounds)[..spatial_rank] == spans(&needs[name])[..spatial_rank]);
    let centre = spans(&needs_of(&Vec::from_iter(interior.iter().map(middle)))?[name]);
    let is_centred = whole
        .iter()
        .map(middle)
        .zip(centre)
        .take(spatial_rank)
        .all(|(middle, read)| read.start < middle.end && middle.start < read.end);
    if uses_all && is_centred { outputs_over(&interior).map(Ok) } else { Ok(Err(why)) }
}

/// For each dimension of an output, the span that a constraint or `bound` sets to constants.
fn fixed_spans(pipeline: Option<&Pipeline>, output: &Operand) -> Vec<Option<Span>> {
    let Some(pipeline) = pipeline else { return vec![None; output.parameter.rank] };
    let is_output = |id: &&ArgumentId| pipeline[**id].name == output.parameter.name;
    let owner =
        pipeline.funcs.iter().find_map(|func| Some((func, *func.buffers.iter().find(is_output)?)));
    let (func, id) = owner.expect("an output belongs to a Func");
    let constant = |e: Option<Expr>| pipeline.exprs.as_i64(e?);
    let span = |(min, extent)| {
        let start = constant(min).unwrap_or(0);
        Some(start..start + constant(extent)?)
    };
    let constraints = pipeline[id].buffer().into_iter().flat_map(|buffer| &buffer.constraints);
    let fixed = constraints.enumerate().map(|(d, constraint)| {
        let bounds = func.schedule.bounds.iter().filter(|bound| bound.dim == d);
        let mut stated = bounds.map(|bound| (bound.min, bound.extent));
        span((constraint.min, constraint.extent)).or_else(|| stated.find_map(span))
    });
    fixed.collect()
}

/// Moves each end of a span in by as far as `read` passes it.
fn inset(span: &Span, read: &Span) -> Span {
    span.start + (span.start - read.start).max(0)..span.end - (read.end - span.end).max(0)
}

/// The one or two coordinates nearest the middle.
fn middle(span: &Span) -> Span {
    let count = span.end - span.start;
    span.start + (count - 1) / 2..span.start + count / 2 + 1
}

fn spans(shape: &Shape) -> Vec<Span> {
    let span = |dim: &Dimension<i32>| dim.min.into()..i64::from(dim.min) + i64::from(dim.extent);
    shape.dims().iter().map(span).collect()
}

/// The operand, with these bounds unless it has its own.
fn or_bounds(operand: &Operand, spans: impl Iterator<Item = Span>) -> Result<Operand> {
    let mut operand = operand.clone();
    if operand.bounds.is_none() {
        let dim = |span: Span| {
            let (min, extent) = (span.start.try_into()?, (span.end - span.start).try_into()?);
            anyhow::Ok(Dimension { min, extent, stride: 0 })
        };
        operand.bounds = Some(Shape::new(spans.map(dim).collect::<Result<Vec<_>>>()?)?);
    }
    Ok(operand)
}
