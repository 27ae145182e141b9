//! How long each pass of the compiler takes.

use crate::runtime::lock;
use indexmap::IndexMap;
use std::cell::RefCell;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// The time that each pass of the compiler has taken. A clone shares the same record.
///
/// ```
/// let timings = hlpipe::Timings::new();
/// timings.record(|| hlpipe::Pipeline::load("examples/blur.hlpipe"))?;
/// assert_eq!(timings.passes()[0].0, "frontend: read");
/// # Ok::<(), hlpipe::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Timings(Arc<Mutex<IndexMap<&'static str, Duration>>>);

thread_local! {
    static RECORDING: RefCell<Option<Timings>> = const { RefCell::new(None) };
}

impl Timings {
    pub fn new() -> Timings {
        Timings::default()
    }

    /// Adds the passes that `work` runs, on this thread and on those that the compiler starts.
    pub fn record<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Timings>);
        impl Drop for Restore {
            fn drop(&mut self) {
                RECORDING.set(self.0.take());
            }
        }
        let _outer = Restore(RECORDING.replace(Some(self.clone())));
        work()
    }

    /// Each pass in the order of first use, with its time summed over its uses and its threads.
    pub fn passes(&self) -> Vec<(&'static str, Duration)> {
        lock(&self.0).iter().map(|(&pass, &time)| (pass, time)).collect()
    }
}

/// Runs a pass, which holds no other.
pub(crate) fn timed<T>(pass: &'static str, work: impl FnOnce() -> T) -> T {
    let Some(timings) = RECORDING.with_borrow(Clone::clone) else { return work() };
    let start = Instant::now();
    let result = work();
    let time = start.elapsed();
    *lock(&timings.0).entry(pass).or_default() += time;
    result
}

/// Makes work for another thread record where this one does.
#[cfg(feature = "llvm")]
pub(crate) fn inherited<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let recording = RECORDING.with_borrow(Clone::clone);
    move || match recording {
        Some(timings) => timings.record(work),
        None => work(),
    }
}
