//! Changes random pipelines in ways that keep their files readable, but need not keep them sensible.

use crate::support::random::Sample;
use crate::support::{Dice, make_extern};
use hlpipe::ir::*;

/// The name of the extern stage that a Func may become. It takes one input and one output.
pub const STAGE: &str = "fickle";

/// The file of a random pipeline after a few changes, and a line about each.
pub fn mutated(seed: u64) -> (Vec<u8>, String) {
    let sample = Sample::new(seed, &[]);
    let (mut story, mut pipeline) = (sample.to_string(), sample.case.pipeline);
    let dice = &mut Dice::new(!seed);
    for _ in 0..dice.int(1..=3) {
        let changes =
            [change_expression, change_expression, change_loops, change_storage, change_func];
        let (change, func) =
            (dice.pick(&changes), dice.pick(&pipeline.func_ids().collect::<Vec<_>>()));
        let what =
            change(&mut Mutator { pipeline: &mut pipeline, func, dice }).unwrap_or("nothing");
        story += &format!("\nchanged {what} of {}", pipeline[func].name);
    }
    (pipeline.to_bytes().expect("each change can be saved"), story)
}

struct Mutator<'a> {
    pipeline: &'a mut Pipeline,
    func: FuncId,
    dice: &'a mut Dice,
}

/// Says what it changed, unless the Func has no such part.
type Change = Option<&'static str>;

fn any<T>(dice: &mut Dice, items: impl IntoIterator<Item = T>) -> Option<T> {
    let items: Vec<T> = items.into_iter().collect();
    let position = dice.bits() as usize % items.len().max(1);
    items.into_iter().nth(position)
}

impl Mutator<'_> {
    /// An i32 for a size: a constant that is small or extreme, or an argument.
    fn size(&mut self) -> Expr {
        let Pipeline { exprs, arguments, .. } = &mut *self.pipeline;
        let vars = arguments.iter().flat_map(|argument| match &argument.kind {
            ArgumentKind::Scalar(var) => Vec::from_iter((argument.ty == Type::I32).then_some(*var)),
            ArgumentKind::Buffer(buffer) => buffer.shape.iter().flat_map(|d| d.parts()).collect(),
        });
        match (self.dice.int(0..=9), any(self.dice, vars)) {
            (0..2, Some(var)) => exprs.var(var),
            (0..6, _) => exprs.int(Type::I32, self.dice.int(-1..=9)),
            _ => exprs.with_bits(Type::I32, self.dice.value(Type::I32).bits()),
        }
    }

    /// The root, or any loop of any later Func.
    fn level(&mut self) -> Level {
        let pipeline = &*self.pipeline;
        let later = pipeline.func_ids().filter(|&func| func > self.func);
        let levels = later.flat_map(|func| {
            let loops = pipeline[func].stages.iter().flat_map(|stage| &stage.schedule.loops);
            loops.map(move |l| Level::At {
                func,
                var: pipeline.exprs.name(l.var).into(),
                loops: vec![l.id],
            })
        });
        any(self.dice, levels.chain([Level::Root, Level::Inline])).expect("there are two at least")
    }
}

fn change_expression(m: &mut Mutator) -> Change {
    let (sizes, dice) = ([m.size(), m.size()], &mut *m.dice);
    let Pipeline { exprs, funcs, .. } = &mut *m.pipeline;
    let stage = any(dice, &mut funcs[m.func.index()].stages)?;
    let scattered = stage.coordinates.iter_mut().filter(|&&mut c| exprs.as_var(c).is_none());
    let domain = stage.reductions.iter_mut().flat_map(|r| [&mut r.min, &mut r.extent]);
    let conditions = stage.specializations.iter_mut().map(|s| &mut s.condition);
    let root = any(dice, scattered.chain(&mut stage.values).chain(domain).chain(conditions))?;

    // Coordinates matter most, since they decide which memory is touched.
    let (mut parts, mut coordinates) = (Vec::new(), Vec::new());
    exprs.walk([*root], |e, node| {
        parts.extend((node.ty != Type::HANDLE).then_some(e));
        coordinates.extend(node.operands.iter().filter(|_| matches!(node.op, Op::Read(..))));
        true
    });
    let old = any(dice, coordinates).filter(|_| dice.chance(60)).or(any(dice, parts.clone()))?;
    let (ty, other) = (exprs.ty(old), any(dice, parts)?);
    let [other, a, b] = [other, sizes[0], sizes[1]].map(|e| exprs.cast(ty, e));
    let arithmetic = [Prim::Add, Prim::Sub, Prim::Mul, Prim::Min, Prim::Max].map(Op::Prim);
    let (op, holds) =
        (any(dice, arithmetic.into_iter().chain([Op::Div, Op::Mod]))?, exprs.lt(other, a));
    let new = match dice.int(0..=11) {
        0 => exprs.with_bits(ty, dice.value(ty).bits()),
        1 => other,
        2 | 3 => exprs.make(op, ty, &[old, a]),
        4 => exprs.make(op, ty, &[old, other]),
        5 => exprs.make(Op::Promise, ty, &[old, a, b]),
        6 => exprs.make(Op::Promise, ty, &[other, a, b]),
        7 => exprs.clamp(other, a, b),
        8 => {
            let (likely, undefined) = (exprs.likely(old), exprs.make(Op::Undef, ty, &[]));
            exprs.select(holds, likely, dice.pick(&[other, undefined]))
        }
        9 => exprs.make(dice.pick(&[Op::IfElse, Op::Prim(Prim::Select)]), ty, &[holds, b, old]),
        10 => {
            let text = exprs.text("no");
            exprs.make(Op::Require, ty, &[holds, old, text])
        }
        _ => {
            let printed = exprs.make(Op::Print, Type::I32, &[other]);
            exprs.make(Op::Then, ty, &[printed, old])
        }
    };
    *root = exprs.rewrite(*root, &mut ExprMap::from_iter([(old, new)]), &mut |_, e| e);
    Some("an expression")
}

