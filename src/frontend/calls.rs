//! Decodes calls: reads, intrinsics, math functions and extern functions.

use super::dialect::{ARCHITECTURES, SYSTEMS};
use super::expr::{Raw, Scope};
use super::flat::Table;
use super::schema::{CallType, ExprTag, call, definition, func};
use super::typing::read_type;
use super::{Decoder, invalid, names};
use crate::Result;
use crate::ir::{Expr, Exprs, Op, Operands, Prim, Source, TargetQuery, Type};

impl<'a> Decoder<'a> {
    pub fn call(&mut self, node: Table<'a>) -> Result<Expr> {
        let (name, arguments) = (node.get(call::NAME)?, node.get(call::ARGS)?);
        let ty = read_type(node.child(call::TYPE)?)?;
        let result = match node.get(call::CALL_TYPE)? {
            CallType::Halide => {
                let value = node.get(call::VALUE_INDEX)?.try_into().unwrap_or(usize::MAX);
                let coordinates = self.exprs(arguments)?;
                match self.scope.func {
                    Some(caller) => {
                        let source = self.graph.callee(caller, name)?.map(Source::Func);
                        self.read(name, source, value, &coordinates)
                    }
                    None => self.inline(name, value, ty, &coordinates),
                }
            }
            CallType::Image => {
                let source = match node.get(call::PARAM_NAME)? {
                    "" => self.embedded(node.get(call::IMAGE_NAME)?),
                    parameter => self.input(parameter),
                };
                let coordinates = self.exprs(arguments)?;
                self.read(name, source, 0, &coordinates)
            }
            CallType::Intrinsic | CallType::PureIntrinsic => self.intrinsic(name, ty, &arguments),
            CallType::PureExtern => self.external(name, ty, &arguments, true),
            CallType::Extern | CallType::ExternCPlusPlus => {
                self.external(name, ty, &arguments, false)
            }
        }?;
        self.expect(name, result, ty)
    }

    /// The pieces of the message of a failed `require` or requirement.
    pub fn failure_message(&mut self, raw: Raw<'a>) -> Result<Vec<Expr>> {
        let Some(parts) = arguments_of(names::REQUIREMENT_FAILED, raw)? else {
            return invalid(format!("a failure must call {}", names::REQUIREMENT_FAILED));
        };
        let mut pieces = Vec::new();
        for (wording, part) in names::REQUIREMENT_WORDING.into_iter().zip(parts) {
            pieces.push(self.pipeline.exprs.text(wording));
            pieces.extend(self.pieces(part)?);
        }
        Ok(pieces)
    }

    fn pieces(&mut self, text: Raw<'a>) -> Result<Operands> {
        let (mut pending, mut pieces) = (vec![text], Operands::new());
        while let Some(next) = pending.pop() {
            match arguments_of(names::STRINGIFY, next)? {
                Some(parts) => pending.extend(parts.into_iter().rev()),
                None => pieces.push(self.expr(next)?),
            }
        }
        Ok(pieces)
    }

    fn read(
        &mut self,
        name: &str,
        source: Option<Source>,
        value: usize,
        coordinates: &[Expr],
    ) -> Result<Expr> {
        let Some(source) = source else {
            return invalid(format!("it reads {name}, which is neither a Func nor an input"));
        };
        self.check_coordinates(name, coordinates, self.pipeline.rank_of(source))?;
        let Some(&ty) = self.pipeline.types_of(source).get(value) else {
            return invalid(format!("it reads a value past the end of the tuple of {name}"));
        };
        if self.scope.func.map(Source::Func) == Some(source) {
            let Some(pure) = &self.scope.pure else {
                return invalid("only its updates may read it");
            };
            let moved = |(var, &at): (&Option<Expr>, _)| var.is_some_and(|var| var != at);
            if let Some(d) = pure.iter().zip(coordinates).position(moved) {
                return invalid(format!(
                    "dimension {d} of an update is pure, so it must read itself at that same variable"
                ));
            }
        }
        Ok(self.pipeline.exprs.make(Op::Read(source, value), ty, coordinates))
    }

