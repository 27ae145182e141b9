//! The arguments of a program: how it reads them, and what it assumes about them.

mod constraints;

use super::Facts;
use super::assume::Assumptions;
use super::externs::set_field;
use super::failure::{Code, check, message};
use super::flatten::position;
use super::inline::{Inliner, carrier};
use super::interval::{Bounds, Interval};
use super::regions::Need;
use super::stmt::{Block, Span, Stmt};
use super::storage::{Backing, StorageId, Storages};
use crate::ir::program::{Field, type_code};
use crate::ir::{
    ArgumentId, ArgumentKind, BufferArgument, Dimension, EmbeddedId, Expr, ExprMap, Exprs, Memory,
    Op, Pipeline, Source, Type, Var,
};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

pub const PART_NAMES: [&str; 3] = ["min", "extent", "stride"];

/// A buffer that the program does not allocate.
pub struct Buffer {
    pub name: String,
    pub ty: Type,
    /// What the caller passed, as indices.
    pub actual: Vec<Dimension<Expr>>,
    /// The same once the facts and constraints are checked.
    pub assumed: Vec<Dimension<Expr>>,
    /// Absent for an embedded buffer.
    pub passed: Option<Passed>,
}

pub struct Passed {
    pub argument: ArgumentId,
    pub descriptor: Expr,
    pub host: Expr,
    pub type_code: Expr,
    /// Whether the caller asks what shape it should have.
    pub is_queried: Expr,
}

#[derive(Default)]
pub struct Arguments {
    /// The variable that each argument arrives in.
    pub parameters: Vec<Var>,
    pub buffers: BTreeMap<Memory, Buffer>,
    /// Reads the descriptors.
    pub unpacking: Block,
    /// Checks all that the program assumes: first the shapes, and then the requirements.
    pub constraints: Block,
    pub requirements: Block,
    /// Each element that bounds depend on, and whether it could be read.
    elements: Vec<(Expr, Expr)>,
    memories: FxHashMap<ArgumentId, Memory>,
    storages: FxHashMap<Source, (StorageId, Memory)>,
}

impl Arguments {
    /// Also tells the inliner what it may assume.
    pub fn new(
        exprs: &mut Exprs,
        pipeline: &Pipeline,
        facts: &Facts,
        inliner: &mut Inliner,
        storages: &mut Storages,
    ) -> Self {
        let mut arguments = Arguments::default();
        let mut known = Assumptions::default();
        let mut hosts = FxHashMap::default();
        let mut buffers = FxHashMap::default();
        for (index, argument) in pipeline.arguments.iter().enumerate() {
            let id = ArgumentId::new(index);
            match &argument.kind {
                ArgumentKind::Scalar(var) => {
                    let value = arguments.bind_scalar(exprs, *var, facts.scalars.get(&id));
                    let range = pipeline.declared.scalars.get(&id).copied().unwrap_or_default();
                    let value = arguments.assume_range(exprs, &argument.name, value, range);
                    known.equate(exprs.var(*var), value);
                }
                ArgumentKind::Buffer(declared) => {
                    let (buffer, host) = arguments.unpack(exprs, pipeline, id, declared);
                    hosts.insert(id, host);
                    buffers.insert(id, buffer);
                }
            }
        }
        arguments.assume_shapes(exprs, pipeline, facts, inliner, &mut known);
        arguments.assume_requirements(exprs, pipeline, inliner, known);

        let inputs = (0..pipeline.arguments.len())
            .map(ArgumentId::new)
            .filter(|&id| pipeline[id].buffer().is_some_and(|b| !b.is_output));
        let outputs = pipeline
            .outputs
            .iter()
            .map(|&func| (Source::Func(func), pipeline[func].buffers.clone()));
        for (source, ids) in inputs.map(|id| (Source::Input(id), vec![id])).chain(outputs) {
            let storage =
                storages.add(pipeline, source, |value| Backing::Argument(hosts[&ids[value]]));
            arguments.storages.insert(source, (storage, storages[storage].memories[0]));
            for (id, &memory) in ids.iter().zip(&storages[storage].memories) {
                let (Some(mut buffer), Some(declared)) =
                    (buffers.remove(id), pipeline[*id].buffer())
                else {
                    continue;
                };
                let mut assumed = |var| {
                    let part = exprs.var(var);
                    inliner.index(exprs, part)
                };
                buffer.assumed =
                    declared.shape.iter().map(|dimension| dimension.map(&mut assumed)).collect();
                arguments.memories.insert(*id, memory);
                arguments.buffers.insert(memory, buffer);
            }
        }
        for (index, embedded) in pipeline.embedded.iter().enumerate() {
            let id = EmbeddedId::new(index);
            let storage = storages.add(pipeline, Source::Embedded(id), |_| Backing::Embedded(id));
            let actual: Vec<_> =
                embedded.shape.iter().map(|d| d.map(|part| exprs.index(part.into()))).collect();
            let buffer = Buffer {
                name: embedded.name.clone(),
                ty: embedded.ty,
                assumed: actual.clone(),
                actual,
                passed: None,
            };
            arguments
                .storages
                .insert(Source::Embedded(id), (storage, storages[storage].memories[0]));
            arguments.buffers.insert(storages[storage].memories[0], buffer);
        }
        arguments
    }

