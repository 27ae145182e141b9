//! Writes expressions. The file holds trees, so what is shared gets a `Let`.

use super::Writer;
use super::naming::LET_PREFIX;
use super::table::{Member, table};
use crate::frontend::dialect::{ARCHITECTURES, Dialect, SYSTEMS};
use crate::frontend::names::{self, name_in};
use crate::frontend::schema::{CallType, ExprTag, binding, call, immediate, operator};
use crate::frontend::schema::{reduction_domain, variable};
use crate::ir::{Definition, Expr, ExprSet, Exprs, Kind, Node, Op, Pipeline, Prim, Source};
use crate::ir::{TargetQuery, Type, deeper};
use crate::{Error, Result};
use std::collections::BTreeSet;

type Written = Member<ExprTag>;

/// The nodes under `root` that are used more than once and worth a name. Operands come first.
pub fn shared_nodes(exprs: &Exprs, root: Expr) -> BTreeSet<Expr> {
    let (mut used, mut shared) = (ExprSet::default(), BTreeSet::new());
    exprs.walk([root], |_, node| {
        let is_compound = |operand: &&Expr| !exprs[**operand].operands.is_empty();
        shared.extend(node.operands.iter().filter(is_compound).filter(|&&e| !used.insert(e)));
        true
    });
    shared
}

/// A float min, max or comparison is always exact here. In Halide it must be marked so.
pub fn has_strict_floats(pipeline: &Pipeline) -> bool {
    let stages = pipeline.funcs.iter().flat_map(|func| &func.stages);
    let mut found = false;
    let roots = stages.flat_map(Definition::variants).flat_map(Definition::expressions);
    pipeline.exprs.walk(roots, |_, node| {
        found |= matches!(node.op, Op::Strict(_));
        !found
    });
    found
}