    pub fn check_coordinates(&self, name: &str, coordinates: &[Expr], rank: usize) -> Result<()> {
        if coordinates.len() != rank {
            let count = coordinates.len();
            return invalid(format!("{name} has {rank} dimensions, but is given {count}"));
        }
        coordinates.iter().try_for_each(|&at| self.expect("a coordinate", at, Type::I32).map(drop))
    }

    /// A schedule is evaluated before any Func, so one that it calls is replaced by its value.
    /// That is how it reads an `ImageParam`.
    fn inline(&mut self, name: &str, value: usize, ty: Type, coordinates: &[Expr]) -> Result<Expr> {
        let table = self.graph.table(name)?;
        if !table.get(func::UPDATES)?.is_empty()
            || !table.get(func::EXTERN_FUNCTION_NAME)?.is_empty()
        {
            if let Some(reads_unknown) = &mut self.progress.reads_unknown {
                *reads_unknown = true;
                return Ok(self.pipeline.exprs.make(Op::Undef, ty, &[]));
            }
            return invalid(format!(
                "a size, requirement or argument reads {name}, which has updates or is extern"
            ));
        }
        let vars = table.get(func::ARGS)?;
        self.check_coordinates(name, coordinates, vars.len())?;
        let values = table.child(func::INIT_DEF)?.get(definition::VALUES)?;
        let variables = vars.into_iter().zip(coordinates.iter().copied()).collect();
        let scope = Scope { variables, ..Scope::default() };
        self.in_scope(scope, |decoder| decoder.expr(values.get(value).copied().flatten()))
    }

