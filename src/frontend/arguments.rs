//! Decodes inputs, output buffers and embedded buffers.

use super::flat::Table;
use super::schema::{buffer, buffer_dimension, constraint, external_parameter, func};
use super::schema::{parameter, pipeline};
use super::typing::read_type;
use super::{Decoder, invalid, limits, within};
use crate::ir::*;
use crate::{Error, Result};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Names<'a> {
    arguments: FxHashMap<&'a str, ArgumentId>,
    embedded: FxHashMap<&'a str, EmbeddedId>,
}

/// What a buffer's shape variables are called, between its name and the dimension.
pub const SHAPE_PARTS: Dimension<&str> =
    Dimension { min: "min", extent: "extent", stride: "stride" };

impl<'a> Decoder<'a> {
    /// Declares the arguments and embedded buffers. `funcs` has the table of each Func.
    pub fn declare_arguments(&mut self, root: Table<'a>, funcs: &[Table<'a>]) -> Result<()> {
        let mut inputs = BTreeMap::new();
        for table in root.get(pipeline::EXTERNAL_PARAMETERS)? {
            inputs.insert(table.get(external_parameter::NAME)?, table);
        }
        let mut outputs = Vec::new();
        for &output in &self.pipeline.outputs {
            let names = funcs[output.index()].get(func::OUTPUT_BUFFERS_NAMES)?;
            if names.len() != self.pipeline[output].types.len() {
                return Err(Error::Format(
                    "an output does not have a buffer for each value".into(),
                ));
            }
            // An output whose shape is used is listed among the inputs.
            names.iter().for_each(|name| _ = inputs.remove(name));
            outputs.push((output, names));
        }

        for (name, table) in inputs {
            self.declare_input(name, table).map_err(|error| within("input", name, error))?;
        }
        for (output, names) in outputs {
            for (value, name) in names.into_iter().enumerate() {
                let Func { types, vars, .. } = &self.pipeline[output];
                let buffer = self.declare_buffer(name, types[value], vars.len(), true)?;
                self.pipeline.funcs[output.index()].buffers.push(buffer);
            }
        }
        for table in root.get(pipeline::BUFFERS)? {
            if table.get(buffer::DEFINED)? {
                let name = table.get(buffer::NAME)?;
                let embedded = embedded(name, table).map_err(|e| within("buffer", name, e))?;
                self.arguments.embedded.insert(name, EmbeddedId::new(self.pipeline.embedded.len()));
                self.pipeline.embedded.push(embedded);
            }
        }
        Ok(())
    }

    fn declare_input(&mut self, name: &'a str, table: Table) -> Result<ArgumentId> {
        let ty = read_type(table.child(external_parameter::TYPE)?)?;
        if table.get(external_parameter::IS_BUFFER)? {
            let rank = table.get(external_parameter::DIMENSIONS)?.try_into().unwrap_or(usize::MAX);
            self.declare_buffer(name, ty, limits::RANK.check(rank)?, false)
        } else {
            let var = self.pipeline.exprs.parameter(name, ty);
            self.declare(name, ty, ArgumentKind::Scalar(var))
        }
    }

    fn declare_buffer(
        &mut self,
        name: &'a str,
        ty: Type,
        rank: usize,
        is_output: bool,
    ) -> Result<ArgumentId> {
        let exprs = &mut self.pipeline.exprs;
        let dimension =
            |d| SHAPE_PARTS.map(|part| exprs.parameter(format!("{name}.{part}.{d}"), Type::I32));
        let shape = (0..rank).map(dimension).collect();
        let mut constraints = vec![Dimension::default(); rank];
        if let Some(innermost) = constraints.first_mut().filter(|_| is_output) {
            innermost.stride = Some(exprs.int(Type::I32, 1));
        }
        let buffer = BufferArgument { is_output, shape, constraints, alignment: ty.bytes() };
        self.declare(name, ty, ArgumentKind::Buffer(buffer))
    }

    fn declare(&mut self, name: &'a str, ty: Type, kind: ArgumentKind) -> Result<ArgumentId> {
        let id = ArgumentId::new(self.pipeline.arguments.len());
        limits::ARGUMENTS.check(id.index() + 1)?;
        if self.arguments.arguments.insert(name, id).is_some() {
            return invalid(format!("the pipeline has two outputs called {name}"));
        }
        self.pipeline.arguments.push(Argument { name: name.to_owned(), ty, kind });
        Ok(id)
    }

    /// Replaces the default constraints of each output buffer that the file describes.
    pub fn constrain_outputs(&mut self, root: Table<'a>) -> Result<()> {
        let mut tables = FxHashMap::default();
        for table in root.get(pipeline::PARAMETERS)? {
            tables.insert(table.get(parameter::NAME)?, table);
        }
        for output in self.pipeline.outputs.clone() {
            for buffer in self.pipeline[output].buffers.clone() {
                if let Some((name, &table)) = tables.get_key_value(&*self.pipeline[buffer].name) {
                    self.constrain(output, buffer, table).map_err(|e| within("output", name, e))?;
                }
            }
        }
        Ok(())
    }

    fn constrain(&mut self, output: FuncId, id: ArgumentId, table: Table<'a>) -> Result<()> {
        let (tables, ty) = (table.get(parameter::CONSTRAINTS)?, self.pipeline[id].ty);
        if tables.len() != self.pipeline[output].vars.len()
            || read_type(table.child(parameter::TYPE)?)? != ty
        {
            return invalid("its buffer's type or dimensions are not those of its Func");
        }
        let alignment = table.get(parameter::HOST_ALIGNMENT)?;
        if alignment < 1 || alignment.count_ones() != 1 {
            return invalid(format!("its alignment, {alignment}, is not a power of two"));
        }
        let mut constraints = Vec::new();
        for (dim, table) in tables.into_iter().enumerate() {
            let mut part = |field| self.optional_integer(table.get(field)?);
            constraints.push(Dimension {
                min: part(constraint::MIN)?,
                extent: part(constraint::EXTENT)?,
                stride: part(constraint::STRIDE)?,
            });
            let (min, extent) =
                (part(constraint::MIN_ESTIMATE)?, part(constraint::EXTENT_ESTIMATE)?);
            let estimates = &mut self.pipeline.funcs[output.index()].schedule.estimates;
            if extent.is_some() && estimates.iter().all(|estimate| estimate.dim != dim) {
                estimates.push(Bound { dim, min, extent, modulus: None, remainder: None });
            }
        }
        if let ArgumentKind::Buffer(buffer) = &mut self.pipeline.arguments[id.index()].kind {
            buffer.constraints = constraints;
            buffer.alignment = ty.bytes().max(alignment as usize);
        }
        Ok(())
    }

    pub fn input(&self, name: &str) -> Option<Source> {
        let id = *self.arguments.arguments.get(name)?;
        (!self.pipeline[id].buffer()?.is_output).then_some(Source::Input(id))
    }

    pub fn embedded(&self, name: &str) -> Option<Source> {
        self.arguments.embedded.get(name).copied().map(Source::Embedded)
    }

    /// A variable that has one value for a run: `scalar`, `buffer.extent.0` or `buffer.buffer`.
    /// An embedded buffer may have the name of an argument, so the file says which it means.
    pub fn global(&mut self, name: &str, is_embedded: bool) -> Option<Expr> {
        let argument = |name| self.arguments.arguments.get(name).filter(|_| !is_embedded);
        if let Some(&id) = argument(name)
            && let ArgumentKind::Scalar(var) = self.pipeline[id].kind
        {
            return Some(self.pipeline.exprs.var(var));
        }
        let (rest, last) = name.rsplit_once('.')?;
        if last == "buffer" {
            let (source, value) = (self.input(rest).filter(|_| !is_embedded))
                .or_else(|| self.embedded(rest))
                .map_or_else(|| self.func_buffer(rest), |source| Some((source, 0)))?;
            return Some(self.pipeline.exprs.make(
                Op::Descriptor(source, value),
                Type::HANDLE,
                &[],
            ));
        }
        let (owner, part) = rest.rsplit_once('.')?;
        let part = SHAPE_PARTS.parts().iter().position(|&known| known == part)?;
        let dim: usize = last.parse().ok()?;
        if let Some(&id) = argument(owner) {
            let var = self.pipeline[id].buffer()?.shape.get(dim)?.parts()[part];
            return Some(self.pipeline.exprs.var(var));
        }
        let value =
            self.pipeline[*self.arguments.embedded.get(owner)?].shape.get(dim)?.parts()[part];
        Some(self.pipeline.exprs.int(Type::I32, value))
    }

    /// The Func and the value of its tuple that `f` or `f.1` names.
    fn func_buffer(&self, name: &str) -> Option<(Source, usize)> {
        let (func, value) = match self.graph.id(name) {
            Some(func) => (func, 0),
            None => {
                let (name, value) = name.rsplit_once('.')?;
                (self.graph.id(name)?, value.parse().ok()?)
            }
        };
        let is_realized = self.pipeline[func].is_output() || Some(func) <= self.scope.func;
        (is_realized && value < self.pipeline[func].types.len())
            .then_some((Source::Func(func), value))
    }
}

