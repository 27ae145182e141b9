//! Moves loops into functions of their own.

use super::Placer;
use super::frames::FrameKind;
use crate::ir::Type;
use crate::ir::program::{FunctionId, Inst, Value};
use crate::lower::stmt::{For, Stmt};

impl Placer<'_> {
    pub(super) fn outline(&mut self, stmt: &Stmt) {
        self.frames.open(FrameKind::Function);
        self.stmt(stmt);
        let name = if let Stmt::Produce { func, .. } = stmt {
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
        self.frames.open(FrameKind::Function);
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
