//! Makes a finished loop nest tell the profiler which Func each thread is computing.
//!
//! ```text
//! produce out:            produce out:
//!   parallel y:             parallel y:
//!     allocate rows           activity rows
//!     produce rows: ...       allocate rows
//!     out[..] = ...           produce rows: ...
//!                             activity out
//!                             out[..] = ...
//! ```

use super::stmt::{Block, For, Mode, Stmt};
use super::storage::Storages;
use crate::ir::program::Service;
use crate::ir::{FuncId, Source, deeper};

pub fn mark(storages: &Storages, body: Block) -> Block {
    mark_block(storages, body, None, None)
}

/// Marks statements that belong to `owner`. They start and end with the activity `outer`.
fn mark_block(
    storages: &Storages,
    block: Block,
    owner: Option<FuncId>,
    outer: Option<FuncId>,
) -> Block {
    let (mut marked, mut current) = (Vec::new(), outer);
    let mut switch = |marked: &mut Block, func: Option<FuncId>| {
        if std::mem::replace(&mut current, func) != func {
            let service = Service::Activity { func: func.map(FuncId::index) };
            marked.push(Stmt::Service { result: None, service, arguments: Vec::new() });
        }
    };
    for mut stmt in block {
        // The activity while the statement runs, and the owner of the statements inside it.
        let (activity, inner_owner) = match stmt {
            Stmt::Produce { func, .. } => (Some(func), Some(func)),
            // This context only waits. Each task has one of its own, which starts with no activity.
            Stmt::For(For { mode: Mode::Parallel, .. }) => (None, owner),
            Stmt::Allocate { memory, .. } => match storages[storages[memory].storage].source {
                Source::Func(func) => (Some(func), owner),
                _ => (owner, owner),
            },
            _ => (owner, owner),
        };
        switch(&mut marked, activity);
        for inner in stmt.blocks_mut() {
            *inner = deeper(|| mark_block(storages, std::mem::take(inner), inner_owner, activity));
        }
        marked.push(stmt);
    }
    switch(&mut marked, outer);
    marked
}
