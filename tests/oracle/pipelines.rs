//! Compiled pipelines agree with the evaluator. Without LLVM, they are bytecode.

use crate::support::Builder;
use crate::support::case::Case;
use crate::support::random::{Pass, Sample};
use hlpipe::Type;
#[cfg(not(feature = "llvm"))]
use hlpipe::bytecode as backend;
use hlpipe::ir::Tail;
#[cfg(feature = "llvm")]
use hlpipe::jit as backend;
use std::ops::Range;

#[test]
fn a_sliding_blur() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let input = b.input("input", Type::U16, 2);
    let rows = b.func("rows", &[x, y], &[input.at(&[x - 1, y]) + input.at(&[x + 1, y])]);
    let blur = b.func("blur", &[x, y], &[(rows.at(&[x, y - 1]) + rows.at(&[x, y + 1])) / 4]);
    blur.split("x", "xo", "xi", 8, Tail::ShiftInwards).vectorize("xi");
    rows.compute_at(&blur, "y").store_root();
    Case::new(b.finish(&[&blur]), &[-3..18, 1..7]).check(&backend::compile_with).unwrap();
}

/// `cargo run --example fuzz -- SEED 1` shrinks a failure, and survives a crash.
fn check_seeds(seeds: Range<u64>) {
    let mut excused = 0;
    for seed in seeds.clone() {
        println!("seed {seed}");
        let sample = Sample::new(seed, &[]);
        match sample.check(&backend::compile_with) {
            Ok(pass) => excused += u64::from(pass == Pass::Excused),
            Err(failure) => panic!("seed {seed}: {failure}\n{sample}"),
        }
    }
    assert!(excused * 8 < seeds.end - seeds.start, "{excused} runs failed on their guessed bounds");
}

/// In turn: a copy of a loop has more lanes than the one that first allocated its Func; a float becomes
/// an integer that is then widened; two lanes look up 64-bit entries.
#[test]
fn random_pipelines_that_met_rare_faults() {
    for seed in [561124, 568289, 513966] {
        let sample = Sample::new(seed, &[]);
        assert_eq!(sample.check(&backend::compile_with).unwrap(), Pass::Agreed, "{sample}");
    }
}

#[test]
fn random_pipelines_first_third() {
    check_seeds(0..100);
}

#[test]
fn random_pipelines_second_third() {
    check_seeds(100..200);
}

#[test]
fn random_pipelines_last_third() {
    check_seeds(200..300);
}
