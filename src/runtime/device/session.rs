//! One run's use of a device, and what a program keeps there between runs.

use super::driver::{Allocation, Device, GpuApi, Kernel, Launch, Stream};
use super::mirror::{Layout, Mirror, Resident, Side};
use super::{Outcome, failure};
use crate::runtime::abi::{DEVICE_DIRTY, Descriptor, HOST_DIRTY, code};
use crate::runtime::{Failure, Hooks, Resources, lock};
use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::{Arc, Mutex};

/// The most blocks along one dimension that every API takes in a launch.
const LONGEST_GRID: u64 = 65535;

/// A `DeviceOp`, whose words are described there.
#[derive(Clone, Copy)]
pub enum Step {
    Load,
    Adopt,
    Declare,
    Discard,
    Acquire,
    Release,
    Launch,
    Finish,
}

/// The programs of a runtime that have used a device.
pub struct Programs {
    loaded: Mutex<BTreeMap<u64, Arc<Loaded>>>,
    memory_limit: usize,
    retained_memory: usize,
}

struct Loaded {
    device: &'static Device,
    module: u64,
    kernels: Mutex<BTreeMap<u64, Kernel>>,
    /// Memory that holds only this program's data.
    spare: Mutex<Vec<Allocation>>,
    retained_memory: usize,
}

#[derive(Default)]
pub struct Session<'a> {
    code: Option<(GpuApi, &'a [u8])>,
    /// Present from the first launch on.
    loaded: Option<Arc<Loaded>>,
    slots: BTreeMap<u64, Slot>,
    bytes_in_use: usize,
    has_begun: bool,
    stream: Stream,
    /// Whether a kernel may still be running.
    is_busy: bool,
}

struct Slot {
    buffer: Resident,
    /// The address of the descriptor, if the copy on the device is the caller's.
    lender: Option<usize>,
}

/// The way in to all this, which only a program with kernels needs to link.
#[derive(Clone, Copy)]
pub struct Support(pub(in crate::runtime) Perform);

