//! A prefetch changes no result, demands no input, and never faults.

use crate::support::Builder;
use crate::support::case::Case;
use hlpipe::ir::program::Inst;
use hlpipe::ir::{Source, Tail};
use hlpipe::{Options, Pipeline, Region, Type, args, jit, lower};

fn blur(offset: Option<i32>) -> Pipeline {
    let b = Builder::default();
    let ([x, y], input) = (b.vars(["x", "y"]), b.input("input", Type::U16, 2));
    let pair =
        b.func("pair", &[x, y], &[input.at(&[x - 1, y]), input.at(&[x + 1, y]).cast(Type::U8)]);
    let sum = pair.element(0, &[x, y - 1]) + pair.element(1, &[x, y + 1]).cast(Type::U16);
    let out = b.func("out", &[x, y], &[sum]);
    out.split("x", "xo", "xi", 8, Tail::GuardWithIf).vectorize("xi");
    pair.compute_root();
    if let Some(offset) = offset {
        pair.prefetch(input.source, "y", offset);
        out.prefetch(Source::Func(pair.id), "xo", offset).prefetch(
            Source::Func(pair.id),
            "xi",
            offset,
        );
        out.prefetch(Source::Func(out.id), "y", offset);
    }
    b.finish(&[&out])
}

fn count_prefetches(block: &[Inst]) -> usize {
    let count = |inst: &Inst| match inst {
        Inst::Loop { body, .. } => count_prefetches(body),
        Inst::If { then, otherwise, .. } => count_prefetches(then) + count_prefetches(otherwise),
        _ => matches!(inst, Inst::Prefetch { .. }).into(),
    };
    block.iter().map(count).sum()
}

#[test]
fn prefetches_are_made() {
    let [without, with] = [None, Some(2)].map(|offset| {
        let (pipeline, options) = (blur(offset), Options::default());
        let program =
            lower::lower(&pipeline, &options.facts(&pipeline).unwrap(), &options.target).unwrap();
        program.functions.iter().map(|function| count_prefetches(&function.body)).sum::<usize>()
    });
    // The input, and both values of the pair.
    assert!(with >= without + 3, "{with} against {without}");
}

#[test]
fn however_far_ahead_they_reach() {
    for offset in [2, -1000, i32::MAX] {
        Case::new(blur(Some(offset)), &[-3..18, 1..7]).check(&jit::compile_with).unwrap();
    }
}

#[test]
fn they_demand_nothing() {
    let needs =
        jit::compile(&blur(Some(5))).unwrap().query(args! { "out" => Region::new(&[20, 6]) });
    assert_eq!(needs.unwrap()["input"].to_string(), "[-1..21, -1..7]");
}
