//! Finds what a schedule must leave alone if results, effects and accepted calls are not to change.

use super::form::Forms;
use crate::ir::{Definition, Expr, Exprs, ExternArgument, Func, FuncId, Level, Op, Pipeline};
use crate::ir::{Node, Prim, Source, Var};
use std::collections::BTreeSet;

/// Where a Func may be computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pin {
    #[default]
    Free,
    /// At each use, unless the code would grow without bound.
    PreferablyInline,
    Inline,
    Root,
}

#[derive(Clone, Default)]
pub struct Freedom {
    pub pin: Pin,
    /// Whether the order of its points can be seen, so that its loops stay as they were written.
    pub is_ordered: bool,
    /// Whether an extern function or a debug file sees its memory.
    pub is_exposed: bool,
    /// Whether some of its stores are skipped.
    pub is_partial: bool,
    /// Whether computing more of it can demand more of an input.
    reaches_input: bool,
    /// The dimensions whose bounding box can demand more of an input than its points do, as those
    /// of `f(x, y) = input(x - y)` can.
    tangled: BTreeSet<usize>,
}

/// Judges each Func of a pipeline that still has its author's schedule.
pub fn analyze(pipeline: &Pipeline, forms: &mut Forms) -> Vec<Freedom> {
    let mut freedoms = vec![Freedom::default(); pipeline.funcs.len()];
    let mut reads_of = vec![Vec::<&[Expr]>::new(); pipeline.funcs.len()];
    for id in pipeline.func_ids() {
        let func = &pipeline[id];
        let own = own_freedom(pipeline, func, &mut freedoms);
        freedoms[id.index()] = own;
        let expressions = func.stages.iter().flat_map(Definition::expressions);
        for read in reads(&pipeline.exprs, expressions) {
            let Op::Read(source, _) = pipeline.exprs[read].op else { continue };
            if source == Source::Func(id) {
                continue;
            }
            let at = &pipeline.exprs[read].operands;
            note_read(pipeline, forms, &mut freedoms, id, source, at);
            if let Source::Func(producer) = source {
                reads_of[producer.index()].push(at);
            }
        }
        for &coordinate in func.stages.iter().flat_map(|stage| &stage.coordinates) {
            pin_indices(pipeline, forms, &mut freedoms, coordinate, true);
        }
    }
    for size in sizes(pipeline) {
        pin_reads(pipeline, forms, &mut freedoms, size, Pin::Inline, true);
    }
    for id in pipeline.func_ids().rev() {
        let (func, freedom) = (&pipeline[id], &mut freedoms[id.index()]);
        if !is_read_as_box(&pipeline.exprs, &freedom.tangled, &reads_of[id.index()]) {
            freedom.pin = freedom.pin.max(Pin::PreferablyInline);
        }
        if func.is_output() {
            freedom.pin = Pin::Root;
        }
    }
    freedoms
}

/// The expressions that are evaluated before any Func is computed.
fn sizes(pipeline: &Pipeline) -> Vec<Expr> {
    let mut found: Vec<Expr> = pipeline.requirements.iter().map(|r| r.condition).collect();
    for func in &pipeline.funcs {
        let reductions = func.stages.iter().flat_map(|stage| &stage.reductions);
        found.extend(reductions.flat_map(|r| [r.min, r.extent]));
        found.extend(func.schedule.bounds.iter().flat_map(|b| [b.min, b.extent]).flatten());
        for argument in func.external.iter().flat_map(|stage| &stage.arguments) {
            found.extend(if let ExternArgument::Value(e) = *argument { Some(e) } else { None });
        }
    }
    found
}

/// The distinct reads under some expressions.
pub fn reads(exprs: &Exprs, roots: impl IntoIterator<Item = Expr>) -> Vec<Expr> {
    let mut found = Vec::new();
    exprs.walk(roots, |e, node| {
        found.extend(matches!(node.op, Op::Read(..)).then_some(e));
        exprs.reads_memory(e)
    });
    found
}

fn own_freedom(pipeline: &Pipeline, func: &Func, freedoms: &mut [Freedom]) -> Freedom {
    let (mut own, mut exposed) = (Freedom::default(), Vec::new());
    let traces = func.tracing.loads || func.tracing.stores || func.tracing.realizations;
    own.is_ordered = traces || func.external.is_some();
    let mut inherits = false;
    pipeline.exprs.walk(func.stages.iter().flat_map(Definition::expressions), |_, node| {
        match node.op {
            Op::Print | Op::Require | Op::Extern { .. } => own.is_ordered = true,
            Op::Undef => own.is_partial = true,
            Op::Descriptor(source, _) => exposed.push(source),
            Op::Read(Source::Func(producer), _) => {
                let producer = &freedoms[producer.index()];
                inherits |= producer.is_ordered && producer.pin != Pin::Root;
                own.is_partial |= producer.is_partial && producer.pin == Pin::Inline;
            }
            _ => {}
        }
        true
    });
    for argument in func.external.iter().flat_map(|stage| &stage.arguments) {
        match *argument {
            ExternArgument::Buffer(source) => exposed.push(source),
            ExternArgument::Value(_) => {}
        }
    }
    for source in exposed {
        if let Source::Func(producer) = source {
            freedoms[producer.index()].is_exposed = true;
            freedoms[producer.index()].pin = Pin::Root;
        }
    }
    // An `undef` reaches the consumers of a Func only if it is substituted.
    let is_undefined = own.is_partial && func.stages.len() == 1;
    if own.is_ordered || is_undefined || func.debug_file.is_some() {
        own.pin = if func.schedule.compute == Level::Inline { Pin::Inline } else { Pin::Root };
    } else if inherits {
        own.pin = Pin::PreferablyInline;
    }
    own.is_ordered |= inherits;
    own.is_exposed = func.external.is_some() || func.debug_file.is_some();
    own.reaches_input = func.external.is_some();
    own
}

