//! The kernels that move data. Each is a [`Kernel`], and relies on that contract for its slots. Any other
//! memory is reached only at an address that the thread's regions have just given.

use super::arithmetic::with_integers;
use super::step::{Frame, Isa, Kernel, LINE, Step, Vectorized, next};
use super::thread::Thread;
use crate::bytecode::module::SlotType;
use crate::bytecode::opcodes::Opcode;
use bytemuck::Pod;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed};

/// A kernel for a size in bytes. Common sizes have their own, and the rest share that of size 0.
macro_rules! sized {
    ($isa:expr, $Kernel:ident, $bytes:expr) => {
        sized!($isa, $Kernel, $bytes, [1 2 4 8 16], [32 48 64 96 128 192 256])
    };
    ($isa:expr, $Kernel:ident, $bytes:expr, [$($small:literal)*], [$($large:literal)*]) => {
        match $bytes {
            $($small => $Kernel::<$small>::run as Kernel,)*
            $($large => $isa.kernel::<$Kernel<$large>>(),)*
            _ => $isa.kernel::<$Kernel<0>>(),
        }
    };
}

/// The kernel that moves a value of this type, and its count.
pub fn kernel(opcode: Opcode, ty: SlotType, isa: Isa) -> (Kernel, usize) {
    let (bytes, lanes) = (ty.bytes(), ty.lanes());
    with_integers!(ty.element, |U, _S| {
        const N: usize = LINE / size_of::<U>();
        match opcode {
            Opcode::Address => (address, 0),
            Opcode::Move => (sized!(isa, Move, bytes), bytes),
            Opcode::Splat if lanes == 1 => (sized!(isa, Move, bytes), bytes),
            Opcode::Splat => (isa.kernel::<Splat<U, N>>(), bytes),
            Opcode::LoadSplat if lanes > 1 => (isa.kernel::<LoadSplat<U, N>>(), bytes),
            Opcode::Load | Opcode::LoadSplat => (sized!(isa, Load, bytes), bytes),
            Opcode::Store => (sized!(isa, Store, bytes), bytes),
            Opcode::LoadMasked => (isa.kernel::<LoadMasked<U>>(), lanes),
            Opcode::StoreMasked => (isa.kernel::<StoreMasked<U>>(), lanes),
            Opcode::Gather => (gather::<U>, lanes),
            _ => unreachable!("{opcode:?} does not move data"),
        }
    })
}

/// The handle that an access names.
#[inline(always)]
unsafe fn handle(step: *const Step, frame: Frame) -> u64 {
    // SAFETY: the kernel's contract.
    unsafe {
        let Step { inputs: [base, index, _], scale, immediate, .. } = *step;
        let scaled = frame.get::<i64>(index).wrapping_mul(scale.into());
        frame.get::<i64>(base).wrapping_add(scaled).wrapping_add(immediate) as u64
    }
}

#[cold]
#[inline(never)]
fn stray(thread: &mut Thread) -> *const Step {
    thread.fault("reached outside the memory that it may use")
}

unsafe fn address(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
    // SAFETY: the kernel's contract.
    unsafe {
        frame.set((*step).result, handle(step, frame));
        next(step, frame, thread)
    }
}

/// Sets a scalar to the immediate. Its slot is a whole word.
pub unsafe fn constant(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
    // SAFETY: the kernel's contract.
    unsafe {
        frame.set((*step).result, (*step).immediate);
        next(step, frame, thread)
    }
}

/// Fills a vector with copies of the immediate.
pub unsafe fn splat_constant(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
    // SAFETY: the kernel's contract.
    unsafe { splat::<i64, { LINE / 8 }>((*step).immediate, step, frame, thread) }
}

/// Copies a vector from the function's pool.
pub unsafe fn dense_constant(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
    // SAFETY: the kernel's contract.
    unsafe {
        let bytes = &thread.function.pool[(*step).immediate as usize..][..(*step).count as usize];
        bytes.as_ptr().copy_to(frame.at((*step).result), bytes.len());
        next(step, frame, thread)
    }
}

/// Copies a constant number of bytes, or else the step's count. The two places are the same, or apart.
#[inline(always)]
unsafe fn copy<const BYTES: usize>(step: *const Step, from: *const u8, to: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe {
        let mut done = 0;
        // Reading the count afresh keeps this from becoming a call of `memmove`.
        while BYTES == 0 && done + 2 * LINE <= (*step).count as usize {
            from.add(done).copy_to(to.add(done), 2 * LINE);
            done += 2 * LINE;
        }
        let rest = if BYTES == 0 { (*step).count as usize - done } else { BYTES };
        if rest > 0 {
            from.add(done).copy_to(to.add(done), rest);
        }
    }
}

