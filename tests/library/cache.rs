//! The code cache, as seen through the passes that run.

use crate::support::Builder;
use crate::{BLUR, blur_input, load, sum};
use hlpipe::ir::{LoopKind, Op, Type};
use hlpipe::{Buffer, CodeCache, Dimension, Error, Host, Options, Pipeline, Result, Timings};
use hlpipe::{args, jit};
use tempfile::TempDir;

fn cached(folder: &TempDir) -> Options {
    Options {
        cache: Some(CodeCache::open(folder.path().join("code")).unwrap()),
        ..Options::default()
    }
}

/// Whether the blur had to be lowered. Either way it gives the right answer.
fn misses(pipeline: &Pipeline, options: Options) -> Result<bool> {
    let timings = Timings::new();
    let blur = timings.record(|| jit::compile_with(pipeline, options))?;
    assert_eq!(sum(&blur.realize(args! { "input" => blur_input() }, &[11, 5])?.single()?), 7333);
    Ok(timings.passes().iter().any(|(pass, _)| pass.starts_with("lower")))
}

#[test]
fn code_is_found_only_for_the_same_pipeline_and_options() -> Result<()> {
    let folder = TempDir::new().unwrap();
    let changes: [fn(&mut Pipeline, &mut Options); 5] = [
        |_, _| {},
        |_, options| options.profile = true,
        |_, options| options.target.features.strict_float = true,
        |_, options| {
            let known = Dimension { min: Some(0), ..Dimension::default() };
            options.shapes.insert("input".into(), vec![known; 2]);
        },
        |pipeline, _| {
            let loops = &mut pipeline.funcs.last_mut().unwrap().stages[0].schedule.loops;
            loops.iter_mut().for_each(|each| each.kind = LoopKind::Serial);
        },
    ];
    for is_new in [true, false] {
        for change in changes {
            let (mut pipeline, mut options) = (load(BLUR), cached(&folder));
            change(&mut pipeline, &mut options);
            assert_eq!(misses(&pipeline, options)?, is_new);
        }
    }
    Ok(())
}

#[test]
fn a_cache_that_fails_only_costs_time() -> Result<()> {
    let folder = TempDir::new().unwrap();
    let (pipeline, options) = (load(BLUR), cached(&folder));
    misses(&pipeline, options.clone())?;
    let entry = std::fs::read_dir(folder.path().join("code")).unwrap().next().unwrap().unwrap();
    std::fs::write(entry.path(), [0; 1000]).unwrap();
    assert!(misses(&pipeline, options.clone())?);
    assert!(!misses(&pipeline, options.clone())?);
    drop(folder);
    assert!(misses(&pipeline, options)?);
    Ok(())
}

#[test]
fn cached_code_calls_the_functions_of_its_new_host() -> Result<()> {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let scaled = b.make(Op::Extern { name: "scale".into(), pure: true }, Type::I32, &[x]);
    let (folder, pipeline) =
        (TempDir::new().unwrap(), b.finish(&[&b.func("out", &[x], &[scaled])]));
    for factor in [2, 5] {
        let host = Host::new().function("scale", move |x: i32| factor * x);
        let compiled = jit::compile_with(&pipeline, Options { host, ..cached(&folder) })?;
        let out: Buffer<i32> = compiled.realize(args! {}, &[4])?.single()?;
        assert_eq!(out[[3]], 3 * factor);
    }
    assert!(matches!(jit::compile_with(&pipeline, cached(&folder)), Err(Error::Extern(_))));
    Ok(())
}
