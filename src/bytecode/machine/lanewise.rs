//! Makes a kernel of a closure on one lane.
//!
//! A kernel works on strips of a fixed number of lanes, which become a few SIMD instructions. The last
//! strip may run into the slot's padding, which is harmless because no operation traps.

use super::step::{Frame, Isa, Kernel, LINE, Step, Vectorized, next};
use super::thread::Thread;
use bytemuck::Pod;
use std::marker::PhantomData;

/// How many lanes a slot has room for. All kernels use the same strips where they can, since a CPU
/// is slow to load at once what it has just stored in pieces.
pub fn padded(lanes: usize) -> usize {
    lanes.next_multiple_of(widest_strip(lanes))
}

fn widest_strip(lanes: usize) -> usize {
    if lanes == 1 { 1 } else { lanes.next_power_of_two().clamp(8, LINE) }
}

/// Makes kernels for slots of this many lanes. Each comes with its count of strips.
#[derive(Clone, Copy)]
pub struct Lanes {
    pub isa: Isa,
    pub lanes: usize,
}

/// A closure that captures nothing, from three inputs and the immediate to a result. An input that is
/// not there is `()`.
pub trait Lane<A, B, C, R>: Fn(A, B, C, u32) -> R + Copy {}

impl<A, B, C, R, F: Fn(A, B, C, u32) -> R + Copy> Lane<A, B, C, R> for F {}

impl Lanes {
    pub fn unary<A: Pod, R: Pod>(self, lane: impl Fn(A) -> R + Copy) -> (Kernel, usize) {
        self.any(move |a, (), (), _| lane(a))
    }

    pub fn binary<A: Pod, R: Pod>(self, lane: impl Fn(A, A) -> R + Copy) -> (Kernel, usize) {
        self.any(move |a, b, (), _| lane(a, b))
    }

    pub fn any<A: Pod, B: Pod, C: Pod, R: Pod, F: Lane<A, B, C, R>>(self, _: F) -> (Kernel, usize) {
        // A strip that fills a line with the narrowest of its types is wide enough.
        match widest_strip(self.lanes) {
            1 => (Strips::<A, B, C, R, F, 1>::run, 1),
            64 if const { size_of::<A>() == 1 || size_of::<R>() == 1 } => {
                self.strips::<A, B, C, R, F, 64>()
            }
            32.. if const { size_of::<A>() <= 2 || size_of::<R>() <= 2 } => {
                self.strips::<A, B, C, R, F, 32>()
            }
            16.. if const { size_of::<A>() <= 4 || size_of::<R>() <= 4 } => {
                self.strips::<A, B, C, R, F, 16>()
            }
            _ => self.strips::<A, B, C, R, F, 8>(),
        }
    }

    /// For what is too rare, or too slow anyway, to be worth a kernel for each width and CPU.
    pub fn plain<A: Pod, B: Pod, C: Pod, R: Pod, F: Lane<A, B, C, R>>(
        self,
        _: F,
    ) -> (Kernel, usize) {
        (each_lane::<A, B, C, R, F>, self.lanes)
    }

    fn strips<A: Pod, B: Pod, C: Pod, R: Pod, F: Lane<A, B, C, R>, const N: usize>(
        self,
    ) -> (Kernel, usize) {
        (self.isa.kernel::<Strips<A, B, C, R, F, N>>(), self.lanes.div_ceil(N))
    }
}

struct Strips<A, B, C, R, F, const N: usize>(PhantomData<(A, B, C, R, F)>);

impl<A: Pod, B: Pod, C: Pod, R: Pod, F: Lane<A, B, C, R>, const N: usize> Vectorized
    for Strips<A, B, C, R, F, N>
{
    #[inline(always)]
    unsafe fn run(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
        // SAFETY: the slots have these types, and room for this many strips.
        unsafe {
            let mut strip = 0;
            let Step { result, inputs, immediate, .. } = *step;
            loop {
                apply::<A, B, C, R, F, N>(frame, result, inputs, immediate, strip);
                strip += 1;
                // Reading the count afresh keeps this short loop from being unrolled.
                if N == 1 || strip >= (*step).count as usize {
                    return next(step, frame, thread);
                }
            }
        }
    }
}

unsafe fn each_lane<A: Pod, B: Pod, C: Pod, R: Pod, F: Lane<A, B, C, R>>(
    step: *const Step,
    frame: Frame,
    thread: &mut Thread,
) -> *const Step {
    // SAFETY: the slots have these types, and this many lanes.
    unsafe {
        let Step { result, inputs, immediate, count, .. } = *step;
        for lane in 0..count as usize {
            apply::<A, B, C, R, F, 1>(frame, result, inputs, immediate, lane);
        }
        next(step, frame, thread)
    }
}

/// # Safety
/// Each slot is aligned for its type, and holds this strip.
#[inline(always)]
unsafe fn apply<A: Pod, B: Pod, C: Pod, R: Pod, F: Lane<A, B, C, R>, const N: usize>(
    frame: Frame,
    result: u32,
    [a, b, c]: [u32; 3],
    immediate: i64,
    strip: usize,
) {
    const { assert!(size_of::<F>() == 0) };
    // SAFETY: the closure has no bytes, and is a copy of the one that `Lanes` was given. The rest is
    // the caller's promise.
    unsafe {
        let lane: F = std::mem::zeroed();
        let a = *frame.at::<[A; N]>(a).add(strip);
        let b = *frame.at::<[B; N]>(b).add(strip);
        let c = *frame.at::<[C; N]>(c).add(strip);
        let (result, mut i) = (frame.at::<R>(result).add(strip * N), 0);
        while i < N {
            *result.add(i) = lane(a[i], b[i], c[i], immediate as u32);
            i += 1;
        }
    }
}
