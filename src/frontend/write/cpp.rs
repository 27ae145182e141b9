//! Builds C++ source in which names and strings from a file cannot become code.

use super::expr::shared_nodes;
use crate::frontend::arguments::SHAPE_PARTS;
use crate::frontend::dialect::{ARCHITECTURES, SYSTEMS};
use crate::frontend::names::{self, name_in};
use crate::frontend::schema::OUTERMOST;
use crate::ir::{ArgumentKind, Dimension, Expr, ExprMap, Intrinsic, Kind, Op, Pipeline, Prim};
use crate::ir::{TargetQuery, Type, Var, deeper};
use rustc_hash::{FxHashMap, FxHashSet};

/// The words that a Func or variable is likeliest to be called but an identifier cannot be.
const KEYWORDS: &str = "and auto bool case char class const default do double else float for if \
    int long new not or short signed switch this union unsigned void while xor";

pub struct Source<'a> {
    pipeline: &'a Pipeline,
    /// By the C++ type, which is empty for what the reader declares, and by name.
    identifiers: FxHashMap<(&'static str, String), String>,
    taken: FxHashSet<String>,
    /// What stands for each parameter and each named expression.
    parameters: FxHashMap<Var, String>,
    named: ExprMap<String>,
    vars: Vec<String>,
    rvars: Vec<String>,
    statements: String,
}

