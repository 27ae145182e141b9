//! Parallel loops through `halide_do_par_for`.

use crate::hook::{Handler, USER_CONTEXT, UserContext, in_context};
use crate::runtime::{Executor, ThreadPool, lock, share};
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};

type Task = unsafe extern "C" fn(UserContext, index: c_int, closure: *mut u8) -> c_int;
type DoTask = unsafe extern "C" fn(UserContext, Task, index: c_int, closure: *mut u8) -> c_int;
type ParFor =
    unsafe extern "C" fn(UserContext, Task, min: c_int, size: c_int, closure: *mut u8) -> c_int;
type Work<'a> = &'a (dyn Fn(usize) + Sync);

static PAR_FOR: Handler<ParFor> = Handler::new(halide_default_do_par_for);
static DO_TASK: Handler<DoTask> = Handler::new(halide_default_do_task);
static POOL: LazyLock<Mutex<Arc<ThreadPool>>> = LazyLock::new(|| Mutex::new(new_pool(0)));

/// Gives `halide_do_par_for` one task for each thread. The tasks share out the iterations.
pub struct Hooked;

impl Executor for Hooked {
    fn threads(&self) -> usize {
        // SAFETY: it takes nothing.
        usize::try_from(unsafe { halide_get_num_threads() }).unwrap_or(1)
    }

    fn run(&self, wanted: usize, work: Work) {
        unsafe extern "C" fn task(context: UserContext, index: c_int, closure: *mut u8) -> c_int {
            // SAFETY: the closure is the work below, which outlives its tasks.
            let work = unsafe { *closure.cast::<Work>() };
            in_context(context, || work(index as usize));
            0
        }
        if !is_hooked() {
            // Sharing out the tasks, as well as the iterations, would cost most of a microsecond.
            let (pool, context) = (lock(&POOL).clone(), USER_CONTEXT.get().expose_provenance());
            let context = move || ptr::with_exposed_provenance_mut(context);
            return pool.run(wanted, &move |thread| in_context(context(), || work(thread)));
        }
        let closure = ptr::from_ref(&work).cast_mut().cast();
        // SAFETY: the task suits the closure. The caller does whatever a failure leaves undone.
        unsafe { halide_do_par_for(USER_CONTEXT.get(), task, 0, wanted as c_int, closure) };
    }
}

/// Whether the program has a part in parallel loops.
fn is_hooked() -> bool {
    !(is_ours!(halide_do_par_for) && is_ours!(halide_do_task))
        || PAR_FOR.get() as *const () != halide_default_do_par_for::ours as _
        || DO_TASK.get() as *const () != halide_default_do_task::ours as _
}

/// Zero threads means the default. None starts before it is needed.
fn new_pool(threads: usize) -> Arc<ThreadPool> {
    Arc::new(ThreadPool::new(if threads == 0 { ThreadPool::shared().threads() } else { threads }))
}

/// Gives the size of the old pool, whose threads end when their loops have.
fn replace_pool(threads: usize) -> c_int {
    let old = std::mem::replace(&mut *lock(&POOL), new_pool(threads));
    old.threads() as c_int
}

weak! {
    fn halide_do_par_for(
        context: UserContext, task: Task, min: c_int, size: c_int, closure: *mut u8,
    ) -> c_int {
        // SAFETY: the handler takes what this function does.
        unsafe { PAR_FOR.get()(context, task, min, size, closure) }
    }

    fn halide_do_task(context: UserContext, task: Task, index: c_int, closure: *mut u8) -> c_int {
        // SAFETY: the handler takes what this function does.
        unsafe { DO_TASK.get()(context, task, index, closure) }
    }

    fn halide_set_custom_do_par_for(par_for: Option<ParFor>) -> ParFor {
        PAR_FOR.set(par_for)
    }

    fn halide_set_custom_do_task(do_task: Option<DoTask>) -> DoTask {
        DO_TASK.set(do_task)
    }

    fn halide_default_do_par_for(
        context: UserContext, task: Task, min: c_int, size: c_int, closure: *mut u8,
    ) -> c_int {
        let (pool, failure) = (lock(&POOL).clone(), AtomicI32::new(0));
        let addresses = (context.expose_provenance(), closure.expose_provenance());
        share(&*pool, size.into(), &|claims| {
            let context = ptr::with_exposed_provenance_mut(addresses.0);
            let closure = ptr::with_exposed_provenance_mut(addresses.1);
            for index in claims.flatten().take_while(|_| failure.load(Relaxed) == 0) {
                // SAFETY: the caller lets each index run once, on any thread.
                match unsafe { halide_do_task(context, task, min + index as c_int, closure) } {
                    0 => {}
                    code => _ = failure.compare_exchange(0, code, Relaxed, Relaxed),
                }
            }
        });
        failure.into_inner()
    }

    fn halide_default_do_task(
        context: UserContext, task: Task, index: c_int, closure: *mut u8,
    ) -> c_int {
        // SAFETY: the caller passes a task and its closure.
        unsafe { task(context, index, closure) }
    }

    fn halide_get_num_threads() -> c_int {
        lock(&POOL).threads() as c_int
    }

    fn halide_set_num_threads(threads: c_int) -> c_int {
        usize::try_from(threads).map(replace_pool).unwrap_or_else(|_| {
            crate::messages::error("the number of threads must not be negative");
            lock(&POOL).threads() as c_int
        })
    }

    fn halide_shutdown_thread_pool() {
        let threads = lock(&POOL).threads();
        replace_pool(threads);
    }
}