    fn bind_scalar(&mut self, exprs: &mut Exprs, var: Var, fact: Option<&u64>) -> Expr {
        let (name, declared) = (exprs.name(var).to_owned(), exprs.var(var));
        let ty = exprs.ty(declared);
        let passed_as = if ty == Type::HANDLE { Type::U64 } else { carrier(ty) };
        let parameter = if passed_as == ty { var } else { exprs.parameter(&name, passed_as) };
        self.parameters.push(parameter);
        let passed = exprs.var(parameter);
        match fact {
            Some(&bits) => {
                let bits_type = ty.with_kind(crate::ir::Kind::UInt);
                let (actual, expected) =
                    (exprs.reinterpret(bits_type, passed), exprs.int(bits_type, bits));
                let value = exprs.reinterpret(ty, expected);
                let (agrees, message) = (
                    exprs.eq(actual, expected),
                    message![exprs, format!("{name} must be "), value],
                );
                self.constraints.extend(check(exprs, agrees, Code::ConstraintViolated, &message));
                value
            }
            None => exprs.reinterpret(ty, passed),
        }
    }

    fn unpack(
        &mut self,
        exprs: &mut Exprs,
        pipeline: &Pipeline,
        id: ArgumentId,
        declared: &BufferArgument,
    ) -> (Buffer, Var) {
        let (name, block) = (&pipeline[id].name, &mut self.unpacking);
        let parameter = exprs.parameter(name, Type::HANDLE);
        self.parameters.push(parameter);
        let descriptor = exprs.var(parameter);
        let (is_null, message) = (
            is_zero(exprs, descriptor),
            message![exprs, format!("buffer {name} is a null pointer")],
        );
        let is_given = exprs.not(is_null);
        block.extend(check(exprs, is_given, Code::BufferIsNull, &message));

        let fields = [
            ("host", Type::HANDLE, Field::Host),
            ("device", Type::U64, Field::Device),
            ("type", Type::U32, Field::Type),
            ("rank", Type::I32, Field::Rank),
        ];
        let vars = fields.map(|(part, ty, field)| {
            let var = exprs.parameter(format!("{name}.{part}"), ty);
            block.push(Stmt::GetField { var, descriptor, field });
            var
        });
        let [host, device, type_code, rank] = vars.map(|var| exprs.var(var));
        let expected = exprs.int(Type::I32, declared.shape.len() as i64);
        let message = message![
            exprs,
            format!("buffer {name} must have "),
            expected,
            " dimensions, but has ",
            rank
        ];
        let agrees = exprs.eq(rank, expected);
        block.extend(check(exprs, agrees, Code::BadDimensions, &message));

        for (dim, dimension) in declared.shape.iter().enumerate() {
            let fields = [Field::Min(dim), Field::Extent(dim), Field::Stride(dim)];
            block.extend(
                dimension.parts().into_iter().zip(fields).map(|(var, field)| Stmt::GetField {
                    var,
                    descriptor,
                    field,
                }),
            );
        }
        let mut as_index = |var| {
            let part = exprs.var(var);
            exprs.cast(Type::INDEX, part)
        };
        let actual = declared.shape.iter().map(|dimension| dimension.map(&mut as_index)).collect();
        let nowhere = [is_zero(exprs, host), is_zero(exprs, device)];
        let passed =
            Passed { argument: id, descriptor, host, type_code, is_queried: exprs.all(nowhere) };
        (
            Buffer {
                name: name.clone(),
                ty: pipeline[id].ty,
                actual,
                assumed: Vec::new(),
                passed: Some(passed),
            },
            vars[0],
        )
    }