type Perform = unsafe fn(
    &mut Session<'static>,
    (&Programs, &dyn Hooks),
    (Step, &'static [u8]),
    &[u64],
) -> Outcome;

pub const SUPPORT: Support = Support(Session::perform);

impl<'a> Session<'a> {
    /// # Safety
    /// The words are what the step says, and the code is the compiler's.
    unsafe fn perform(
        &mut self,
        (programs, hooks): (&Programs, &dyn Hooks),
        (step, code): (Step, &'a [u8]),
        words: &[u64],
    ) -> Outcome {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.stream = hooks.cuda_stream()?;
        }
        match step {
            Step::Load => self.code = Some((GpuApi::ALL[words[0] as usize], code)),
            // SAFETY: the word is an argument's descriptor.
            Step::Adopt => _ = self.slots.insert(words[0], unsafe { Slot::adopt(words[1] as _) }?),
            Step::Declare => {
                let factors = words[3..].iter().map(|&factor| (factor as i64).max(0) as u64);
                let dims = vec![(factors.fold(1, u64::saturating_mul), 1)];
                let layout = Layout { host: words[1] as _, element_bytes: words[2] as _, dims };
                self.release(words[0]);
                self.slots.insert(words[0], Slot::new(layout));
            }
            Step::Discard => self.slots[&words[0]].buffer.mirror().newer = None,
            Step::Acquire => {
                // The device can then work while the host does.
                self.loaded
                    .iter()
                    .try_for_each(|loaded| loaded.device.driver(self.stream).submit())?;
                let slot = &self.slots[&words[0]];
                slot.buffer.fetch(self.stream)?;
                slot.set_flag(DEVICE_DIRTY, false);
                if words[1] != 0 {
                    slot.buffer.touch();
                }
            }
            Step::Release => self.release(words[0]),
            // SAFETY: the caller's promise.
            Step::Launch => unsafe { self.launch(programs, hooks.program(), words) }?,
            Step::Finish => {
                self.slots.values().try_for_each(|slot| slot.hand_back(self.stream))?;
                self.wait()?;
            }
        }
        Ok(())
    }

    unsafe fn launch(&mut self, programs: &Programs, program: u64, words: &[u64]) -> Outcome {
        let (&[index, x, y, z, tx, ty, tz, count], rest) =
            words.split_first_chunk().expect("a launch starts with its shape");
        let (buffers, arguments) = rest.split_at(2 * count as usize);
        if [x, y, z].iter().any(|&blocks| blocks as i64 <= 0) {
            return Ok(());
        }
        let loaded = match &self.loaded {
            Some(loaded) => loaded.clone(),
            None => {
                let (api, code) = self.code.expect("code comes before any launch");
                // SAFETY: the code is the compiler's.
                self.loaded.insert(unsafe { programs.load(program, api, code) }?).clone()
            }
        };
        // The coordinates of the first block come first.
        let (mut handles, mut words) = (Vec::new(), vec![0; 3]);
        for buffer in buffers.chunks(2) {
            let (slot, is_written) = (&self.slots[&buffer[0]], buffer[1] != 0);
            let mut mirror = slot.buffer.mirror();
            let memory = match mirror.memory.take() {
                Some(memory) => memory,
                None => {
                    let bytes = mirror.layout.bytes()?;
                    self.bytes_in_use += bytes;
                    if self.bytes_in_use > programs.memory_limit {
                        let message = "out of memory: the GPU's buffers would exceed the limit";
                        return Err(Failure::new(code::OUT_OF_MEMORY, message));
                    }
                    loaded.take(bytes)?
                }
            };
            let memory = mirror.memory.insert(memory);
            if memory.device.api != loaded.device.api {
                let (has, needs) = (memory.device.api, loaded.device.api);
                let message = format!("a buffer is on {has}, but the pipeline runs on {needs}");
                return Err(Failure::new(code::INCOMPATIBLE_DEVICE, message));
            }
            handles.push(memory.handle);
            words.push(mirror.layout.origin());
            mirror.send(self.stream)?;
            slot.set_flag(HOST_DIRTY, false);
            if is_written {
                mirror.newer = Some(Side::Device);
                slot.set_flag(DEVICE_DIRTY, true);
            }
        }
        words.extend(arguments);
        self.is_busy = true;

        let starts = |blocks| (0..blocks).step_by(LONGEST_GRID as usize);
        let corners = starts(z).flat_map(|k| starts(y).map(move |j| (j, k)));
        for corner in corners.flat_map(|(j, k)| starts(x).map(move |i| [i, j, k])) {
            words[..3].copy_from_slice(&corner);
            let blocks = [0, 1, 2].map(|d| ([x, y, z][d] - corner[d]).min(LONGEST_GRID) as u32);
            let threads = [tx, ty, tz].map(|count| count as u32);
            let launch = Launch { blocks, threads, buffers: &handles, words: &words };
            // SAFETY: each buffer is as large as its layout, which the program stays inside.
            unsafe { loaded.launch(index, &launch, self.stream) }?;
        }
        Ok(())
    }

    fn wait(&mut self) -> Outcome {
        let busy = self.loaded.as_ref().filter(|_| std::mem::take(&mut self.is_busy));
        busy.map_or(Ok(()), |loaded| loaded.device.driver(self.stream).wait())
    }

    fn release(&mut self, slot: u64) {
        if let Some(Slot { buffer, lender: None }) = self.slots.remove(&slot)
            && let mut mirror = buffer.mirror()
            && let (Some(memory), Some(loaded)) = (mirror.memory.take(), &self.loaded)
        {
            self.bytes_in_use -= mirror.layout.bytes().unwrap_or(0);
            loaded.give_back(memory);
        }
    }
}

impl Drop for Session<'_> {
    #[inline]
    fn drop(&mut self) {
        // Even after a failure, the caller's memory and stream are its own again.
        _ = self.wait();
        while let Some((&slot, _)) = self.slots.first_key_value() {
            self.release(slot);
        }
    }
}

impl Slot {
    fn new(layout: Layout) -> Slot {
        let mirror = Mirror { layout, memory: None, newer: Some(Side::Host) };
        Slot { buffer: Resident::transient(mirror), lender: None }
    }

