//! Reads and writes the files of Halide's `serialize_pipeline`.
//!
//! Reading gives a [`Pipeline`] that is well formed as `ir` describes, whatever the bytes were.
//! Names become ids here, and the differences between versions of Halide end here. Whether a
//! well-formed schedule is legal is for lowering to say.

mod arguments;
mod calls;
mod dialect;
mod expr;
mod flat;
mod funcs;
mod graph;
mod limits;
mod loops;
mod names;
mod schema;
mod typing;
mod write;

#[cfg(test)]
pub(crate) mod tests;

use crate::ir::{Pipeline, Requirement};
use crate::timings::timed;
use crate::{Error, Result};
use dialect::Dialect;
use flat::Table;
use graph::Graph;
use schema::{StmtTag, assert_stmt};
use std::io::Read;
use std::path::Path;

impl Pipeline {
    /// Reads a `.hlpipe` file, and its [description](Pipeline::describe) if there is one: a file of
    /// the same name with `.json` added.
    ///
    /// ```
    /// let pipeline = hlpipe::Pipeline::load("tests/data/formats/blur.v21.hlpipe")?;
    /// assert_eq!(pipeline[pipeline.outputs[0]].name, "blur");
    /// # Ok::<(), hlpipe::Error>(())
    /// ```
    pub fn load(path: impl AsRef<Path>) -> Result<Pipeline> {
        let path = path.as_ref();
        let failed = |source| Error::Io { path: path.to_owned(), source };
        let file = std::fs::File::open(path).map_err(failed)?;
        let size = file.metadata().map_err(failed)?.len();
        let size = limits::FILE_BYTES.check(size.try_into().unwrap_or(usize::MAX))?;
        let mut bytes = Vec::with_capacity(size);
        // A pipe has no size, and may have no end.
        let mut file = file.take(limits::FILE_BYTES.most as u64 + 1);
        timed("frontend: read", || file.read_to_end(&mut bytes)).map_err(failed)?;
        Pipeline::from_bytes(&bytes)?.with_description_of(path)
    }

    /// Decodes the contents of a `.hlpipe` file, which need not be trusted.
    pub fn from_bytes(bytes: &[u8]) -> Result<Pipeline> {
        limits::FILE_BYTES.check(bytes.len())?;
        flat::with_root(bytes, decode)
    }
}

/// A pipeline under construction, and what the file's names stand for in it.
struct Decoder<'a> {
    pipeline: Pipeline,
    dialect: Dialect,
    graph: Graph<'a>,
    arguments: arguments::Names<'a>,
    scope: expr::Scope<'a>,
    progress: expr::Progress,
    loops: loops::Names<'a>,
}

fn decode(root: Table) -> Result<Pipeline> {
    let dialect = Dialect::of(root)?;
    let graph = timed("frontend: order Funcs", || Graph::new(root, dialect))?;
    let tables = graph.tables();
    let mut decoder = Decoder {
        pipeline: Pipeline { outputs: graph.outputs.clone(), ..Pipeline::default() },
        dialect,
        graph,
        arguments: Default::default(),
        scope: Default::default(),
        progress: Default::default(),
        loops: Default::default(),
    };
    timed("frontend: declare", || {
        tables.iter().try_for_each(|&table| decoder.declare_func(table))?;
        decoder.declare_arguments(root, &tables)
    })?;
    // A level names a loop of a consumer, which comes later.
    let steps = [Decoder::define_func, Decoder::schedule_func];
    for (pass, step) in ["frontend: definitions", "frontend: schedules"].into_iter().zip(steps) {
        for (func, &table) in decoder.pipeline.func_ids().zip(&tables) {
            timed(pass, || step(&mut decoder, func, table))
                .map_err(|error| within("Func", &decoder.pipeline[func].name, error))?;
        }
    }
    decoder.constrain_outputs(root)?;
    for (number, statement) in root.get(schema::pipeline::REQUIREMENTS)?.into_iter().enumerate() {
        let requirement = decoder.requirement(statement);
        let requirement = requirement.map_err(|error| within("requirement", number, error))?;
        decoder.pipeline.requirements.push(requirement);
    }
    Ok(decoder.pipeline)
}

impl<'a> Decoder<'a> {
    fn requirement(&mut self, statement: flat::Tagged<'a, StmtTag>) -> Result<Requirement> {
        match statement {
            Some((StmtTag::AssertStmt, table)) => Ok(Requirement {
                condition: self.condition(table.get(assert_stmt::CONDITION)?)?,
                message: self.failure_message(table.get(assert_stmt::MESSAGE)?)?,
            }),
            Some((tag, _)) => invalid(format!("it is a {tag:?}, which only lowering makes")),
            None => Err(Error::Format("a requirement is missing".into())),
        }
    }
}

fn invalid<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::Invalid(reason.into()))
}

/// Says in which part of the pipeline an error lies.
fn within(kind: &str, name: impl std::fmt::Display, mut error: Error) -> Error {
    if let Error::Format(text)
    | Error::Invalid(text)
    | Error::Limit(text)
    | Error::Unsupported(text) = &mut error
    {
        *text = format!("{kind} {name}: {text}");
    }
    error
}
