//! Checks the compiler against a plain evaluator.

#![allow(clippy::single_range_in_vec_init, reason = "a region has a range for each dimension")]

#[path = "../support/mod.rs"]
mod support;

mod evaluator;
mod expansions;
#[cfg(feature = "llvm")]
mod faults;
#[cfg(feature = "llvm")]
mod instructions;
#[cfg(feature = "llvm")]
mod loops;
mod math;
mod normal_form;
mod pipelines;
#[cfg(feature = "llvm")]
mod schedules;