    /// # Safety
    /// The descriptor is valid for the rest of the run.
    unsafe fn adopt(descriptor: *mut Descriptor) -> Outcome<Slot> {
        // SAFETY: the caller's promise.
        let (layout, Descriptor { device, flags, .. }) =
            unsafe { (Layout::of(&*descriptor), *descriptor) };
        let Some(buffer) = Resident::find(device) else { return Ok(Slot::new(layout)) };
        if buffer.mirror().layout != layout {
            return Err(failure("a buffer's shape has changed since it was put on the device"));
        }
        let slot = Slot { buffer, lender: Some(descriptor.expose_provenance()) };
        if flags & HOST_DIRTY != 0 {
            slot.buffer.touch();
            slot.set_flag(DEVICE_DIRTY, false);
        } else if flags & DEVICE_DIRTY != 0 {
            slot.buffer.touch_on_device();
        }
        Ok(slot)
    }

    /// Brings the copy up to date that the caller will look at.
    fn hand_back(&self, stream: Stream) -> Outcome {
        let mut mirror = self.buffer.mirror();
        if self.lender.is_none() {
            mirror.fetch(stream)?;
        } else if mirror.memory.as_ref().is_some_and(|memory| memory.is_lent) {
            mirror.send(stream)?;
            self.set_flag(HOST_DIRTY, false);
        }
        Ok(())
    }

    fn set_flag(&self, flag: u64, is_set: bool) {
        let Some(address) = self.lender else { return };
        let descriptor = std::ptr::with_exposed_provenance_mut::<Descriptor>(address);
        // SAFETY: it is still valid. As in Halide, a run owns the flags of a buffer that it must copy.
        unsafe {
            if ((*descriptor).flags & flag != 0) != is_set {
                (*descriptor).flags ^= flag;
            }
        }
    }
}

impl Programs {
    pub fn new(resources: &Resources) -> Programs {
        let &Resources { memory_limit, retained_memory, .. } = resources;
        Programs { loaded: Mutex::default(), memory_limit, retained_memory }
    }

    unsafe fn load(&self, program: u64, api: GpuApi, code: &[u8]) -> Outcome<Arc<Loaded>> {
        let mut programs = lock(&self.loaded);
        if let Some(loaded) = programs.get(&program) {
            return Ok(loaded.clone());
        }
        let device = Device::get(api)?;
        // SAFETY: the caller's promise.
        let module = unsafe { device.driver(Stream::default()).load(code) }?;
        let (kernels, spare) = Default::default();
        let loaded =
            Loaded { device, module, kernels, spare, retained_memory: self.retained_memory };
        Ok(programs.entry(program).or_insert(Arc::new(loaded)).clone())
    }
}

impl Loaded {
    unsafe fn launch(&self, index: u64, launch: &Launch, stream: Stream) -> Outcome {
        let (mut kernels, mut driver) = (lock(&self.kernels), self.device.driver(stream));
        let kernel = match kernels.get(&index) {
            Some(&kernel) => kernel,
            None => {
                let name = CString::new(format!("kernel_{index}")).expect("it holds no zero");
                // SAFETY: the module is live.
                *kernels
                    .entry(index)
                    .or_insert(unsafe { driver.prepare(self.module, &name, launch) }?)
            }
        };
        // SAFETY: the caller's promise.
        unsafe { driver.launch(kernel, launch) }
    }

    fn take(&self, bytes: usize) -> Outcome<Allocation> {
        let mut spare = lock(&self.spare);
        let suits = |&index: &usize| (bytes..=2 * bytes + 256).contains(&spare[index].bytes);
        // The same choices in each run keep the arguments of a graph the same.
        let rank = |&index: &usize| (spare[index].bytes, spare[index].handle);
        match (0..spare.len()).filter(suits).min_by_key(rank) {
            Some(tightest) => Ok(spare.remove(tightest)),
            None => self.device.allocate(bytes).or_else(|_| {
                spare.clear();
                self.device.allocate(bytes)
            }),
        }
    }

    fn give_back(&self, memory: Allocation) {
        let mut spare = lock(&self.spare);
        spare.push(memory);
        while spare.iter().map(|memory| memory.bytes).sum::<usize>() > self.retained_memory {
            spare.remove(0);
        }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let kernels: Vec<Kernel> = lock(&self.kernels).values().copied().collect();
        // SAFETY: this is the only owner.
        unsafe { self.device.driver(Stream::default()).unload(self.module, &kernels) }
    }
}

impl Step {
    pub const ALL: [Step; 8] = {
        use Step::*;
        [Load, Adopt, Declare, Discard, Acquire, Release, Launch, Finish]
    };
}