fn note_read(
    pipeline: &Pipeline,
    forms: &mut Forms,
    freedoms: &mut [Freedom],
    consumer: FuncId,
    source: Source,
    at: &[Expr],
) {
    let (exprs, vars) = (&pipeline.exprs, &pipeline[consumer].vars);
    let (mut tangled, mut inherited) = (BTreeSet::new(), BTreeSet::new());
    let mut reaches_input = false;
    for (dim, &coordinate) in at.iter().enumerate() {
        let form = forms.of(coordinate);
        let (is_limited, is_tangled) = match original(pipeline, source) {
            Source::Func(producer) => {
                let producer = &freedoms[producer.index()];
                (producer.reaches_input, producer.tangled.contains(&dim))
            }
            Source::Input(input) => {
                let extent = pipeline[input].buffer().map(|buffer| buffer.shape[dim].extent);
                let is_extent = |op: &Op| matches!(*op, Op::Var(var) if Some(var) == extent);
                let is_clamped = form.limits.is_bounded()
                    && exprs.contains(coordinate, |node| is_extent(&node.op));
                (!is_clamped, false)
            }
            Source::Embedded(_) => (true, false),
        };
        pin_indices(pipeline, forms, freedoms, coordinate, is_limited);
        let dims = dims_among(vars, positions(exprs, coordinate));
        if !is_limited || dims.is_empty() {
            continue;
        }
        reaches_input = true;
        let doubles_back = form.slopes.is_empty() && form.offset.extent() > 4.0;
        if dims.len() > 1 || doubles_back {
            tangled.extend(&dims);
        }
        inherited.extend(dims.into_iter().filter(|_| is_tangled));
    }
    let own = &mut freedoms[consumer.index()];
    own.reaches_input |= reaches_input;
    own.tangled.extend(tangled.into_iter().chain(inherited));
}

/// The buffer that a Func only repeats, as an `ImageParam`'s does, or else the source itself.
fn original(pipeline: &Pipeline, source: Source) -> Source {
    let Source::Func(id) = source else { return source };
    let [stage] = &*pipeline[id].stages else { return source };
    let [value] = stage.values[..] else { return source };
    match &pipeline.exprs[value] {
        Node { op: Op::Read(buffer @ Source::Input(_), _), operands, .. }
            if **operands == *stage.coordinates =>
        {
            *buffer
        }
        _ => source,
    }
}

fn dims_among(vars: &[Var], found: BTreeSet<Var>) -> Vec<usize> {
    (0..vars.len()).filter(|&d| found.contains(&vars[d])).collect()
}

/// The variables that the bounds of a value depend on, other than through what it reads.
fn positions(exprs: &Exprs, value: Expr) -> BTreeSet<Var> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![value]);
    let mut seen = crate::ir::ExprSet::default();
    while let Some(e) = pending.pop() {
        let node = &exprs[e];
        match node.op {
            _ if exprs.locals(e).is_empty() || !seen.insert(e) => {}
            Op::Var(var) => _ = found.insert(var),
            Op::Read(..) => {}
            Op::Prim(Prim::Select) => pending.extend(&node.operands[1..]),
            _ => pending.extend(&node.operands),
        }
    }
    found
}

/// Once a Func is stored, all that is known of a value is what holds at every point. So a Func that
/// turns a position into a coordinate stays substituted.
fn pin_indices(
    pipeline: &Pipeline,
    forms: &mut Forms,
    freedoms: &mut [Freedom],
    coordinate: Expr,
    is_limited: bool,
) {
    let pin = match forms.of(coordinate).range().is_bounded() {
        true if !is_limited => return,
        true => Pin::PreferablyInline,
        false => Pin::Inline,
    };
    pin_reads(pipeline, forms, freedoms, coordinate, pin, false);
}

/// Pins the Funcs under `root` that carry positions, and those that give one value for a whole run.
fn pin_reads(
    pipeline: &Pipeline,
    forms: &mut Forms,
    freedoms: &mut [Freedom],
    root: Expr,
    pin: Pin,
    is_uniform: bool,
) {
    let (exprs, mut pending) = (&pipeline.exprs, vec![(root, is_uniform)]);
    while let Some((value, is_uniform)) = pending.pop() {
        exprs.walk([value], |e, node| {
            let Op::Read(Source::Func(id), index) = node.op else { return exprs.reads_memory(e) };
            let (func, freedom) = (&pipeline[id], &mut freedoms[id.index()]);
            let is_uniform = is_uniform || exprs.locals(e).is_empty();
            if let ([stage], None) = (&*func.stages, &func.external)
                && freedom.pin < pin
                && (is_uniform || forms.is_positional(stage.values[index]))
            {
                freedom.pin = pin;
                pending.push((stage.values[index], is_uniform));
            }
            false
        });
    }
}

/// Whether the points that are read fill the corners of their bounding box, in these dimensions.
fn is_read_as_box(exprs: &Exprs, dims: &BTreeSet<usize>, reads: &[&[Expr]]) -> bool {
    let shares_a_var = |at: &&[Expr]| {
        let mut seen = BTreeSet::new();
        !dims.iter().flat_map(|&d| exprs.locals(at[d])).all(|var| seen.insert(var))
    };
    let differing = dims.iter().filter(|&&d| reads.iter().any(|at| at[d] != reads[0][d])).count();
    dims.is_empty() || (differing < dims.len().min(2) && !reads.iter().any(shares_a_var))
}
