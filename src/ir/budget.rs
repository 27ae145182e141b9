//! Bounds the work of compiling one pipeline.
//!
//! Inlining, unrolling, specializing and partitioning each multiply code, so a file of a few hundred
//! bytes can stand for more than any machine holds. All of them make or visit expressions as they go.
//! One count of those steps therefore bounds every pass, and no pass needs a way to fail.

use super::Pipeline;
use crate::{Error, Result};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// What any pipeline may spend, what each expression of its own adds to that, and the cap on the sum.
/// Image pipelines take up to two thousand steps for each expression, and deep pyramids six thousand.
const BASE_STEPS: usize = 3 << 23;
const STEPS_PER_EXPRESSION: usize = 1 << 12;
const MOST_STEPS: usize = 1 << 27;

/// What a new expression counts for, since it also takes memory.
pub const EXPRESSION: usize = 8;
/// What a variable counts for, since it stands for a loop or a binding that each later pass visits.
pub const VARIABLE: usize = 128;
/// What an operation on one register counts for, since a back end then works on it.
pub const INSTRUCTION: usize = 48;

thread_local! {
    static STEPS_LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

struct Exhausted;

/// Does some work on a pipeline, but abandons it once it has spent too many steps.
pub fn limited<T>(pipeline: &Pipeline, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let steps = MOST_STEPS.min(BASE_STEPS + STEPS_PER_EXPRESSION * pipeline.exprs.count());
    let outer = STEPS_LEFT.replace(Some(steps));
    let outcome = catch_unwind(AssertUnwindSafe(work));
    STEPS_LEFT.set(outer);
    outcome.unwrap_or_else(|payload| match payload.downcast::<Exhausted>() {
        Ok(_) => Err(Error::Limit(format!(
            "more than {steps} steps to compile: inline, unroll or specialize less"
        ))),
        Err(panic) => resume_unwind(panic),
    })
}

/// Inside [`limited`], unwinds to it if too few steps are left. That is no panic, and prints nothing.
pub fn spend(steps: usize) {
    let spend =
        |left: usize| left.checked_sub(steps).unwrap_or_else(|| resume_unwind(Box::new(Exhausted)));
    STEPS_LEFT.set(STEPS_LEFT.get().map(spend));
}
