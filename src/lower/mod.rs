//! Turns a [`Pipeline`] into a [`Program`]. [`Lowered::new`] lists the passes in order.

mod arguments;
mod assignment;
mod assume;
mod cascade;
mod concurrency;
mod entry;
pub mod expand;
mod externs;
mod failure;
mod flatten;
mod footprint;
mod fusion;
mod gpu;
mod inline;
mod innermost;
mod interior;
mod interval;
pub(crate) mod legality;
mod level;
mod lift;
mod listing;
mod memoize;
mod nest;
mod partition;
mod place;
mod prefetch;
mod profile;
mod regions;
mod slide;
mod slope;
mod solve;
mod splits;
mod stage;
mod stmt;
mod storage;
mod trace;
mod tune;
mod unroll;
mod widen;

use crate::ir::kernel::Kernel;
use crate::ir::{ArgumentId, Dimension, Exprs, Pipeline, Program, Var, budget};
use crate::timings::timed;
use crate::{Result, Target};
use arguments::Arguments;
use std::collections::BTreeMap;
use stmt::Block;
use storage::Storages;

/// What is known about the arguments beyond what the pipeline says. The program checks each on entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Facts {
    /// Parts of the shapes of buffers. Nothing else is assumed, not even a dense dimension 0.
    pub shapes: BTreeMap<ArgumentId, Vec<Dimension<Option<i32>>>>,
    /// The bits of scalars.
    pub scalars: BTreeMap<ArgumentId, u64>,
}

/// Makes the program that runs `pipeline`, or answers a bounds query if a buffer has no memory.
pub fn lower(pipeline: &Pipeline, facts: &Facts, target: &Target) -> Result<Program> {
    budget::limited(pipeline, || {
        Lowered::new(pipeline, facts, target)?.into_program(pipeline, target)
    })
}

/// Like [`lower`], but the program also says which Func it is computing.
pub fn lower_for_profiling(pipeline: &Pipeline, facts: &Facts, target: &Target) -> Result<Program> {
    budget::limited(pipeline, || {
        let mut lowered = Lowered::new(pipeline, facts, target)?;
        lowered.body = profile::mark(&lowered.storages, lowered.body);
        lowered.into_program(pipeline, target)
    })
}

/// The loop nest that [`lower`] makes, as text.
pub fn loop_nest(pipeline: &Pipeline, facts: &Facts, target: &Target) -> Result<String> {
    let Lowered { exprs, storages, body, kernels, .. } =
        budget::limited(pipeline, || Lowered::new(pipeline, facts, target))?;
    let kernels = kernels.listing(&exprs, pipeline, &storages);
    Ok(listing::listing(&exprs, pipeline, &storages, &body) + &kernels)
}

/// The kernels that [`lower`] has a GPU run.
pub fn kernels(pipeline: &Pipeline, facts: &Facts, target: &Target) -> Result<Vec<Kernel>> {
    budget::limited(pipeline, || {
        let Lowered { mut exprs, storages, kernels, .. } = Lowered::new(pipeline, facts, target)?;
        Ok(kernels.place(&mut exprs, pipeline, &storages))
    })
}

/// A finished loop nest.
struct Lowered {
    exprs: Exprs,
    storages: Storages,
    parameters: Vec<Var>,
    body: Block,
    kernels: gpu::Kernels,
}

impl Lowered {
    fn new(pipeline: &Pipeline, facts: &Facts, target: &Target) -> Result<Lowered> {
        timed("lower: legality", || legality::check(pipeline))?;
        let (mut arena, mut storages) = (pipeline.exprs.clone(), Storages::default());
        let exprs = &mut arena;

        let mut inliner = inline::Inliner::new(pipeline, target);
        let mut arguments = timed("lower: arguments", || {
            Arguments::new(exprs, pipeline, facts, &mut inliner, &mut storages)
        });
        let (mut funcs, checks) =
            timed("lower: inline", || stage::prepare(exprs, pipeline, &mut inliner))?;
        concurrency::spread_consumers(exprs, pipeline, &mut funcs);
        arguments.requirements.extend(checks);
        let (mut queries, mut body) = timed("lower: nest", || {
            nest::Nest::new(exprs, pipeline, &funcs, &mut storages, &arguments, target).root()
        })?;
        arguments.read_elements(exprs, &inliner.entry_reads, &mut body);

        let footprints = timed("lower: footprint", || {
            footprint::measure(exprs, pipeline, &storages, &mut body)
        })?;
        let source = (pipeline, &funcs[..], target);
        let body = timed("lower: flatten", || {
            flatten::flatten(exprs, source, &storages, &arguments, &footprints, body)
        });
        let parameters = arguments.parameters.clone();
        let body = timed("lower: assume", || assume::specialize(exprs, body));
        let mut body = timed("lower: fix extents", || unroll::fix_extents(exprs, body));
        let blocks = [&mut queries, &mut body];
        let kernels = timed("lower: offload", || {
            gpu::offload(exprs, source, &mut storages, &mut arguments, blocks)
        })?;
        let body =
            timed("lower: revectorize", || tune::revectorize::join_unrolled(exprs, target, body));
        let body = timed("lower: fission", || tune::fission::fission(exprs, &mut storages, body));
        let body = timed("lower: reblock", || tune::reblock::reblock(exprs, target, body));
        let body =
            timed("lower: partition", || partition::partition(exprs, &storages, target, body));
        let body = timed("lower: compact", || tune::compact::compact(exprs, &mut storages, body));
        let body = timed("lower: unroll", || unroll::unroll(exprs, body));
        let spans = arguments.spans(exprs);
        let streamed = tune::stream::candidates(exprs, pipeline, &storages, &arguments);
        let body = timed("lower: entry", || {
            entry::wrap(exprs, pipeline, arguments, &storages, &footprints, [queries, body])
        });

        let mut expander = expand::Expander::new(target);
        let body = timed("lower: expand", || {
            stmt::map_exprs(exprs, body, &mut |exprs, e| expander.apply(exprs, e))
        });
        let body = timed("lower: narrow", || tune::narrow::narrow(exprs, body));
        let body = timed("lower: widen", || widen::widen(exprs, &storages, target, spans, body));
        let body = timed("lower: promote", || tune::promote::promote(exprs, &mut storages, body));
        let body = timed("lower: lookahead", || {
            tune::lookahead::prefetch_rows(exprs, pipeline, &storages, body)
        });
        let body = timed("lower: overlap", || {
            tune::overlap::prefetch_next_rows(exprs, pipeline, &storages, body)
        });
        let body = timed("lower: stream", || tune::stream::stream(exprs, target, &streamed, body));
        Ok(Lowered { exprs: arena, storages, parameters, body, kernels })
    }

    fn into_program(self, pipeline: &Pipeline, target: &Target) -> Result<Program> {
        let Lowered { mut exprs, storages, parameters, mut body, kernels } = self;
        let kernels = kernels.place(&mut exprs, pipeline, &storages);
        body.splice(0..0, gpu::load(&mut exprs, &kernels, target)?);
        Ok(timed("lower: place", || {
            place::place(&mut exprs, pipeline, &storages, &parameters, &body)
        }))
    }
}
