//! Puts a number to each argument: the real one where it is known, and otherwise a guess.

use super::form::{Forms, Span};
use crate::Scalar;
use crate::ir::{ArgumentId, ArgumentKind, Dimension, Expr, Pipeline, Prim, Type, Var};
use crate::lower::Facts;
use rustc_hash::FxHashMap;

/// The extents of a buffer that nothing is known about, once any few channels are set aside.
pub const TYPICAL_EXTENTS: [f64; 3] = [1536.0, 1024.0, 3.0];
const TYPICAL_LENGTH: f64 = 1_000_000.0;

/// A dimension that is known to be no longer than this is unrolled or vectorized whole.
pub const MOST_CHANNELS: f64 = 4.0;

/// The guess for a scalar: a neutral scale, or a modest count.
pub fn typical_value(ty: Type) -> f64 {
    if ty.is_float() || ty.is_bool() { 1.0 } else { 8.0 }
}

/// The value of each scalar, min and extent, and of each stride that is known.
pub fn estimate(pipeline: &Pipeline, facts: &Facts) -> FxHashMap<Var, Span> {
    let mut values = known(pipeline, facts);
    let guess = |values: &mut FxHashMap<Var, Span>, var, e: Option<Expr>| {
        if let Some(span) = e.map(|e| Forms::new(pipeline, values).span(e)) {
            values.entry(var).or_insert(Span { is_exact: false, ..span });
        }
    };
    for output in pipeline.outputs.iter().map(|&id| &pipeline[id]) {
        for buffer in output.buffers.iter().filter_map(|&id| pipeline[id].buffer()) {
            for bound in output.schedule.bounds.iter().chain(&output.schedule.estimates) {
                guess(&mut values, buffer.shape[bound.dim].min, bound.min);
                guess(&mut values, buffer.shape[bound.dim].extent, bound.extent);
            }
        }
    }
    guess_shapes(pipeline, &mut values);
    values
}

/// What the caller, the constraints and the requirements say.
fn known(pipeline: &Pipeline, facts: &Facts) -> FxHashMap<Var, Span> {
    let (exprs, mut values) = (&pipeline.exprs, FxHashMap::default());
    let mut equations: Vec<(Var, Expr)> = Vec::new();
    for (index, argument) in pipeline.arguments.iter().enumerate() {
        let id = ArgumentId::new(index);
        match &argument.kind {
            ArgumentKind::Scalar(var) => {
                let value = facts.scalars.get(&id).and_then(|&bits| number(argument.ty, bits));
                values.extend(value.map(|value| (*var, Span::exact(value))));
            }
            ArgumentKind::Buffer(buffer) => {
                let vars = || buffer.shape.iter().flat_map(|dim| dim.parts());
                let stated = facts.shapes.get(&id).into_iter().flatten().flat_map(|d| d.parts());
                let exact =
                    |(var, part): (Var, Option<i32>)| Some((var, Span::exact(part?.into())));
                values.extend(vars().zip(stated).filter_map(exact));
                let constraints = buffer.constraints.iter().flat_map(|dim| dim.parts());
                equations.extend(vars().zip(constraints).filter_map(|(var, e)| Some((var, e?))));
            }
        }
    }
    for output in pipeline.outputs.iter().map(|&id| &pipeline[id]) {
        let Some(buffer) = pipeline[output.buffers[0]].buffer() else { continue };
        for bound in &output.schedule.bounds {
            let Dimension { min, extent, .. } = buffer.shape[bound.dim];
            equations.extend(bound.min.map(|e| (min, e)));
            equations.extend(bound.extent.map(|e| (extent, e)));
        }
    }
    for condition in pipeline.requirements.iter().flat_map(|r| exprs.conjuncts(r.condition)) {
        if let Some([a, b]) = exprs.as_prim(condition, Prim::Eq) {
            equations.extend(exprs.as_var(a).map(|var| (var, b)));
        }
    }
    for (var, e) in equations {
        let span = Forms::new(pipeline, &values).span(e);
        if span.is_exact && span.min == span.max {
            values.entry(var).or_insert(span);
        }
    }
    values
}

/// A buffer is guessed to be like the largest whose size is known.
fn guess_shapes(pipeline: &Pipeline, values: &mut FxHashMap<Var, Span>) {
    let shapes = || pipeline.arguments.iter().filter_map(|a| a.buffer()).map(|b| &b.shape);
    let extents_of = |shape: &Vec<Dimension<Var>>| -> Option<Vec<f64>> {
        shape.iter().map(|dim| Some(values.get(&dim.extent)?.min)).collect()
    };
    let points = |extents: &Vec<f64>| extents.iter().product::<f64>();
    let model = shapes().filter_map(extents_of).max_by(|a, b| points(a).total_cmp(&points(b)));
    let model = model.filter(|extents| extents.iter().any(|&extent| extent > MOST_CHANNELS));
    for shape in shapes() {
        let mut typical = TYPICAL_EXTENTS.into_iter();
        for (d, dim) in shape.iter().enumerate() {
            let mut extent = || match model.as_ref().and_then(|model| model.get(d)) {
                Some(&extent) => typical.next().map_or(extent, |_| extent),
                None if shape.len() == 1 => TYPICAL_LENGTH,
                None => typical.next().unwrap_or(1.0),
            };
            values.entry(dim.min).or_insert(Span::guess(0.0));
            values.entry(dim.extent).or_insert_with(|| Span::guess(extent()));
        }
    }
}

fn number(ty: Type, bits: u64) -> Option<f64> {
    let scalar = Scalar::from_bits(ty, bits);
    let float = scalar.get::<f32>().map(f64::from).or(scalar.get::<f64>());
    float.filter(|value| value.is_finite()).or(ty.is_integer().then(|| ty.wrap(bits.into()) as f64))
}
