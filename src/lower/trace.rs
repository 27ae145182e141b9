//! Reports the events that a schedule asks to have traced, in Halide's order.

use super::nest::Nest;
use super::regions::Plan;
use super::stmt::{Bias, Block, Span, Stmt, Store, accessed, when};
use crate::ir::program::{Service, type_code};
use crate::ir::{Expr, FuncId, Kind, Memory, Source, Type};
use crate::runtime::TraceKind;
use std::collections::BTreeMap;

/// The events that are open while a Func is produced.
#[derive(Clone, Copy)]
pub struct Producing {
    realization: Expr,
    production: Expr,
}

impl Nest<'_> {
    /// Begins the pipeline and the realizations of its outputs. Gives the statements that end them.
    pub(super) fn trace_pipeline(
        &mut self,
        plans: &BTreeMap<FuncId, Plan>,
        block: &mut Block,
    ) -> Block {
        let pipeline = self.pipeline;
        let is_traced = |func: &FuncId| {
            let tracing = &pipeline[*func].tracing;
            tracing.loads || tracing.stores || tracing.realizations
        };
        let traced: Vec<FuncId> = plans.keys().copied().filter(is_traced).collect();
        let mut ending = Vec::new();
        if traced.is_empty() {
            return ending;
        }
        let (name, none) = (&pipeline[pipeline.outputs[0]].name, self.exprs.int(Type::I32, 0));
        let root = self.event(name, TraceKind::BeginPipeline, none, &[], block);
        self.trace_root = Some(root);
        for &func in &traced {
            self.describe_func(func, plans[&func].region(), root, block);
        }
        for func in traced.into_iter().map(|func| &pipeline[func]) {
            block
                .extend(func.tracing.tags.iter().map(|tag| tag_event(&func.name, tag, vec![root])));
        }
        for (&id, plan) in plans.iter().rev() {
            let func = &pipeline[id];
            if func.is_output() && func.tracing.realizations {
                let region = plan.region();
                let begin =
                    self.event(&func.name, TraceKind::BeginRealization, root, region, block);
                self.output_realizations.insert(id, begin);
                self.event(&func.name, TraceKind::EndRealization, begin, region, &mut ending);
            }
        }
        ending.reverse();
        self.event(name, TraceKind::EndPipeline, root, &[], &mut ending);
        ending
    }

    /// The tag that gives a Func's types and region. The runtime appends the coordinates to it.
    fn describe_func(&mut self, id: FuncId, region: &[Span], root: Expr, block: &mut Block) {
        let func = &self.pipeline[id];
        let mut tag = format!("func_type_and_dim: {}", func.types.len());
        for &ty in &func.types {
            tag += &format!(" {} {} {}", type_code(ty) & 0xff, ty.bits, ty.lanes);
        }
        tag += &format!(" {}", region.len());
        let arguments = [root].into_iter().chain(self.coordinates_of(region)).collect();
        block.push(tag_event(&func.name, &tag, arguments));
    }

    pub(super) fn trace_produce(&mut self, id: FuncId, block: &mut Block) -> Option<Producing> {
        let func = &self.pipeline[id];
        let root = self.trace_root.filter(|_| func.tracing.realizations)?;
        let region = self.visible[&id].region.clone();
        let begun = self.output_realizations.get(&id).copied();
        let realization = begun.unwrap_or_else(|| {
            self.event(&func.name, TraceKind::BeginRealization, root, &region, block)
        });
        let production = self.event(&func.name, TraceKind::Produce, realization, &region, block);
        self.visible.get_mut(&id)?.trace_parent = Some(production);
        Some(Producing { realization, production })
    }

    /// Ends a production and begins the consumption. Gives the statements that end that.
    pub(super) fn trace_consume(
        &mut self,
        id: FuncId,
        open: Option<Producing>,
        block: &mut Block,
    ) -> Block {
        let mut ending = Vec::new();
        let Some(Producing { realization, production }) = open else { return ending };
        let (func, region) = (&self.pipeline[id], self.visible[&id].region.clone());
        self.event(&func.name, TraceKind::EndProduce, production, &region, block);
        if !func.is_output() {
            let consumption =
                self.event(&func.name, TraceKind::Consume, realization, &region, block);
            self.visible.entry(id).and_modify(|visible| visible.trace_parent = Some(consumption));
            self.event(&func.name, TraceKind::EndConsume, consumption, &region, &mut ending);
            self.event(&func.name, TraceKind::EndRealization, realization, &region, &mut ending);
        }
        ending
    }

    /// The assignment, after the events of its loads and stores.
    pub(super) fn traced_assignment(
        &mut self,
        func: FuncId,
        mut stores: Vec<Store>,
        contended: bool,
    ) -> Block {
        let mut roots = Vec::new();
        for store in &stores {
            roots.extend(
                self.exprs[store.target].operands.iter().chain([&store.value, &store.mask]),
            );
            roots.extend(store.combine.map(|_| store.target));
        }
        let mut block = self.trace_loads(&roots);
        for store in stores.iter_mut().filter(|_| self.pipeline[func].tracing.stores) {
            if self.exprs.has_effects(store.value) {
                let ty = self.exprs.ty(store.value);
                let var = self.exprs.local("value", super::inline::carrier(ty));
                let bits = self.exprs.var(var);
                block.push(Stmt::Let {
                    var,
                    value: self.exprs.reinterpret(self.exprs.ty(bits), store.value),
                });
                store.value = self.exprs.reinterpret(ty, bits);
            }
            let value = store
                .combine
                .map_or(store.value, |prim| self.exprs.prim(prim, &[store.target, store.value]));
            let event = self.access_event(TraceKind::Store, func, store.target, value);
            block.extend(when(self.exprs, store.mask, Bias::Unknown, vec![event]));
        }
        block.push(Stmt::Assign { stores, contended });
        block
    }

    pub(super) fn trace_loads(&mut self, roots: &[Expr]) -> Block {
        let mut loads = Vec::new();
        self.exprs.walk(roots.iter().copied().filter(|_| self.trace_root.is_some()), |e, node| {
            let source = accessed(&node.op)
                .map(|memory| self.storages[self.storages[memory].storage].source);
            loads.extend(source.and_then(|source| match source {
                Source::Func(func) if self.pipeline[func].tracing.loads => Some((e, func)),
                _ => None,
            }));
            true
        });
        // Operands have lower ids, and are loaded first.
        loads.sort();
        loads
            .into_iter()
            .map(|(load, func)| self.access_event(TraceKind::Load, func, load, load))
            .collect()
    }

    fn access_event(&mut self, event: TraceKind, func: FuncId, element: Expr, value: Expr) -> Stmt {
        let node = self.exprs[element].clone();
        let memories = &self.storages[self.visible[&func].storage].memories;
        let value_index = memories
            .iter()
            .position(|&memory: &Memory| Some(memory) == accessed(&node.op))
            .unwrap_or(0);
        let parent =
            self.visible[&func].trace_parent.unwrap_or_else(|| self.exprs.int(Type::I32, 0));
        let mut arguments =
            vec![parent, self.exprs.reinterpret(node.ty.with_kind(Kind::UInt), value)];
        arguments
            .extend(node.operands.iter().map(|&coordinate| self.exprs.cast(Type::I32, coordinate)));
        let name = self.pipeline[func].name.as_str().into();
        Stmt::Service {
            result: None,
            service: Service::Trace { name, event, ty: node.ty, value_index, tag: "".into() },
            arguments,
        }
    }

    fn event(
        &mut self,
        name: &str,
        event: TraceKind,
        parent: Expr,
        region: &[Span],
        block: &mut Block,
    ) -> Expr {
        let var = self.exprs.local("event", Type::I32);
        let service = Service::Trace {
            name: name.into(),
            event,
            ty: Type::I32,
            value_index: 0,
            tag: "".into(),
        };
        let arguments = [parent].into_iter().chain(self.coordinates_of(region)).collect();
        block.push(Stmt::Service { result: Some(var), service, arguments });
        self.exprs.var(var)
    }

    fn coordinates_of(&mut self, region: &[Span]) -> Vec<Expr> {
        let parts: Vec<Expr> =
            region.iter().flat_map(|span| [span.min, span.extent(self.exprs)]).collect();
        parts.into_iter().map(|part| self.exprs.cast(Type::I32, part)).collect()
    }
}

fn tag_event(name: &str, tag: &str, arguments: Vec<Expr>) -> Stmt {
    let service = Service::Trace {
        name: name.into(),
        event: TraceKind::Tag,
        ty: Type::I32,
        value_index: 0,
        tag: tag.into(),
    };
    Stmt::Service { result: None, service, arguments }
}
