//! A few hostile files. `cargo run --release --example fuzz -- --hostile damaged 0 5000` tries more,
//! and survives a crash.

use crate::support::hostile::{Fate, attempt, damaged, mutated};
use std::ops::Range;

/// Also makes sure that the files get far enough to test something.
fn try_all(seeds: Range<u64>, file: impl Fn(u64) -> Vec<u8>, expected: &[Fate]) {
    let try_one = |seed| {
        println!("seed {seed}");
        attempt(&file(seed), seed, &hlpipe::jit::compile_with)
    };
    let fates: Vec<Fate> = seeds.map(try_one).collect();
    assert!(expected.iter().all(|fate| fates.contains(fate)), "{fates:?}");
}

#[test]
fn damaged_files() {
    try_all(0..60, damaged, &[Fate::NotLoaded, Fate::Ran]);
}

#[test]
fn mutated_pipelines() {
    try_all(
        0..40,
        |seed| mutated(seed).0,
        &[Fate::NotLoaded, Fate::NotCompiled, Fate::Failed, Fate::Ran],
    );
}
