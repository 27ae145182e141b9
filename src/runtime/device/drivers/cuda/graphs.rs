//! Launches a sequence of kernels that has run before as one graph, which costs less than each apart.
//!
//! A launch is held back only while the sequence so far is the start of a known one.

use super::{Functions, Handle, Status};
use crate::runtime::device::driver::Launch;
use std::ptr::null;

const FEWEST_NODES: usize = 4;
const MOST_NODES: usize = 256;
const MOST_GRAPHS: usize = 16;

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
#[repr(C)]
pub struct NodeParameters {
    function: Handle,
    blocks: [u32; 3],
    threads: [u32; 3],
    shared_bytes: u32,
    arguments: *const *const u64,
    extra: *const Handle,
}

/// One launch. Every argument is eight bytes.
#[derive(Clone, PartialEq, Eq)]
struct Call {
    function: Handle,
    blocks: [u32; 3],
    threads: [u32; 3],
    arguments: Vec<u64>,
}

/// The unsafe methods need the context to be current, and every launch to be sound on the stream.
#[derive(Default)]
pub struct Sequences {
    /// The launches since the last submission, and how many of them have started.
    current: Vec<Call>,
    started: usize,
    /// The one that ran last is last.
    known: Vec<Sequence>,
}

struct Sequence {
    calls: Vec<Call>,
    /// Made when it runs for the second time.
    graph: Option<Graph>,
}

#[derive(Default)]
struct Graph {
    definition: Handle,
    nodes: Vec<Handle>,
    executable: Handle,
}

impl Sequences {
    pub fn push(&mut self, function: Handle, launch: &Launch) {
        let &Launch { blocks, threads, buffers, words } = launch;
        self.current.push(Call { function, blocks, threads, arguments: [buffers, words].concat() });
    }

    /// Starts the launches that no graph can take.
    pub unsafe fn advance(&mut self, cu: &Functions, stream: Handle) -> Result<(), Status> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.known.iter().any(|known| known.starts_with(&self.current)) {
                _ if self.current.len() == MOST_NODES => self.submit(cu, stream),
                true => Ok(()),
                false => self.start_each(cu, stream),
            }
        }
    }

    /// Starts all that was held back, and ends the sequence.
    pub unsafe fn submit(&mut self, cu: &Functions, stream: Handle) -> Result<(), Status> {
        let is_same = |known: &Sequence| {
            known.calls.len() == self.current.len() && known.starts_with(&self.current)
        };
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(position) = self.known.iter().position(is_same) {
                self.known[position..].rotate_left(1);
                let known = self.known.last_mut().expect("it was just found");
                if let Ok(graph) = known.prepare(cu, &self.current) {
                    self.abandon();
                    return succeeds((cu.cuGraphLaunch)(graph, stream));
                }
                // The launches can do without the memory that a graph takes.
                self.known.pop().into_iter().for_each(|known| known.destroy(cu));
            }
            self.start_each(cu, stream)?;
            if self.current.len() >= FEWEST_NODES {
                self.keep_latest(cu, MOST_GRAPHS - 1);
                self.known.push(Sequence { calls: std::mem::take(&mut self.current), graph: None });
            }
        }
        self.abandon();
        Ok(())
    }

    pub fn has_held_launches(&self) -> bool {
        self.started < self.current.len()
    }

    pub fn abandon(&mut self) {
        self.current.clear();
        self.started = 0;
    }

    pub unsafe fn keep_latest(&mut self, cu: &Functions, count: usize) {
        let oldest = self.known.drain(..self.known.len().saturating_sub(count));
        // SAFETY: the driver lets a graph that is running finish.
        oldest.for_each(|known| unsafe { known.destroy(cu) });
    }

    unsafe fn start_each(&mut self, cu: &Functions, stream: Handle) -> Result<(), Status> {
        let first = std::mem::replace(&mut self.started, self.current.len());
        self.current[first..].iter().try_for_each(|call| {
            let (function, [x, y, z], [tx, ty, tz]) = (call.function, call.blocks, call.threads);
            // SAFETY: the caller's promise.
            call.pass(|given| unsafe {
                let arguments = given.arguments;
                (cu.cuLaunchKernel)(function, x, y, z, tx, ty, tz, 0, stream, arguments, null())
            })
        })
    }
}

impl Sequence {
    fn starts_with(&self, calls: &[Call]) -> bool {
        let is_same = |(a, b): (&Call, &Call)| a.function == b.function;
        calls.len() <= self.calls.len() && self.calls.iter().zip(calls).all(is_same)
    }

    /// The graph of these calls, which are of the same kernels, perhaps on other grids and arguments.
    unsafe fn prepare(&mut self, cu: &Functions, calls: &[Call]) -> Result<Handle, Status> {
        let Some(Graph { nodes, executable, .. }) = &self.graph else {
            self.calls = calls.to_vec();
            // SAFETY: the caller's promise.
            return Ok(self.graph.insert(unsafe { Graph::new(cu, calls) }?).executable);
        };
        for ((&node, old), new) in nodes.iter().zip(&mut self.calls).zip(calls) {
            if old != new {
                // SAFETY: likewise. An update affects only later launches of a graph.
                new.pass(|given| unsafe {
                    (cu.cuGraphExecKernelNodeSetParams)(*executable, node, given)
                })?;
                old.clone_from(new);
            }
        }
        Ok(*executable)
    }

    unsafe fn destroy(self, cu: &Functions) {
        let Some(Graph { definition, executable, .. }) = self.graph else { return };
        // SAFETY: this is the only owner.
        unsafe {
            (cu.cuGraphExecDestroy)(executable);
            (cu.cuGraphDestroy)(definition);
        }
    }
}

impl Graph {
    /// Each node follows the one before.
    unsafe fn new(cu: &Functions, calls: &[Call]) -> Result<Graph, Status> {
        let mut graph = Graph::default();
        // SAFETY: the caller's promise, and each call is given room for its answer.
        unsafe {
            succeeds((cu.cuGraphCreate)(&mut graph.definition, 0))?;
            let added = calls.iter().try_for_each(|call| {
                let (mut node, add) = (0, cu.cuGraphAddKernelNode);
                let (before, count) = graph.nodes.last().map_or((null(), 0), |last| (last, 1));
                call.pass(|given| add(&mut node, graph.definition, before, count, given))?;
                graph.nodes.push(node);
                Ok(())
            });
            let instantiate = cu.cuGraphInstantiateWithFlags;
            added
                .and_then(|()| succeeds(instantiate(&mut graph.executable, graph.definition, 0)))
                .inspect_err(|_| _ = (cu.cuGraphDestroy)(graph.definition))?;
        }
        Ok(graph)
    }
}

impl Call {
    fn pass(&self, to: impl FnOnce(&NodeParameters) -> Status) -> Result<(), Status> {
        let &Call { function, blocks, threads, .. } = self;
        let arguments: Vec<_> = self.arguments.iter().map(std::ptr::from_ref).collect();
        let (arguments, extra) = (arguments.as_ptr(), null());
        succeeds(to(&NodeParameters {
            function,
            blocks,
            threads,
            shared_bytes: 0,
            arguments,
            extra,
        }))
    }
}

fn succeeds(status: Status) -> Result<(), Status> {
    if status == 0 { Ok(()) } else { Err(status) }
}
