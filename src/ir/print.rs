//! Expressions as text, for people.

use super::{Expr, ExprMap, Exprs, Op, Prim, deeper};
use std::fmt::Write;

/// An expression that is used twice, and longer than this, gets a name.
const LONGEST_REPEAT: usize = 48;

impl Exprs {
    /// The text of some expressions, and a `name = text` line for each long part that they share.
    /// `name_of` says what a read or load refers to.
    pub fn print(
        &self,
        roots: &[Expr],
        name_of: &dyn Fn(&Op) -> String,
    ) -> (Vec<String>, Vec<String>) {
        let mut uses = ExprMap::<usize>::default();
        self.walk(roots.iter().copied(), |_, node| {
            node.operands.iter().for_each(|&operand| *uses.entry(operand).or_default() += 1);
            true
        });
        let mut printer =
            Printer { exprs: self, name_of, uses, shared: ExprMap::default(), lines: Vec::new() };
        (roots.iter().map(|&root| printer.text(root)).collect(), printer.lines)
    }

    /// The text of one expression, on one line.
    pub fn show(&self, e: Expr) -> String {
        let (mut texts, lines) = self.print(&[e], &|op| format!("{op:?}"));
        texts.extend(lines);
        texts.join(", where ")
    }
}

struct Printer<'a> {
    exprs: &'a Exprs,
    name_of: &'a dyn Fn(&Op) -> String,
    uses: ExprMap<usize>,
    shared: ExprMap<String>,
    lines: Vec<String>,
}

impl Printer<'_> {
    fn text(&mut self, e: Expr) -> String {
        if let Some(text) = self.shared.get(&e) {
            return text.clone();
        }
        let mut text = deeper(|| self.spell(e));
        if self.uses.get(&e).is_some_and(|&uses| uses > 1) {
            if text.len() > LONGEST_REPEAT {
                self.lines.push(format!("t{} = {text}", e.index()));
                text = format!("t{}", e.index());
            }
            self.shared.insert(e, text.clone());
        }
        text
    }

    fn spell(&mut self, e: Expr) -> String {
        let exprs = self.exprs;
        let (op, ty) = (&exprs[e].op, exprs.ty(e));
        let operands: Vec<String> =
            exprs[e].operands.iter().map(|&operand| self.text(operand)).collect();
        let list = operands.join(", ");
        if let Some(symbol) = op.infix() {
            return format!("({})", operands.join(symbol));
        }
        match op {
            Op::Int(value) if ty.is_bool() => (*value != 0).to_string(),
            Op::Int(value) => ty.wrap((*value).into()).to_string(),
            Op::Float(bits) if ty.bits < 64 => format!("{:?}", f64::from_bits(*bits) as f32),
            Op::Float(bits) => format!("{:?}", f64::from_bits(*bits)),
            Op::Str(text) => format!("{text:?}"),
            Op::Var(var) => exprs.name(*var).to_owned(),
            Op::Sum { coefficients, constant } => spell_sum(&operands, coefficients, *constant),
            Op::Prim(Prim::Cast) if ty.is_index() => list,
            Op::Prim(Prim::Cast) => format!("{ty}({list})"),
            Op::Prim(Prim::Reinterpret) => format!("reinterpret<{ty}>({list})"),
            Op::Read(..) | Op::Element(_) | Op::Descriptor(..) => {
                format!("{}({list})", (self.name_of)(op))
            }
            Op::Load(_) if ty.is_vector() => {
                format!("{}[{list}; {}]", (self.name_of)(op), ty.lanes)
            }
            Op::Load(_) | Op::Gather(_) => format!("{}[{list}]", (self.name_of)(op)),
            Op::Address(_) => format!("&{}[{list}]", (self.name_of)(op)),
            Op::Extern { name, .. } => format!("{name}({list})"),
            Op::Lanes(values) => format!("{values:?}"),
            Op::Shuffle(lanes) if lanes.iter().all(|&lane| lane == 0) => {
                format!("x{}({list})", ty.lanes)
            }
            Op::Shuffle(lanes) => format!("shuffle({list}, {lanes:?})"),
            Op::Prim(prim) => format!("{}({list})", format!("{prim:?}").to_lowercase()),
            other => format!("{}({list})", format!("{other:?}").to_lowercase()),
        }
    }
}

impl Op {
    /// The symbol, with its spaces, of an operation that C writes between its operands.
    pub fn infix(&self) -> Option<&'static str> {
        Some(match self {
            Op::Div | Op::Prim(Prim::Quot) => " / ",
            Op::Mod | Op::Prim(Prim::Rem) => " % ",
            Op::Prim(Prim::Add) => " + ",
            Op::Prim(Prim::Sub) => " - ",
            Op::Prim(Prim::Mul) => " * ",
            Op::Prim(Prim::Eq) => " == ",
            Op::Prim(Prim::Lt) => " < ",
            Op::Prim(Prim::Le) => " <= ",
            Op::Prim(Prim::And) => " & ",
            Op::Prim(Prim::Or) => " | ",
            Op::Prim(Prim::Xor) => " ^ ",
            Op::Prim(Prim::Shl) => " << ",
            Op::Prim(Prim::Shr) => " >> ",
            _ => return None,
        })
    }
}

fn spell_sum(atoms: &[String], coefficients: &[i64], constant: i64) -> String {
    let mut text = String::new();
    let terms = atoms.iter().map(String::as_str).zip(coefficients.iter().copied());
    for (atom, coefficient) in terms.chain((constant != 0).then_some(("", constant))) {
        text += match (text.is_empty(), coefficient < 0) {
            (true, false) => "",
            (true, true) => "-",
            (false, false) => " + ",
            (false, true) => " - ",
        };
        let _ = match (atom, coefficient.unsigned_abs()) {
            ("", magnitude) => write!(text, "{magnitude}"),
            (_, 1) => write!(text, "{atom}"),
            (_, magnitude) => write!(text, "{magnitude}*{atom}"),
        };
    }
    format!("({text})")
}