impl Writer<'_> {
    pub fn expr(&mut self, e: Expr) -> Result<Written> {
        let shared = shared_nodes(&self.pipeline.exprs, e);
        let mut body = self.node(e, &shared)?;
        for &part in shared.iter().rev() {
            let node = table!(self.builder, {
                binding::NAME => let_name(part),
                binding::VALUE => self.node(part, &shared)?,
                binding::BODY => body,
            });
            body = Some((ExprTag::Let, node));
        }
        Ok(body)
    }

    pub fn optional(&mut self, e: Option<Expr>) -> Result<Written> {
        e.map_or(Ok(None), |e| self.expr(e))
    }

    pub fn failure_message(&mut self, pieces: &[Expr]) -> Result<Written> {
        // A loader looks for the call itself, so each piece has its own `Let`s.
        self.failure(pieces, &mut Writer::expr)
    }

    pub fn constant(&mut self, ty: Type, bits: i64) -> Written {
        let signed = ty.kind == Kind::Int;
        let node = match signed {
            true => {
                table!(self.builder, { immediate::INT => bits, immediate::TYPE => self.ty(ty) })
            }
            false => {
                table!(self.builder, { immediate::UINT => bits as u64, immediate::TYPE => self.ty(ty) })
            }
        };
        Some((if signed { ExprTag::IntImm } else { ExprTag::UIntImm }, node))
    }

    pub fn undef(&mut self, ty: Type) -> Written {
        let name = name_in(names::INTRINSICS, &Op::Undef)?;
        self.call(name, CallType::PureIntrinsic, ty, Vec::new(), None)
    }

    fn operand(&mut self, e: Expr, shared: &BTreeSet<Expr>) -> Result<Written> {
        if shared.contains(&e) {
            return Ok(self.variable(&let_name(e), self.pipeline.exprs.ty(e), ["", ""], false));
        }
        deeper(|| self.node(e, shared))
    }

    fn node(&mut self, e: Expr, shared: &BTreeSet<Expr>) -> Result<Written> {
        self.make_room(0)?;
        let exprs = &self.pipeline.exprs;
        let node @ &Node { ref op, ty, ref operands } = &exprs[e];
        let mut operand = |writer: &mut Self, e| writer.operand(e, shared);
        match op {
            Op::Print => {
                let text = self.stringify(operands, &mut operand)?;
                Ok(self.call(names::PRINT, CallType::Extern, ty, vec![text], None))
            }
            Op::Require => {
                let mut arguments = self.each(operands[..2].iter().copied(), operand)?;
                arguments.push(self.failure(&operands[2..], &mut operand)?);
                Ok(self.call(names::REQUIRE, CallType::Intrinsic, ty, arguments, None))
            }
            _ => {
                let arguments = self.each(operands.iter().copied(), operand)?;
                let missing = || Error::Unsupported(format!("saving {}", exprs.show(e)));
                self.apply(node, arguments).ok_or_else(missing).map(Some)
            }
        }
    }

    /// A node whose operands are written, or `None` if Halide has no such operation.
    fn apply(&mut self, node: &Node, arguments: Vec<Written>) -> Written {
        let (pipeline, ty) = (self.pipeline, node.ty);
        match node.op {
            Op::Int(bits) if ty == Type::HANDLE => {
                let address = self.constant(Type::U64, bits);
                self.operator(ExprTag::Reinterpret, ty, vec![address])
            }
            Op::Int(bits) => self.constant(ty, bits),
            Op::Float(bits) => Some((
                ExprTag::FloatImm,
                table!(self.builder, {
                    immediate::FLOAT => f64::from_bits(bits),
                    immediate::TYPE => self.ty(ty),
                }),
            )),
            Op::Str(ref text) => self.text(text),
            Op::Var(var) => match self.naming.get(var).cloned() {
                Some(name) => self.variable(&name.full, ty, ["", ""], name.is_reduction),
                None => {
                    let owner = self.owners.get(&var).copied().unwrap_or_default();
                    self.variable(pipeline.exprs.name(var), ty, [owner, ""], false)
                }
            },
            Op::Descriptor(source, value) => {
                let buffer = match source {
                    Source::Func(func) => self.buffer_names(&pipeline[func]).swap_remove(value),
                    _ => pipeline.name_of(source).to_owned(),
                };
                self.variable(&format!("{buffer}.buffer"), ty, owner_names(pipeline, source), false)
            }
            Op::Read(source, value) => {
                let is_func = matches!(source, Source::Func(_));
                let kind = if is_func { CallType::Halide } else { CallType::Image };
                self.call(pipeline.name_of(source), kind, ty, arguments, Some((source, value)))
            }
            Op::Extern { ref name, pure } => {
                let kind = if pure { CallType::PureExtern } else { CallType::Extern };
                self.call(name, kind, ty, arguments, None)
            }
            Op::Target(ref query) => self.target_query(query, ty),
            _ => self.named_operation(node, arguments),
        }
    }

    fn named_operation(&mut self, node: &Node, arguments: Vec<Written>) -> Written {
        use Prim::*;
        let Node { op, ty, operands } = node;
        let first = operands.first().map_or(*ty, |&operand| self.pipeline.exprs.ty(operand));
        let is_intrinsic = match op {
            Op::Prim(And | Or | Not) => !ty.is_bool(),
            Op::Prim(Min | Max | Eq | Lt | Le) => first.is_float() && self.has_strict_floats,
            _ => false,
        };
        if let Some(tag) = name_in(names::OPERATORS, op).filter(|_| !is_intrinsic) {
            return self.operator(tag, *ty, arguments);
        }
        if let Some(stem) = name_in(names::MATH, op) {
            return self.call(
                &format!("{stem}_{first}"),
                CallType::PureExtern,
                *ty,
                arguments,
                None,
            );
        }
        // Halide must not move these out of the place where they hold.
        let is_pinned = matches!(op, Op::Promise | Op::ScatterGather);
        let kind = if is_pinned { CallType::Intrinsic } else { CallType::PureIntrinsic };
        self.call(name_in(names::INTRINSICS, op)?, kind, *ty, arguments, None)
    }

    fn target_query(&mut self, query: &TargetQuery, ty: Type) -> Written {
        let (name, arguments) = match query {
            TargetQuery::Bits => (names::TARGET_BITS, Vec::new()),
            TargetQuery::NaturalLanes(bytes) => {
                let element = Type::new(Kind::UInt, u8::try_from(bytes * 8).ok()?);
                (names::TARGET_NATURAL_VECTOR_SIZE, vec![self.constant(element, 0)])
            }
            TargetQuery::Has(word) => {
                let is_word = |known: &str| known == &**word;
                let (name, number) = [
                    (names::TARGET_ARCH_IS, ARCHITECTURES.split(' ').position(is_word)),
                    (names::TARGET_OS_IS, SYSTEMS.split(' ').position(is_word)),
                    (names::TARGET_HAS_FEATURE, Dialect::WRITTEN.0.features().position(is_word)),
                ]
                .into_iter()
                .find_map(|(name, number)| Some((name, number?)))?;
                (name, vec![self.constant(Type::I32, number as i64)])
            }
        };
        self.call(name, CallType::PureIntrinsic, ty, arguments, None)
    }

    /// Takes the wording that reading added off a message again.
    fn failure(
        &mut self,
        pieces: &[Expr],
        write: &mut impl FnMut(&mut Self, Expr) -> Result<Written>,
    ) -> Result<Written> {
        let [open, close] = names::REQUIREMENT_WORDING.map(|wording| {
            pieces.iter().position(|&e| self.pipeline.exprs[e].op == Op::Str(wording.into()))
        });
        let parts = match (open, close) {
            (Some(0), Some(close)) => [&pieces[1..close], &pieces[close + 1..]],
            _ => [&[], pieces],
        };
        let arguments = self.each(parts, |writer, part| writer.stringify(part, write))?;
        Ok(self.call(names::REQUIREMENT_FAILED, CallType::Extern, Type::I32, arguments, None))
    }

    fn stringify(
        &mut self,
        pieces: &[Expr],
        write: &mut impl FnMut(&mut Self, Expr) -> Result<Written>,
    ) -> Result<Written> {
        if pieces.is_empty() {
            return Ok(self.text(""));
        }
        let arguments = self.each(pieces.iter().copied(), write)?;
        Ok(self.call(names::STRINGIFY, CallType::PureIntrinsic, Type::HANDLE, arguments, None))
    }

    fn text(&mut self, text: &str) -> Written {
        Some((ExprTag::StringImm, table!(self.builder, { immediate::STRING => text })))
    }

    fn operator(&mut self, tag: ExprTag, ty: Type, arguments: Vec<Written>) -> Written {
        let mut slots = Vec::new();
        let fields = [operator::FIRST, operator::SECOND, operator::THIRD];
        for (field, argument) in fields.into_iter().zip(arguments) {
            field.put(&mut self.builder, &mut slots, argument);
        }
        if matches!(tag, ExprTag::Cast | ExprTag::Reinterpret) {
            let ty = self.ty(ty);
            operator::TYPE.put(&mut self.builder, &mut slots, ty);
        }
        Some((tag, super::table::finish(&mut self.builder, slots)))
    }

    fn variable(
        &mut self,
        name: &str,
        ty: Type,
        [parameter, image]: [&str; 2],
        is_reduction: bool,
    ) -> Written {
        let domain = (self.domain.filter(|_| is_reduction))
            .unwrap_or_else(|| table!(self.builder, { reduction_domain::DEFINED => false }));
        let node = table!(self.builder, {
            variable::NAME => name,
            variable::TYPE => self.ty(ty),
            variable::PARAM_NAME => parameter,
            variable::IMAGE_NAME => image,
            variable::REDUCTION_DOMAIN => domain,
        });
        Some((ExprTag::Variable, node))
    }

    fn call(
        &mut self,
        name: &str,
        kind: CallType,
        ty: Type,
        arguments: Vec<Written>,
        read: Option<(Source, usize)>,
    ) -> Written {
        let (source, value) = read.unzip();
        let [parameter, image] =
            source.map_or(["", ""], |source| owner_names(self.pipeline, source));
        let node = table!(self.builder, {
            call::NAME => name,
            call::ARGS => arguments,
            call::CALL_TYPE => kind,
            call::FUNC_INDEX => func_index(source),
            call::VALUE_INDEX => value.unwrap_or(0) as i32,
            call::IMAGE_NAME => image,
            call::PARAM_NAME => parameter,
            call::TYPE => self.ty(ty),
        });
        Some((ExprTag::Call, node))
    }
}

/// The `param_name` and the `image_name` that refer to a source.
pub fn owner_names(pipeline: &Pipeline, source: Source) -> [&str; 2] {
    match source {
        Source::Func(_) => ["", ""],
        Source::Input(_) => [pipeline.name_of(source), ""],
        Source::Embedded(_) => ["", pipeline.name_of(source)],
    }
}

pub fn func_index(source: Option<Source>) -> i32 {
    if let Some(Source::Func(func)) = source { func.index() as i32 } else { -1 }
}

fn let_name(e: Expr) -> String {
    format!("{LET_PREFIX}{}", e.index())
}
