//! Writes a [`Pipeline`] as Halide 21 would have saved it, and its schedule as C++.

mod cpp;
mod expr;
mod funcs;
mod naming;
mod table;
mod text;

use super::dialect::Dialect;
use super::limits;
use super::schema::{StmtTag, assert_stmt, buffer, buffer_dimension, constraint};
use super::schema::{external_parameter, parameter, pipeline, types};
use crate::ir::{Argument, ArgumentKind, Dimension, Embedded, Expr, Func, Pipeline, Type, Var};
use crate::{Error, Result};
use flatbuffers::FlatBufferBuilder;
use naming::{LoopNames, Naming};
use rustc_hash::FxHashMap;
use std::io::Write;
use std::path::Path;
use table::{Offset, table};

impl Pipeline {
    /// Writes a `.hlpipe` file. If that fails, a file that was already there is left as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, bytes) = (path.as_ref(), self.to_bytes()?);
        let write = || {
            let folder = path.parent().unwrap_or(path);
            // `tempfile_in` would make the file private to its owner.
            let create = |name: &Path| std::fs::File::create_new(name);
            let mut file = tempfile::Builder::new().make_in(folder, create)?;
            file.write_all(&bytes)?;
            file.persist(path)?;
            Ok(())
        };
        write().map_err(|source| Error::Io { path: path.to_owned(), source })
    }

    /// The contents of a `.hlpipe` file that hlpipe and Halide 21 load as this pipeline.
    ///
    /// Wrappers are written as ordinary Funcs. What loading drops stays lost: which device a loop
    /// was meant for, and whether an extern function has a C++ name.
    ///
    /// ```
    /// use hlpipe::Pipeline;
    ///
    /// let pipeline = Pipeline::load("tests/data/formats/rfactor.v19.hlpipe")?;
    /// let copy = Pipeline::from_bytes(&pipeline.to_bytes()?)?;
    /// assert_eq!(copy.schedule_text(), pipeline.schedule_text());
    /// # Ok::<(), hlpipe::Error>(())
    /// ```
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut writer = Writer::new(self);
        let root = writer.root()?;
        writer.builder.finish_minimal(root);
        Ok(writer.builder.finished_data().to_vec())
    }
}

struct Writer<'a> {
    pipeline: &'a Pipeline,
    builder: FlatBufferBuilder<'a>,
    loops: LoopNames,
    /// The argument that each parameter is, or is part of the shape of.
    owners: FxHashMap<Var, &'a str>,
    types: FxHashMap<Type, Offset>,
    /// The variables of the definition that is being written, and its reduction domain.
    naming: Naming,
    domain: Option<Offset>,
    has_strict_floats: bool,
}

impl<'a> Writer<'a> {
    fn new(pipeline: &'a Pipeline) -> Writer<'a> {
        let mut owners = FxHashMap::default();
        for Argument { name, kind, .. } in &pipeline.arguments {
            let vars = match kind {
                ArgumentKind::Scalar(var) => vec![*var],
                ArgumentKind::Buffer(buffer) => {
                    buffer.shape.iter().flat_map(|d| d.parts()).collect()
                }
            };
            owners.extend(vars.into_iter().map(|var| (var, name.as_str())));
        }
        Writer {
            pipeline,
            builder: FlatBufferBuilder::new(),
            loops: LoopNames::new(pipeline),
            owners,
            types: FxHashMap::default(),
            naming: Naming::default(),
            domain: None,
            has_strict_floats: expr::has_strict_floats(pipeline),
        }
    }

    fn root(&mut self) -> Result<Offset> {
        let this = self.pipeline;
        let funcs = self.each(&this.funcs, Writer::func)?;
        let requirements = self.each(&this.requirements, |writer, requirement| {
            let statement = table!(writer.builder, {
                assert_stmt::CONDITION => writer.expr(requirement.condition)?,
                assert_stmt::MESSAGE => writer.failure_message(&requirement.message)?,
            });
            Ok(Some((StmtTag::AssertStmt, statement)))
        })?;
        let inputs = this.arguments.iter().filter(|a| a.buffer().is_none_or(|b| !b.is_output));
        let inputs = self.each(inputs, |writer, input| {
            Ok(table!(writer.builder, {
                external_parameter::IS_BUFFER => input.buffer().is_some(),
                external_parameter::TYPE => writer.ty(input.ty),
                external_parameter::DIMENSIONS => input.buffer().map_or(0, |b| b.shape.len() as i32),
                external_parameter::NAME => &input.name,
            }))
        })?;
        // Halide loads constraints before it knows any parameter, so they name none.
        self.owners.clear();
        let outputs = self.each(&this.funcs, Writer::output_buffers)?.concat();
        let (dialect, serialization_version) = Dialect::WRITTEN;
        Ok(table!(self.builder, {
            pipeline::FUNCS => funcs,
            pipeline::FUNC_NAMES => this.funcs.iter().map(|func| &func.name),
            pipeline::OUTPUT_NAMES => this.outputs.iter().map(|&output| &this[output].name),
            pipeline::REQUIREMENTS => requirements,
            pipeline::PARAMETERS => outputs,
            pipeline::EXTERNAL_PARAMETERS => inputs,
            pipeline::BUFFERS => self.each(&this.embedded, Writer::embedded)?,
            pipeline::HALIDE_VERSION => format!("{}.0.0", dialect.0),
            pipeline::SERIALIZATION_VERSION => serialization_version,
        }))
    }

    fn each<T, R>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> Result<R>,
    ) -> Result<Vec<R>> {
        items.into_iter().map(|item| write(self, item)).collect()
    }

