//! The versions of a pipeline's code, each for other facts, and which one a call needs.

use super::frame::Frame;
use super::{Backend, Built, Code, Options, Variants};
use crate::host::Linked;
use crate::ir::{ArgumentId, Dimension};
use crate::lower::Facts;
use crate::runtime::lock;
use crate::signature::{Parameter, Role};
use crate::{Error, Pipeline, Result, Scheduling};
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

/// Strides that are worth code of their own: loads at these are dense loads and shuffles.
const SMALL_STRIDES: RangeInclusive<i32> = 1..=4;

pub struct Variant {
    pub code: Box<dyn Code>,
    pub hooks: Linked,
}

pub struct VariantTable {
    pub options: Options,
    declared: Facts,
    inputs_of_any_layout: Vec<ArgumentId>,
    /// The pipeline is locked while compiling, so that no variant is compiled twice. Without one,
    /// there is a single variant, which assumes nothing that it does not check.
    compiler: Option<(Box<dyn Backend>, Mutex<Pipeline>)>,
    compiled: Mutex<FxHashMap<Facts, Arc<Variant>>>,
    /// See [`VariantTable::fallback`].
    fallbacks: Mutex<FxHashMap<Facts, Arc<Variant>>>,
}

impl VariantTable {
    pub fn new(pipeline: &Pipeline, options: Options, backend: Box<dyn Backend>) -> Result<Self> {
        let declared = options.declared(&pipeline.parameters())?;
        Ok(VariantTable {
            options,
            inputs_of_any_layout: inputs_of_any_layout(pipeline, &declared),
            declared,
            compiler: Some((backend, Mutex::new(pipeline.clone()))),
            compiled: Mutex::default(),
            fallbacks: Mutex::default(),
        })
    }

    pub fn of_one(variant: Variant, options: Options) -> VariantTable {
        let compiled = Mutex::new([(Facts::default(), Arc::new(variant))].into_iter().collect());
        let (declared, inputs_of_any_layout, fallbacks) = Default::default();
        VariantTable {
            options,
            declared,
            inputs_of_any_layout,
            compiler: None,
            compiled,
            fallbacks,
        }
    }

    /// The code for these arguments, which is compiled now if that is allowed.
    pub fn select(&self, parameters: &[Parameter], frame: &Frame) -> Result<Arc<Variant>> {
        let facts = self.facts(parameters, frame);
        if self.options.variants != Variants::Fixed {
            return self.compile(facts);
        }
        let compiled = lock(&self.compiled);
        let suitable = compiled.iter().filter(|(facts, _)| self.layouts_match(facts, frame));
        let any = || suitable.map(|(_, variant)| variant).min_by_key(|variant| variant.hooks.id());
        compiled.get(&facts).or_else(any).cloned().ok_or_else(|| {
            let layout = |input: &ArgumentId| {
                let strides: Vec<_> = frame.dims(input.index()).map(|dim| dim.stride).collect();
                format!("; `{}` has strides {strides:?}", parameters[input.index()].name)
            };
            let layouts: String = self.inputs_of_any_layout.iter().map(layout).collect();
            Error::Argument(format!("no code was compiled ahead for this layout{layouts}"))
        })
    }

    /// Code that lets the outputs grow, if the code that `select` gives does not.
    pub fn for_any_outputs(
        &self,
        parameters: &[Parameter],
        frame: &Frame,
    ) -> Result<Option<Arc<Variant>>> {
        if self.options.variants != Variants::PerShape {
            return Ok(None);
        }
        let mut facts = self.facts(parameters, frame);
        facts.shapes.retain(|id, _| parameters[id.index()].role != Role::Output);
        for (&id, dims) in &self.declared.shapes {
            assume(&mut facts, id, dims.iter().copied());
        }
        self.compile(facts).map(Some)
    }

    pub fn compile(&self, facts: Facts) -> Result<Arc<Variant>> {
        let find = || lock(&self.compiled).get(&facts).cloned();
        if let Some(variant) = find() {
            return Ok(variant);
        }
        let (backend, pipeline) = self.compiler.as_ref().expect("a lone variant suits every call");
        let pipeline = lock(pipeline);
        if let Some(variant) = find() {
            return Ok(variant);
        }
        let scheduled = self.options.scheduling.apply(&pipeline, &facts, &self.options.target);
        let variant = self.build(&**backend, &scheduled, &facts)?;
        lock(&self.compiled).insert(facts, variant.clone());
        Ok(variant)
    }

