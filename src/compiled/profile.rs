//! What profiling has found.

use crate::ir::{Func, Level};
use crate::runtime::profile::{Heap, Profiler, Samples};
use crate::{Error, Options, Pipeline, Result};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Where a pipeline's runs have spent their time and memory: see [`Options::profile`].
///
/// Time is sampled about every half millisecond, so a short run needs repeating. Memory is counted
/// exactly, but leaves out the arrays of a few kilobytes that live on the stack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub runs: u64,
    pub samples: u64,
    /// The mean wall time of a run. What the Funcs leave over went on checks and on waiting for threads.
    pub seconds: f64,
    /// The most scratch memory in use at once.
    pub peak_bytes: usize,
    /// Those that are not inlined, producers first.
    pub funcs: Vec<FuncProfile>,
}

/// One Func's part in a [`Profile`]. Funcs that are computed with each other are timed as one of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FuncProfile {
    pub name: String,
    /// Its share of a run's wall time: with the Funcs inlined into it, and without its other producers.
    pub seconds: f64,
    /// How many threads were at work during that time, on average.
    pub threads: f64,
    pub peak_bytes: usize,
    /// In a run.
    pub allocations: f64,
}

/// A profile that is being taken.
pub struct Profiling {
    pub profiler: Arc<Profiler>,
    /// The number and the name of each Func that is listed.
    listed: Vec<(usize, String)>,
}

impl Profiling {
    pub fn start(pipeline: &Pipeline, options: &Options) -> Result<Profiling> {
        if options.target.gpu.is_some() {
            return Err(Error::Unsupported("profiling on a GPU".into()));
        }
        let profiler = Profiler::start(pipeline.funcs.len())
            .map_err(|error| Error::Limit(format!("no thread for the profiler: {error}")))?;
        let has_loops = |(_, func): &(usize, &Func)| {
            func.is_output()
                || func.stages.len() > 1
                || func.external.is_some()
                || func.schedule.compute != Level::Inline
        };
        let listed = pipeline.funcs.iter().enumerate().filter(has_loops);
        Ok(Profiling { profiler, listed: listed.map(|(n, func)| (n, func.name.clone())).collect() })
    }

    pub fn report(&self) -> Profile {
        let times = self.profiler.times();
        let runs = times.runs.max(1) as f64;
        let seconds = times.total.as_secs_f64() / runs;
        let func = |&(number, ref name): &(usize, String)| {
            let Samples { threads, share } = times.funcs[number];
            let Heap { allocations, peak_bytes, .. } = &self.profiler.heaps[number];
            FuncProfile {
                name: name.clone(),
                seconds: seconds * share / times.samples.max(1) as f64,
                threads: if threads == 0 { 0.0 } else { threads as f64 / share },
                peak_bytes: peak_bytes.load(Relaxed),
                allocations: allocations.load(Relaxed) as f64 / runs,
            }
        };
        Profile {
            runs: times.runs,
            samples: times.samples,
            seconds,
            peak_bytes: self.profiler.whole_heap.peak_bytes.load(Relaxed),
            funcs: self.listed.iter().map(func).collect(),
        }
    }
}
