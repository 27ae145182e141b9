//! The built-in threads.
//!
//! A caller posts its work in a free slot, does the work itself, and then waits for whoever joined
//! it. Idle workers watch the slots for a short while, and then sleep. So a fork and join between
//! busy threads moves a few cache lines, and takes no lock and no system call.

use super::{Executor, lock};
use std::any::Any;
use std::cell::{Cell, UnsafeCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Condvar, LazyLock, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const MOST_THREADS: usize = 256;
const STACK_BYTES: usize = 8 << 20;
/// How long a thread with nothing to do keeps its core, and then how long it stays awake.
const SPIN: Duration = Duration::from_micros(20);
const STAY_AWAKE: Duration = Duration::from_micros(250);

/// Threads that start when they are first needed, and end when the pool is dropped.
pub struct ThreadPool {
    threads: usize,
    board: Arc<Board>,
    workers: OnceLock<Vec<JoinHandle<()>>>,
}

/// Where work is posted.
struct Board {
    slots: Box<[Slot]>,
    /// No later slot has ever been used.
    used_slots: AtomicUsize,
    closing: AtomicBool,
    idle_workers: Sleepers,
    waiting_callers: Sleepers,
}

type Work<'a> = dyn Fn(usize) + Sync + 'a;

#[repr(align(64))]
#[derive(Default)]
struct Slot {
    /// Zero if free. Otherwise `TAKEN`, perhaps `OPEN`, a count of helpers, and a [`Nesting`] above.
    state: AtomicU64,
    work: UnsafeCell<Option<&'static Work<'static>>>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

const HELPERS: u64 = 0xffff;
const TAKEN: u64 = 1 << 16;
/// Helpers may still join.
const OPEN: u64 = 1 << 17;

// SAFETY: `work` is written only by the slot's owner before it opens, and read only by its helpers.
unsafe impl Sync for Slot {}

/// Where some work lies in a nest of parallel loops.
#[derive(Clone, Copy, Default)]
struct Nesting {
    /// The slot of the outermost loop.
    root: u16,
    depth: u16,
}

thread_local! {
    /// That of the work that this thread is doing.
    static NESTING: Cell<Nesting> = const { Cell::new(Nesting { root: 0, depth: 0 }) };
    /// Zero, unless this is a worker.
    static NUMBER: Cell<usize> = const { Cell::new(0) };
}

impl ThreadPool {
    /// A pool in which this many threads work at once, a caller's included: from 1 to 256.
    pub fn new(threads: usize) -> ThreadPool {
        let threads = threads.clamp(1, MOST_THREADS);
        let board = Board {
            slots: (0..16 + 4 * threads).map(|_| Slot::default()).collect(),
            used_slots: AtomicUsize::new(0),
            closing: AtomicBool::new(false),
            idle_workers: Sleepers::default(),
            waiting_callers: Sleepers::default(),
        };
        ThreadPool { threads, board: Arc::new(board), workers: OnceLock::new() }
    }

    /// The pool of the whole process. It has `HL_NUM_THREADS` threads, or else one for each core.
    pub fn shared() -> Arc<ThreadPool> {
        static SHARED: LazyLock<Arc<ThreadPool>> = LazyLock::new(|| {
            let asked = std::env::var("HL_NUM_THREADS").ok().and_then(|text| text.parse().ok());
            let threads = asked.or_else(|| thread::available_parallelism().ok());
            Arc::new(ThreadPool::new(threads.map_or(1, usize::from)))
        });
        SHARED.clone()
    }

    /// If the system refuses a thread, the others do its share.
    fn start_workers(&self) -> Vec<JoinHandle<()>> {
        let start = |number| {
            let board = self.board.clone();
            let thread = thread::Builder::new().name("hlpipe".into()).stack_size(STACK_BYTES);
            thread.spawn(move || board.serve(number)).ok()
        };
        (1..self.threads).map_while(start).collect()
    }
}

impl Executor for ThreadPool {
    fn threads(&self) -> usize {
        self.threads
    }

    fn run(&self, _wanted: usize, work: &Work) {
        self.workers.get_or_init(|| self.start_workers());
        self.board.run(work);
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.board.closing.store(true, SeqCst);
        self.board.idle_workers.wake();
        for worker in self.workers.take().into_iter().flatten() {
            worker.join().expect("workers catch their panics");
        }
    }
}

impl Board {
    fn run(&self, work: &Work) {
        let take = |slot: &Slot| {
            slot.state.load(Relaxed) == 0
                && slot.state.compare_exchange(0, TAKEN, Acquire, Relaxed).is_ok()
        };
        let Some(index) = self.slots.iter().position(take) else {
            // So much is already posted that no thread would come.
            return work(NUMBER.get());
        };
        let (slot, nesting) = (&self.slots[index], NESTING.get().inside(index));
        if self.used_slots.load(SeqCst) <= index {
            self.used_slots.fetch_max(index + 1, SeqCst);
        }
        // SAFETY: the slot is ours and not yet open. The reference is used only by helpers, and
        // nothing below can unwind or return before the last of them has left.
        unsafe { *slot.work.get() = Some(std::mem::transmute::<&Work, &'static Work>(work)) };
        slot.state.store(TAKEN | OPEN | nesting.to_state(), SeqCst);
        self.idle_workers.wake();
        if nesting.depth > 1 {
            self.waiting_callers.wake();
        }

        slot.perform(work, nesting);
        slot.state.fetch_and(!OPEN, SeqCst);
        // Only deeper loops of the same nest are worth helping meanwhile: they are what we wait
        // for, and they bound the stack.
        let deeper = |other: Nesting| other.root == nesting.root && other.depth > nesting.depth;
        self.help_until(&self.waiting_callers, deeper, || slot.state.load(SeqCst) & HELPERS == 0);

        let panic = lock(&slot.panic).take();
        slot.state.store(0, Release);
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }

    fn serve(&self, number: usize) {
        NUMBER.set(number);
        self.help_until(&self.idle_workers, |_| true, || self.closing.load(SeqCst));
    }

    fn help_until(
        &self,
        sleepers: &Sleepers,
        suits: impl Fn(Nesting) -> bool,
        done: impl Fn() -> bool,
    ) {
        let admits = |state: u64| state & OPEN != 0 && suits(Nesting::from_state(state));
        let find = || {
            let used = &self.slots[..self.used_slots.load(SeqCst)];
            used.iter().find(|slot| admits(slot.state.load(SeqCst)))
        };
        while !done() {
            let Some(slot) = find() else {
                sleepers.wait(|| done() || find().is_some());
                continue;
            };
            let enter = |state| admits(state).then_some(state + 1);
            let Ok(state) = slot.state.fetch_update(Acquire, Relaxed, enter) else { continue };
            // SAFETY: the owner wrote this before it opened the slot, and waits for us to leave.
            if let Some(work) = unsafe { *slot.work.get() } {
                slot.perform(work, Nesting::from_state(state));
            }
            // Work returns when there is none left, so nobody else need join.
            let leave = |state| Some((state - 1) & !OPEN);
            if slot.state.fetch_update(SeqCst, Relaxed, leave).is_ok_and(|s| s & HELPERS == 1) {
                self.waiting_callers.wake();
            }
        }
    }
}

impl Slot {
    /// Never unwinds: the first panic is kept for the slot's owner.
    fn perform(&self, work: &Work, nesting: Nesting) {
        let outer = NESTING.replace(nesting);
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| work(NUMBER.get()))) {
            match &mut *lock(&self.panic) {
                first @ None => *first = Some(panic),
                // Dropping a payload could panic again.
                Some(_) => std::mem::forget(panic),
            }
        }
        NESTING.set(outer);
    }
}

impl Nesting {
    fn inside(self, slot: usize) -> Nesting {
        let root = if self.depth == 0 { slot as u16 } else { self.root };
        Nesting { root, depth: self.depth.saturating_add(1) }
    }

    fn to_state(self) -> u64 {
        u64::from(self.root) << 48 | u64::from(self.depth) << 32
    }

    fn from_state(state: u64) -> Nesting {
        Nesting { root: (state >> 48) as u16, depth: (state >> 32) as u16 }
    }
}

/// Threads that wait for a condition, which must be set and tested with sequential consistency.
#[repr(align(64))]
#[derive(Default)]
struct Sleepers {
    any: AtomicBool,
    mutex: Mutex<()>,
    alarm: Condvar,
}

impl Sleepers {
    /// Returns when `ready` holds, or on being woken.
    fn wait(&self, ready: impl Fn() -> bool) {
        let mut since = None;
        loop {
            for _ in 0..64 {
                if ready() {
                    return;
                }
                std::hint::spin_loop();
            }
            match since.get_or_insert_with(Instant::now).elapsed() {
                waited if waited > STAY_AWAKE => break,
                waited if waited > SPIN => thread::yield_now(),
                _ => {}
            }
        }
        let guard = lock(&self.mutex);
        self.any.store(true, SeqCst);
        if !ready() {
            drop(self.alarm.wait(guard));
        }
    }

    fn wake(&self) {
        if self.any.load(SeqCst) {
            let guard = lock(&self.mutex);
            self.any.store(false, SeqCst);
            drop(guard);
            self.alarm.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::parallel::share;
    use super::*;
    use std::sync::Barrier;

    /// Counts the leaves of a tree of nested loops.
    fn leaves(pool: &ThreadPool, width: i64, depth: u32, count: &AtomicUsize) {
        share(pool, width, &|claims| {
            for _ in claims.flatten() {
                match depth {
                    1 => _ = count.fetch_add(1, Relaxed),
                    _ => leaves(pool, width, depth - 1, count),
                }
            }
        });
    }

    #[test]
    fn many_callers_nest_loops_at_once() {
        let (pool, count) = (ThreadPool::new(3), AtomicUsize::new(0));
        thread::scope(|scope| {
            // Together they want more slots than there are.
            for _ in 0..8 {
                scope.spawn(|| leaves(&pool, 3, 8, &count));
            }
        });
        assert_eq!(count.into_inner(), 8 * 3usize.pow(8));
    }

    #[test]
    fn idle_workers_sleep_and_wake_for_new_work() {
        let (pool, everyone) = (ThreadPool::new(3), Barrier::new(3));
        for _ in 0..3 {
            let numbers = AtomicUsize::new(0);
            pool.run(3, &|number| {
                everyone.wait();
                numbers.fetch_or(1 << number, Relaxed);
            });
            assert_eq!(numbers.into_inner(), 0b111);
            while !pool.board.idle_workers.any.load(SeqCst) {
                thread::yield_now();
            }
        }
    }

    #[test]
    fn a_waiting_caller_helps_a_nested_loop() {
        let (pool, both, joined) = (ThreadPool::new(2), Barrier::new(2), AtomicUsize::new(0));
        pool.run(2, &|number| {
            both.wait();
            if number == 1 {
                pool.run(2, &|_| {
                    both.wait();
                    joined.fetch_add(1, Relaxed);
                });
            }
        });
        assert_eq!(joined.into_inner(), 2);
    }

    #[test]
    fn a_panic_on_a_worker_reaches_the_caller_and_spares_the_pool() {
        let (pool, both) = (ThreadPool::new(2), Barrier::new(2));
        let run = |culprit: usize| {
            let work = |number| {
                both.wait();
                assert_ne!(number, culprit);
            };
            catch_unwind(AssertUnwindSafe(|| pool.run(2, &work))).is_ok()
        };
        assert_eq!([run(1), run(0), run(2)], [false, false, true]);
    }
}