fn change_loops(m: &mut Mutator) -> Change {
    use {LoopKind::*, Tail::*};
    let (size, dice) = (m.size(), &mut *m.dice);
    let other = any(dice, m.pipeline.func_ids())?;
    let (stage, source) =
        (dice.bits() as usize % m.pipeline[other].stages.len(), Source::Func(other));
    let schedule = &mut any(dice, &mut m.pipeline.funcs[m.func.index()].stages)?.schedule;
    let count = schedule.loops.len() - 1;
    let [a, b] = [any(dice, 0..count)?, any(dice, 0..count)?];
    let splits = schedule.splits.iter_mut().filter_map(|split| match split {
        Split::Split { factor, tail, .. } => Some((factor, tail)),
        _ => None,
    });
    let tails = [
        RoundUp,
        GuardWithIf,
        Predicate,
        PredicateLoads,
        PredicateStores,
        ShiftInwards,
        ShiftInwardsAndBlend,
        RoundUpAndBlend,
    ];
    let kinds =
        [Serial, Parallel, Vectorized, Vectorized, Unrolled, Unrolled, Extern, GpuBlock, GpuThread];
    match dice.int(0..=11) {
        0..3 => schedule.loops[a].kind = dice.pick(&kinds),
        3 | 4 => schedule.loops.swap(a, b),
        5 | 6 => *any(dice, splits)?.0 = size,
        7 => *any(dice, splits)?.1 = dice.pick(&tails),
        8 => schedule.loops[a].partition = dice.pick(&[Partition::Always, Partition::Never]),
        9 => {
            schedule.loops[a].kind = dice.pick(&[Parallel, Vectorized]);
            schedule.allow_races = dice.chance(50);
            (schedule.atomic, schedule.assume_associative) = (!schedule.allow_races, true);
        }
        10 => {
            let [at, from] = [a, b].map(|position| schedule.loops[position].var);
            schedule.prefetches.push(Prefetch { source, at, from, offset: size });
        }
        _ => {
            let alignments = vec![dice.pick(&[Alignment::Start, Alignment::End]); a + 2];
            schedule.compute_with = Some(ComputeWith { func: other, stage, alignments });
        }
    }
    Some("the loops")
}

fn change_storage(m: &mut Mutator) -> Change {
    let (level, sizes, dice) = (m.level(), [m.size(), m.size()].map(Some), &mut *m.dice);
    let schedule = &mut m.pipeline.funcs[m.func.index()].schedule;
    let stored = any(dice, &mut schedule.storage)?;
    let unbounded =
        Bound { dim: stored.dim, min: None, extent: None, modulus: None, remainder: None };
    match dice.int(0..=10) {
        0 | 1 => {
            (schedule.store, schedule.hoist, schedule.compute) =
                (level.clone(), level.clone(), level)
        }
        2 => (schedule.store, schedule.hoist) = (level.clone(), level),
        3 => schedule.compute = level,
        4 => schedule.hoist = level,
        5 => (stored.fold, stored.fold_forward) = (sizes[0], dice.chance(50)),
        6 => stored.alignment = sizes[0],
        7 => stored.bound = sizes[0],
        8 => schedule.bounds.push(Bound { min: sizes[0], extent: sizes[1], ..unbounded }),
        9 => schedule.bounds.push(Bound { extent: sizes[0], ..unbounded }),
        _ => schedule.bounds.push(Bound { modulus: sizes[0], remainder: sizes[1], ..unbounded }),
    }
    Some("the storage")
}

fn change_func(m: &mut Mutator) -> Change {
    let (size, dice) = (m.size(), &mut *m.dice);
    let Pipeline { funcs, arguments, .. } = &mut *m.pipeline;
    let func = &mut funcs[m.func.index()];
    match dice.int(0..=9) {
        0 => func.schedule.memoized = true,
        1 => func.schedule.asynchronous = true,
        2 | 3 => {
            func.tracing =
                Tracing { loads: true, stores: true, realizations: dice.chance(50), tags: vec![] }
        }
        4 => func.debug_file = Some("unwritten.tmp".into()),
        5 => _ = func.stages.remove(any(dice, 1..func.stages.len())?),
        6 => {
            let ArgumentKind::Buffer(buffer) =
                &mut arguments[any(dice, &func.buffers)?.index()].kind
            else {
                return None;
            };
            let Dimension { min, extent, stride } = any(dice, &mut buffer.constraints)?;
            *any(dice, [min, extent, stride])? = Some(size);
        }
        _ => return become_extern(m),
    }
    Some("a directive")
}

fn become_extern(m: &mut Mutator) -> Change {
    let mut sources = Vec::new();
    let func = &mut m.pipeline.funcs[m.func.index()];
    m.pipeline.exprs.walk(func.stages[0].values.clone(), |_, node| {
        sources.extend(if let Op::Read(source, _) = node.op { Some(source) } else { None });
        true
    });
    let input = ExternArgument::Buffer(any(m.dice, sources)?);
    func.stages.truncate(1);
    func.stages[0].specializations.clear();
    let loops = &mut func.stages[0].schedule.loops;
    loops
        .iter_mut()
        .filter(|l| l.kind == LoopKind::Vectorized)
        .for_each(|l| l.kind = LoopKind::Serial);
    let own_loops = any(m.dice, 0..loops.len())?;
    make_extern(m.pipeline, m.func, STAGE, &[input], own_loops);
    Some("the definition to an extern one")
}