    /// The plainest code, for buffers that are too small for the best. An automatic schedule stores
    /// boxes, which can hold points that no definition reads. Code for exact shapes skips more work,
    /// so that a tail that rounds up may end elsewhere.
    pub fn fallback(&self, frame: &Frame) -> Option<Arc<Variant>> {
        let (backend, pipeline) = self.compiler.as_ref()?;
        let Options { variants, scheduling, ref target, .. } = self.options;
        let (pipeline, facts) = (lock(pipeline), self.layout_facts(frame));
        let scheduling = match variants {
            Variants::Fixed => return None,
            _ if scheduling.can_fall_back(&pipeline) => Scheduling::File,
            Variants::PerShape => scheduling,
            _ => return None,
        };
        if let Some(variant) = lock(&self.fallbacks).get(&facts) {
            return Some(variant.clone());
        }
        let scheduled = scheduling.apply(&pipeline, &facts, target);
        let variant = self.build(&**backend, &scheduled, &facts).ok()?;
        lock(&self.fallbacks).insert(facts, variant.clone());
        Some(variant)
    }

    fn build(
        &self,
        backend: &dyn Backend,
        pipeline: &Pipeline,
        facts: &Facts,
    ) -> Result<Arc<Variant>> {
        let Built { code, imports } = backend.build(pipeline, facts, &self.options)?;
        let hooks = self.options.host.link(&imports, self.count() as u64)?;
        Ok(Arc::new(Variant { code, hooks }))
    }

    pub fn count(&self) -> usize {
        let fallbacks = lock(&self.fallbacks).len();
        lock(&self.compiled).len() + fallbacks
    }

    /// What the best code for these arguments assumes. Declared facts come first.
    pub fn facts(&self, parameters: &[Parameter], frame: &Frame) -> Facts {
        let mut facts = self.layout_facts(frame);
        if self.options.variants == Variants::PerShape {
            for (index, parameter) in parameters.iter().enumerate() {
                let (id, exact) = (ArgumentId::new(index), frame.dims(index).map(|d| d.map(Some)));
                match (frame.scalar(index), parameter.role) {
                    (Some(bits), _) => _ = facts.scalars.entry(id).or_insert(bits),
                    // A bounds query chooses the strides, and its code should serve the run too.
                    (_, Role::Output) => {
                        assume(&mut facts, id, exact.map(|dim| Dimension { stride: None, ..dim }));
                    }
                    _ if frame.has_memory(index) => assume(&mut facts, id, exact),
                    _ => {}
                }
            }
        }
        facts
    }

    fn layout_facts(&self, frame: &Frame) -> Facts {
        let mut facts = self.declared.clone();
        for &input in &self.inputs_of_any_layout {
            let mut dims = frame.dims(input.index());
            let is_dense =
                !frame.has_memory(input.index()) || dims.next().is_some_and(|d| d.stride == 1);
            let strides = frame.dims(input.index()).enumerate().map(|(d, dim)| {
                let stride = match is_dense {
                    true => (d == 0).then_some(1),
                    false => SMALL_STRIDES.contains(&dim.stride).then_some(dim.stride),
                };
                Dimension { stride, ..Dimension::default() }
            });
            assume(&mut facts, input, strides);
        }
        facts
    }

    fn layouts_match(&self, facts: &Facts, frame: &Frame) -> bool {
        self.inputs_of_any_layout.iter().all(|input| {
            let mut dims = facts.shapes[input].iter().zip(frame.dims(input.index()));
            dims.all(|(known, dim)| known.stride.is_none_or(|stride| stride == dim.stride))
        })
    }
}

/// The inputs that have strides, of which neither the file nor the caller has stated any.
pub fn inputs_of_any_layout(pipeline: &Pipeline, declared: &Facts) -> Vec<ArgumentId> {
    let is_free = |id: &ArgumentId| {
        let Some(buffer) = pipeline[*id].buffer() else { return false };
        !buffer.is_output
            && !buffer.shape.is_empty()
            && buffer.constraints.iter().all(|dim| dim.stride.is_none())
            && declared.shapes.get(id).into_iter().flatten().all(|dim| dim.stride.is_none())
    };
    (0..pipeline.arguments.len()).map(ArgumentId::new).filter(is_free).collect()
}

/// Adds to what is known about a buffer.
fn assume(facts: &mut Facts, id: ArgumentId, dims: impl Iterator<Item = Dimension<Option<i32>>>) {
    let known = facts.shapes.entry(id).or_default();
    for (d, dim) in dims.enumerate() {
        match known.get_mut(d) {
            Some(Dimension { min, extent, stride }) => {
                (*min, *extent, *stride) =
                    (min.or(dim.min), extent.or(dim.extent), stride.or(dim.stride));
            }
            None => known.push(dim),
        }
    }
}