impl<'a> Source<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Source<'a> {
        let mut source = Source {
            pipeline,
            identifiers: FxHashMap::default(),
            taken: KEYWORDS.split(' ').map(str::to_owned).collect(),
            parameters: FxHashMap::default(),
            named: ExprMap::default(),
            vars: Vec::new(),
            rvars: Vec::new(),
            statements: String::new(),
        };
        // These have the first claim on their names.
        for func in &pipeline.funcs {
            let name = source.identifier(&func.name);
            for (value, &buffer) in func.buffers.iter().enumerate() {
                let shape = pipeline[buffer].buffer().map_or(&[][..], |buffer| &buffer.shape);
                source.add_shape(&format!("{name}.output_buffers()[{value}]"), shape);
            }
        }
        for argument in
            pipeline.arguments.iter().filter(|a| a.buffer().is_none_or(|b| !b.is_output))
        {
            let name = source.identifier(&argument.name);
            match &argument.kind {
                ArgumentKind::Scalar(var) => _ = source.parameters.insert(*var, name),
                ArgumentKind::Buffer(buffer) => source.add_shape(&name, &buffer.shape),
            }
        }
        source
    }

    fn add_shape(&mut self, buffer: &str, shape: &[Dimension<Var>]) {
        for (d, dimension) in shape.iter().enumerate() {
            let parts = SHAPE_PARTS.parts();
            let texts = parts.map(|part| format!("{buffer}.dim({d}).{part}()"));
            self.parameters.extend(dimension.parts().into_iter().zip(texts));
        }
    }

    pub fn finish(self) -> String {
        let declare = |ty, list: Vec<String>| match list.is_empty() {
            true => String::new(),
            false => format!("{ty} {};\n", list.join(", ")),
        };
        declare("Var", self.vars) + &declare("RVar", self.rvars) + &self.statements
    }

    /// Adds `subject.first().second();`, with a line for each call.
    pub fn statement(&mut self, subject: &str, calls: &[String]) {
        self.statements += subject;
        calls.iter().for_each(|call| self.statements += &format!("\n    .{call}"));
        self.statements += ";\n";
    }

    /// The identifier of a Func or argument.
    pub fn identifier(&mut self, name: &str) -> String {
        self.claim("", name).0
    }

    /// The identifier of a `Var` or `RVar`, which is declared on first use.
    pub fn var(&mut self, name: &str, is_reduction: bool) -> String {
        if name == OUTERMOST {
            return "Var::outermost()".to_owned();
        }
        let (identifier, is_new) = self.claim(if is_reduction { "RVar" } else { "Var" }, name);
        let list = if is_reduction { &mut self.rvars } else { &mut self.vars };
        list.extend(is_new.then(|| format!("{identifier}({})", Source::string(name))));
        identifier
    }

    fn claim(&mut self, ty: &'static str, name: &str) -> (String, bool) {
        let key = (ty, name.to_owned());
        if let Some(identifier) = self.identifiers.get(&key) {
            return (identifier.clone(), false);
        }
        let mut identifier = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if !identifier.starts_with(|c: char| c.is_ascii_alphabetic()) {
            identifier.insert(0, 'v');
        }
        while !self.taken.insert(identifier.clone()) {
            identifier.push('_');
        }
        self.identifiers.insert(key, identifier.clone());
        (identifier, true)
    }

    pub fn string(text: &str) -> String {
        let escape = |byte: u8| match byte {
            b' '..=b'~' if !b"\"\\?".contains(&byte) => char::from(byte).to_string(),
            _ => format!("\\{byte:03o}"),
        };
        format!("\"{}\"", text.bytes().map(escape).collect::<String>())
    }

    /// An expression of the arguments. Its shared parts are declared before the next statement.
    pub fn expr(&mut self, e: Expr) -> String {
        for part in shared_nodes(&self.pipeline.exprs, e) {
            if !self.named.contains_key(&part) {
                let (text, name) =
                    (self.spell(part), self.claim("Expr", &format!("t{}", self.named.len())).0);
                self.statement(&format!("Expr {name} = {text}"), &[]);
                self.named.insert(part, name);
            }
        }
        self.spell(e)
    }

    fn spell(&mut self, e: Expr) -> String {
        if let Some(name) = self.named.get(&e) {
            return name.clone();
        }
        let exprs = &self.pipeline.exprs;
        let (op, ty) = (&exprs[e].op, exprs.ty(e));
        let operands: Vec<String> =
            deeper(|| exprs[e].operands.iter().map(|&a| self.spell(a)).collect());
        let list = operands.join(", ");
        if let Some(symbol) = op.infix() {
            let is_logical = ty.is_bool() && matches!(op, Op::Prim(Prim::And | Prim::Or));
            let symbol = if is_logical {
                format!(" {} ", symbol.trim().repeat(2))
            } else {
                symbol.to_owned()
            };
            return format!("({})", operands.join(&symbol));
        }
        match op {
            Op::Int(value) if ty == Type::I32 => value.to_string(),
            Op::Int(value) => format!("cast({}, Expr(int64_t({value})))", type_text(ty)),
            Op::Float(bits) => {
                format!("cast({}, Expr({:?}))", type_text(ty), f64::from_bits(*bits))
                    .replace("inf", "INFINITY")
                    .replace("NaN", "NAN")
            }
            Op::Str(text) => Source::string(text),
            Op::Var(var) => self.parameters.get(var).cloned().unwrap_or_default(),
            Op::Prim(Prim::Not) => format!("{}{list}", if ty.is_bool() { '!' } else { '~' }),
            Op::Prim(Prim::Cast) => format!("cast({}, {list})", type_text(ty)),
            Op::Prim(Prim::Reinterpret) => format!("reinterpret({}, {list})", type_text(ty)),
            Op::Intrinsic(Intrinsic::ShiftLeft) => format!("({})", operands.join(" << ")),
            Op::Intrinsic(Intrinsic::ShiftRight) => format!("({})", operands.join(" >> ")),
            Op::Read(source, _) => {
                format!("{}({list})", self.identifier(self.pipeline.name_of(*source)))
            }
            Op::Extern { name, .. } => format!("{}({list})", self.identifier(name)),
            Op::Target(TargetQuery::Has(word)) => {
                let is_in = |words: &str| words.split(' ').any(|known| known == &**word);
                let word = Source::string(word);
                match (is_in(ARCHITECTURES), is_in(SYSTEMS)) {
                    (true, _) => format!("{}(Target({word}).arch)", names::TARGET_ARCH_IS),
                    (_, true) => format!("{}(Target({word}).os)", names::TARGET_OS_IS),
                    _ => {
                        format!("{}(Target::feature_from_name({word}))", names::TARGET_HAS_FEATURE)
                    }
                }
            }
            Op::Target(TargetQuery::Bits) => format!("{}()", names::TARGET_BITS),
            Op::Target(TargetQuery::NaturalLanes(bytes)) => {
                format!("{}(UInt({}))", names::TARGET_NATURAL_VECTOR_SIZE, bytes * 8)
            }
            _ => {
                let operator =
                    name_in(names::OPERATORS, op).map(|tag| format!("{tag:?}").to_lowercase());
                let function = || name_in(names::MATH, op).or(name_in(names::INTRINSICS, op));
                format!("{}({list})", operator.as_deref().or_else(function).unwrap_or_default())
            }
        }
    }
}

fn type_text(ty: Type) -> String {
    match ty.kind {
        Kind::Handle => "Handle()".to_owned(),
        kind => format!("{kind:?}({})", ty.bits),
    }
}
