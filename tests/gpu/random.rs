//! Random GPU schedules agree with the evaluator. `HLPIPE_TEST_SEEDS=FIRST..END` runs others.

use crate::support::random::{Pass, Sample};
use crate::{apis, validate};
use hlpipe::{GpuApi, Scheduling, jit};
use std::ops::Range;

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("HLPIPE_TEST_SEEDS") else { return usual };
    let (first, end) = text.split_once("..").expect("a range");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn random_schedules_agree_with_the_evaluator() {
    let mut failures = Vec::new();
    for api in apis() {
        // PoCL takes a second or two to compile each.
        let (seeds, mut agreed) = (seeds(if api == GpuApi::OpenCl { 0..30 } else { 0..150 }), 0);
        for seed in seeds.clone() {
            let sample = Sample::on_gpu(Scheduling::File, seed, &[], api);
            let outcome = sample.check(&jit::compile_with);
            println!("{api} seed {seed}: {outcome:?}");
            match outcome {
                Ok(pass) => agreed += usize::from(pass == Pass::Agreed),
                Err(failure) => failures.push(format!("{api} seed {seed}: {failure}\n{sample}")),
            }
        }
        assert!(!failures.is_empty() || agreed * 2 > seeds.count(), "most runs were excused");
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

fn assert_agreement(seed: u64) {
    for api in apis() {
        let sample = Sample::on_gpu(Scheduling::File, seed, &[], api);
        assert_eq!(sample.check(&jit::compile_with).unwrap(), Pass::Agreed, "{api}: {sample}");
    }
}

/// These have loops inside a loop whose extent differs from thread to thread.
#[test]
fn threads_may_go_round_a_loop_unequally_often() {
    [171, 352, 509].into_iter().for_each(assert_agreement);
}

#[test]
fn a_stage_with_barriers_may_be_skipped() {
    assert_agreement(269);
}

#[test]
fn a_loop_may_be_skipped_by_all_threads() {
    [231, 1391].into_iter().for_each(assert_agreement);
}

#[test]
fn a_negative_byte_is_large_as_an_unsigned_number_and_then_a_float() {
    assert_agreement(551);
}

#[test]
fn random_kernels_are_valid() {
    let (seeds, mut with_kernels) = (seeds(0..100), 0);
    for seed in seeds.clone() {
        let sample = Sample::on_gpu(Scheduling::File, seed, &[], GpuApi::Vulkan);
        let count = validate(&sample.case.pipeline);
        println!("seed {seed}: {count:?} kernels");
        with_kernels += usize::from(count.unwrap_or_else(|why| panic!("{why}\n{sample}")) > 0);
    }
    assert!(with_kernels * 2 > seeds.count(), "only {with_kernels} have kernels");
}
