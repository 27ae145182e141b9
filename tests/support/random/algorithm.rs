//! Random definitions: inputs, a graph of Funcs, and their updates.

use super::values::{Readable, Scope, convert, mix, must_not_overflow};
use crate::support::{Builder, Dice, Func, Image, Term, Value, numeric_types};
use hlpipe::ir::{Op, Prim, Source, Type};
use std::collections::BTreeMap;
use std::ops::Range;

pub const DIMENSIONS: [&str; 3] = ["x", "y", "z"];

pub struct Algorithm<'a> {
    /// One for each Func, in the order of their ids.
    pub nodes: Vec<Node<'a>>,
    /// The first input.
    pub input: Image<'a>,
    /// A scalar argument in `0..=4`.
    pub small: Term<'a>,
    pub scalars: BTreeMap<String, Value>,
    /// Of the inputs that have boundary conditions.
    pub regions: BTreeMap<String, Vec<Range<i32>>>,
}

pub struct Node<'a> {
    pub func: Func<'a>,
    pub stages: Vec<Stage<'a>>,
    pub is_output: bool,
    /// Whether this Func and the one before have one rank, and neither reads the other.
    pub is_twin: bool,
}

pub struct Stage<'a> {
    pub definition: Func<'a>,
    /// Whether its reduction gives the same bits in any order.
    pub commutes: bool,
}

pub fn define<'a>(builder: &'a Builder, dice: &mut Dice) -> Algorithm<'a> {
    let (scalar_type, mut scalars) = (random_type(dice), BTreeMap::new());
    scalars.insert("p".into(), Value::from_int(Type::I32, dice.int(0..=4)));
    scalars.insert("s".into(), dice.fork().value(scalar_type));
    let mut scope = Scope {
        builder,
        sources: Vec::new(),
        axes: builder.vars(DIMENSIONS).to_vec(),
        offsets: Vec::new(),
        small: builder.scalar("p", Type::I32),
        scalar: builder.scalar("s", scalar_type),
    };
    let usual_rank = if dice.chance(80) { 2 } else { 1 };
    let rank =
        |dice: &mut Dice| dice.maybe(12).map_or(usual_rank, |mut d| d.pick(&[0, 1, 1, 2, 3, 3]));
    let (mut nodes, mut regions, mut inputs) = (Vec::new(), BTreeMap::new(), Vec::new());

    if let Some(mut dice) = dice.maybe(20) {
        let (ty, min, count) =
            (random_type(&mut dice), dice.int(-2..=2), dice.pick(&[3, 8, 16, 70]));
        let values: Vec<_> = (0..count).map(|_| dice.value(ty)).collect();
        let source = builder.table("table", min, &values).source;
        scope.sources.push(Readable {
            limits: Some([min, min + count - 1]),
            ..readable("table", source, 1, 1)
        });
    }
    for (name, mut dice) in [("b", dice.maybe(25)), ("a", Some(dice.fork()))] {
        let Some(dice) = &mut dice else { continue };
        let rank = rank(dice).max(1);
        let input = builder.input(name, random_type(dice), rank);
        let mut source = readable(name, input.source, rank, 1);
        if let Some(mut dice) = dice.maybe(35) {
            regions.insert(name.into(), region(&mut dice)[..rank].to_vec());
            source.name = format!("{name}_bounded");
            let func = with_boundary(&scope, &mut dice, input, &source);
            source.source = Source::Func(func.id);
            nodes.push(Node::new(func));
        }
        scope.sources.push(source);
        inputs.push(input);
    }

    // Each step reads what the one before it made.
    let mut newest = scope.sources[scope.sources.len() - 1..].to_vec();
    for step in 0..6 {
        let mut dice = if step == 5 { Some(dice.fork()) } else { dice.maybe(45) };
        let Some(dice) = &mut dice else { continue };
        let rank = rank(dice);
        let mut made = Vec::new();
        for (letter, mut dice) in [("f", Some(dice.fork())), ("g", dice.maybe(15))] {
            let Some(dice) = &mut dice else { continue };
            let name = format!("{letter}{step}");
            let node = Node { is_twin: letter == "g", ..func(&scope, dice, &name, rank, &newest) };
            made.push(readable(
                &name,
                Source::Func(node.func.id),
                rank,
                node.func.func().types.len(),
            ));
            nodes.push(node);
        }
        scope.sources.extend(made.clone());
        newest = made;
    }
    let stages = nodes.iter().flat_map(|node| &node.stages);
    let read: Vec<_> = stages.flat_map(|stage| stage.definition.callees()).collect();
    nodes.iter_mut().for_each(|node| node.is_output |= !read.contains(&node.func.id));
    Algorithm { nodes, input: inputs[inputs.len() - 1], small: scope.small, scalars, regions }
}

