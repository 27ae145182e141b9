//! Extern stages, and the other statements that hand a region of memory to the host.

use super::failure::{Code, check, fail, message};
use super::innermost::Binder;
use super::level::iteration_spans;
use super::nest::Nest;
use super::regions::{Demand, Need};
use super::splits::Traversal;
use super::stmt::{Bias, Block, Span, Stmt, branch};
use super::storage::StorageId;
use crate::Result;
use crate::ir::program::{Field, Service};
use crate::ir::{Expr, Exprs, ExternArgument, FuncId, Op, Source, Type};

impl Nest<'_> {
    /// Asks an extern stage what it needs in order to compute `region`, and adds that to the demand.
    /// Gives the region that it will compute, which may be larger.
    pub(super) fn query_extern(
        &mut self,
        demand: &mut Demand,
        func: FuncId,
        region: &[Span],
        when: Expr,
    ) -> Vec<Span> {
        let block = &mut demand.queries;
        let (mut arguments, mut asked) = (Vec::new(), Vec::new());
        let own = ExternArgument::Buffer(Source::Func(func));
        for argument in self.funcs[func.index()].extern_arguments.iter().chain([&own]) {
            let source = match *argument {
                ExternArgument::Buffer(source) => source,
                ExternArgument::Value(value) => {
                    arguments.push(self.without_descriptors(value));
                    continue;
                }
            };
            for (i, &ty) in self.pipeline.types_of(source).iter().enumerate() {
                let descriptor = describe(self.exprs, ty, self.pipeline.rank_of(source), block);
                match source {
                    _ if *argument == own => set_region(self.exprs, descriptor, region, block),
                    Source::Func(_) => {}
                    _ => self.arguments.copy_descriptor(self.exprs, source, descriptor, block),
                }
                arguments.push(described(self.exprs, descriptor, *argument == own));
                asked.extend((i == 0).then_some((source, descriptor)));
            }
        }
        self.invoke(func, &arguments, block);

        let mut computed = region.to_vec();
        for (source, descriptor) in asked {
            let answer = self.read_region(func, source, descriptor, &mut demand.queries);
            if source == Source::Func(func) {
                computed
                    .iter_mut()
                    .zip(answer)
                    .for_each(|(hull, span)| *hull = hull.hull(self.exprs, span));
            } else {
                demand.add(self.exprs, source, Need { region: answer, when });
            }
        }
        computed
    }

    /// A query comes before any Func is computed, so it sees only the caller's buffers.
    fn without_descriptors(&mut self, value: Expr) -> Expr {
        let arguments = self.arguments;
        self.exprs.rewrite(value, &mut Default::default(), &mut |exprs, e| match exprs[e].op {
            Op::Descriptor(Source::Input(input), _) => {
                described(exprs, arguments.descriptor(input), false)
            }
            Op::Descriptor(..) => exprs.int(Type::HANDLE, 0),
            _ => e,
        })
    }

    /// The region that a query left in a descriptor. Inside a loop, it is promised to lie in what the
    /// query at the root gave, which lets the regions of all iterations be bounded.
    fn read_region(
        &mut self,
        func: FuncId,
        source: Source,
        descriptor: Expr,
        block: &mut Block,
    ) -> Vec<Span> {
        let exprs = &mut *self.exprs;
        let name = self.pipeline.name_of(source);
        let mut region = Vec::new();
        for dim in 0..self.pipeline.rank_of(source) {
            let [min, extent] =
                [("min", Field::Min(dim)), ("extent", Field::Extent(dim))].map(|(part, field)| {
                    let var = exprs.local(format!("{name}.{part}.{dim}"), Type::I32);
                    block.push(Stmt::GetField { var, descriptor, field });
                    let value = exprs.var(var);
                    exprs.cast(Type::INDEX, value)
                });
            region.push(Span::with_extent(exprs, min, extent));
        }
        let whole = self.extern_needs.entry((func, source)).or_default();
        if self.open.is_empty() {
            let earlier = std::mem::replace(whole, region.clone());
            whole.iter_mut().zip(earlier).for_each(|(hull, span)| *hull = hull.hull(exprs, span));
            return region;
        }
        for (span, whole) in region.iter_mut().zip(whole) {
            *span =
                span.map(|end| exprs.make(Op::Promise, Type::INDEX, &[end, whole.min, whole.max]));
        }
        region
    }

    /// Makes what extern stages need of buffers count towards the checks on those buffers.
    pub(super) fn touch_extern_inputs(&mut self, demand: &Demand) -> Result<Block> {
        let mut block = Vec::new();
        for (&source, need) in
            demand.needs.iter().filter(|(source, _)| !matches!(source, Source::Func(_)))
        {
            self.expose(self.storage_of(source)?, 0, &need.region, &mut block);
        }
        Ok(block)
    }

    /// Runs an extern stage on the region that its loops from `depth` inwards cover.
    pub(super) fn call_extern(&mut self, member: &Traversal, depth: usize) -> Result<Block> {
        let func = member.stage.func;
        let mut binder = Binder::default();
        let mut arguments = Vec::new();
        for argument in &self.funcs[func.index()].extern_arguments {
            match *argument {
                ExternArgument::Value(value) => arguments.push(self.bind(&mut binder, value)?),
                ExternArgument::Buffer(source) => {
                    for value in 0..self.pipeline.types_of(source).len() {
                        arguments.push(self.input_descriptor(source, value, &mut binder.setup)?);
                    }
                }
            }
        }
        let mut body = binder.setup;
        let region = iteration_spans(self.exprs, member, depth);
        for value in 0..self.pipeline[func].types.len() {
            let descriptor =
                self.expose(self.storage_of(Source::Func(func))?, value, &region, &mut body);
            arguments.push(described(self.exprs, descriptor, true));
        }
        self.invoke(func, &arguments, &mut body);
        Ok(vec![Stmt::Produce { func, body }])
    }

    /// A descriptor of all that can be read of one value of a source.
    pub(super) fn input_descriptor(
        &mut self,
        source: Source,
        value: usize,
        block: &mut Block,
    ) -> Result<Expr> {
        let storage = self.storage_of(source)?;
        let region = match source {
            Source::Func(func) => self.visible[&func].region.clone(),
            Source::Input(input) => {
                return Ok(described(self.exprs, self.arguments.descriptor(input), false));
            }
            Source::Embedded(_) => self.arguments.region(self.exprs, source),
        };
        let descriptor = self.expose(storage, value, &region, block);
        Ok(described(self.exprs, descriptor, false))
    }

    fn expose(
        &mut self,
        storage: StorageId,
        value: usize,
        region: &[Span],
        block: &mut Block,
    ) -> Expr {
        let memory = self.storages[storage].memories[value];
        let descriptor = describe(self.exprs, self.storages[memory].ty, region.len(), block);
        block.push(Stmt::Expose { descriptor, memory, region: region.to_vec() });
        descriptor
    }

    /// Calls the stage's function. What it returns, if not zero, becomes the pipeline's result.
    fn invoke(&mut self, func: FuncId, arguments: &[Expr], block: &mut Block) {
        let exprs = &mut *self.exprs;
        let func = &self.pipeline[func];
        let name = func.external.as_ref().expect("an extern stage").name.clone();
        let what = format!("{name}, the extern stage of Func {}, returned ", func.name);
        let var = exprs.local("status", Type::I32);
        block.push(Stmt::Let {
            var,
            value: exprs.make(Op::Extern { name, pure: false }, Type::I32, arguments),
        });
        let (status, zero) = (exprs.var(var), exprs.int(Type::I32, 0));
        let (succeeded, message) = (exprs.eq(status, zero), message![exprs, what, status]);
        block.extend(branch(
            exprs,
            succeeded,
            Bias::Likely,
            Vec::new(),
            fail(exprs, status, &message),
        ));
    }

    pub(super) fn debug_to_file(&mut self, func: FuncId) -> Option<Stmt> {
        let path = self.pipeline[func].debug_file.as_deref()?;
        let (storage, region) = (self.visible[&func].storage, self.visible[&func].region.clone());
        let mut body = Vec::new();
        let arguments = vec![self.expose(storage, 0, &region, &mut body)];
        let var = self.exprs.local("status", Type::I32);
        body.push(Stmt::Service {
            result: Some(var),
            service: Service::DebugToFile { path: path.into() },
            arguments,
        });
        let (status, zero) = (self.exprs.var(var), self.exprs.int(Type::I32, 0));
        let succeeded = self.exprs.eq(status, zero);
        let message = message![
            self.exprs,
            format!("debug_to_file could not write Func {} to {path}", self.pipeline[func].name)
        ];
        body.extend(check(self.exprs, succeeded, Code::DebugToFileFailed, &message));
        Some(Stmt::Produce { func, body })
    }
}

fn describe(exprs: &mut Exprs, element: Type, rank: usize, block: &mut Block) -> Expr {
    let var = exprs.local("descriptor", Type::HANDLE);
    block.push(Stmt::Describe { var, element, rank });
    exprs.var(var)
}

fn described(exprs: &mut Exprs, descriptor: Expr, writable: bool) -> Expr {
    exprs.make(Op::Described { writable }, Type::HANDLE, &[descriptor])
}

/// Sets an i32 field of a descriptor to an index.
pub fn set_field(exprs: &mut Exprs, descriptor: Expr, field: Field, index: Expr) -> Stmt {
    Stmt::SetField { descriptor, field, value: exprs.cast(Type::I32, index) }
}

pub fn set_region(exprs: &mut Exprs, descriptor: Expr, region: &[Span], block: &mut Block) {
    for (dim, span) in region.iter().enumerate() {
        let (extent, zero) = (span.extent(exprs), exprs.index(0));
        let extent = exprs.max(extent, zero);
        block.push(set_field(exprs, descriptor, Field::Min(dim), span.min));
        block.push(set_field(exprs, descriptor, Field::Extent(dim), extent));
    }
}