fn embedded(name: &str, table: Table) -> Result<Embedded> {
    let ty = read_type(table.child(buffer::TYPE)?)?;
    let fields = [buffer_dimension::MIN, buffer_dimension::EXTENT, buffer_dimension::STRIDE];
    let mut shape = Vec::new();
    for dimension in table.get(buffer::DIMS)? {
        let [min, extent, stride] = fields.map(|field| dimension.get(field));
        shape.push(Dimension { min: min?, extent: extent?, stride: stride? });
    }
    limits::RANK.check(shape.len())?;

    // The data is a dense copy. The strides are the original's, and give only the order.
    let mismatch = || Error::Format("its data does not match its shape".into());
    let mut by_stride: Vec<&mut Dimension<i32>> = shape.iter_mut().collect();
    by_stride.sort_by_key(|dimension| dimension.stride);
    let mut elements: i32 = 1;
    for dimension in by_stride {
        if dimension.extent < 0 || dimension.min.checked_add(dimension.extent - 1).is_none() {
            return Err(mismatch());
        }
        dimension.stride = elements.max(1);
        elements = elements.checked_mul(dimension.extent).ok_or_else(mismatch)?;
    }
    let data = table.get(buffer::DATA)?;
    if Some(data.len()) != (elements as usize).checked_mul(ty.bytes()) {
        return Err(mismatch());
    }
    Ok(Embedded { name: name.to_owned(), ty, shape, data: data.into() })
}
