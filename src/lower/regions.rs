//! Infers what part of each Func one iteration of a loop needs.
//!
//! Needs flow from the running stages to their producers, and on through every Func that is not yet
//! computed. These regions decide only what is computed. What is allocated, and what is demanded of
//! the caller, comes from the finished loop nest: see `footprint`.

use super::failure::{Code, check, message};
use super::interval::{Bounds, Interval};
use super::lift::{COORDINATES, tame};
use super::nest::Nest;
use super::solve::Limit;
use super::splits::domain;
use super::stage::Stage;
use super::stmt::{Block, Span};
use crate::ir::{Bound, Expr, Exprs, FuncId, Op, Prim, Source};
use crate::{Error, Result};
use std::collections::BTreeMap;

/// A region, and a uniform condition outside which none of it is needed.
#[derive(Clone, Debug, PartialEq)]
pub struct Need {
    pub region: Vec<Span>,
    pub when: Expr,
}

impl Need {
    /// Covers both, and only one where the other is not needed.
    pub fn union(&self, exprs: &mut Exprs, other: &Need) -> Need {
        let end = |exprs: &mut Exprs, hull, own, others| {
            let both = if self.when == other.when {
                return hull;
            } else {
                exprs.select(other.when, hull, own)
            };
            exprs.select(self.when, both, others)
        };
        let span = |(&a, &b): (&Span, &Span)| {
            let hull = a.hull(exprs, b);
            Span {
                min: end(exprs, hull.min, a.min, b.min),
                max: end(exprs, hull.max, a.max, b.max),
            }
        };
        Need {
            region: self.region.iter().zip(&other.region).map(span).collect(),
            when: exprs.or(self.when, other.when),
        }
    }
}

/// What to compute of a Func.
#[derive(Clone)]
pub struct Plan {
    /// The region of each stage. Earlier ones also cover what later ones read of the Func itself.
    pub stages: Vec<Vec<Span>>,
    pub when: Expr,
}

impl Plan {
    /// The region that is finished once the last stage has run.
    pub fn region(&self) -> &[Span] {
        self.stages.last().expect("a Func has a stage")
    }
}

/// The needs found so far at one loop level.
pub struct Demand {
    pub needs: BTreeMap<Source, Need>,
    /// The bounds queries of extern stages, which define variables that the regions mention.
    pub queries: Block,
    /// Funcs before this one are of no interest.
    pub earliest: FuncId,
    /// A source to track even if it is a buffer, or is already computed.
    pub watched: Option<Source>,
}

impl Demand {
    pub fn new(earliest: FuncId) -> Demand {
        Demand { needs: BTreeMap::new(), queries: Vec::new(), earliest, watched: None }
    }

    pub fn add(&mut self, exprs: &mut Exprs, source: Source, need: Need) {
        let need =
            self.needs.get(&source).map_or(need.clone(), |earlier| earlier.union(exprs, &need));
        self.needs.insert(source, need);
    }
}

