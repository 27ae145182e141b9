//! A pipeline as its author defined it.

use super::{Expr, Exprs, FuncSchedule, Source, StageSchedule, Type, Var, id};
use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::Arc;

id! {
    /// A position in [`Pipeline::funcs`].
    FuncId
}
id! {
    /// A position in [`Pipeline::arguments`].
    ArgumentId
}
id! {
    /// A position in [`Pipeline::embedded`].
    EmbeddedId
}

/// A Halide pipeline: what to compute, and how.
///
/// Expressions are well typed and scalar, and every coordinate is an i32. They mention only
/// arguments and the variables of the definition that holds them. Wrappers are already applied.
#[derive(Clone, Debug, Default, Hash)]
pub struct Pipeline {
    pub exprs: Exprs,
    /// The Funcs that the outputs need, in the order of realization: producers come before their
    /// consumers, and Funcs that are computed with each other are adjacent.
    pub funcs: Vec<Func>,
    /// In the author's order.
    pub outputs: Vec<FuncId>,
    /// The inputs, then the buffers of each output.
    pub arguments: Vec<Argument>,
    pub embedded: Vec<Embedded>,
    pub requirements: Vec<Requirement>,
    pub declared: Declared,
}

/// What the file lost about the inputs, and a description has restored. Their shapes and alignments
/// are in their [`BufferArgument`]s.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Declared {
    /// The names of the inputs, in the order of the C function.
    pub order: Option<Vec<String>>,
    pub scalars: BTreeMap<ArgumentId, DeclaredScalar>,
    pub buffers: BTreeMap<ArgumentId, DeclaredBuffer>,
}

/// The bits of values of the scalar's type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct DeclaredScalar {
    pub min: Option<u64>,
    pub max: Option<u64>,
    pub default: Option<u64>,
    pub estimate: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct DeclaredBuffer {
    /// Whether its strides were given, even if as unknown.
    pub has_layout: bool,
    /// The usual min and extent of each dimension, or nothing.
    pub estimates: Vec<[i32; 2]>,
}

/// A function from coordinates to a tuple of values.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Func {
    pub name: String,
    /// The pure variables: one for each dimension.
    pub vars: Vec<Var>,
    pub types: Vec<Type>,
    /// The pure definition, then each update. An extern Func has one, with no values.
    pub stages: Vec<Definition>,
    pub external: Option<ExternStage>,
    pub schedule: FuncSchedule,
    /// For an output, the buffer of each value; otherwise empty.
    pub buffers: Vec<ArgumentId>,
    pub tracing: Tracing,
    pub debug_file: Option<String>,
}

/// `func(coordinates) = values`, at each point of the domain where the predicate holds.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Definition {
    /// Dimension `d` is pure if this is exactly `Func::vars[d]`; no other pure variable occurs.
    pub coordinates: Vec<Expr>,
    pub values: Vec<Expr>,
    /// Innermost first.
    pub reductions: Vec<ReductionVar>,
    pub predicate: Expr,
    pub schedule: StageSchedule,
    /// The first whose condition holds replaces this definition.
    pub specializations: Vec<Specialization>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct ReductionVar {
    pub var: Var,
    pub min: Expr,
    pub extent: Expr,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Specialization {
    pub condition: Expr,
    /// What to run, or the message of `specialize_fail`.
    pub outcome: Result<Definition, String>,
}

/// A stage that a function of the host computes.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct ExternStage {
    pub name: Arc<str>,
    pub arguments: Vec<ExternArgument>,
    /// Reads the same regions as the function does, and stands in for its bounds queries.
    pub proxy: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum ExternArgument {
    Value(Expr),
    /// Passed as one descriptor for each value of its tuple.
    Buffer(Source),
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Tracing {
    pub loads: bool,
    pub stores: bool,
    pub realizations: bool,
    pub tags: Vec<String>,
}

/// Something that the caller passes.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Argument {
    pub name: String,
    pub ty: Type,
    pub kind: ArgumentKind,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum ArgumentKind {
    Scalar(Var),
    Buffer(BufferArgument),
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct BufferArgument {
    pub is_output: bool,
    /// The i32 variables that hold the shape.
    pub shape: Vec<Dimension<Var>>,
    /// What the shape must equal. The file has lost those of every input.
    pub constraints: Vec<Dimension<Option<Expr>>>,
    /// In bytes.
    pub alignment: usize,
}

/// Something about each part of one dimension of a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Dimension<T> {
    pub min: T,
    pub extent: T,
    /// In elements.
    pub stride: T,
}

/// A buffer whose contents are part of the pipeline.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Embedded {
    pub name: String,
    pub ty: Type,
    /// Dense, with positive strides: it addresses exactly `data`.
    pub shape: Vec<Dimension<i32>>,
    pub data: Arc<[u8]>,
}

/// A condition on the arguments.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Requirement {
    pub condition: Expr,
    /// Strings and values that, joined, say what failed.
    pub message: Vec<Expr>,
}

impl Pipeline {
    pub fn func_ids(&self) -> impl DoubleEndedIterator<Item = FuncId> + use<> {
        (0..self.funcs.len()).map(FuncId::new)
    }

    pub fn name_of(&self, source: Source) -> &str {
        match source {
            Source::Func(func) => &self[func].name,
            Source::Input(argument) => &self[argument].name,
            Source::Embedded(buffer) => &self[buffer].name,
        }
    }

    /// The type of each value of the source's tuple.
    pub fn types_of(&self, source: Source) -> &[Type] {
        match source {
            Source::Func(func) => &self[func].types,
            Source::Input(argument) => std::slice::from_ref(&self[argument].ty),
            Source::Embedded(buffer) => std::slice::from_ref(&self[buffer].ty),
        }
    }

    pub fn rank_of(&self, source: Source) -> usize {
        match source {
            Source::Func(func) => self[func].vars.len(),
            Source::Input(argument) => self[argument].buffer().map_or(0, |b| b.shape.len()),
            Source::Embedded(buffer) => self[buffer].shape.len(),
        }
    }
}

impl Func {
    pub fn is_output(&self) -> bool {
        !self.buffers.is_empty()
    }
}

impl Definition {
    /// This definition and all its specializations, however deeply nested.
    pub fn variants(&self) -> Vec<&Definition> {
        let mut found = vec![self];
        let mut next = 0;
        while let Some(&definition) = found.get(next) {
            found.extend(definition.specializations.iter().flat_map(|s| &s.outcome));
            next += 1;
        }
        found
    }
}

impl Argument {
    pub fn buffer(&self) -> Option<&BufferArgument> {
        match &self.kind {
            ArgumentKind::Buffer(buffer) => Some(buffer),
            ArgumentKind::Scalar(_) => None,
        }
    }
}

impl<T> Dimension<T> {
    /// The min, the extent and the stride.
    pub fn parts(self) -> [T; 3] {
        [self.min, self.extent, self.stride]
    }

    pub fn map<U>(self, mut f: impl FnMut(T) -> U) -> Dimension<U> {
        Dimension { min: f(self.min), extent: f(self.extent), stride: f(self.stride) }
    }
}

impl Index<FuncId> for Pipeline {
    type Output = Func;

    fn index(&self, id: FuncId) -> &Func {
        &self.funcs[id.index()]
    }
}

impl Index<ArgumentId> for Pipeline {
    type Output = Argument;

    fn index(&self, id: ArgumentId) -> &Argument {
        &self.arguments[id.index()]
    }
}

impl Index<EmbeddedId> for Pipeline {
    type Output = Embedded;

    fn index(&self, id: EmbeddedId) -> &Embedded {
        &self.embedded[id.index()]
    }
}