struct Move<const BYTES: usize>;

impl<const BYTES: usize> Vectorized for Move<BYTES> {
    #[inline(always)]
    unsafe fn run(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
        // SAFETY: the kernel's contract.
        unsafe {
            copy::<BYTES>(step, frame.at((*step).inputs[0]), frame.at((*step).result));
            next(step, frame, thread)
        }
    }
}

struct Load<const BYTES: usize>;

impl<const BYTES: usize> Vectorized for Load<BYTES> {
    #[inline(always)]
    unsafe fn run(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
        // SAFETY: the kernel's contract, and the check. No region overlaps a slot.
        unsafe {
            let bytes = if BYTES == 0 { (*step).count as usize } else { BYTES };
            let Some(memory) = thread.regions.readable(handle(step, frame), bytes) else {
                return stray(thread);
            };
            copy::<BYTES>(step, memory, frame.at((*step).result));
            next(step, frame, thread)
        }
    }
}

struct Store<const BYTES: usize>;

impl<const BYTES: usize> Vectorized for Store<BYTES> {
    #[inline(always)]
    unsafe fn run(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
        // SAFETY: the kernel's contract, and the check. No region overlaps a slot.
        unsafe {
            let bytes = if BYTES == 0 { (*step).count as usize } else { BYTES };
            let Some(memory) = thread.regions.writable(handle(step, frame), bytes) else {
                return stray(thread);
            };
            copy::<BYTES>(step, frame.at((*step).result), memory);
            next(step, frame, thread)
        }
    }
}

/// Fills the lines of a vector. `N` lanes make a line.
#[inline(always)]
unsafe fn splat<T: Pod, const N: usize>(
    lane: T,
    step: *const Step,
    frame: Frame,
    thread: &mut Thread,
) -> *const Step {
    // SAFETY: the kernel's contract, by which the count is the vector's bytes.
    unsafe {
        let (result, mut filled) = ((*step).result, 0);
        loop {
            frame.set(result + filled, [lane; N]);
            filled += LINE as u32;
            if filled >= (*step).count {
                return next(step, frame, thread);
            }
        }
    }
}

struct Splat<T, const N: usize>(PhantomData<T>);

impl<T: Pod, const N: usize> Vectorized for Splat<T, N> {
    #[inline(always)]
    unsafe fn run(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
        // SAFETY: the kernel's contract.
        unsafe { splat::<T, N>(frame.get((*step).inputs[0]), step, frame, thread) }
    }
}

struct LoadSplat<T, const N: usize>(PhantomData<T>);

impl<T: Pod, const N: usize> Vectorized for LoadSplat<T, N> {
    #[inline(always)]
    unsafe fn run(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
        // SAFETY: the kernel's contract, and the check.
        unsafe {
            match thread.regions.readable(handle(step, frame), size_of::<T>()) {
                Some(at) => splat::<T, N>(at.cast::<T>().read_unaligned(), step, frame, thread),
                None => stray(thread),
            }
        }
    }
}

/// The lanes from the first that a mask sets to the last. No others may be touched, or checked.
#[inline(always)]
unsafe fn active_lanes(step: *const Step, frame: Frame) -> std::ops::Range<usize> {
    // SAFETY: the kernel's contract.
    let mask: &[u8] =
        unsafe { std::slice::from_raw_parts(frame.at((*step).inputs[2]), (*step).count as usize) };
    let end = mask.iter().rposition(|&lane| lane != 0).map_or(0, |last| last + 1);
    mask[..end].iter().position(|&lane| lane != 0).unwrap_or(0)..end
}

struct LoadMasked<T>(PhantomData<T>);

