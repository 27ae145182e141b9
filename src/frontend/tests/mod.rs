//! Tests of reading and writing. `scripts/make_frontend_data.py` defines most of the pipelines.

mod malformed;
mod reading;
mod writing;

use crate::ir::{Expr, Func, FuncId, Op, Pipeline};

pub fn bytes_of(name: &str) -> Vec<u8> {
    let folder = if name.contains(".v") { "formats" } else { "frontend" };
    std::fs::read(format!("tests/data/{folder}/{name}.hlpipe")).unwrap()
}

pub fn load(name: &str) -> Pipeline {
    Pipeline::from_bytes(&bytes_of(name)).unwrap()
}

pub fn id(pipeline: &Pipeline, name: &str) -> FuncId {
    pipeline.func_ids().find(|&func| pipeline[func].name == name).expect(name)
}

pub fn func<'a>(pipeline: &'a mut Pipeline, name: &str) -> &'a mut Func {
    let func = id(pipeline, name);
    &mut pipeline.funcs[func.index()]
}

pub fn show(pipeline: &Pipeline, e: Expr) -> String {
    let name_of = |op: &Op| match *op {
        Op::Read(source, _) | Op::Descriptor(source, _) => pipeline.name_of(source).to_owned(),
        _ => unreachable!("a pipeline has no loads"),
    };
    let (texts, lines) = pipeline.exprs.print(&[e], &name_of);
    [texts, lines].concat().join(", where ")
}

/// The first value of a Func's pure definition.
fn value_of(pipeline: &Pipeline, name: &str) -> String {
    show(pipeline, pipeline[id(pipeline, name)].stages[0].values[0])
}

/// Replaces a string of the file, wherever it occurs whole, by one that is no longer.
fn rename(bytes: &mut [u8], old: &str, new: &str) {
    let stored = |text: &str| [&(text.len() as u32).to_le_bytes(), text.as_bytes(), &[0]].concat();
    let (old, new) = (stored(old), stored(new));
    let places: Vec<usize> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(&old)).collect();
    assert!(!places.is_empty() && new.len() <= old.len());
    places.into_iter().for_each(|at| bytes[at..][..new.len()].copy_from_slice(&new));
}
