//! Memoized Funcs, across runs.

use crate::support::{Builder, Func};
use crate::{Log, failure, hosted, seen};
use hlpipe::ir::{Op, Tail};
use hlpipe::{
    Buffer, Compiled, Host, Options, Pipeline, Region, Result, Type, Variants, args, jit,
};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

fn memoize(func: &Func) {
    func.func().schedule.memoized = true;
}

/// `out(x) = (x + k) * 2 + other`, in which the product is memoized and `tag` is its eviction key.
fn doubling() -> Pipeline {
    let b = Builder::default();
    let [k, other, tag] = ["k", "other", "tag"].map(|name| b.scalar(name, Type::I32));
    let [x] = b.vars(["x"]);
    let shifted = b.func("shifted", &[x], &[seen(&b, x + k)]);
    let doubled = b.func("doubled", &[x], &[shifted.at(&[x]), b.i32(0)]);
    doubled.update(&[x], &[doubled.at(&[x]), doubled.at(&[x])]);
    let out = b.func("out", &[x], &[doubled.element(0, &[x]) + doubled.element(1, &[x]) + other]);
    memoize(doubled.compute_root());
    doubled.func().schedule.eviction_key = Some(tag.expr);
    shifted.compute_at(&doubled, "x");
    b.finish(&[&out])
}

/// Runs `doubling` on `min..min + extent`, and checks the result.
fn double(compiled: &Compiled, [k, other, tag]: [i32; 3], [min, extent]: [i32; 2]) -> Result<()> {
    let region = Region::new(&[extent]).with_mins(&[min]);
    let args = args! { "k" => k, "other" => other, "tag" => tag, "out" => region };
    let out = compiled.realize(args, &[])?.single::<i32>()?;
    assert!(out.to_vec().into_iter().eq((min..min + extent).map(|x| (x + k) * 2 + other)));
    Ok(())
}

#[test]
fn the_key_is_the_region_and_the_scalars_that_matter() -> Result<()> {
    let log = Log::new();
    let compiled = hosted(&doubling(), log.host());
    for (scalars, region, computed) in [
        ([1, 0, 0], [0, 3], 3),
        ([1, 0, 0], [0, 3], 0),
        ([1, 9, 0], [0, 3], 0),
        ([2, 0, 0], [0, 3], 3),
        ([1, 0, 0], [1, 3], 3),
        ([1, 0, 0], [0, 2], 2),
        ([1, 0, 0], [0, 3], 0),
    ] {
        double(&compiled, scalars, region)?;
        assert_eq!(log.take().len(), computed, "{scalars:?} on {region:?}");
    }
    Ok(())
}

#[test]
fn eviction_forgets_only_what_has_its_key() -> Result<()> {
    let log = Log::new();
    let compiled = hosted(&doubling(), log.host());
    let run_all = || {
        [[1, 0, 7], [2, 0, -8], [3, 0, 7]]
            .into_iter()
            .try_for_each(|s| double(&compiled, s, [0, 1]))
    };
    run_all()?;
    compiled.evict(7);
    run_all()?;
    compiled.evict(-8i64 as u64);
    run_all()?;
    assert_eq!(log.take(), [1, 2, 3, 1, 3, 2]);
    Ok(())
}

#[test]
fn a_full_cache_drops_what_was_used_longest_ago() -> Result<()> {
    let log = Log::new();
    // Room for two results, each a pair of rows of 40 kB.
    let compiled = hosted(&doubling(), log.host().cache_size(180_000));
    for (k, is_computed) in [(1, true), (2, true), (1, false), (3, true), (1, false), (2, true)] {
        double(&compiled, [k, 0, 0], [0, 10_000])?;
        assert_eq!(!log.take().is_empty(), is_computed, "k = {k}");
    }
    Ok(())
}

#[test]
fn what_a_failed_run_computed_is_not_remembered() -> Result<()> {
    let is_first = AtomicBool::new(true);
    let host = Host::new().function("seen", move |value: i32| {
        assert!(!is_first.swap(false, Relaxed));
        value
    });
    let compiled = hosted(&doubling(), host);
    assert_eq!(failure(double(&compiled, [5, 0, 0], [0, 3])).0, -1);
    double(&compiled, [5, 0, 0], [0, 3])
}

