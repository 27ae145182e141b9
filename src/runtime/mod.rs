//! What generated code calls: threads, memory, messages and tracing.
//!
//! This module uses nothing else in the crate, so that it can be built alone.

pub mod abi;