impl<'a> Node<'a> {
    fn new(func: Func<'a>) -> Node<'a> {
        let stages = vec![Stage { definition: func.clone(), commutes: false }];
        Node { func, stages, is_output: false, is_twin: false }
    }
}

fn readable(name: &str, source: Source, rank: usize, elements: usize) -> Readable {
    Readable { name: name.into(), source, rank, elements, limits: None }
}

fn random_type(dice: &mut Dice) -> Type {
    let common =
        [Type::U8, Type::U8, Type::I16, Type::I32, Type::I32, Type::U32, Type::F32, Type::F32];
    dice.maybe(60)
        .map_or(Type::U16, |mut dice| dice.pick(&[&numeric_types()[..], &common].concat()))
}

/// Coordinates for each of three dimensions.
pub fn region(dice: &mut Dice) -> Vec<Range<i32>> {
    let dimension = |(most, large): (i32, i32)| {
        let min = dice.maybe(50).map_or(0, |mut dice| dice.int(-7..=7));
        let extent = dice.maybe(85).map_or(1, |mut dice| {
            dice.int(2..=most) + dice.maybe(15).map_or(0, |mut dice| dice.int(1..=large))
        });
        min..min + extent
    };
    [(20, 50), (9, 10), (3, 1)].map(dimension).to_vec()
}

/// A Func that extends an input beyond its edges, as one of Halide's boundary conditions does.
fn with_boundary<'a>(
    scope: &Scope<'a>,
    dice: &mut Dice,
    input: Image<'a>,
    of: &Readable,
) -> Func<'a> {
    let (vars, kind) = (&scope.axes[..of.rank], dice.int(0..=4));
    let (mut at, mut is_outside) = (Vec::new(), scope.builder.constant(Value::from_bool(false)));
    for (d, &x) in vars.iter().enumerate() {
        let (min, extent) = (input.dim(d).min, input.dim(d).extent);
        let (max, clamped) = (min + extent - 1, x.likely().clamp(min, min + extent - 1));
        let is_beyond = x.lt(min) | max.lt(x);
        let phase = (x - min) % (extent * 2);
        let mirrored = phase.lt(extent).select(phase, extent * 2 - 1 - phase) + min;
        at.push(match kind {
            0 => is_beyond.select((x - min) % extent + min, clamped),
            1 => is_beyond.select(mirrored.clamp(min, max), clamped),
            _ => clamped,
        });
        is_outside = is_outside | is_beyond;
    }
    let inside = input.at(&at);
    let value = if kind == 2 { is_outside.select(inside.like(1), inside.likely()) } else { inside };
    scope.builder.func(&of.name, vars, &[value])
}

fn func<'a>(
    scope: &Scope<'a>,
    dice: &mut Dice,
    name: &str,
    rank: usize,
    reads: &[Readable],
) -> Node<'a> {
    let scope = &Scope { axes: scope.axes[..rank].to_vec(), ..scope.clone() };
    let updates = dice.some(2, 20);
    let elements = [Some(dice.fork()), dice.maybe(12)].into_iter().flatten();
    // Often only an update reads the producers, as in a sum.
    let starts_flat = dice.chance(50) && !updates.is_empty();
    let value = |mut dice: Dice| {
        let ty = random_type(&mut dice);
        match starts_flat {
            true => scope.builder.constant(Value::from_int(ty, 1)),
            false if updates.is_empty() => scope.value(&mut dice, ty, reads),
            false => summable(scope.value(&mut dice, ty, reads)),
        }
    };
    let mut node =
        Node::new(scope.builder.func(name, &scope.axes, &elements.map(value).collect::<Vec<_>>()));
    node.is_output = dice.chance(4);
    for mut dice in updates {
        node.stages.push(update(scope, &mut dice, &node.func, reads));
    }
    node
}

