//! The oracle itself: the evaluator gives answers worked out by hand, and the generator keeps its word.

use crate::support::random::{Sample, shrink};
use crate::support::{Builder, Dice, Evaluator, Value};
use hlpipe::ir::{ArgumentId, ArgumentKind, Op, Source};
use hlpipe::{Pipeline, Type};

/// One element of the only output at `0..count`, where each input holds the square of its coordinate.
fn output(pipeline: &Pipeline, element: usize, count: i32) -> Vec<Option<i128>> {
    let input = |_, at: &[i32]| Value::from_int(Type::I32, at[0] * at[0]);
    let mut evaluator = Evaluator::new(pipeline, Vec::new(), &input);
    let values =
        (0..count).map(|x| evaluator.read(Source::Func(pipeline.outputs[0]), element, &[x]));
    values.map(|value| (value != Value::Undef).then(|| value.int())).collect()
}

#[test]
fn updates_run_in_order_where_their_predicates_hold() {
    let b = Builder::default();
    let ([x], input) = (b.vars(["x"]), b.input("input", Type::I32, 1));
    let f = b.func("f", &[x], &[input.at(&[x])]);
    let r = b.rvar("r", 1, 4);
    f.update_where(!r.eq(3), &[r], &[f.at(&[r]) + f.at(&[r - 1])]);
    let (inner, outer) = (b.rvar("inner", 1, 2), b.rvar("outer", 0, 2));
    f.update(&[x], &[f.at(&[x]) * 10 + inner + outer * 2]);
    let expected = [1234, 11234, 51234, 91234, 251234, 251234];
    assert_eq!(output(&b.finish(&[&f]), 0, 6), expected.map(Some));
}

#[test]
fn all_reads_come_before_all_stores() {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let f = b.func("f", &[x], &[x, x + 10]);
    let places =
        |first, second| b.make(Op::ScatterGather, Type::I32, &[b.i32(first), b.i32(second)]);
    f.update(&[places(0, 2)], &[f.element(1, &[places(2, 0)]), f.element(0, &[places(2, 0)])]);
    let pipeline = b.finish(&[&f]);
    assert_eq!(output(&pipeline, 0, 3), [12, 1, 10].map(Some));
    assert_eq!(output(&pipeline, 1, 3), [2, 11, 0].map(Some));
}

#[test]
fn undef_stores_nothing() {
    let b = Builder::default();
    let ([x], undef) = (b.vars(["x"]), b.make(Op::Undef, Type::I32, &[]));
    let f = b.func("f", &[x], &[x.lt(2).select(x, undef)]);
    f.update(&[x], &[(x % 2).eq(1).select(x * 7, undef)]);
    assert_eq!(output(&b.finish(&[&f]), 0, 4), [Some(0), Some(7), None, Some(21)]);
}

#[test]
fn random_pipelines_rest_on_nothing_unspecified() {
    for seed in 0..300 {
        let sample = Sample::new(seed, &[]);
        let pipeline = &sample.case.pipeline;
        let parameters = pipeline.arguments.iter().flat_map(|argument| match &argument.kind {
            ArgumentKind::Scalar(var) => vec![(*var, sample.case.scalars[&argument.name])],
            ArgumentKind::Buffer(buffer) => {
                let vars = buffer.shape.iter().flat_map(|dim| dim.parts());
                vars.map(|var| (var, Value::from_int(Type::I32, 3))).collect()
            }
        });
        let input = |id: ArgumentId, at: &[i32]| Dice::new(seed).named(at).value(pipeline[id].ty);
        let mut evaluator = Evaluator::new(pipeline, parameters.collect(), &input);
        for &func in &pipeline.outputs {
            let value =
                evaluator.read(Source::Func(func), 0, &[1, 2, 3][..pipeline[func].vars.len()]);
            assert!(value.is_known(), "seed {seed} gives {value:?}:\n{sample}");
        }
    }
}

#[test]
fn shrinking_keeps_the_failure_and_little_else() {
    let fails = |sample: &Sample| sample.to_string().contains("RoundUpAndBlend");
    let lines = |sample: Sample| sample.to_string().lines().count();
    let is_large_failure =
        |&seed: &u64| fails(&Sample::new(seed, &[])) && lines(Sample::new(seed, &[])) > 40;
    let seed = (0..).find(is_large_failure).unwrap();
    let small = Sample::new(seed, &shrink(|dropped| Sample::new(seed, dropped), fails));
    assert!(fails(&small) && small.case.pipeline.funcs.len() <= 3, "{small}");
    assert!(lines(small) < 15);
}
