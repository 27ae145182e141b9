//! No file may crash, hang or exhaust the process that is given it.

#![cfg(feature = "llvm")]

#[path = "../support/mod.rs"]
mod support;

mod files;
mod limits;
mod threads;