    fn external(&mut self, name: &str, ty: Type, raws: &[Raw<'a>], pure: bool) -> Result<Expr> {
        if let (names::PRINT, &[text]) = (name, raws)
            && (arguments_of(names::STRINGIFY, text)?.is_some()
                || matches!(text, Some((ExprTag::StringImm, _))))
        {
            let pieces = self.pieces(text)?;
            return self.apply(&name, [&Op::Print], ty, &pieces);
        }
        let operands = self.exprs(raws.iter().copied())?;
        if let Some((stem, "f16" | "f32" | "f64")) = name.rsplit_once('_') {
            if let Some((_, op)) = names::MATH.iter().find(|entry| entry.0 == stem) {
                return self.apply(&name, [op], ty, &operands);
            }
            if let Some(&(_, value)) = names::CONSTANTS.iter().find(|entry| entry.0 == stem)
                && ty.is_float()
                && operands.is_empty()
            {
                return Ok(self.pipeline.exprs.float(ty, value));
            }
        }
        Ok(self.pipeline.exprs.make(Op::Extern { name: name.into(), pure }, ty, &operands))
    }

    fn intrinsic(&mut self, name: &str, ty: Type, raws: &[Raw<'a>]) -> Result<Expr> {
        let ops = || names::INTRINSICS.iter().filter(|entry| entry.0 == name).map(|entry| &entry.1);
        let operands = match (ops().next(), name, raws) {
            (Some(Op::Promise), _, &[value, min, max]) if ty != Type::HANDLE => {
                let [lowest, highest] = extremes(&mut self.pipeline.exprs, ty);
                let value = self.expr(value)?;
                let (min, max) = (self.optional(min)?, self.optional(max)?);
                [value, min.unwrap_or(lowest), max.unwrap_or(highest)][..].into()
            }
            (Some(op), ..) => {
                if *op == Op::ScatterGather {
                    self.count_copies(raws.len())?;
                }
                self.exprs(raws.iter().copied())?
            }
            (None, names::REQUIRE, &[condition, value, failure]) => {
                let mut operands = self.exprs([condition, value])?;
                operands.extend(self.failure_message(failure)?);
                return self.apply(&name, [&Op::Require], ty, &operands);
            }
            (None, "strict_float", &[value]) => {
                let value = self.expr(value)?;
                return Ok(self.pipeline.exprs.rewrite(
                    value,
                    &mut self.progress.strict,
                    &mut strict,
                ));
            }
            (None, names::STRINGIFY, _) => {
                return invalid("only Halide's lowering uses stringify outside print and require");
            }
            (None, "size_of_halide_buffer_t", []) => {
                // 24 bytes and four pointers.
                let exprs = &mut self.pipeline.exprs;
                let bits = exprs.make(Op::Target(TargetQuery::Bits), Type::I32, &[]);
                let [fixed, two] = [24, 2].map(|number| exprs.int(Type::I32, number));
                let pointers = exprs.div(bits, two);
                return Ok(exprs.add(pointers, fixed));
            }
            (None, "random", _) => return invalid("only a definition may use random numbers"),
            (None, ..) => return self.target_query(name, raws),
        };
        self.apply(&name, ops(), ty, &operands)
    }

    fn count_copies(&mut self, count: usize) -> Result<()> {
        if self.scope.pure.is_none() {
            return invalid("only an update may use scatter or gather");
        }
        match *self.scope.copies.get_or_insert(count) {
            first if first == count => Ok(()),
            first => {
                invalid(format!("an update scatters or gathers both {first} and {count} values"))
            }
        }
    }

    fn target_query(&mut self, name: &str, raws: &[Raw<'a>]) -> Result<Expr> {
        let argument = if let &[raw] = raws { self.optional(raw)? } else { None };
        let exprs = &mut self.pipeline.exprs;
        let has = |known: &mut dyn Iterator<Item = &str>| {
            let number = argument.and_then(|number| exprs.as_int(number)?.try_into().ok());
            match number.and_then(|number| known.nth(number)) {
                Some(word) => Ok((TargetQuery::Has(word.into()), Type::BOOL)),
                None => invalid(format!("the argument of {name} is not one that Halide has")),
            }
        };
        let (query, ty) = match (name, argument) {
            (names::TARGET_ARCH_IS, _) => has(&mut ARCHITECTURES.split(' '))?,
            (names::TARGET_OS_IS, _) => has(&mut SYSTEMS.split(' '))?,
            (names::TARGET_HAS_FEATURE, _) => has(&mut self.dialect.features())?,
            (names::TARGET_BITS, _) if raws.is_empty() => (TargetQuery::Bits, Type::I32),
            (names::TARGET_NATURAL_VECTOR_SIZE, Some(zero)) => {
                (TargetQuery::NaturalLanes(exprs.ty(zero).bytes()), Type::I32)
            }
            _ => {
                return invalid(format!(
                    "{name} is not an intrinsic that a saved pipeline can use"
                ));
            }
        };
        Ok(exprs.make(Op::Target(query), ty, &[]))
    }
}

/// The arguments of `raw`, if it is a call with this name.
fn arguments_of<'a>(name: &str, raw: Raw<'a>) -> Result<Option<Vec<Raw<'a>>>> {
    match raw {
        Some((ExprTag::Call, node))
            if node.get(call::NAME)? == name
                && !matches!(node.get(call::CALL_TYPE)?, CallType::Halide | CallType::Image) =>
        {
            node.get(call::ARGS).map(Some)
        }
        _ => Ok(None),
    }
}

/// The least and greatest values of a type.
fn extremes(exprs: &mut Exprs, ty: Type) -> [Expr; 2] {
    if ty.is_float() {
        [f64::NEG_INFINITY, f64::INFINITY].map(|value| exprs.float(ty, value))
    } else {
        [ty.range().min, ty.range().max].map(|value| exprs.int(ty, value))
    }
}

/// The strict form of one float operation.
fn strict(exprs: &mut Exprs, e: Expr) -> Expr {
    let node = exprs[e].clone();
    let apply = |exprs: &mut Exprs, prim, a, b| exprs.make(Op::Strict(prim), node.ty, &[a, b]);
    match (&node.op, &*node.operands) {
        _ if !node.ty.is_float() => e,
        (&Op::Prim(prim @ (Prim::Add | Prim::Sub | Prim::Mul)), &[a, b]) => {
            apply(exprs, prim, a, b)
        }
        (Op::Div, &[a, b]) => apply(exprs, Prim::Quot, a, b),
        (Op::Mod, &[a, b]) => {
            let quotient = apply(exprs, Prim::Quot, a, b);
            let whole = exprs.prim(Prim::Floor, &[quotient]);
            let multiple = apply(exprs, Prim::Mul, b, whole);
            apply(exprs, Prim::Sub, a, multiple)
        }
        _ => e,
    }
}