#[test]
fn threads_share_a_cache_that_is_too_small_for_them() {
    let compiled = hosted(&doubling(), Log::new().host().cache_size(3000));
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let compiled = &compiled;
            scope.spawn(move || {
                (0..200).for_each(|i| double(compiled, [i * thread % 7, i, 0], [0, 50]).unwrap())
            });
        }
    });
}

#[test]
fn each_tile_of_a_parallel_loop_is_remembered() -> Result<()> {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let f = b.func("f", &[x, y], &[seen(&b, x + y * 10)]);
    let out = b.func("out", &[x, y], &[f.at(&[x, y])]);
    out.split("x", "xo", "xi", 4, Tail::GuardWithIf).vectorize("xi").parallel("y");
    memoize(f.compute_at(&out, "xo"));
    let log = Log::new();
    let compiled = hosted(&b.finish(&[&out]), log.host().threads(3));
    for (height, computed) in [(5, 50), (5, 0), (7, 20)] {
        let out = compiled.realize(args! {}, &[10, height])?.single::<i32>()?;
        assert!(out.to_vec().into_iter().eq(0..10 * height));
        assert_eq!(log.take().len(), computed);
    }
    Ok(())
}

#[test]
fn a_tag_stands_for_the_contents_of_a_buffer() -> Result<()> {
    let b = Builder::default();
    let ([x], version) = (b.vars(["x"]), b.scalar("version", Type::I32));
    let tagged =
        b.make(Op::Memoize, Type::I32, &[b.input("input", Type::I32, 1).at(&[x]), version]);
    let copy = b.func("copy", &[x], &[tagged]);
    let out = b.func("out", &[x], &[copy.at(&[x])]);
    memoize(copy.compute_root());
    let compiled = hosted(&b.finish(&[&out]), Host::new());
    for (value, version, expected) in [(10, 1, 10), (20, 1, 10), (20, 2, 20)] {
        let args = args! { "input" => Buffer::from_fn(&[1], |_| value)?, "version" => version };
        assert_eq!(compiled.realize(args, &[1])?.single::<i32>()?[[0]], expected);
    }
    Ok(())
}

#[test]
fn a_result_that_was_skipped_is_not_recalled() -> Result<()> {
    let b = Builder::default();
    let ([x], wanted) = (b.vars(["x"]), b.scalar("wanted", Type::BOOL));
    let f = b.func("f", &[x], &[x + 100]);
    let out = b.func("out", &[x], &[wanted.select(f.at(&[x]), x)]);
    memoize(f.compute_root());
    let compiled = hosted(&b.finish(&[&out]), Host::new());
    for (wanted, values) in
        [(false, [0, 1]), (true, [100, 101]), (false, [0, 1]), (true, [100, 101])]
    {
        assert_eq!(
            compiled.realize(args! { "wanted" => wanted }, &[2])?.single::<i32>()?.to_vec(),
            values
        );
    }
    Ok(())
}

#[test]
fn what_a_tail_computed_from_nothing_is_not_recalled_by_a_larger_run() -> Result<()> {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let near = b.func("near", &[x], &[x + 100]);
    let kept = b.func("kept", &[x], &[near.at(&[x]) * 2]);
    let pairs = b.func("pairs", &[x], &[kept.at(&[x])]);
    let out = b.func("out", &[x], &[pairs.at(&[x])]);
    near.compute_root();
    pairs.compute_root().split("x", "xo", "xi", 2, Tail::RoundUp);
    memoize(kept.compute_at(&pairs, "xo"));
    let options = Options { variants: Variants::Fixed, ..Options::default() };
    let compiled = jit::compile_with(&b.finish(&[&out]), options)?;
    for extent in [5, 6] {
        let out = compiled.realize(args! { "out" => Region::new(&[extent]) }, &[])?;
        assert!(out.single::<i32>()?.to_vec().into_iter().eq((0..extent).map(|x| (x + 100) * 2)));
    }
    Ok(())
}