    /// The builder panics at the format's own limit, so this is asked before anything large is added.
    fn make_room(&self, bytes: usize) -> Result<()> {
        limits::WRITTEN_BYTES.check(self.builder.unfinished_data().len() + bytes).map(drop)
    }

    fn ty(&mut self, ty: Type) -> Offset {
        *self.types.entry(ty).or_insert_with(|| {
            table!(self.builder, {
                types::CODE => ty.kind,
                types::BITS => ty.bits,
                types::LANES => i32::from(ty.lanes),
            })
        })
    }

    /// The name of the buffer of each value. Halide expects every Func to have them.
    fn buffer_names(&self, func: &Func) -> Vec<String> {
        let name = |value: usize| match func.buffers.get(value) {
            Some(&buffer) => self.pipeline[buffer].name.clone(),
            None if func.types.len() == 1 => func.name.clone(),
            None => format!("{}.{value}", func.name),
        };
        (0..func.types.len()).map(name).collect()
    }

    fn output_buffers(&mut self, func: &Func) -> Result<Vec<Offset>> {
        let free = vec![Dimension::default(); func.vars.len()];
        self.each(self.buffer_names(func).into_iter().enumerate(), |writer, (value, name)| {
            let ty = func.types[value];
            let buffer = func.buffers.get(value).and_then(|&id| writer.pipeline[id].buffer());
            let constraints = buffer.map_or(&free, |buffer| &buffer.constraints);
            Ok(table!(writer.builder, {
                parameter::DEFINED => true,
                parameter::IS_BUFFER => true,
                parameter::TYPE => writer.ty(ty),
                parameter::DIMENSIONS => func.vars.len() as i32,
                parameter::NAME => name,
                parameter::HOST_ALIGNMENT => buffer.map_or(ty.bytes(), |b| b.alignment) as i32,
                parameter::CONSTRAINTS => writer.each(constraints, Writer::constraint)?,
            }))
        })
    }

    fn constraint(&mut self, dimension: &Dimension<Option<Expr>>) -> Result<Offset> {
        Ok(table!(self.builder, {
            constraint::MIN => self.optional(dimension.min)?,
            constraint::EXTENT => self.optional(dimension.extent)?,
            constraint::STRIDE => self.optional(dimension.stride)?,
            constraint::MIN_ESTIMATE => None,
            constraint::EXTENT_ESTIMATE => None,
        }))
    }

    /// Halide's loader scrambles a buffer unless its dimensions are stored in order.
    fn embedded(&mut self, embedded: &Embedded) -> Result<Offset> {
        self.make_room(embedded.data.len())?;
        let size = embedded.ty.bytes();
        let mut data = Vec::with_capacity(embedded.data.len());
        for element in 0..embedded.data.len() / size {
            let (mut rest, mut index) = (element, 0);
            for Dimension { extent, stride, .. } in &embedded.shape {
                index += rest % *extent as usize * *stride as usize;
                rest /= *extent as usize;
            }
            data.extend_from_slice(&embedded.data[index * size..][..size]);
        }
        let mut elements: i32 = 1;
        let dimensions = self.each(&embedded.shape, |writer, dimension| {
            let stride = elements;
            elements = elements.saturating_mul(dimension.extent.max(1));
            Ok(table!(writer.builder, {
                buffer_dimension::MIN => dimension.min,
                buffer_dimension::EXTENT => dimension.extent,
                buffer_dimension::STRIDE => stride,
            }))
        })?;
        Ok(table!(self.builder, {
            buffer::DEFINED => true,
            buffer::NAME => &embedded.name,
            buffer::TYPE => self.ty(embedded.ty),
            buffer::DIMENSIONS => dimensions.len() as i32,
            buffer::DIMS => dimensions,
            buffer::DATA => data,
        }))
    }
}
