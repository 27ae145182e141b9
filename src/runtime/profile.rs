//! Measures where runs spend their time and memory.
//!
//! Code that is compiled for profiling stores the number of the Func that it is computing in its
//! context's [`activity`](super::abi::Context::activity). A thread looks at all of those now and then.

use super::abi::NO_FUNC;
use super::lock;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

const SAMPLING_INTERVAL: Duration = Duration::from_micros(400);

/// The measurements of one pipeline's runs.
pub struct Profiler {
    state: Mutex<State>,
    /// For each Func.
    pub heaps: Vec<Heap>,
    pub whole_heap: Heap,
}

struct State {
    activities: Vec<Arc<AtomicU32>>,
    running: usize,
    times: Times,
}

#[derive(Clone, Default)]
pub struct Times {
    pub runs: u64,
    pub total: Duration,
    /// How many samples fell during a run.
    pub samples: u64,
    /// For each Func.
    pub funcs: Vec<Samples>,
}

#[derive(Clone, Copy, Default)]
pub struct Samples {
    /// How many times a thread was seen in the Func.
    pub threads: u64,
    /// Its part of the samples, each of which is divided among the threads that were at work.
    pub share: f64,
}

/// Counts scratch memory.
#[derive(Default)]
pub struct Heap {
    pub allocations: AtomicUsize,
    pub peak_bytes: AtomicUsize,
    bytes: AtomicUsize,
}

/// One context's part in a profile.
pub struct Worker<'a> {
    profiler: &'a Profiler,
    pub activity: Arc<AtomicU32>,
    /// The address, the size and the Func of each block that it holds.
    blocks: Vec<(*mut u8, usize, usize)>,
}

impl Profiler {
    /// Starts a thread, which ends once the profiler is dropped.
    pub fn start(funcs: usize) -> io::Result<Arc<Profiler>> {
        let profiler = Arc::new(Profiler::new(funcs));
        let weak = Arc::downgrade(&profiler);
        thread::Builder::new().name("hlpipe-profiler".into()).spawn(move || {
            while weak.upgrade().map(|profiler| profiler.sample()).is_some() {
                thread::sleep(SAMPLING_INTERVAL);
            }
        })?;
        Ok(profiler)
    }

    fn new(funcs: usize) -> Profiler {
        let times = Times { funcs: vec![Samples::default(); funcs], ..Times::default() };
        Profiler {
            state: Mutex::new(State { activities: Vec::new(), running: 0, times }),
            heaps: (0..funcs).map(|_| Heap::default()).collect(),
            whole_heap: Heap::default(),
        }
    }

    /// Times one run.
    pub fn measure<T>(&self, run: impl FnOnce() -> T) -> T {
        lock(&self.state).running += 1;
        let start = Instant::now();
        let outcome = run();
        let time = start.elapsed();
        let mut state = lock(&self.state);
        state.running -= 1;
        state.times.runs += 1;
        state.times.total += time;
        outcome
    }

    pub fn times(&self) -> Times {
        lock(&self.state).times.clone()
    }

    #[cold]
    pub fn join(&self) -> Worker<'_> {
        let activity = Arc::new(AtomicU32::new(NO_FUNC));
        lock(&self.state).activities.push(activity.clone());
        Worker { profiler: self, activity, blocks: Vec::new() }
    }

    fn sample(&self) {
        let State { activities, running: 1.., times } = &mut *lock(&self.state) else { return };
        let seen = activities.iter().map(|activity| activity.load(Relaxed) as usize);
        let at_work: Vec<usize> = seen.filter(|&func| func < times.funcs.len()).collect();
        times.samples += 1;
        for &func in &at_work {
            times.funcs[func].threads += 1;
            times.funcs[func].share += 1.0 / at_work.len() as f64;
        }
    }

    fn heaps_of(&self, func: usize) -> impl Iterator<Item = &Heap> {
        self.heaps.get(func).into_iter().chain([&self.whole_heap])
    }
}

impl Worker<'_> {
    /// Charges a block to the current Func.
    pub fn allocated(&mut self, block: *mut u8, bytes: usize) {
        let func = self.activity.load(Relaxed) as usize;
        self.blocks.push((block, bytes, func));
        for heap in self.profiler.heaps_of(func) {
            heap.allocations.fetch_add(1, Relaxed);
            heap.peak_bytes.fetch_max(heap.bytes.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        }
    }

    pub fn freed(&mut self, block: *mut u8) {
        if let Some(position) = self.blocks.iter().rposition(|held| held.0 == block) {
            let (_, bytes, func) = self.blocks.swap_remove(position);
            self.profiler.heaps_of(func).for_each(|heap| _ = heap.bytes.fetch_sub(bytes, Relaxed));
        }
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        while let Some(&(block, ..)) = self.blocks.last() {
            self.freed(block);
        }
        lock(&self.profiler.state).activities.retain(|other| !Arc::ptr_eq(other, &self.activity));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::ptr::without_provenance_mut as address;

    #[test]
    fn a_sample_is_divided_among_the_threads_at_work() {
        let profiler = Profiler::new(2);
        let workers = [0, 0, 0, 1, NO_FUNC].map(|func| {
            let worker = profiler.join();
            worker.activity.store(func, Relaxed);
            worker
        });
        profiler.sample();
        profiler.measure(|| {
            profiler.sample();
            drop(workers);
            profiler.sample();
        });
        let Times { runs, samples, funcs, .. } = profiler.times();
        assert_eq!((runs, samples), (1, 2));
        assert_eq!(
            Vec::from_iter(funcs.iter().map(|f| (f.threads, f.share))),
            [(3, 0.75), (1, 0.25)]
        );
    }

    #[test]
    fn a_peak_counts_what_is_held_at_once() {
        let profiler = Profiler::new(2);
        for _ in 0..2 {
            let mut worker = profiler.join();
            worker.activity.store(0, Relaxed);
            worker.allocated(address(64), 10);
            worker.allocated(address(128), 20);
            worker.activity.store(1, Relaxed);
            worker.freed(address(64));
            worker.allocated(address(64), 50);
        }
        let counts = |heap: &Heap| (heap.allocations.load(Relaxed), heap.peak_bytes.load(Relaxed));
        assert_eq!(Vec::from_iter(profiler.heaps.iter().map(counts)), [(4, 30), (2, 50)]);
        assert_eq!(counts(&profiler.whole_heap), (6, 70));
    }
}
