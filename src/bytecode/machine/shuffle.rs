//! Shuffles, all done in one way: a register of the result is merged from aligned windows of the frame,
//! by permutes of bytes. Where a CPU permutes only within parts of a register, each has its own window.

use super::step::{Frame, Isa, Kernel, Level, Step, next};
use super::thread::Thread;
use smallvec::SmallVec;

/// A pick that leaves the byte as it was.
const KEEP: u8 = 0x80;

/// One permute, of a register `V` that has `PARTS`.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Permute<V, const PARTS: usize> {
    /// Offsets in the frame.
    target: u32,
    windows: [u32; PARTS],
    picks: V,
}

/// Adds the permutes of a shuffle to a function's pool, and gives the kernel and their count.
/// `sources` has the offset in the frame of each byte of the result, which is a vector.
pub fn plan(isa: Isa, sources: &[u32], result: u32, pool: &mut Vec<u8>) -> (Kernel, usize) {
    let (kernel, parts, width): (Kernel, usize, usize) = match isa.0 {
        Level::Baseline => (baseline, 1, 16),
        #[cfg(target_arch = "x86_64")]
        Level::Avx2 => (x86::avx2, 2, 16),
        #[cfg(target_arch = "x86_64")]
        Level::Avx512 => (x86::avx512, 1, 64),
    };
    let window_of = |byte: u32| byte & !(width as u32 - 1);
    let mut count = 0;
    for (register, target) in sources.chunks(parts * width).zip((result..).step_by(parts * width)) {
        let mut needed: [SmallVec<[u32; 16]>; 2] = Default::default();
        for (i, &byte) in register.iter().enumerate() {
            if !needed[i / width].contains(&window_of(byte)) {
                needed[i / width].push(window_of(byte));
            }
        }
        for round in 0..needed[0].len().max(needed[1].len()) {
            let windows = needed.each_ref().map(|needed| needed.get(round).copied().unwrap_or(0));
            pool.extend([target].iter().chain(&windows[..parts]).flat_map(|at| at.to_ne_bytes()));
            pool.extend((0..parts * width).map(|i| match register.get(i) {
                Some(&byte) if window_of(byte) == windows[i / width] => {
                    (byte - window_of(byte)) as u8
                }
                _ => KEEP,
            }));
            count += 1;
        }
    }
    (kernel, count)
}

/// Runs a shuffle. `merge` takes the bytes so far, the windows, and picks from them.
///
/// # Safety
/// As for a [`Kernel`], and `V` is a register of any bits. A frame and its vectors are whole lines, so
/// every window and target is inside.
#[inline(always)]
unsafe fn run<V: Copy, const PARTS: usize>(
    step: *const Step,
    frame: Frame,
    thread: &mut Thread,
    merge: impl Fn(V, [u32; PARTS], V) -> V,
) -> *const Step {
    // SAFETY: the caller's promise, and `plan` put this many permutes in the pool.
    unsafe {
        let first = thread.function.pool.as_ptr().add((*step).immediate as usize);
        let permutes: &[Permute<V, PARTS>] =
            std::slice::from_raw_parts(first.cast(), (*step).count as usize);
        let mut bytes = std::mem::zeroed();
        for &Permute { target, windows, picks } in permutes {
            bytes = merge(bytes, windows, picks);
            frame.set(target, bytes);
        }
        next(step, frame, thread)
    }
}

unsafe fn baseline(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
    // SAFETY: the caller's promise, and every AArch64 CPU has NEON.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        let merge = |kept, [window]: [u32; 1], picks| {
            std::arch::aarch64::vqtbx1q_u8(kept, frame.get(window), picks)
        };
        #[cfg(not(target_arch = "aarch64"))]
        let merge = |kept: [u8; 16], [window]: [u32; 1], picks: [u8; 16]| {
            let window: [u8; 16] = frame.get(window);
            std::array::from_fn(|i| window.get(usize::from(picks[i])).copied().unwrap_or(kept[i]))
        };
        run(step, frame, thread, merge)
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{Frame, Step, Thread, run};
    use std::arch::x86_64::*;

    #[target_feature(enable = "avx2")]
    pub unsafe fn avx2(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
        // SAFETY: the caller's promise.
        unsafe {
            run(step, frame, thread, |kept, [low, high]: [u32; 2], picks| {
                let windows = _mm256_set_m128i(frame.get(high), frame.get(low));
                _mm256_blendv_epi8(_mm256_shuffle_epi8(windows, picks), kept, picks)
            })
        }
    }

    #[target_feature(enable = "avx512bw,avx512vbmi")]
    pub unsafe fn avx512(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
        // SAFETY: the caller's promise.
        unsafe {
            run(step, frame, thread, |kept, [window]: [u32; 1], picks| {
                let picked = _mm512_permutexvar_epi8(picks, frame.get(window));
                _mm512_mask_blend_epi8(_mm512_movepi8_mask(picks), picked, kept)
            })
        }
    }
}
