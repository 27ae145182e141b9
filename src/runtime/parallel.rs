//! Shares the iterations of a loop among threads.
//!
//! Each thread starts on a segment of its own, so that its claims are uncontended and successive
//! loops find their data in its cache. A claim takes half of what is left there: few claims cover
//! many tiny iterations, and the last are single ones, which keeps the threads level. A thread
//! whose segment is finished moves on to the others.

use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

/// A source of threads, such as a host's own pool.
///
/// Results do not depend on what it does with the work: the caller does whatever is left undone.
pub trait Executor: Send + Sync {
    /// How many threads can work at once, the caller's included.
    fn threads(&self) -> usize;

    /// Calls `work` on as many threads as are free, with a different number on each, and returns when
    /// those calls have. Numbers are best kept small, and the same for the same thread. More than
    /// `wanted` calls are of no use. `work` may itself call `run`, and needs a few megabytes of stack.
    fn run(&self, wanted: usize, work: &(dyn Fn(usize) + Sync));
}

/// Beyond this many threads, several start on each segment.
const MOST_SEGMENTS: usize = 32;

/// Gives `work` on each thread the parts of `0..count` that it wins. Unless a call of `work` stops
/// early, each iteration has been given out exactly once when this returns.
pub fn share(executor: &dyn Executor, count: i64, work: &(dyn Fn(Claims) + Sync)) {
    let threads = executor.threads().min(usize::try_from(count).unwrap_or(0));
    if threads <= 1 {
        let segments = &[Segment { next: AtomicI64::new(0), end: count }];
        return work(Claims { segments, first: 0, finished: 0, divisor: 1 });
    }
    // Most machines need far less than the largest array, which takes time to fill.
    match threads {
        ..=4 => share_among::<4>(executor, threads, count, work),
        _ => share_among::<MOST_SEGMENTS>(executor, threads, count, work),
    }
}

fn share_among<const N: usize>(
    executor: &dyn Executor,
    threads: usize,
    count: i64,
    work: &(dyn Fn(Claims) + Sync),
) {
    let used = threads.min(N);
    let (length, longer) = (count / used as i64, count % used as i64);
    let start = |index: usize| {
        let index = index.min(used) as i64;
        index * length + index.min(longer)
    };
    let segments: [Segment; N] =
        std::array::from_fn(|i| Segment { next: AtomicI64::new(start(i)), end: start(i + 1) });
    let segments = &segments[..used];
    let divisor = 2 * threads.div_ceil(used) as i64;
    let join = move |thread| work(Claims { segments, first: thread % used, finished: 0, divisor });
    executor.run(threads, &join);
    if segments.iter().any(|segment| segment.next.load(Relaxed) < segment.end) {
        join(0);
    }
}

/// The non-empty parts of a loop that one thread wins.
pub struct Claims<'a> {
    segments: &'a [Segment],
    first: usize,
    finished: usize,
    divisor: i64,
}

/// The iterations `next..end`, on a cache line of their own.
#[repr(align(64))]
struct Segment {
    next: AtomicI64,
    end: i64,
}

impl Iterator for Claims<'_> {
    type Item = Range<i64>;

    fn next(&mut self) -> Option<Range<i64>> {
        while self.finished < self.segments.len() {
            let Segment { next, end } =
                &self.segments[(self.first + self.finished) % self.segments.len()];
            let stop = |start: i64| start + ((end - start) / self.divisor).max(1);
            // The executor's fork and join order the data; a claim only has to be unique.
            match next.fetch_update(Relaxed, Relaxed, |start| (start < *end).then(|| stop(start))) {
                Ok(start) => return Some(start..stop(start)),
                Err(_) => self.finished += 1,
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Mutex;

    /// Claims to have some threads, and makes a fixed list of calls.
    struct Scripted(usize, &'static [usize]);

    impl Executor for Scripted {
        fn threads(&self) -> usize {
            self.0
        }

        fn run(&self, _: usize, work: &(dyn Fn(usize) + Sync)) {
            self.1.iter().for_each(|&thread| work(thread));
        }
    }

    fn parts(executor: Scripted, count: i64) -> Vec<Range<i64>> {
        let parts = Mutex::new(Vec::new());
        share(&executor, count, &|claims| parts.lock().unwrap().extend(claims));
        let mut parts = parts.into_inner().unwrap();
        parts.sort_by_key(|part| part.start);
        parts
    }

    #[test]
    fn any_executor_covers_each_iteration_once() {
        for threads in [0, 1, 2, 5, 100, usize::MAX] {
            for calls in [&[][..], &[0], &[3, 3, usize::MAX]] {
                for count in [1, 2, 7, 1000] {
                    let parts = parts(Scripted(threads, calls), count);
                    assert!(parts.iter().all(|part| !part.is_empty()));
                    assert!(parts.into_iter().flatten().eq(0..count));
                }
            }
        }
    }

    #[test]
    fn few_iterations_go_singly_and_many_in_bulk() {
        assert_eq!(parts(Scripted(4, &[0]), 12).len(), 12);
        assert_eq!(parts(Scripted(2, &[0]), i64::MAX).last().unwrap().end, i64::MAX);
        assert!(parts(Scripted(4, &[0]), 1_000_000).len() < 100);
    }
}
