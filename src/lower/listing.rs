//! The loop nest as text, for people.

use super::stmt::{For, Mode, Stmt, Store, accessed};
use super::storage::Storages;
use crate::ir::kernel::KernelOp;
use crate::ir::program::{Piece, Service};
use crate::ir::{Expr, Exprs, Op, Pipeline, deeper};
use std::fmt::Write;

pub fn listing(exprs: &Exprs, pipeline: &Pipeline, storages: &Storages, block: &[Stmt]) -> String {
    let mut lister = Lister { exprs, pipeline, storages, text: String::new(), depth: 0 };
    block.iter().for_each(|stmt| lister.stmt(stmt));
    lister.text
}

struct Lister<'a> {
    exprs: &'a Exprs,
    pipeline: &'a Pipeline,
    storages: &'a Storages,
    text: String,
    depth: usize,
}

impl Lister<'_> {
    fn line(&mut self, line: impl AsRef<str>) {
        let _ = writeln!(self.text, "{:indent$}{}", "", line.as_ref(), indent = 2 * self.depth);
    }

    fn nested(&mut self, heading: String, block: &[Stmt]) {
        self.line(heading + ":");
        self.depth += 1;
        deeper(|| block.iter().for_each(|stmt| self.stmt(stmt)));
        self.depth -= 1;
    }

    /// The texts of expressions, once the parts that they share are listed.
    fn texts(&mut self, roots: &[Expr]) -> Vec<String> {
        let name_of = |op: &Op| match (op, accessed(op)) {
            (&Op::Address(memory), _) | (_, Some(memory)) => self.storages[memory].name.clone(),
            _ => format!("{op:?}"),
        };
        let (texts, shared) = self.exprs.print(roots, &name_of);
        shared.into_iter().for_each(|line| self.line(format!("let {line}")));
        texts
    }

    fn stmt(&mut self, stmt: &Stmt) {
        let exprs = self.exprs;
        let texts = self.texts(&stmt.exprs().into_iter().copied().collect::<Vec<_>>());
        let binding =
            stmt.binding().map_or(String::new(), |var| format!("let {} = ", exprs.name(var)));
        match stmt {
            Stmt::For(For { counter, mode, body, .. }) => {
                let keyword = match mode {
                    Mode::Parallel => "parallel",
                    Mode::Edge => "edge",
                    _ => "for",
                };
                self.nested(
                    format!("{keyword} {} in {}..{}", exprs.name(*counter), texts[0], texts[1]),
                    body,
                );
            }
            Stmt::If { then, otherwise, .. } if then.is_empty() => {
                self.nested(format!("unless {}", texts[0]), otherwise)
            }
            Stmt::If { then, otherwise, .. } => {
                self.nested(format!("if {}", texts[0]), then);
                if !otherwise.is_empty() {
                    self.nested("else".into(), otherwise);
                }
            }
            Stmt::Produce { func, body } => {
                self.nested(format!("produce {}", self.pipeline[*func].name), body)
            }
            Stmt::Assign { stores, contended } => {
                for (Store { mask, combine, .. }, texts) in stores.iter().zip(texts.chunks(3)) {
                    let atomic = if *contended { "atomic " } else { "" };
                    let operator =
                        combine.map_or(String::new(), |prim| format!("{prim:?}").to_lowercase());
                    let mask = if exprs.as_bool(*mask) == Some(true) {
                        String::new()
                    } else {
                        format!(" where {}", texts[2])
                    };
                    self.line(format!("{atomic}{} {operator}= {}{mask}", texts[0], texts[1]));
                }
            }
            Stmt::Let { .. } => self.line(binding + &texts[0]),
            Stmt::Stream { .. } => self.line(format!("stream {} = {}", texts[0], texts[1])),
            Stmt::Prefetch(_) => self.line(format!("prefetch {}", texts[0])),
            Stmt::Service { service: Service::Report(pieces), .. } => {
                let text = |piece: &Piece| {
                    if let Piece::Text(text) = piece { text.to_string() } else { "_".into() }
                };
                self.line(format!("report {:?}", pieces.iter().map(text).collect::<String>()));
            }
            Stmt::Service { service: Service::Kernel(KernelOp::Barrier), .. } => {
                self.line("barrier")
            }
            Stmt::Service { service, .. } => {
                self.line(format!("{binding}{service:?}({})", texts.join(", ")))
            }
            Stmt::Fail(_) => self.line(format!("fail {}", texts[0])),
            Stmt::Describe { element, rank, .. } => {
                self.line(format!("{binding}descriptor of {rank}-D {element}"))
            }
            Stmt::GetField { field, .. } => self.line(format!("{binding}{}.{field:?}", texts[0])),
            Stmt::SetField { field, .. } => {
                self.line(format!("{}.{field:?} = {}", texts[0], texts[1]))
            }
            &Stmt::Allocate { memory, .. } => {
                let array = &self.storages[memory];
                self.line(format!("allocate {}: {}[{}]", array.name, array.ty, texts[0]));
            }
            &Stmt::Alias { memory, .. } => {
                self.line(format!("find {} at {}", self.storages[memory].name, texts[0]))
            }
            &Stmt::Free(memory) => self.line(format!("free {}", self.storages[memory].name)),
            Stmt::Realize(_) | Stmt::Expose { .. } | Stmt::Memoize { .. } => {
                unreachable!("storage is flattened")
            }
        }
    }
}
