//! Binding, realizing and querying.

use crate::{BLUR, blur_input, compile, failure, sum};
use hlpipe::{Buffer, Error, Region, Result, Shape, View, ViewMut, args};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::thread;

#[test]
fn a_bound_call_sees_new_arguments_and_allocates_nothing() -> Result<()> {
    let (pair, other) = (compile("formats/extparams.v21"), View::new(&[60], &[1])?);
    let one = || Region::new(&[1]);
    let input = Buffer::<i32>::new(&[1])?;
    let mut call =
        pair.bind(args! { "input" => input, "k" => 1, "pair.0" => one(), "pair.1" => one() })?;
    // The first run may take scratch memory, which later ones reuse.
    call.run()?;
    let before = ALLOCATIONS.get();
    for k in 1..5 {
        call.set("k", k)?;
        call.buffer_mut("input")?.typed::<i32>()?[[0]] = 12 * k * k;
        call.run()?;
        assert_eq!(call.buffer("pair.0")?.typed::<i32>()?[[0]], 12 * k);
    }
    call.set("input", other)?;
    call.run()?;
    assert_eq!(ALLOCATIONS.get(), before);
    assert!(call.buffer_mut("input").is_err() && call.set("k", 1u8).is_err());
    assert_eq!(call.into_outputs()?.take::<i32>("pair.0")?.to_vec(), [15]);
    Ok(())
}

#[test]
fn scratch_memory_is_kept_between_runs() -> Result<()> {
    let (stencil, input) = (compile("cli/valid_sum"), Buffer::from_fn(&[300, 300], |_| 1u16)?);
    let region = Region::new(&[298, 299]).with_mins(&[1, 0]);
    let mut call = stencil.bind(args! { "input" => &input, "out" => region })?;
    call.run()?;
    let before = ALLOCATIONS.get();
    call.run()?;
    assert_eq!(ALLOCATIONS.get(), before);
    assert_eq!(call.into_outputs()?.single::<u16>()?.to_vec(), [4; 298 * 299]);
    Ok(())
}

#[test]
fn a_region_is_padded_for_the_schedule_but_a_buffer_is_refused() -> Result<()> {
    let ramp = compile("cli/rounded_up");
    for strides in [None, Some(vec![1, 3]), Some(vec![1, -20])] {
        let region = Region { extents: vec![3, 2], mins: Some(vec![-1, 4]), strides };
        let output = ramp.realize(args! { "out" => region }, &[])?.single::<i32>()?;
        assert_eq!(output.shape().to_string(), "[-1..2, 4..6]");
        assert_eq!(output.to_vec(), [399, 400, 401, 499, 500, 501]);
    }
    let (code, message) = failure(ramp.run(args! { "out" => &mut Buffer::<i32>::new(&[3, 2])? }));
    assert!(code == -4 && message.contains("out"), "{message}");
    Ok(())
}

#[test]
fn a_query_gives_the_input_needed_and_the_output_grown() -> Result<()> {
    let shapes = compile(BLUR).query(args! { "blur" => Region::new(&[5, 20]) })?;
    assert_eq!(shapes["blur"], Shape::dense(&[8, 20])?.with_mins(&[-3, 0])?);
    assert_eq!(shapes["input"], Shape::dense(&[10, 22])?.with_mins(&[-3, 0])?);
    Ok(())
}

#[test]
fn only_the_output_is_written() -> Result<()> {
    let mut memory = [9u8; 15 * 7];
    let output = ViewMut::new(&mut memory, &[15, 7])?.with_mins(&[-2, -1])?;
    let output = output.crop_to(&Shape::dense(&[11, 5])?)?;
    compile(BLUR).run(args! { "input" => &blur_input(), "blur" => output })?;
    assert_eq!(memory.map(u32::from).iter().sum::<u32>(), 7333 + 9 * (15 * 7 - 11 * 5));
    Ok(())
}

#[test]
fn an_empty_buffer_is_not_a_query() -> Result<()> {
    let (empty, start) = (View::<i32>::new(&[], &[0])?, View::new(&[5], &[])?);
    let total = compile("cli/total").realize(args! { "input" => empty, "start" => start }, &[])?;
    assert_eq!(total.single::<i32>()?[[]], 5);
    Ok(())
}

#[test]
fn many_threads_run_one_pipeline() {
    let (blur, input) = (compile(BLUR), blur_input());
    let run = || blur.realize(args! { "input" => &input }, &[11, 5])?.single::<u8>();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..50).for_each(|_| assert_eq!(sum(&run().unwrap()), 7333)));
        }
    });
}

#[test]
fn a_cancelled_call_can_be_run_again() -> Result<()> {
    let (blur, input) = (compile(BLUR), blur_input());
    let mut call = blur.bind(args! { "input" => &input, "blur" => Region::new(&[11, 5]) })?;
    assert!(matches!(call.run_until(&AtomicBool::new(true)), Err(Error::Cancelled)));
    call.run()?;
    assert_eq!(sum(&call.into_outputs()?.single()?), 7333);
    Ok(())
}

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

#[global_allocator]
static COUNTING: Counting = Counting;

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}
