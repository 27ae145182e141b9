//! Turns block and thread loops into the coordinates of one grid.
//!
//! What is left is code that all the threads of a block run in step, and in it sections, where each
//! goes its own way. A section is marked as a thread loop of one iteration. A block or thread loop
//! that cannot be a dimension of the grid runs serially, which is always right.

use super::{Uses, contains};
use crate::ir::{Expr, Exprs, Range, Substitution, Type, Var, deeper};
use crate::lower::stmt::{Bias, Block, For, Mode, Stmt, map_exprs, map_stmts, visit, when};

/// The most threads that desktop GPUs allow in a block, and along each of its dimensions.
const MOST_THREADS: u32 = 1024;
const LONGEST_SIDES: [u32; 3] = [1024, 1024, 64];
/// How many threads stride over a loop that is longer than that, or has no constant bound.
const STRIDING_SIDES: [u32; 3] = [64, 4, 2];

/// Dimensions are listed fastest first.
pub struct Grid {
    /// How many blocks there are; the host can evaluate these.
    pub blocks: [Expr; 3],
    pub threads: [u32; 3],
    /// The coordinates of the running block, and of the thread in it.
    pub block: [Var; 3],
    pub thread: [Var; 3],
}

impl Grid {
    pub fn new(exprs: &mut Exprs, body: Block) -> (Grid, Block) {
        let mut bound = Vec::new();
        visit(&body, &mut |stmt| match stmt {
            Stmt::For(each) => bound.push(each.counter),
            _ => bound.extend(stmt.binding()),
        });
        let mut spread = chain(exprs, &body, Mode::Block);
        spread.retain(|&(_, end)| !exprs.locals(end).iter().any(|var| bound.contains(var)));
        let unused = (coordinate(exprs, "block", 1), exprs.index(1));
        let dimensions = [0, 1, 2].map(|dim| spread.get(dim).copied());
        let blocks = dimensions.map(|dimension| dimension.unwrap_or(unused).1);
        let block = dimensions.map(|d| d.map_or_else(|| coordinate(exprs, "block", 1), |d| d.0));
        let body = replace_loops(body, Mode::Block, &mut |each| {
            if block.contains(&each.counter) { Ok(each.body) } else { Err(each) }
        });

        let mut threads = [1; 3];
        widen_for(exprs, &body, &mut threads);
        while threads.iter().product::<u32>() > MOST_THREADS {
            let outermost = threads.iter_mut().rfind(|side| **side > 1).expect("there are many");
            *outermost = outermost.div_ceil(2);
        }
        let thread = [0, 1, 2]
            .map(|dim| coordinate(exprs, ["thread.x", "thread.y", "thread.z"][dim], threads[dim]));
        let grid = Grid { blocks, threads, block, thread };
        let body = grid.in_step(exprs, body);
        (grid, body)
    }

    pub fn threads_per_block(&self) -> usize {
        self.threads.iter().product::<u32>() as usize
    }

    fn in_step(&self, exprs: &mut Exprs, block: Block) -> Block {
        let mut result = Vec::new();
        // Consecutive statements with no thread loop, which the first thread runs.
        let mut alone = Vec::new();
        for mut stmt in block {
            let is_binding = matches!(stmt, Stmt::Allocate { .. } | Stmt::Let { .. });
            if !is_binding && !contains(&stmt, |stmt| is_loop(stmt, Mode::Thread)) {
                alone.push(stmt);
                continue;
            }
            result.extend(self.section(exprs, std::mem::take(&mut alone)));
            match stmt {
                Stmt::For(For { mode: Mode::Thread, .. }) => {
                    result.extend(self.section(exprs, vec![stmt]));
                }
                Stmt::Produce { body, .. } => result.extend(deeper(|| self.in_step(exprs, body))),
                _ => {
                    for inner in stmt.blocks_mut() {
                        *inner = deeper(|| self.in_step(exprs, std::mem::take(inner)));
                    }
                    result.push(stmt);
                }
            }
        }
        result.extend(self.section(exprs, alone));
        result
    }

    fn section(&self, exprs: &mut Exprs, body: Block) -> Option<Stmt> {
        let spread = chain(exprs, &body, Mode::Thread);
        let body = replace_loops(body, Mode::Thread, &mut |each| match spread
            .iter()
            .position(|&(counter, _)| counter == each.counter)
        {
            Some(dim) => Ok(self.share_out(exprs, each, dim)),
            None => Err(each),
        });
        let (zero, one) = (exprs.index(0), exprs.index(1));
        let is_first = |&var: &Var| {
            let position = exprs.var(var);
            exprs.le(position, zero)
        };
        let is_first: Vec<Expr> = self.thread[spread.len()..].iter().map(is_first).collect();
        let is_first = exprs.all(is_first);
        let body = when(exprs, is_first, Bias::Unknown, body);
        let counter = coordinate(exprs, "section", 1);
        (!body.is_empty()).then(|| Stmt::For(For::new(counter, zero, one, Mode::Thread, body)))
    }

