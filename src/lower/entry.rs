//! Wraps a pipeline in the checks on its buffers, and in the answer to a bounds query.

use super::arguments::{Arguments, Buffer, Passed, set_shape};
use super::assume::Assumptions;
use super::failure::{Code, check, message};
use super::footprint::Footprints;
use super::regions::Need;
use super::stmt::{Bias, Block, Span, Stmt, branch, when};
use super::storage::Storages;
use crate::ir::program::{Field, Piece, Service, type_code};
use crate::ir::{Dimension, Expr, Exprs, Pipeline, Prim, Type};

/// `queries` are those of extern stages, on which the footprints may depend.
pub fn wrap(
    exprs: &mut Exprs,
    pipeline: &Pipeline,
    arguments: Arguments,
    storages: &Storages,
    footprints: &Footprints,
    [queries, body]: [Block; 2],
) -> Block {
    let mut is_query = exprs.bool(false);
    let (mut answers, mut types, mut regions, mut hosts) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (&memory, buffer) in &arguments.buffers {
        let need = footprints.regions.get(&storages[memory].storage);
        regions.extend(check_region(exprs, buffer, need));
        let Some(passed) = &buffer.passed else { continue };
        let declared = pipeline[passed.argument].buffer().expect("it has a descriptor");
        is_query = exprs.or(is_query, passed.is_queried);
        let tuple =
            storages[storages[memory].storage].memories.iter().map(|twin| &arguments.buffers[twin]);
        let need = need.map(|need| arguments.for_any_elements(exprs, need.clone()));
        let answer = answer(
            exprs,
            buffer,
            passed,
            &tuple.collect::<Vec<_>>(),
            need.as_ref(),
            declared.is_output,
        );
        answers.extend(when(exprs, passed.is_queried, Bias::Unknown, answer));
        types.extend(check_type(exprs, buffer, passed));
        hosts.extend(check_host(exprs, buffer, passed, declared.alignment));
    }
    let run = [types, regions, arguments.constraints, hosts, arguments.requirements, body].concat();
    let is_run = exprs.not(is_query);
    [arguments.unpacking, queries, branch(exprs, is_run, Bias::Unknown, run, answers)].concat()
}

fn check_type(exprs: &mut Exprs, buffer: &Buffer, passed: &Passed) -> Block {
    let text = format!("buffer {} must hold {}, but holds ", buffer.name, buffer.ty);
    let service = Service::Report(vec![Piece::Text(text.into()), Piece::TypeName]);
    let report = Stmt::Service { result: None, service, arguments: vec![passed.type_code] };
    let (agrees, code) = (passed.has_type(exprs, buffer.ty), Code::BadType.value(exprs));
    branch(exprs, agrees, Bias::Likely, Vec::new(), vec![report, Stmt::Fail(code)])
}

fn check_region(exprs: &mut Exprs, buffer: &Buffer, need: Option<&Need>) -> Block {
    let mut block = Vec::new();
    let name = &buffer.name;
    for (dim, dimension) in buffer.actual.iter().enumerate() {
        if let Some(need) = need {
            let (held, touched) =
                (Span::with_extent(exprs, dimension.min, dimension.extent), need.region[dim]);
            let (covers, unused) = (held.covers(exprs, touched), exprs.not(need.when));
            let holds = exprs.or(covers, unused);
            let along = format!(" in dimension {dim}, but covers ");
            let message = message![
                exprs,
                format!("buffer {name} must cover "),
                touched.min,
                "..=",
                touched.max,
                along,
                held.min,
                "..=",
                held.max
            ];
            block.extend(check(exprs, holds, Code::AccessOutOfBounds, &message));
        }
        let zero = exprs.index(0);
        let message =
            message![exprs, format!("buffer {name} has a negative extent in dimension {dim}")];
        let holds = exprs.le(zero, dimension.extent);
        block.extend(check(exprs, holds, Code::NegativeExtent, &message));
    }
    block
}

