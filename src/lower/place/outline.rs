//! Moves loops into functions of their own.
//!
//! The entry point is a dispatcher: it finds bounds, checks and allocates, is compiled hastily, and
//! calls a function for each loop nest. So is any parallel loop with too much in it to optimize as one.

use super::Placer;
use super::frames::FrameKind;
use crate::ir::program::{FunctionId, Inst, Value};
use crate::ir::{Exprs, Type};
use crate::lower::stmt::{For, Mode, Stmt, visit};
use crate::lower::tune::has_loops;

/// Register allocation takes more than linear time, so no function holds more loop nests than this.
const MOST_PRODUCTIONS: usize = 24;

impl Placer<'_> {
    pub(super) fn outline(&mut self, block: &[Stmt]) {
        self.frames.open(FrameKind::Function);
        self.block(block);
        let name = if let [Stmt::Produce { func, .. }] = block {
            self.pipeline[*func].name.clone()
        } else {
            self.producing.clone()
        };
        let (function, arguments) = self.finish_function(&name, Vec::new());
        self.frames.emit(Inst::Call { function, arguments });
    }

    pub(super) fn parallel(&mut self, each: &For) {
        let count = self.exprs.sub(each.end, each.start);
        let count = self.value(count);
        let shift = (self.exprs.as_int(each.start) != Some(0)).then(|| self.value(each.start));
        self.frames.open(if is_crowded(&each.body) {
            FrameKind::Dispatcher
        } else {
            FrameKind::Function
        });
        let range = [self.frames.fresh(Type::I64), self.frames.fresh(Type::I64)];
        self.serial(each, range, shift);
        let name = format!("{}.{}", self.producing, self.exprs.name(each.counter));
        let (function, arguments) = self.finish_function(&name, range.to_vec());
        self.frames.emit(Inst::Parallel { function, count, arguments });
    }

    fn finish_function(&mut self, name: &str, parameters: Vec<Value>) -> (FunctionId, Vec<Value>) {
        let (function, arguments) = self.frames.close_function(name, parameters);
        self.program.functions.push(function);
        (FunctionId::new(self.program.functions.len() - 1), arguments)
    }
}

fn is_crowded(block: &[Stmt]) -> bool {
    let mut productions = 0;
    visit(block, &mut |stmt| {
        productions += usize::from(matches!(stmt, Stmt::Produce { body, .. } if has_loops(body)))
    });
    productions > MOST_PRODUCTIONS
}

/// Whether a statement of a dispatcher needs a function of its own.
pub fn is_worth_optimizing(exprs: &Exprs, stmt: &Stmt) -> bool {
    let is_hot = |stmt: &Stmt| match stmt {
        Stmt::For(each) => each.mode != Mode::Parallel,
        _ => stmt.exprs().into_iter().any(|&e| exprs.contains(e, |node| node.ty.is_vector())),
    };
    match stmt {
        Stmt::Produce { body, .. } | Stmt::For(For { body, .. }) if is_crowded(body) => false,
        Stmt::Produce { body, .. } => {
            let (mut has_hot, mut has_parallel) = (false, false);
            visit(body, &mut |inner| {
                has_parallel |= matches!(inner, Stmt::For(For { mode: Mode::Parallel, .. }));
                has_hot = has_hot || is_hot(inner);
            });
            has_hot && !has_parallel
        }
        _ => is_hot(stmt),
    }
}
