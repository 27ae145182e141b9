//! Small files that stand for enormous programs.

use crate::support::{Builder, Func, Term};
use hlpipe::ir::Tail;
use hlpipe::{Error, Host, Options, Pipeline, Result, Scheduling, Type, args, jit};

/// A chain of Funcs, each made from the one before.
fn chain(
    length: usize,
    link: impl for<'a> Fn(&'a Builder, &str, Term<'a>, &Func<'a>) -> Func<'a>,
) -> Pipeline {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let first = b.func("f", &[x], &[(x * x).cast(Type::U32)]);
    let last = (0..length).fold(first, |before, i| link(&b, &format!("f{i}"), x, &before));
    b.finish(&[&last])
}

#[track_caller]
fn assert_beyond_limit(pipeline: &Pipeline) {
    let options = Options { scheduling: Scheduling::File, ..Options::default() };
    let outcome = jit::compile_with(pipeline, options);
    assert!(matches!(&outcome, Err(Error::Limit(text)) if text.contains("steps")), "{outcome:?}");
}

#[test]
fn inlining_that_doubles_with_each_func() {
    assert_beyond_limit(&chain(60, |b, name, x, f| {
        b.func(name, &[x], &[f.at(&[x / 2]) ^ f.at(&[x / 3 + 1])])
    }));
}

#[test]
fn specializations_that_double_with_each_func() {
    assert_beyond_limit(&chain(60, |b, name, x, f| {
        let consumer = b.func(name, &[x], &[f.at(&[x]) + 1]);
        consumer.specialize(b.scalar(&format!("fast_{name}"), Type::BOOL));
        f.compute_at(&consumer, "x");
        consumer
    }));
}

#[test]
fn a_loop_that_is_fused_and_split_again_and_again() -> Result<()> {
    let pipeline = chain(1, |b, name, x, f| {
        let out = b.func(name, &[x], &[f.at(&[x])]);
        for _ in 0..40 {
            out.split("x", "xo", "xi", 2, Tail::GuardWithIf).fuse("xi", "xo", "x");
        }
        out
    });
    let out = jit::compile(&pipeline)?.realize(args! {}, &[3])?.single::<u32>()?;
    assert_eq!(out.to_vec(), [0, 1, 4]);
    Ok(())
}

#[test]
fn vectors_of_vectors_of_vectors() -> Result<()> {
    let pipeline = chain(1, |b, name, x, f| {
        let out = b.func(name, &[x], &[f.at(&[x])]);
        for lanes in ["a", "b", "c", "d"] {
            out.split("x", "x", lanes, 1000, Tail::GuardWithIf).vectorize(lanes);
        }
        out
    });
    assert_eq!(
        jit::compile(&pipeline)?.realize(args! {}, &[4])?.single::<u32>()?.to_vec(),
        [0, 1, 4, 9]
    );
    Ok(())
}

#[test]
fn a_loop_that_is_too_long_to_unroll_or_vectorize_runs_serially() -> Result<()> {
    for is_vectorized in [false, true] {
        let b = Builder::default();
        let [x] = b.vars(["x"]);
        let out = b.func("out", &[x], &[x * x]);
        out.split("x", "xo", "xi", 1 << 20, Tail::GuardWithIf);
        if is_vectorized {
            out.vectorize("xi")
        } else {
            out.unroll("xi")
        };
        assert_eq!(
            jit::compile(&b.finish(&[&out]))?.realize(args! {}, &[3])?.single::<i32>()?.to_vec(),
            [0, 1, 4]
        );
    }
    Ok(())
}

#[test]
fn a_realization_whose_size_wraps_is_out_of_memory() {
    let b = Builder::default();
    let [x, y, z] = b.vars(["x", "y", "z"]);
    let vast = b.func("vast", &[x, y, z], &[x + y + z]);
    let out = b.func("out", &[x], &[vast.at(&[x, x, x])]);
    for name in ["x", "y", "z"] {
        vast.compute_root().bound(name, 0, 1 << 22);
    }
    let options = Options { host: Host::new().memory_limit(1 << 30), ..Options::default() };
    let outcome = jit::compile_with(&b.finish(&[&out]), options).unwrap().realize(args! {}, &[4]);
    assert!(matches!(outcome, Err(Error::Run { code: -11, .. })), "{outcome:?}");
}
