//! Linked instructions, the frames that they work on, and how one leads to the next.

use super::thread::Thread;
use crate::Target;
use crate::bytecode::module::SlotType;

/// Vector slots start and end on multiples of this, so kernels may touch whole lines of them.
pub const LINE: usize = 64;

/// Runs one step and perhaps those after it. Gives the step to go on with, or null at the end.
///
/// # Safety
/// The step was linked for this kernel, the frame is one of its function's, and this CPU has the
/// kernel's instruction set.
pub type Kernel = unsafe fn(*const Step, Frame, &mut Thread) -> *const Step;

/// An instruction, ready to run.
#[derive(Clone, Copy)]
pub struct Step {
    pub kernel: Kernel,
    /// Offsets in the frame. A store keeps its value's in `result`.
    pub result: u32,
    pub inputs: [u32; 3],
    /// Of strips, lanes, bytes or permutes, as the kernel has it.
    pub count: u32,
    /// Of an access's index.
    pub scale: i32,
    /// A displacement, a constant, a distance to jump, or a position in one of the function's tables.
    pub immediate: i64,
}

/// The slots of one call of a function. Every byte is initialized, and no other thread writes any.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Frame(pub *mut u8);

/// Where a slot is in a frame.
#[derive(Clone, Copy)]
pub struct Place {
    pub offset: u32,
    pub ty: SlotType,
}

impl Frame {
    /// # Safety
    /// Here and below, the bytes are inside the frame, and any bits are a valid `T`.
    #[inline(always)]
    pub unsafe fn at<T>(self, offset: u32) -> *mut T {
        // SAFETY: the caller's promise.
        unsafe { self.0.add(offset as usize).cast() }
    }

    #[inline(always)]
    pub unsafe fn get<T>(self, offset: u32) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.at::<T>(offset).read_unaligned() }
    }

    #[inline(always)]
    pub unsafe fn set<T>(self, offset: u32, value: T) {
        // SAFETY: the caller's promise.
        unsafe { self.at::<T>(offset).write_unaligned(value) }
    }

    /// Copies a whole slot's bytes in.
    pub unsafe fn fill(self, place: Place, bytes: *const u8) {
        // SAFETY: the caller's promise.
        unsafe { bytes.copy_to(self.at(place.offset), place.ty.bytes()) }
    }

    /// The bits of each lane of a slot.
    pub unsafe fn lanes(self, place: Place) -> impl Iterator<Item = u64> {
        let size = place.ty.element.bytes();
        (0..place.ty.lanes()).map(move |lane| {
            let mut word = [0; 8];
            // SAFETY: the caller's promise.
            unsafe {
                self.at::<u8>(place.offset).add(lane * size).copy_to(word.as_mut_ptr(), size)
            };
            u64::from_le_bytes(word)
        })
    }
}

/// Goes on to the following step. Optimized, this is a jump; otherwise linking bounds the depth.
///
/// # Safety
/// As for a [`Kernel`], and the step is not its function's last, which is a `return`.
#[inline(always)]
pub unsafe fn next(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
    // SAFETY: the caller's promise.
    unsafe { ((*step.add(1)).kernel)(step.add(1), frame, thread) }
}

/// A kernel that is worth compiling for each instruction set.
pub trait Vectorized {
    /// # Safety
    /// As for a [`Kernel`].
    unsafe fn run(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step;
}

/// An instruction set that this CPU has. Results are the same on all.
#[derive(Clone, Copy)]
pub struct Isa(pub(super) Level);

#[derive(Clone, Copy)]
pub enum Level {
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Isa {
    pub fn best() -> Isa {
        Isa::available().last().expect("the baseline is always there")
    }

    pub fn available() -> impl Iterator<Item = Isa> {
        let _features = Target::host().features;
        let levels = [
            (Level::Baseline, true),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx2, _features.avx2),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx512, _features.avx512_vbmi),
        ];
        levels.into_iter().filter_map(|(level, is_present)| is_present.then_some(Isa(level)))
    }

    pub fn kernel<V: Vectorized>(self) -> Kernel {
        match self.0 {
            Level::Baseline => V::run,
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => avx2::<V>,
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => avx512::<V>,
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt")]
unsafe fn avx2<V: Vectorized>(step: *const Step, frame: Frame, thread: &mut Thread) -> *const Step {
    // SAFETY: the caller's promise.
    unsafe { V::run(step, frame, thread) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512cd,avx512bw,avx512dq,avx512vl,avx512vbmi")]
unsafe fn avx512<V: Vectorized>(
    step: *const Step,
    frame: Frame,
    thread: &mut Thread,
) -> *const Step {
    // SAFETY: the caller's promise.
    unsafe { V::run(step, frame, thread) }
}