impl Nest<'_> {
    /// Adds what a stage reads of other sources while its axes range over `spans`.
    pub(super) fn add_reads(
        &mut self,
        demand: &mut Demand,
        stage: &Stage,
        spans: &[Span],
        when: Expr,
    ) -> Result<()> {
        let external = self.pipeline[stage.func].external.as_ref();
        if external.is_some_and(|external| external.proxy.is_none()) {
            self.query_extern(demand, stage.func, spans, when);
            return Ok(());
        }
        let matters = |nest: &Self, source| match source {
            _ if demand.watched == Some(source) => true,
            Source::Func(func) => {
                func != stage.func && func >= demand.earliest && !nest.is_computed(func)
            }
            // No statement shows what an extern stage reads of a buffer.
            _ => external.is_some(),
        };
        for (source, mut need) in self.needs_of(stage, spans, matters)? {
            need.when = self.exprs.and(when, need.when);
            demand.add(self.exprs, source, need);
        }
        Ok(())
    }

    fn needs_of(
        &mut self,
        stage: &Stage,
        spans: &[Span],
        matters: impl Fn(&Self, Source) -> bool,
    ) -> Result<BTreeMap<Source, Need>> {
        let mut needs = BTreeMap::<Source, Need>::new();
        let reads: Vec<_> = stage.reads.iter().filter(|read| matters(self, read.source)).collect();
        if reads.is_empty() {
            return Ok(needs);
        }
        let exprs = &mut *self.exprs;
        let mut bounds = scope(exprs, stage, spans);
        for read in reads {
            let mut region = Vec::new();
            for (dim, &coordinate) in read.coordinates.iter().enumerate() {
                let span = bounds.of(exprs, coordinate).span().ok_or_else(|| {
                    unbounded(
                        &self.pipeline[stage.func].name,
                        self.pipeline.name_of(read.source),
                        dim,
                    )
                })?;
                region.push(span.map(|end| tame(exprs, end, COORDINATES)));
            }
            // Both arms of a select are evaluated, so their regions count whichever is used.
            let need = needs
                .entry(read.source)
                .or_insert(Need { region: region.clone(), when: read.used });
            need.region
                .iter_mut()
                .zip(region)
                .for_each(|(hull, span)| *hull = hull.hull(exprs, span));
            need.when = exprs.or(need.when, read.used);
        }
        Ok(needs)
    }

    /// Follows needs down to `demand.earliest`, consumers first. `decide` says what is computed of each.
    pub(super) fn propagate(
        &mut self,
        demand: &mut Demand,
        mut decide: impl FnMut(&mut Self, FuncId, Need) -> Need,
    ) -> Result<BTreeMap<FuncId, Plan>> {
        let mut plans = BTreeMap::new();
        let mut before = Source::Func(FuncId::new(self.funcs.len()));
        while let Some((&source @ Source::Func(func), need)) =
            demand.needs.range(..before).next_back()
        {
            before = source;
            if self.is_computed(func) {
                continue;
            }
            let Need { mut region, when } = decide(self, func, need.clone());
            let stages = &self.funcs[func.index()].stages;
            if self.pipeline[func]
                .external
                .as_ref()
                .is_some_and(|external| external.proxy.is_none())
            {
                region = self.query_extern(demand, func, &region, when);
                plans.insert(func, Plan { stages: vec![region], when });
                continue;
            }
            let mut regions = Vec::new();
            for stage in stages.iter().rev() {
                regions.push(region.clone());
                for (chosen, variant) in stage.variants(self.exprs) {
                    let spans = domain(variant, regions.last().expect("just pushed"));
                    let chosen = self.exprs.and(when, chosen);
                    self.add_reads(demand, variant, &spans, chosen)?;
                    for own in
                        self.needs_of(variant, &spans, |_, read| read == source)?.into_values()
                    {
                        region
                            .iter_mut()
                            .zip(own.region)
                            .for_each(|(hull, span)| *hull = hull.hull(self.exprs, span));
                    }
                }
            }
            regions.reverse();
            plans.insert(func, Plan { stages: regions, when });
        }
        Ok(plans)
    }

    /// Grows a need as the Func's schedule asks. Where the Func is computed, `checks` makes sure that
    /// explicit bounds cover it. Further out the need spans many realizations, whose extent is no guide.
    pub(super) fn apply_bounds(
        &mut self,
        func: FuncId,
        mut need: Need,
        mut checks: Option<&mut Block>,
    ) -> Need {
        let exprs = &mut *self.exprs;
        for bound in &self.funcs[func.index()].bounds {
            let required = need.region[bound.dim];
            let mut span = Span { min: bound.min.unwrap_or(required.min), max: required.max };
            if let Some(extent) = bound.extent.filter(|_| checks.is_some() || bound.min.is_some()) {
                span = Span::with_extent(exprs, span.min, extent);
            }
            if let Some(checks) = &mut checks {
                let (covers, unneeded) = (span.covers(exprs, required), exprs.not(need.when));
                let func = &self.pipeline[func];
                let what = format!(
                    "Func {} is bounded to {} in ",
                    func.name,
                    exprs.name(func.vars[bound.dim])
                );
                let (Span { min, max }, Span { min: from, max: to }) = (span, required);
                let message =
                    message![exprs, what, min, "..=", max, ", but ", from, "..=", to, " is needed"];
                let holds = exprs.or(covers, unneeded);
                checks.extend(check(exprs, holds, Code::ExplicitBoundsTooSmall, &message));
            }
            need.region[bound.dim] =
                align(exprs, span, bound).map(|end| tame(exprs, end, COORDINATES));
        }
        need
    }
}

pub fn unbounded(consumer: &str, source: &str, dim: usize) -> Error {
    Error::Invalid(format!(
        "Func {consumer} accesses {source} at an unbounded coordinate in dimension {dim}: clamp it"
    ))
}

/// Bounds over a stage's axes, narrowed by its predicate.
fn scope(exprs: &mut Exprs, stage: &Stage, spans: &[Span]) -> Bounds {
    let vars = || stage.domain.iter().map(|axis| axis.var);
    let mut spans = spans.to_vec();
    let mut whole = Bounds::new(vars().zip(spans.iter().map(|&span| Interval::from(span))));
    for &(var, limit) in &stage.limits {
        let span = &mut spans[vars().position(|axis| axis == var).expect("only axes are local")];
        match limit {
            _ if span.min == span.max && exprs[span.min].op == Op::Within => {}
            Limit::AtLeast(min) => {
                span.min = whole
                    .of(exprs, min)
                    .min
                    .map_or(span.min, |min| exprs.tight(Prim::Max, &[span.min, min]))
            }
            Limit::AtMost(max) => {
                span.max = whole
                    .of(exprs, max)
                    .max
                    .map_or(span.max, |max| exprs.tight(Prim::Min, &[span.max, max]))
            }
        }
    }
    Bounds::new(vars().zip(spans.into_iter().map(Interval::from)))
}

fn align(exprs: &mut Exprs, span: Span, bound: &Bound) -> Span {
    let Some(modulus) = bound.modulus else { return span };
    let origin = bound.remainder.unwrap_or(span.min);
    let [min, last_start] = [span.min, span.max].map(|end| {
        let past_origin = exprs.sub(end, origin);
        let periods = exprs.div(past_origin, modulus);
        let whole = super::lift::product(exprs, periods, modulus);
        exprs.add(origin, whole)
    });
    Span { min, max: Span::with_extent(exprs, last_start, modulus).max }
}
