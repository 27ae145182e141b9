//! A Halide pipeline as the Rust function [`blur`].

include!(concat!(env!("OUT_DIR"), "/blur.rs"));
