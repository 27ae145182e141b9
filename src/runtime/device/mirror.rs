//! A buffer with a copy on the host and one on a device, laid out alike.

use super::driver::{Allocation, Device, GpuApi, Stream};
use super::{Outcome, failure};
use crate::runtime::abi::{Descriptor, code};
use crate::runtime::{Failure, lock};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::{ptr, slice};

/// Kernels may index with 32 bits.
const MOST_ELEMENTS: u128 = i32::MAX as u128;

/// Kernels may take a buffer's first byte to be at a multiple of this.
pub const ALIGNMENT: u64 = 16;

/// An offset on the device, an address on the host, and a length.
type Stretch = (usize, *mut u8, usize);

pub struct Mirror {
    pub layout: Layout,
    pub memory: Option<Allocation>,
    /// The only copy that is up to date, unless both are.
    pub newer: Option<Side>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Host,
    Device,
}

/// Where the elements are.
#[derive(Clone, PartialEq, Eq)]
pub struct Layout {
    /// The address of the element at the mins, or zero if the host has no copy.
    pub host: usize,
    pub element_bytes: usize,
    /// Extents and strides.
    pub dims: Vec<(u64, i64)>,
}

/// A buffer's copy on a device, which lasts from one run to the next. A descriptor whose `device`
/// field holds its [`handle`](Resident::handle) lends it to a run.
#[derive(Clone)]
pub struct Resident(Arc<Mutex<Mirror>>);

/// By handle, so that no `device` field is ever trusted.
static RESIDENTS: Mutex<BTreeMap<u64, Weak<Mutex<Mirror>>>> = Mutex::new(BTreeMap::new());

impl Resident {
    /// Allocates the copy. The host's is the newer.
    ///
    /// # Safety
    /// The descriptor is valid. Its memory stays so while this is used, and is not in use elsewhere
    /// when a copy is made of it or to it.
    pub unsafe fn new(api: GpuApi, buffer: &Descriptor) -> Outcome<Resident> {
        // SAFETY: the caller's promise.
        let layout = unsafe { Layout::of(buffer) };
        let memory = Some(Device::get(api)?.allocate(layout.bytes()?)?);
        Ok(Resident::named(Mirror { layout, memory, newer: Some(Side::Host) }))
    }

    /// Takes the caller's memory for the copy, given the address of the element at the mins.
    /// Neither copy is the newer.
    ///
    /// # Safety
    /// As for [`Resident::new`]. The same holds of the device's memory, which is laid out alike.
    pub unsafe fn over_cuda_memory(pointer: u64, buffer: &Descriptor) -> Outcome<Resident> {
        // SAFETY: the caller's promise.
        let layout = unsafe { Layout::of(buffer) };
        let (bytes, handle) = (layout.bytes()?, pointer.wrapping_sub(layout.origin_bytes()));
        if pointer == 0 || !handle.is_multiple_of(ALIGNMENT) {
            let message = format!("CUDA memory must start at a nonzero multiple of {ALIGNMENT}");
            return Err(failure(format!("{message}, not at {handle:#x}")));
        }
        let device = Device::get(GpuApi::Cuda)?;
        let memory = Some(Allocation { device, handle, bytes, is_lent: true });
        Ok(Resident::named(Mirror { layout, memory, newer: None }))
    }

    fn named(mirror: Mirror) -> Resident {
        let (resident, mut residents) = (Resident::transient(mirror), lock(&RESIDENTS));
        residents.retain(|_, mirror| mirror.strong_count() > 0);
        residents.insert(resident.handle(), Arc::downgrade(&resident.0));
        resident
    }

    /// One that no descriptor can name.
    pub(super) fn transient(mirror: Mirror) -> Resident {
        Resident(Arc::new(Mutex::new(mirror)))
    }

    pub fn handle(&self) -> u64 {
        Arc::as_ptr(&self.0).addr() as u64
    }

    pub fn find(handle: u64) -> Option<Resident> {
        (handle != 0).then(|| lock(&RESIDENTS).get(&handle)?.upgrade().map(Resident))?
    }

    /// Brings the host's copy up to date.
    pub fn fetch(&self, stream: Stream) -> Outcome {
        self.mirror().fetch(stream)
    }

    /// Brings the device's copy up to date.
    pub fn send(&self, stream: Stream) -> Outcome {
        self.mirror().send(stream)
    }

    /// Notes that the host's copy has changed.
    pub fn touch(&self) {
        self.mirror().newer = Some(Side::Host);
    }

    /// Notes that the device's copy has changed.
    pub fn touch_on_device(&self) {
        self.mirror().newer = Some(Side::Device);
    }

    /// The address on the device of the element at the mins.
    pub fn cuda_pointer(&self) -> Outcome<u64> {
        let mirror = self.mirror();
        let memory = mirror.memory.as_ref().filter(|memory| memory.device.api == GpuApi::Cuda);
        let other = || Failure::new(code::INCOMPATIBLE_DEVICE, "the buffer is not on CUDA");
        Ok(memory.ok_or_else(other)?.handle + mirror.layout.origin_bytes())
    }

    pub(super) fn mirror(&self) -> MutexGuard<'_, Mirror> {
        lock(&self.0)
    }
}