    /// Reads the elements that bounds depend on. That comes before the checks, so each read makes
    /// sure of its own place; `body` touches it again, so that a buffer that lacks it is refused.
    pub fn read_elements(&mut self, exprs: &mut Exprs, reads: &[(Var, Expr)], body: &mut Block) {
        for &(var, read) in reads {
            let node = exprs[read].clone();
            let Op::Read(source, _) = node.op else {
                unreachable!("only reads are bound on entry")
            };
            let memory = self.storages[&source].1;
            let buffer = &self.buffers[&memory];
            let mut conditions = Vec::from_iter(
                buffer.passed.as_ref().map(|passed| passed.is_readable(exprs, buffer.ty)),
            );
            for (dimension, &at) in buffer.actual.iter().zip(&node.operands) {
                conditions.push(
                    Span::with_extent(exprs, dimension.min, dimension.extent)
                        .covers(exprs, Span { min: at, max: at }),
                );
            }
            let (ty, is_safe, index) = (
                carrier(node.ty),
                exprs.all(conditions),
                position(exprs, &buffer.actual, &node.operands),
            );
            let choices =
                [is_safe, exprs.make(Op::Load(memory), ty, &[index]), exprs.number(ty, 0)];
            self.unpacking.push(Stmt::Let { var, value: exprs.make(Op::IfElse, ty, &choices) });
            self.elements.push((exprs.var(var), is_safe));
            let value = exprs.make(Op::Element(memory), ty, &node.operands);
            body.insert(0, Stmt::Let { var: exprs.local("checked", ty), value });
        }
    }

    /// What a query answers for a need: enough for any value of an element that it could not read.
    /// If nothing bounds that, the element counts as zero.
    pub fn for_any_elements(&self, exprs: &mut Exprs, mut need: Need) -> Need {
        let (mut freed, mut unknowns) = (ExprMap::default(), Vec::new());
        for &(element, _) in &self.elements {
            let unknown = exprs.local("element", exprs.ty(element));
            freed.insert(element, exprs.var(unknown));
            unknowns.push((unknown, Interval::ANY));
        }
        let mut bounds = Bounds::new(unknowns);
        for span in need.region.iter_mut().filter(|_| !self.elements.is_empty()) {
            let is_used = |element| {
                [span.min, span.max]
                    .iter()
                    .any(|&end| exprs.contains(end, |node| *node == exprs[element]))
            };
            let used = self.elements.iter().filter(|&&(element, _)| is_used(element));
            let are_read: Vec<Expr> = used.map(|element| element.1).collect();
            let are_read = exprs.all(are_read);
            let free = span.map(|end| exprs.rewrite(end, &mut freed, &mut |_, e| e));
            let widest = bounds.widen(exprs, free.into()).span().unwrap_or(*span);
            span.min = exprs.select(are_read, span.min, widest.min);
            span.max = exprs.select(are_read, span.max, widest.max);
        }
        need
    }