/// A value so small, if its type must not overflow, that thousands can be added.
fn summable(value: Term) -> Term {
    if must_not_overflow(value.ty()) { value.cast(Type::I16).cast(value.ty()) } else { value }
}

#[derive(Clone, Copy, PartialEq)]
enum Update {
    /// `f(x, y) = .. f(x, y) ..`
    Pointwise,
    /// `f(x, y) = f(x, y) + g(x + r, y + t)`
    Reduction,
    /// `f(r, y) = .. f(r - 1, y) ..`
    Scan,
    /// `f(r, y) = .. f(r, y) ..`
    Patch,
    /// `f(g(r, y), y) = f(g(r, y), y) + ..`
    Scatter,
    /// `f(1, y) = .. f(3, y) ..`
    Edge,
}

fn update<'a>(
    scope: &Scope<'a>,
    dice: &mut Dice,
    func: &Func<'a>,
    reads: &[Readable],
) -> Stage<'a> {
    use Update::*;
    let (mut scope, rank) = (scope.clone(), scope.axes.len());
    let kinds =
        [Pointwise, Reduction, Reduction, Reduction, Scan, Scan, Patch, Scatter, Scatter, Edge];
    let kind =
        dice.maybe(95).map_or(Pointwise, |mut d| d.pick(&kinds[..if rank == 0 { 4 } else { 10 }]));
    let d = dice.int(0..=5) as usize % rank.max(1);
    let (builder, small) = (scope.builder, scope.small);
    let rvar = |dice: &mut Dice, name, most| {
        let (min, extent) = (dice.int(-2..=2), builder.i32(dice.int(1..=most)));
        builder.rvar(name, min, if dice.chance(25) { extent + small - 2 } else { extent })
    };
    let is_running_sum = kind == Scan && dice.named("running sum").chance(25);
    match kind {
        Pointwise => {}
        Reduction => {
            scope.offsets.push(rvar(&mut dice.fork(), "r", if rank == 0 { 40 } else { 8 }));
            scope.offsets.extend(dice.maybe(35).map(|mut dice| rvar(&mut dice, "t", 3)));
        }
        Scan if is_running_sum => scope.axes[d] = rvar(&mut dice.fork(), "r", 70),
        Scan | Patch | Scatter => scope.axes[d] = rvar(&mut dice.fork(), "r", 12),
        Edge => scope.axes[d] = builder.i32(dice.int(0..=3)),
    }
    let mut at = scope.axes.clone();
    if kind == Scatter {
        at[d] = scope.data(&mut dice.fork(), 0, 5);
    } else if kind == Scan && dice.chance(30) {
        at[d] = at[d].like(9) - at[d];
    }
    let mut from = at.clone();
    if matches!(kind, Scan | Edge) {
        from[d] = from[d] + dice.pick(&[-2, -1, -1, 1]);
    }

    let types = func.func().types.clone();
    let is_plain = |ty: &Type| ty.is_integer() && !ty.is_bool();
    let commutes =
        matches!(kind, Reduction | Scatter) && dice.chance(70) && types.iter().all(is_plain);
    let value = |(element, &ty): (usize, &Type)| {
        let term = scope.value(&mut dice.fork(), ty, reads);
        let prim = dice.pick(&[Prim::Add, Prim::Add, Prim::Add, Prim::Min, Prim::Max]);
        match commutes || (is_running_sum && types.iter().all(is_plain)) {
            true => func.element(element, &from).with(Op::Prim(prim), summable(term)),
            // The elements of a tuple change places.
            false => {
                summable(mix(convert(func.element((element + 1) % types.len(), &from), ty), term))
            }
        }
    };
    let values: Vec<_> = types.iter().enumerate().map(value).collect();
    let definition = match dice.maybe(25).filter(|_| !matches!(kind, Pointwise | Edge)) {
        Some(mut dice) => func.update_where(scope.condition(&mut dice), &at, &values),
        None => func.update(&at, &values),
    };
    let has_reduction = !definition.definition().reductions.is_empty();
    if kind == Patch {
        definition.independent("r");
    }
    Stage { definition, commutes: commutes && has_reduction }
}
