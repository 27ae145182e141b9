//! Places the values of a GPU kernel, which sees nothing but its parameters.

use super::Placer;
use super::frames::FrameKind;
use crate::ir::program::Function;
use crate::ir::{Exprs, Pipeline, Var};
use crate::lower::stmt::Stmt;
use crate::lower::storage::Storages;

pub fn kernel(
    exprs: &mut Exprs,
    pipeline: &Pipeline,
    storages: &Storages,
    name: &str,
    parameters: &[Var],
    body: &[Stmt],
) -> Function {
    let mut placer = Placer::new(exprs, pipeline, storages);
    // Inside a second function nothing is outlined, and nothing is hoisted out of a cold branch.
    placer.frames.open(FrameKind::Function);
    placer.frames.open(FrameKind::Function);
    let parameters = parameters.iter().map(|&var| placer.bind(var)).collect();
    let body = placer.in_frame(FrameKind::ColdBranch, |placer| placer.block(body));
    body.into_iter().for_each(|inst| placer.frames.emit(inst));
    placer.frames.close_function(name, parameters).0
}