impl<T: Pod> Vectorized for LoadMasked<T> {
    #[inline(always)]
    unsafe fn run(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
        // SAFETY: the kernel's contract, and the check, which covers every lane that is read.
        unsafe {
            let (lanes, start) = ((*step).count as usize, handle(step, frame));
            let memory = thread.regions.readable(start, lanes * size_of::<T>()).or_else(|| {
                let active = active_lanes(step, frame);
                let (skipped, bytes) =
                    (active.start * size_of::<T>(), active.len() * size_of::<T>());
                let first = thread.regions.readable(start.wrapping_add(skipped as u64), bytes);
                if bytes == 0 { Some(frame.0) } else { Some(first?.wrapping_sub(skipped)) }
            });
            let Some(memory) = memory.map(|at| at.cast::<T>()) else { return stray(thread) };
            let (mask, result) = (frame.at::<u8>((*step).inputs[2]), frame.at::<T>((*step).result));
            for i in 0..lanes {
                let is_set = *mask.add(i) != 0;
                *result.add(i) =
                    if is_set { memory.wrapping_add(i).read_unaligned() } else { T::zeroed() };
            }
            next(step, frame, thread)
        }
    }
}

struct StoreMasked<T>(PhantomData<T>);

impl<T: Pod> Vectorized for StoreMasked<T> {
    #[inline(always)]
    unsafe fn run(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
        // SAFETY: the kernel's contract, and the check, which covers every lane that is written.
        unsafe {
            let active = active_lanes(step, frame);
            if !active.is_empty() {
                let start =
                    handle(step, frame).wrapping_add((active.start * size_of::<T>()) as u64);
                let Some(memory) = thread.regions.writable(start, active.len() * size_of::<T>())
                else {
                    return stray(thread);
                };
                let mask = frame.at::<u8>((*step).inputs[2]).add(active.start);
                let value = frame.at::<T>((*step).result).add(active.start);
                for i in (0..active.len()).filter(|&i| *mask.add(i) != 0) {
                    memory.cast::<T>().add(i).write_unaligned(*value.add(i));
                }
            }
            next(step, frame, thread)
        }
    }
}

unsafe fn gather<T: Pod>(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
    // SAFETY: the kernel's contract, and the check on each lane.
    unsafe {
        let start = handle(step, frame);
        let Some(&region) = thread.regions.find(start) else { return stray(thread) };
        let (offsets, result) = (frame.at::<i32>((*step).inputs[2]), frame.at::<T>((*step).result));
        for i in 0..(*step).count as usize {
            let handle =
                start.wrapping_add_signed(i64::from(*offsets.add(i)) * size_of::<T>() as i64);
            let Some(lane) = region.readable(handle, size_of::<T>()) else { return stray(thread) };
            *result.add(i) = lane.cast::<T>().read_unaligned();
        }
        next(step, frame, thread)
    }
}

/// The third input is the number of the opcode that combines, and the count is 1 for a float.
pub fn atomic(ty: SlotType) -> (Kernel, usize) {
    macro_rules! kernel {
        ($Atomic:ty, $U:ty, $S:ty, $add_floats:expr) => {
            // SAFETY: the kernel's contract, and the checks.
            |step, frame, thread| unsafe {
                let memory = thread.regions.writable(handle(step, frame), size_of::<$U>());
                let Some(memory) = memory.filter(|at| at.cast::<$Atomic>().is_aligned()) else {
                    return stray(thread);
                };
                let (b, opcode) = (frame.get::<$U>((*step).result), (*step).inputs[2]);
                <$Atomic>::from_ptr(memory.cast()).update(Relaxed, Relaxed, |a| {
                    match Opcode::from_number(opcode) {
                        _ if (*step).count == 1 => $add_floats(a, b),
                        Some(Opcode::Min) => (a as $S).min(b as $S) as $U,
                        Some(Opcode::Max) => (a as $S).max(b as $S) as $U,
                        Some(Opcode::MinUnsigned) => a.min(b),
                        Some(Opcode::MaxUnsigned) => a.max(b),
                        Some(Opcode::And) => a & b,
                        Some(Opcode::Or) => a | b,
                        Some(Opcode::Xor) => a ^ b,
                        _ => a.wrapping_add(b),
                    }
                });
                next(step, frame, thread)
            }
        };
    }
    let kernel: Kernel = match ty.bytes() {
        1 => kernel!(AtomicU8, u8, i8, u8::wrapping_add),
        2 => kernel!(AtomicU16, u16, i16, u16::wrapping_add),
        4 => kernel!(AtomicU32, u32, i32, |a, b| (f32::from_bits(a) + f32::from_bits(b)).to_bits()),
        _ => kernel!(AtomicU64, u64, i64, |a, b| (f64::from_bits(a) + f64::from_bits(b)).to_bits()),
    };
    (kernel, ty.element.is_float().into())
}
