//! Many threads compile and run at once.

use crate::support::random::Sample;
use hlpipe::{Buffer, Options, Pipeline, Variants, args, jit};
use std::sync::Barrier;
use std::thread;

const THREADS: usize = 6;

fn together(work: impl Fn(usize) + Sync) {
    let (start, work) = (&Barrier::new(THREADS), &work);
    thread::scope(|scope| {
        for thread in 0..THREADS {
            scope.spawn(move || {
                start.wait();
                work(thread);
            });
        }
    });
}

#[test]
fn each_with_pipelines_of_its_own() {
    together(|thread| {
        for seed in [thread, thread + THREADS] {
            Sample::new(seed as u64, &[]).check(&jit::compile_with).unwrap();
        }
    });
}

#[test]
fn all_with_one_pipeline_that_compiles_for_each_shape() {
    let pipeline = Pipeline::load("tests/data/library/checked_rows.hlpipe").unwrap();
    let options = Options { variants: Variants::PerShape, ..Options::default() };
    let rows = jit::compile_with(&pipeline, options).unwrap();
    together(|thread| {
        for height in (0..3).map(|round| 2 + (thread + round) as i32 % 3) {
            let input = Buffer::from_fn(&[2, height], |at| at[1]).unwrap();
            let mut out = Buffer::<i32>::new(&[1, height]).unwrap();
            rows.run(args! { "input" => &input, "out" => &mut out }).unwrap();
            assert!(out.to_vec().into_iter().eq((0..height).map(|y| 4 * y)));
        }
    });
    assert_eq!(rows.variant_count(), 3);
}