    /// Gives each thread along a dimension one iteration, or every so many if they are too few.
    fn share_out(&self, exprs: &mut Exprs, each: For, dim: usize) -> Block {
        let (side, thread) = (i64::from(self.threads[dim]), exprs.var(self.thread[dim]));
        let take = |exprs: &mut Exprs, iteration, body| {
            let mut substitution = Substitution::new([(each.counter, iteration)]);
            let body = map_exprs(exprs, body, &mut |exprs, e| substitution.apply(exprs, e));
            let is_inside = exprs.lt(iteration, each.end);
            when(exprs, is_inside, Bias::Unknown, body)
        };
        if exprs.upper_bound(each.end) <= side.into() {
            return take(exprs, thread, each.body);
        }
        let (padded, step) = (exprs.offset(each.end, side - 1), exprs.index(side));
        let rounds = exprs.div(padded, step);
        let round = exprs.counter("round", 0, rounds);
        let first = exprs.var(round);
        let first = exprs.affine(first, side, 0);
        let iteration = exprs.add(first, thread);
        let body = take(exprs, iteration, each.body);
        vec![Stmt::For(For::new(round, each.start, rounds, Mode::Serial, body))]
    }
}

/// Makes a block large enough for each nest of thread loops.
fn widen_for(exprs: &mut Exprs, block: &[Stmt], threads: &mut [u32; 3]) {
    for stmt in block {
        if !is_loop(stmt, Mode::Thread) {
            stmt.blocks().into_iter().for_each(|inner| deeper(|| widen_for(exprs, inner, threads)));
            continue;
        }
        let spread = chain(exprs, std::slice::from_ref(stmt), Mode::Thread);
        for (dim, (_, end)) in spread.into_iter().enumerate() {
            let side = u32::try_from(exprs.upper_bound(end).max(1)).ok();
            let side = side.filter(|&side| side <= LONGEST_SIDES[dim]);
            threads[dim] = threads[dim].max(side.unwrap_or(STRIDING_SIDES[dim]));
        }
    }
}

/// The counters and ends of the nested loops that can be dimensions, innermost first.
///
/// Every iteration of such a loop repeats for itself what surrounds it. So it must be the only one
/// of its stage there, and what surrounds it must store only to memory of its own.
fn chain(exprs: &Exprs, mut block: &[Stmt], mode: Mode) -> Vec<(Var, Expr)> {
    let mut found = Vec::new();
    while found.len() < 3 {
        let (mut loops, mut around) = (Vec::new(), Vec::new());
        sort_out(block, mode, true, &mut loops, &mut around);
        let mut written = Uses::default();
        around.iter().for_each(|stmt| written.extend(Uses::of_head(exprs, stmt)));
        for stmt in around {
            if let Stmt::Allocate { memory, .. } = stmt {
                written.written.remove(memory);
            }
        }
        match loops[..] {
            [each] if written.written.is_empty() && exprs.as_int(each.start) == Some(0) => {
                found.insert(0, (each.counter, each.end));
                block = &each.body;
            }
            _ => break,
        }
    }
    found
}

/// Lists the outermost loops of this mode that belong to no producer, and the statements outside them.
fn sort_out<'a>(
    block: &'a [Stmt],
    mode: Mode,
    is_own: bool,
    loops: &mut Vec<&'a For>,
    around: &mut Vec<&'a Stmt>,
) {
    for stmt in block {
        match stmt {
            Stmt::For(each) if is_own && each.mode == mode => loops.push(each),
            _ => {
                around.push(stmt);
                let is_own = is_own && !matches!(stmt, Stmt::Produce { .. });
                for inner in stmt.blocks() {
                    deeper(|| sort_out(inner, mode, is_own, loops, around));
                }
            }
        }
    }
}

/// Replaces each loop of this mode. One that `replace` gives back becomes serial.
fn replace_loops(
    block: Block,
    mode: Mode,
    replace: &mut impl FnMut(For) -> Result<Block, For>,
) -> Block {
    let serial = |each| vec![Stmt::For(For { mode: Mode::Serial, ..each })];
    map_stmts(block, &mut |stmt| match stmt {
        Stmt::For(each) if each.mode == mode => replace(each).unwrap_or_else(serial),
        other => vec![other],
    })
}

pub fn is_loop(stmt: &Stmt, mode: Mode) -> bool {
    matches!(stmt, Stmt::For(each) if each.mode == mode)
}

fn coordinate(exprs: &mut Exprs, name: &str, extent: u32) -> Var {
    exprs.local_in(name, Type::INDEX, Range::new(0, (extent - 1).into()))
}
