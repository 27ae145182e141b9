//! Restores what a `.hlpipe` file does not keep about its inputs.

use crate::ir::{ArgumentId, ArgumentKind, DeclaredBuffer, DeclaredScalar, Dimension, Type};
use crate::signature::{Parameter, Role, position};
use crate::{Error, Pipeline, Result, Scalar};
use serde::Deserialize;
use serde_json::Value;
use std::io::ErrorKind::{InvalidFilename, NotFound};
use std::io::Read;
use std::path::Path;

/// The name of the first argument of a C function that takes a user context.
pub const USER_CONTEXT: &str = "__user_context";

const MOST_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Description {
    inputs: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BufferFacts {
    min: Option<Vec<Option<i32>>>,
    extent: Option<Vec<Option<i32>>>,
    stride: Option<Vec<Option<i32>>>,
    alignment: Option<u32>,
    estimate: Option<Vec<[i32; 2]>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScalarFacts {
    min: Option<Value>,
    max: Option<Value>,
    default: Option<Value>,
    estimate: Option<Value>,
}

impl Pipeline {
    /// Declares the order of the inputs, and their layouts, ranges and defaults. Code is specialized
    /// for these facts, and checks them on entry. `docs/aot.md` lists the keys.
    ///
    /// ```
    /// let rgb = r#"{"inputs": [{"name": "input", "extent": [null, null, 3], "stride": [3, null, 1]}]}"#;
    /// let pipeline = hlpipe::Pipeline::load("examples/blur.hlpipe")?.describe(rgb)?;
    /// assert_eq!(pipeline.parameter("input")?.shape(&[8, 4, 3])?.strides(), [3, 24, 1]);
    /// # Ok::<(), hlpipe::Error>(())
    /// ```
    pub fn describe(mut self, json: &str) -> Result<Pipeline> {
        let description: Description = serde_json::from_str(json).map_err(fault)?;
        let (parameters, mut order) = (self.parameters(), Vec::new());
        for mut facts in description.inputs {
            let name = facts.as_object_mut().and_then(|facts| facts.remove("name"));
            let Some(Value::String(name)) = name else {
                return Err(fault("each input must be an object with a \"name\""));
            };
            if name != USER_CONTEXT {
                let index = position(&parameters, &name)?;
                let (id, parameter) = (ArgumentId::new(index), &parameters[index]);
                match parameter.role {
                    Role::Scalar => self.describe_scalar(id, facts),
                    Role::Input => self.describe_buffer(id, parameter.rank, facts),
                    Role::Output => Err(fault("only inputs are described")),
                }
                .map_err(|error| parameter.blame(error))?;
            }
            order.push(name);
        }
        self.with_input_order(order)
    }

    /// Declares only the order of the inputs in a C function. Each must be named once, except that
    /// `__user_context` always comes first, and is added if it is named.
    pub fn with_input_order(mut self, names: Vec<String>) -> Result<Pipeline> {
        let parameters = self.parameters();
        let mut missing: Vec<_> = parameters.iter().map(is_ordered).collect();
        for name in &names[usize::from(names.first().is_some_and(|n| n == USER_CONTEXT))..] {
            if name == USER_CONTEXT {
                return Err(fault(format!("`{USER_CONTEXT}` must come first")));
            }
            let index = position(&parameters, name)?;
            if !std::mem::take(&mut missing[index]) {
                return Err(parameters[index].error("is not an input, or is named twice"));
            }
        }
        if let Some(index) = missing.iter().position(|&missing| missing) {
            return Err(parameters[index].error("is missing from the order of the inputs"));
        }
        self.declared.order = Some(names);
        Ok(self)
    }

    /// Applies the description that lies beside a pipeline's file, if any does.
    pub(crate) fn with_description_of(self, pipeline: &Path) -> Result<Pipeline> {
        let (path, mut json) = (pipeline.with_added_extension("json"), String::new());
        let read = |file: std::fs::File| file.take(MOST_BYTES + 1).read_to_string(&mut json);
        match std::fs::File::open(&path).and_then(read) {
            Err(error) if matches!(error.kind(), NotFound | InvalidFilename) => Ok(self),
            Err(source) => Err(Error::Io { path, source }),
            Ok(size) if size as u64 > MOST_BYTES => {
                Err(Error::Limit(format!("{} is over {MOST_BYTES} bytes", path.display())))
            }
            Ok(_) => self.describe(&json).map_err(|e| fault(format!("{}: {e}", path.display()))),
        }
    }

    fn describe_scalar(&mut self, id: ArgumentId, facts: Value) -> Result<()> {
        let ScalarFacts { min, max, default, estimate } =
            serde_json::from_value(facts).map_err(fault)?;
        let ty = self[id].ty;
        if ty == Type::HANDLE && (min.is_some() || max.is_some()) {
            return Err(fault("a handle has no range"));
        }
        // JSON has no infinity, so any value may be a string.
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let texts = [min, default, max, estimate].map(|value| value.map(text));
        let [min, default, max, estimate] = texts.each_ref().map(|text| {
            text.as_ref().map(|text| Scalar::parse(ty, text).map(Scalar::bits)).transpose()
        });
        let declared =
            DeclaredScalar { min: min?, max: max?, default: default?, estimate: estimate? };
        if !texts[..3].iter().flatten().filter_map(|text| text.parse::<f64>().ok()).is_sorted() {
            return Err(fault("its min, default and max are not in that order"));
        }
        self.declared.scalars.insert(id, declared);
        Ok(())
    }

    fn describe_buffer(&mut self, id: ArgumentId, rank: usize, facts: Value) -> Result<()> {
        let BufferFacts { min, extent, stride, alignment, estimate } =
            serde_json::from_value(facts).map_err(fault)?;
        let lists = Dimension { min: &min, extent: &extent, stride: &stride };
        let lengths = lists.parts().map(|list| list.as_ref().map(Vec::len));
        if lengths.into_iter().chain([estimate.as_ref().map(Vec::len)]).flatten().any(|n| n != rank)
        {
            return Err(fault(format!("each list must have {rank} entries")));
        }
        if extent.iter().flatten().flatten().any(|&extent| extent < 0) {
            return Err(fault("an extent is negative"));
        }
        if alignment.is_some_and(|alignment| !alignment.is_power_of_two()) {
            return Err(fault("its alignment is not a power of two"));
        }
        if let ArgumentKind::Buffer(buffer) = &mut self.arguments[id.index()].kind {
            buffer.alignment = buffer.alignment.max(alignment.unwrap_or(1) as usize);
            for (dim, constraint) in buffer.constraints.iter_mut().enumerate() {
                *constraint =
                    lists.map(|list| Some(self.exprs.int(Type::I32, list.as_ref()?[dim]?)));
            }
        }
        let (has_layout, estimates) = (stride.is_some(), estimate.unwrap_or_default());
        self.declared.buffers.insert(id, DeclaredBuffer { has_layout, estimates });
        Ok(())
    }
}

/// Whether the author chooses where this goes in a C function.
pub fn is_ordered(parameter: &Parameter) -> bool {
    parameter.role != Role::Output && parameter.name != USER_CONTEXT
}

fn fault(reason: impl ToString) -> Error {
    Error::Argument(reason.to_string())
}