    /// The storage of an input, an embedded buffer or an output.
    pub fn storage(&self, source: Source) -> Option<StorageId> {
        self.storages.get(&source).map(|entry| entry.0)
    }

    pub fn assumed_shape(&self, memory: Memory) -> &[Dimension<Expr>] {
        &self.buffers[&memory].assumed
    }

    /// The region of an input, an embedded buffer or an output.
    pub fn region(&self, exprs: &mut Exprs, source: Source) -> Vec<Span> {
        self.assumed_shape(self.storages[&source].1)
            .iter()
            .map(|d| Span::with_extent(exprs, d.min, d.extent))
            .collect()
    }

    /// For each buffer, the positions of its first and last elements in memory.
    pub fn spans(&self, exprs: &mut Exprs) -> FxHashMap<Memory, Span> {
        let [zero, lowest, highest] = [0, -1 << 48, 1 << 48].map(|limit| exprs.index(limit));
        let mut span = |buffer: &Buffer| {
            buffer.actual.iter().fold(Span { min: zero, max: zero }, |span, dimension| {
                let last = exprs.offset(dimension.extent, -1);
                let last = exprs.mul(last, dimension.stride);
                let [back, on] =
                    [[lowest, zero], [zero, highest]].map(|[min, max]| exprs.clamp(last, min, max));
                Span { min: exprs.add(span.min, back), max: exprs.add(span.max, on) }
            })
        };
        self.buffers.iter().map(|(&memory, buffer)| (memory, span(buffer))).collect()
    }

    pub fn descriptor(&self, argument: ArgumentId) -> Expr {
        self.buffers[&self.memories[&argument]]
            .passed
            .as_ref()
            .expect("an argument is passed")
            .descriptor
    }

    /// Fills a descriptor that a callee may then change.
    pub fn copy_descriptor(
        &self,
        exprs: &mut Exprs,
        source: Source,
        descriptor: Expr,
        block: &mut Block,
    ) {
        let memory = self.storages[&source].1;
        let buffer = &self.buffers[&memory];
        let (zero, null) = (exprs.index(0), exprs.int(Type::HANDLE, 0));
        let is_readable = buffer
            .passed
            .as_ref()
            .map_or(exprs.bool(true), |passed| passed.is_readable(exprs, buffer.ty));
        let host = exprs.make(Op::Address(memory), Type::HANDLE, &[zero]);
        block.push(Stmt::SetField {
            descriptor,
            field: Field::Host,
            value: exprs.select(is_readable, host, null),
        });
        set_shape(exprs, descriptor, &buffer.actual, block);
    }
}

impl Passed {
    pub fn has_type(&self, exprs: &mut Exprs, ty: Type) -> Expr {
        let expected = exprs.int(Type::U32, type_code(ty));
        exprs.eq(self.type_code, expected)
    }

    pub fn has_host(&self, exprs: &mut Exprs) -> Expr {
        let is_null = is_zero(exprs, self.host);
        exprs.not(is_null)
    }

    fn is_readable(&self, exprs: &mut Exprs, ty: Type) -> Expr {
        let conditions = [self.has_host(exprs), self.has_type(exprs, ty)];
        exprs.all(conditions)
    }
}

pub fn set_shape(
    exprs: &mut Exprs,
    descriptor: Expr,
    shape: &[Dimension<Expr>],
    block: &mut Block,
) {
    for (dim, dimension) in shape.iter().enumerate() {
        let fields = [Field::Min(dim), Field::Extent(dim), Field::Stride(dim)];
        block.extend(
            fields
                .into_iter()
                .zip(dimension.parts())
                .map(|(field, part)| set_field(exprs, descriptor, field, part)),
        );
    }
}

fn is_zero(exprs: &mut Exprs, bits: Expr) -> Expr {
    let (bits, zero) = (exprs.reinterpret(Type::U64, bits), exprs.int(Type::U64, 0));
    exprs.eq(bits, zero)
}
