//! The constants behind a pipeline's C functions, in the layouts that `src/c_runtime/run.rs` reads.

use super::c::scalar_type;
use super::signature::Signature;
use crate::codegen::object::{Datum, Interface};
use crate::ir::program::type_code;
use crate::ir::{ArgumentId, DeclaredScalar};
use crate::{Parameter, Pipeline, Role, Target};

const METADATA_VERSION: u32 = 1;

pub fn interface(
    pipeline: &Pipeline,
    name: &str,
    signature: &Signature,
    targets: &[Target],
) -> Interface {
    let Signature { parameters, has_user_context } = signature;
    let arguments = parameters.iter().map(|(parameter, id)| argument(pipeline, parameter, *id));
    let metadata = Datum::Record(vec![
        Datum::U32(METADATA_VERSION),
        Datum::U32(parameters.len() as u32),
        array(arguments),
        Datum::Text(targets.iter().map(Target::to_string).collect::<Vec<_>>().join(",")),
        Datum::Text(name.into()),
    ]);
    let variants = targets.iter().enumerate().map(|(variant, target)| {
        Datum::Record(vec![Datum::Entry { variant }, Datum::Text(target.cpu_features().join("-"))])
    });
    let pipeline = Datum::Record(vec![
        Datum::Variable,
        Datum::Metadata,
        array(variants),
        Datum::U32(targets.len() as u32),
        Datum::U32(u32::from(*has_user_context)),
    ]);
    let parameters = parameters.iter().map(|(parameter, _)| scalar_type(parameter)).collect();
    let runner = if targets[0].gpu.is_some() { "hlpipe_run_gpu_1" } else { "hlpipe_run_1" };
    Interface { name: name.into(), parameters, metadata, runner, pipeline }
}

/// Halide's `halide_filter_argument_t`.
fn argument(pipeline: &Pipeline, parameter: &Parameter, id: Option<ArgumentId>) -> Datum {
    let kind = match parameter.role {
        Role::Scalar => 0,
        Role::Input => 1,
        Role::Output => 2,
    };
    let DeclaredScalar { default, min, max, estimate } =
        id.and_then(|id| pipeline.declared.scalars.get(&id).copied()).unwrap_or_default();
    let word = |bits: Option<u64>| bits.map_or(Datum::Null, |bits| array([Datum::U64(bits)]));
    let estimates = id.map_or(Vec::new(), |id| estimates(pipeline, id, parameter.rank));
    let estimates = match estimates.iter().any(Option::is_some) {
        true => array(estimates.into_iter().map(|part| word(part.map(|part| part as u64)))),
        false => Datum::Null,
    };
    let mut fields = vec![Datum::Text(parameter.name.clone())];
    fields.extend([kind, parameter.rank as u32, type_code(parameter.ty)].map(Datum::U32));
    fields.extend([default, min, max, estimate].map(word).into_iter().chain([estimates]));
    Datum::Record(fields)
}

/// The usual min and extent of each dimension in turn.
fn estimates(pipeline: &Pipeline, id: ArgumentId, rank: usize) -> Vec<Option<i128>> {
    if let Some(input) = pipeline.declared.buffers.get(&id) {
        return input.estimates.as_flattened().iter().map(|&part| Some(part.into())).collect();
    }
    let output = pipeline.outputs.iter().map(|&id| &pipeline[id]).find(|f| f.buffers.contains(&id));
    let bounds = output.map_or(&[][..], |func| &func.schedule.estimates);
    let parts = |dim| bounds.iter().find(|b| b.dim == dim).map_or([None; 2], |b| [b.min, b.extent]);
    (0..rank).flat_map(parts).map(|part| pipeline.exprs.as_int(part?)).collect()
}

fn array(items: impl IntoIterator<Item = Datum>) -> Datum {
    Datum::To(Box::new(Datum::Record(items.into_iter().collect())))
}