impl Mirror {
    pub fn fetch(&mut self, stream: Stream) -> Outcome {
        let (Some(Side::Device), Some(memory)) = (self.newer, &self.memory) else { return Ok(()) };
        // SAFETY: the memory was allocated for this layout.
        let read =
            |bytes: &mut [u8]| unsafe { memory.device.driver(stream).read(memory.handle, bytes) };
        let (bytes, runs) = self.layout.runs()?;
        if let [(_, start, length)] = runs[..] {
            // SAFETY: a run is all elements, which whoever made this mirror lets it write.
            read(unsafe { slice::from_raw_parts_mut(start, length) })?;
        } else if !runs.is_empty() {
            let mut whole = vec![0; bytes];
            read(&mut whole)?;
            for (offset, start, length) in runs {
                // SAFETY: likewise.
                unsafe { start.copy_from(whole[offset..][..length].as_ptr(), length) };
            }
        }
        self.newer = None;
        Ok(())
    }

    pub fn send(&mut self, stream: Stream) -> Outcome {
        let (Some(Side::Host), Some(memory)) = (self.newer, &self.memory) else { return Ok(()) };
        // SAFETY: the memory was allocated for this layout.
        let write =
            |bytes: &[u8]| unsafe { memory.device.driver(stream).write(memory.handle, bytes) };
        let (bytes, runs) = self.layout.runs()?;
        // SAFETY: a run is all elements, which whoever made this mirror lets it read.
        let contents = |start: *mut u8, length| unsafe { slice::from_raw_parts(start, length) };
        if let [(_, start, length)] = runs[..] {
            write(contents(start, length))?;
        } else if !runs.is_empty() {
            let mut whole = vec![0; bytes];
            if memory.is_lent {
                // SAFETY: it is as large as the layout. Its gaps are the caller's, and must stay.
                unsafe { memory.device.driver(stream).read(memory.handle, &mut whole) }?;
            }
            for (offset, start, length) in runs {
                whole[offset..][..length].copy_from_slice(contents(start, length));
            }
            write(&whole)?;
        }
        self.newer = None;
        Ok(())
    }
}

impl Layout {
    /// # Safety
    /// The descriptor is valid.
    pub unsafe fn of(buffer: &Descriptor) -> Layout {
        let dim = |index| {
            // SAFETY: it has as many dimensions as its rank.
            let dim = unsafe { *buffer.dims.add(index) };
            (dim.extent.max(0) as u64, dim.stride.into())
        };
        let dims = (0..buffer.rank.max(0) as usize).map(dim).collect();
        Layout { host: buffer.host.expose_provenance(), element_bytes: buffer.ty.bytes(), dims }
    }

    /// How many elements lie before the one at the mins.
    pub fn origin(&self) -> u64 {
        let before =
            |&(extent, stride): &(u64, i64)| extent.saturating_sub(1) * -stride.min(0) as u64;
        if self.is_empty() { 0 } else { self.dims.iter().map(before).sum() }
    }

    fn origin_bytes(&self) -> u64 {
        self.origin() * self.element_bytes as u64
    }

    /// From the first element to the last, gaps included.
    pub fn bytes(&self) -> Outcome<usize> {
        if self.is_empty() {
            return Ok(0);
        }
        let reach = |&(extent, stride): &(u64, i64)| {
            u128::from(extent - 1) * u128::from(stride.unsigned_abs())
        };
        match self.dims.iter().map(reach).sum::<u128>() + 1 {
            elements if elements <= MOST_ELEMENTS => Ok(elements as usize * self.element_bytes),
            _ => Err(Failure::new(
                code::DEVICE_MALLOC_FAILED,
                "a buffer on a GPU must span fewer than 2^31 elements",
            )),
        }
    }

    fn is_empty(&self) -> bool {
        self.dims.iter().any(|&(extent, _)| extent == 0)
    }

    /// The size of the whole, and each stretch without a gap.
    /// What lies in the gaps may be someone else's.
    fn runs(&self) -> Outcome<(usize, Vec<Stretch>)> {
        let bytes = self.bytes()?;
        if bytes == 0 || self.host == 0 {
            return Ok((bytes, Vec::new()));
        }
        let in_bytes = |&(extent, stride): &(u64, i64)| {
            (stride.unsigned_abs() as usize * self.element_bytes, extent as usize)
        };
        let mut dims: Vec<_> = self.dims.iter().map(in_bytes).collect();
        dims.sort();
        let (mut length, mut offsets) = (self.element_bytes, vec![0]);
        for (stride, extent) in dims {
            if stride <= length && offsets.len() == 1 {
                length += stride * (extent - 1);
            } else if offsets.len().saturating_mul(extent) <= bytes {
                let along = |i| offsets.iter().map(move |offset| offset + i * stride);
                offsets = (0..extent).flat_map(along).collect();
            } else {
                return Err(failure(
                    "a buffer whose elements overlap so cannot be copied to a GPU",
                ));
            }
        }
        let first = self.host - self.origin_bytes() as usize;
        let run = |offset| (offset, ptr::with_exposed_provenance_mut(first + offset), length);
        Ok((bytes, offsets.into_iter().map(run).collect()))
    }
}