fn check_host(exprs: &mut Exprs, buffer: &Buffer, passed: &Passed, alignment: usize) -> Block {
    let mut block = Vec::new();
    if alignment > buffer.ty.bytes() {
        let (address, period) =
            (exprs.reinterpret(Type::U64, passed.host), exprs.int(Type::U64, alignment as u64));
        let (phase, zero) = (exprs.modulo(address, period), exprs.int(Type::U64, 0));
        let message =
            message![exprs, format!("buffer {} must be aligned to {alignment} bytes", buffer.name)];
        let is_aligned = exprs.eq(phase, zero);
        block.extend(check(exprs, is_aligned, Code::UnalignedHost, &message));
    }
    let (has_host, message) = (
        passed.has_host(exprs),
        message![exprs, format!("buffer {} has no host memory", buffer.name)],
    );
    block.extend(check(exprs, has_host, Code::HostIsNull, &message));
    block
}

/// Gives a queried buffer the shape that it needs: the footprint with the constraints applied, and
/// strides that pack it densely round those that are fixed.
fn answer(
    exprs: &mut Exprs,
    buffer: &Buffer,
    passed: &Passed,
    tuple: &[&Buffer],
    need: Option<&Need>,
    is_output: bool,
) -> Block {
    let (zero, one) = (exprs.index(0), exprs.index(1));
    let mut wanted = Assumptions::default();
    let mut region = Vec::new();
    for (dim, assumed) in buffer.assumed.iter().enumerate() {
        let asked = if is_output {
            Span::with_extent(exprs, assumed.min, assumed.extent)
        } else {
            Span::with_extent(exprs, zero, zero)
        };
        let span = need.map_or(asked, |need| {
            let touched =
                if is_output { need.region[dim].hull(exprs, asked) } else { need.region[dim] };
            Span {
                min: exprs.select(need.when, touched.min, asked.min),
                max: exprs.select(need.when, touched.max, asked.max),
            }
        });
        let extent = span.extent(exprs);
        let extent = exprs.max(extent, zero);
        for twin in tuple {
            equate_part(exprs, &mut wanted, twin.actual[dim].min, span.min);
            equate_part(exprs, &mut wanted, twin.actual[dim].extent, extent);
        }
        region.push(span);
    }
    let mut shape: Vec<Dimension<Expr>> =
        buffer.assumed.iter().map(|d| d.map(|part| wanted.apply(exprs, part))).collect();

    let mut order: Vec<usize> = (0..shape.len()).collect();
    order.sort_by_key(|&dim| exprs.as_int(buffer.assumed[dim].stride).is_none());
    let mut filled = one;
    for dim in order {
        equate_part(exprs, &mut wanted, buffer.actual[dim].stride, filled);
        shape[dim].stride = wanted.apply(exprs, buffer.assumed[dim].stride);
        let span = super::lift::product(exprs, shape[dim].stride, shape[dim].extent);
        filled = exprs.max(filled, span);
    }

    let mut block = Vec::new();
    let limits = Span { min: exprs.index(i32::MIN.into()), max: exprs.index(i32::MAX.into()) };
    for (dim, (dimension, span)) in shape.iter().zip(region).enumerate() {
        let held = Span::with_extent(exprs, dimension.min, dimension.extent);
        let (covers, extent) = (held.covers(exprs, span), span.extent(exprs));
        let conditions = [limits.covers(exprs, span), exprs.le(extent, limits.max), covers];
        let (holds, is_empty) = (exprs.all(conditions), exprs.le(extent, zero));
        let holds = exprs.or(holds, is_empty);
        let along = format!(
            " in dimension {dim}, which its constraints or 32-bit coordinates do not allow"
        );
        let message = message![
            exprs,
            format!("buffer {} would have to cover ", buffer.name),
            span.min,
            "..=",
            span.max,
            along
        ];
        block.extend(check(exprs, holds, Code::ConstraintsShrinkRegion, &message));
    }
    let value = exprs.int(Type::U32, type_code(buffer.ty));
    block.push(Stmt::SetField { descriptor: passed.descriptor, field: Field::Type, value });
    set_shape(exprs, passed.descriptor, &shape, &mut block);
    block
}

/// Gives a value to part of a shape, both as an index and as the i32 that it came from.
fn equate_part(exprs: &mut Exprs, wanted: &mut Assumptions, part: Expr, value: Expr) {
    if let Some([narrow]) = exprs.as_prim(part, Prim::Cast) {
        wanted.equate(narrow, exprs.cast(Type::I32, value));
    }
    wanted.equate(part, value);
}
