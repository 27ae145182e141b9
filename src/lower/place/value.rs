//! Turns expressions into instructions.

use super::Placer;
use super::frames::{Anchor, FrameKind, machine_type, pending};
use crate::ir::program::{DataId, Import, ImportId, Inst, Merge, Parameter, Service, Value};
use crate::ir::{Expr, Kind, Memory, Node, Op, Prim, Type, deeper};
use crate::lower::expand::integer_division;
use crate::lower::failure::Code;
use crate::lower::stmt::{Bias, accessed, pieces};
use crate::lower::storage::Backing;
use smallvec::SmallVec;
use std::sync::Arc;

impl Placer<'_> {
    pub(super) fn value(&mut self, e: Expr) -> Value {
        // The address of a scratch array changes when it is allocated again.
        let lasts = self.exprs.is_pure(e) && self.exprs.ty(e).kind != Kind::Handle;
        let known = if lasts { &self.values } else { &self.statement };
        if let Some(&value) = known.get(&e).filter(|&&value| self.frames.is_visible(value)) {
            return value;
        }
        let value = deeper(|| self.evaluate(e));
        if lasts { &mut self.values } else { &mut self.statement }.insert(e, value);
        value
    }

    fn values(&mut self, operands: &[Expr]) -> Vec<Value> {
        operands.iter().map(|&operand| self.value(operand)).collect()
    }

    fn evaluate(&mut self, e: Expr) -> Value {
        let node = self.exprs[e].clone();
        let (ty, result) = (node.ty, pending());
        match (&node.op, &*node.operands) {
            (Op::Int(_) | Op::Float(_), _) => self.frames.constant(ty, self.exprs.as_bits(e)),
            (Op::Lanes(values), _) => self.frames.constant(
                ty,
                values.iter().map(|&value| ty.with_kind(Kind::UInt).wrap(value.into()) as u64),
            ),
            (Op::Undef, _) => self.frames.constant(ty, [0]),
            (Op::Str(text), _) => self.data(text.bytes().chain([0]).collect()),
            (Op::Var(var), _) => self.vars[var],
            (
                Op::Likely | Op::Described { .. } | Op::Within | Op::Promise | Op::Memoize,
                &[value, ..],
            ) => self.value(value),
            (Op::Sum { .. }, _) => self.sum(e),
            (Op::Div | Op::Mod, &[a, b]) => {
                let [a, b] = [a, b].map(|index| self.exprs.cast(Type::I64, index));
                let expansion = integer_division(self.exprs, &node.op, a, b);
                self.value(expansion)
            }
            (&Op::Prim(prim @ (Prim::Min | Prim::Max)), operands) if ty.is_index() => {
                let mut operands = self.values(operands);
                operands.sort_by_key(|&operand| self.frames.depth_of(operand));
                operands
                    .into_iter()
                    .reduce(|a, b| self.compute(prim, ty, &[a, b]))
                    .expect("it has operands")
            }
            (Op::Prim(Prim::Select), &[condition, a, b])
                if self.is_worth_a_branch(condition, b) =>
            {
                let rare = self.exprs.not(condition);
                self.if_else(ty, rare, [b, a])
            }
            (&Op::Prim(prim), operands) => {
                let operands = self.values(operands);
                self.compute(prim, ty, &operands)
            }
            (&Op::Math(function), operands) => {
                let operands = self.values(operands).into();
                self.frames.place(ty, Inst::Math { result, function, operands }, Anchor::Branches)
            }
            (Op::Shuffle(lanes), sources) => {
                let sources = self.values(sources);
                self.frames.place(
                    ty,
                    Inst::Shuffle { result, sources, lanes: lanes.clone() },
                    Anchor::None,
                )
            }
            (Op::Permute, &[table, indices]) => {
                let (table, indices) = (self.value(table), self.value(indices));
                self.frames.place(ty, Inst::Permute { result, table, indices }, Anchor::None)
            }
            (&Op::Reduce(prim), &[source]) => {
                let source = self.value(source);
                self.frames.place(ty, Inst::Reduce { result, prim, source }, Anchor::None)
            }
            (&Op::Address(memory), &[index]) => self.pointer(memory, index),
            (&Op::Load(memory), &[index, ref mask @ ..]) => {
                let (pointer, mask) =
                    (self.pointer(memory, index), mask.first().map(|&mask| self.value(mask)));
                self.load(memory, ty, pointer, mask)
            }
            (&Op::Gather(memory), &[index, offsets]) => {
                let (pointer, offsets) = (self.pointer(memory, index), self.value(offsets));
                self.read(
                    memory,
                    ty,
                    Inst::Gather {
                        result,
                        pointer,
                        offsets,
                        size: self.storages[memory].ty.bytes() as u8,
                    },
                )
            }
            (Op::Then, &[effect, value]) => self.values(&[effect, value])[1],
            (Op::IfElse, &[condition, a, b]) => self.if_else(ty, condition, [a, b]),
            (Op::Print, message) => {
                self.say(Service::Print, message);
                self.frames.constant(ty, [0])
            }
            (Op::Require, &[condition, value, ref message @ ..]) => {
                let (condition, code) =
                    (self.value(condition), Code::RequirementFailed.value(self.exprs));
                self.branch(
                    condition,
                    Bias::Likely,
                    |_| {},
                    |placer| {
                        placer.say(Service::Report, message);
                        let code = placer.value(code);
                        placer.frames.emit(Inst::Fail { code });
                    },
                );
                self.value(value)
            }
            (Op::Extern { name, pure }, _) => self.call(name.clone(), *pure, &node),
            (op, _) => unreachable!("{op:?} is gone before placement"),
        }
    }

    pub(super) fn compute(&mut self, prim: Prim, ty: Type, operands: &[Value]) -> Value {
        if matches!(prim, Prim::Cast | Prim::Reinterpret)
            && self.frames.ty(operands[0]) == machine_type(ty)
        {
            return operands[0];
        }
        self.frames.place(
            ty,
            Inst::Compute { result: pending(), prim, operands: operands.into() },
            Anchor::None,
        )
    }

    fn data(&mut self, bytes: Arc<[u8]>) -> Value {
        let data = *self.data.entry(bytes).or_insert_with_key(|bytes| {
            self.program.data.push(bytes.clone());
            DataId::new(self.program.data.len() - 1)
        });
        self.frames.data(data)
    }

    /// The terms of an index, outermost first, so that each partial sum leaves as many loops as it can.
    fn terms(&mut self, index: Expr) -> (Vec<(Value, i64)>, i64) {
        let sum = self.exprs.linear(index);
        let mut terms: Vec<_> =
            sum.terms.iter().map(|&(atom, coefficient)| (self.value(atom), coefficient)).collect();
        terms.sort_by_key(|&(value, coefficient)| (self.frames.depth_of(value), coefficient < 0));
        (terms, sum.constant)
    }

    fn add_up(&mut self, terms: &[(Value, i64)]) -> Option<Value> {
        terms.iter().fold(None, |total, &(mut term, coefficient)| {
            let subtracts = coefficient < 0 && total.is_some();
            let factor = if subtracts { coefficient.wrapping_neg() } else { coefficient };
            if factor != 1 {
                let factor = self.frames.constant(Type::I64, [factor as u64]);
                term = self.compute(Prim::Mul, Type::I64, &[term, factor]);
            }
            let prim = if subtracts { Prim::Sub } else { Prim::Add };
            Some(total.map_or(term, |total| self.compute(prim, Type::I64, &[total, term])))
        })
    }

    fn sum(&mut self, index: Expr) -> Value {
        let (mut terms, constant) = self.terms(index);
        if constant != 0 {
            // The constant joins the terms that do not change in the innermost loop, if there are any.
            let innermost = terms.last().map_or(0, |term| self.frames.depth_of(term.0));
            let outer = terms.partition_point(|term| self.frames.depth_of(term.0) < innermost);
            terms.insert(
                if outer > 0 { outer } else { terms.len() },
                (self.frames.constant(Type::I64, [constant as u64]), 1),
            );
        }
        self.add_up(&terms).expect("a sum has terms")
    }

    /// The address that a `Load` names.
    pub(super) fn pointer_to(&mut self, load: Expr) -> Value {
        let memory = accessed(&self.exprs[load].op).expect("it is an access");
        self.pointer(memory, self.exprs[load].operands[0])
    }

    /// Moves the pointer once for each depth of loop, and by the constant last, where it costs nothing.
    fn pointer(&mut self, memory: Memory, index: Expr) -> Value {
        let array = &self.storages[memory];
        let mut pointer = match array.backing {
            Backing::Scratch => {
                self.arrays[&memory].alias.unwrap_or(self.arrays[&memory].allocated)
            }
            Backing::Argument(host) => self.vars[&host],
            Backing::Embedded(id) => self.data(self.pipeline[id].data.clone()),
        };
        let (terms, constant) = self.terms(index);
        let depths: Vec<usize> = terms.iter().map(|term| self.frames.depth_of(term.0)).collect();
        let mut counts = SmallVec::<[Value; 8]>::new();
        let mut rest = terms.as_slice();
        for group in depths.chunk_by(usize::eq) {
            counts.extend(self.add_up(rest.split_off(..group.len()).unwrap_or_default()));
        }
        counts.extend((constant != 0).then(|| self.frames.constant(Type::I64, [constant as u64])));
        for count in counts {
            let offset =
                Inst::Offset { result: pending(), pointer, count, size: array.ty.bytes() as u8 };
            pointer = self.frames.place(Type::HANDLE, offset, Anchor::None);
        }
        pointer
    }

    pub(super) fn load(
        &mut self,
        memory: Memory,
        ty: Type,
        pointer: Value,
        mask: Option<Value>,
    ) -> Value {
        self.read(memory, ty, Inst::Load { result: pending(), pointer, mask })
    }

    /// A bool is a byte in memory.
    fn read(&mut self, memory: Memory, ty: Type, inst: Inst) -> Value {
        let stored = self.frames.place(ty.with_bits(ty.bits.max(8)), inst, Anchor::Memory(memory));
        self.compute(Prim::Cast, ty, &[stored])
    }

    /// Whether the unlikely arm of a select divides, as a boundary that wraps or mirrors does.
    fn is_worth_a_branch(&mut self, condition: Expr, unlikely: Expr) -> bool {
        let exprs = &*self.exprs;
        let divides = |node: &Node| {
            matches!(node.op, Op::Div | Op::Mod | Op::Prim(Prim::Quot | Prim::Rem))
                && exprs.as_int(node.operands[1]).is_none()
        };
        let is_costly = exprs[condition].op == Op::Likely
            && exprs.is_pure(unlikely)
            && exprs.contains(unlikely, divides);
        // A branch cannot leave its loop.
        is_costly && {
            let condition = self.value(condition);
            self.frames.is_in_innermost_loop(condition)
        }
    }

    fn if_else(&mut self, ty: Type, condition: Expr, arms: [Expr; 2]) -> Value {
        let condition = self.value(condition);
        // The arm of a vector choice that is always needed is computed once.
        if ty.is_vector() {
            self.value(arms[1]);
        }
        let [(then, a), (otherwise, b)] = arms.map(|arm| {
            self.frames.open(if ty.is_vector() {
                FrameKind::ColdBranch
            } else {
                FrameKind::Branch
            });
            let value = self.value(arm);
            (self.frames.close(), value)
        });
        let result = self.frames.fresh(ty);
        self.frames.emit(Inst::If {
            condition,
            likely: false,
            then,
            otherwise,
            results: vec![Merge { result, then: a, otherwise: b }],
        });
        result
    }

    fn say(&mut self, service: fn(Vec<crate::ir::program::Piece>) -> Service, message: &[Expr]) {
        let (pieces, values) = pieces(self.exprs, message);
        let arguments = self.values(&values);
        self.frames.emit(Inst::Service { result: None, service: service(pieces), arguments });
    }

    fn call(&mut self, name: Arc<str>, pure: bool, node: &Node) -> Value {
        let parameter = |&argument: &Expr| match self.exprs[argument].op {
            Op::Str(_) => Parameter::Text,
            Op::Described { writable: true } => Parameter::Output,
            Op::Described { writable: false } => Parameter::Input,
            _ => Parameter::Scalar(self.exprs.ty(argument)),
        };
        let import = Import {
            name,
            parameters: node.operands.iter().map(parameter).collect(),
            result: node.ty,
        };
        let reads_memory = import
            .parameters
            .iter()
            .any(|parameter| matches!(parameter, Parameter::Input | Parameter::Output));
        let (import, arguments) =
            (ImportId::new(self.imports.insert_full(import).0), self.values(&node.operands));
        if pure && !reads_memory {
            return self.frames.place(
                node.ty,
                Inst::Import { result: pending(), import, arguments },
                Anchor::Branches,
            );
        }
        let result = self.frames.fresh(node.ty);
        self.frames.emit(Inst::Import { result, import, arguments });
        result
    }
}
