//! Converts between the host's descriptors, which hold addresses, and a module's, which hold handles.

use super::imports::Misdeed;
use super::regions::{Origin, Regions};
use super::thread::Thread;
use crate::buffer::{Shape, View};
use crate::bytecode::module::descriptor::{DEVICE, HOST, MOST_DIMENSIONS, RANK, TYPE, dimension};
use crate::bytecode::module::type_of_code;
use crate::ir::{Dimension, Type};
use crate::runtime::abi::{Descriptor, Dim, ElementType};
use bytemuck::Pod;
use std::convert::Infallible;
use std::ops::Range;
use std::{ptr, slice};

/// The regions of the descriptors that [`Thread::receive`] has added, when there were `first` before.
pub fn received(first: usize) -> impl Iterator<Item = usize> {
    (first + 1..).step_by(2)
}

impl Thread<'_> {
    /// Adds a region for a caller's buffer, and one for a descriptor of it. Or gives an error code.
    ///
    /// # Safety
    /// The descriptor is true, and its memory outlives the thread. If writable, it is ours alone.
    pub unsafe fn receive(
        &mut self,
        buffer: &Descriptor,
        alignment: usize,
        is_writable: bool,
    ) -> Result<(), i32> {
        let origin = if is_writable { Origin::Writable } else { Origin::ReadOnly };
        // SAFETY: the caller's promise.
        let (dims, (memory, bytes)) = unsafe { (dims_of(buffer), memory_of(buffer)) };
        let mut reachable = memory;
        // SAFETY: the caller's promise.
        if let Some(elements) = unsafe { self.with_foreign_gaps(buffer) } {
            let room = self.allocate_zeroed(bytes + alignment);
            if room.is_null() {
                return Err(self.out_of_memory());
            }
            reachable = room.wrapping_add(memory.addr().wrapping_sub(room.addr()) % alignment);
            // SAFETY: the elements lie in the span at `memory`, and there is as much room.
            unsafe { copy_elements(&elements, memory, [memory, reachable]) };
        }
        let size = dimension(dims.len());
        let copy = self.allocate_zeroed(size);
        // SAFETY: the caller's promise, and the copy lasts as long as the context.
        let handles = (!copy.is_null()).then(|| unsafe {
            self.regions.add(reachable, bytes, origin).zip(self.regions.add(
                copy,
                size,
                Origin::Writable,
            ))
        });
        let (start, handle) = handles.flatten().ok_or_else(|| self.out_of_memory())?;
        let host = start + (buffer.host.addr() - memory.addr()) as u64;
        let fields = Fields(&self.regions, handle);
        fields.set(HOST, if memory.is_null() { 0 } else { host });
        fields.set(DEVICE, buffer.device);
        fields.set(TYPE, buffer.ty.to_bits());
        fields.set(RANK, buffer.rank);
        fields.set_dims(dims);
        Ok(())
    }

    /// Hands back the answer to a query, or the elements of an output that was copied.
    ///
    /// # Safety
    /// As for `receive`, which put the descriptor in this region.
    pub unsafe fn give_back(&self, buffer: &Descriptor, id: usize, is_writable: bool) {
        let fields = Fields(&self.regions, self.regions.handle(id));
        // SAFETY: the caller's promise.
        unsafe {
            if buffer.host.is_null() {
                for d in 0..buffer.rank as usize {
                    *buffer.dims.add(d) = fields.dim(d).unwrap_or_default();
                }
            } else if is_writable && let Some(elements) = self.with_foreign_gaps(buffer) {
                let (memory, bytes) = memory_of(buffer);
                let copy = self.regions.readable(self.regions.handle(id - 1), bytes);
                copy_elements(&elements, memory, [copy.expect("it was received"), memory]);
            }
        }
    }

    /// The buffer's bytes, if the module could reach others' memory between them, and so needs a copy.
    ///
    /// # Safety
    /// The descriptor is true.
    unsafe fn with_foreign_gaps<'b>(&self, buffer: &'b Descriptor) -> Option<View<'b>> {
        if self.executable.keeps_to_elements || buffer.host.is_null() {
            return None;
        }
        // SAFETY: the caller's promise.
        let dims = unsafe { dims_of(buffer) };
        let shape = Shape::new(dims.iter().map(|&dim| dim.into())).ok().filter(Shape::has_gaps)?;
        let ty = Type::U8.with_bits(buffer.ty.bytes() as u8 * 8);
        // SAFETY: likewise, and any bits are a valid integer.
        Some(unsafe { View::from_raw(ty, shape, buffer.host) })
    }
}

/// Copies the elements of a buffer, whose span starts at `lowest`, between spans that start elsewhere.
///
/// # Safety
/// The elements may be read in the first, and written in the second.
unsafe fn copy_elements(elements: &View, lowest: *mut u8, [from, to]: [*mut u8; 2]) {
    let Ok(()) = elements.runs::<Infallible>(|start, bytes| {
        let offset = start.addr() - lowest.addr();
        // SAFETY: the caller's promise.
        unsafe { to.add(offset).copy_from_nonoverlapping(from.add(offset), bytes) };
        Ok(())
    });
}

/// A module's descriptor, checked and copied for the host.
pub struct Exposed {
    pub descriptor: Box<Descriptor>,
    /// What the descriptor points to.
    dims: Vec<Dim>,
    handle: u64,
    /// Addresses.
    memory: Range<usize>,
    is_output: bool,
}

impl Exposed {
    pub fn new(regions: &Regions, handle: u64, is_output: bool) -> Result<Exposed, Misdeed> {
        Exposed::check(regions, handle, is_output)
            .ok_or("passed a descriptor that is not one of its own memory")
    }

    fn check(regions: &Regions, handle: u64, is_output: bool) -> Option<Exposed> {
        let fields = Fields(regions, handle);
        let (host, code) = (fields.get::<u64>(HOST)?, fields.get::<u32>(TYPE)?);
        let size = type_of_code(code).filter(|ty| !ty.is_vector())?.bytes();
        let rank =
            Some(fields.get::<u32>(RANK)? as usize).filter(|&rank| rank <= MOST_DIMENSIONS)?;
        let mut dims: Vec<Dim> = (0..rank).map(|d| fields.dim(d)).collect::<Option<_>>()?;
        let (mut origin, mut memory) = (ptr::null_mut(), 0..0);
        if host != 0 {
            let (before, bytes) = extent_in_memory(&dims, size)?;
            let start = host.wrapping_sub(before as u64);
            let start = match bytes {
                0 => ptr::dangling_mut::<u64>().cast(),
                _ if is_output => regions.writable(start, bytes)?,
                _ => regions.readable(start, bytes)?,
            };
            origin = Some(start.wrapping_add(before)).filter(|at| at.addr() % size == 0)?;
            memory = start.addr()..start.addr() + bytes;
        }
        let descriptor = Box::new(Descriptor {
            device: 0,
            device_interface: ptr::null(),
            host: origin,
            flags: 0,
            ty: ElementType::from_bits(code),
            rank: rank as i32,
            dims: dims.as_mut_ptr(),
            padding: ptr::null_mut(),
        });
        Some(Exposed { descriptor, dims, handle, memory, is_output })
    }

    pub fn address(&self) -> u64 {
        (&raw const *self.descriptor).expose_provenance() as u64
    }

    /// Whether it has more elements than its memory could hold apart.
    pub fn repeats_elements(&self) -> bool {
        let count = self.dims.iter().fold(1usize, |n, dim| n.saturating_mul(dim.extent as usize));
        count > self.memory.len()
    }

    pub fn clashes_with(&self, other: &Exposed) -> bool {
        (self.is_output || other.is_output)
            && self.memory.start.max(other.memory.start) < self.memory.end.min(other.memory.end)
    }

    /// Copies back the shape that the host gave to a buffer without memory.
    pub fn take_answer(&self, regions: &Regions) {
        if self.descriptor.host.is_null() {
            Fields(regions, self.handle).set_dims(&self.dims);
        }
    }
}

/// The descriptor at a handle, which may be no such thing.
struct Fields<'a>(&'a Regions, u64);

impl Fields<'_> {
    fn get<T: Pod>(&self, offset: usize) -> Option<T> {
        let field = self.0.readable(self.1.wrapping_add(offset as u64), size_of::<T>())?;
        // SAFETY: the bytes may be read.
        Some(unsafe { field.cast::<T>().read_unaligned() })
    }

    fn set<T: Pod>(&self, offset: usize, value: T) {
        if let Some(field) = self.0.writable(self.1.wrapping_add(offset as u64), size_of::<T>()) {
            // SAFETY: the bytes may be written.
            unsafe { field.cast::<T>().write_unaligned(value) };
        }
    }

    fn dim(&self, d: usize) -> Option<Dim> {
        let [min, extent, stride] = self.get(dimension(d))?;
        Some(Dimension { min, extent, stride }.into())
    }

    fn set_dims(&self, dims: &[Dim]) {
        for (d, dim) in dims.iter().enumerate() {
            self.set(dimension(d), [dim.min, dim.extent, dim.stride]);
        }
    }
}

/// How many bytes of a valid shape lie before the element at its mins, and how many it spans in all.
fn extent_in_memory(dims: &[Dim], size: usize) -> Option<(usize, usize)> {
    let reach = Shape::new(dims.iter().map(|&dim| dim.into())).ok()?.reach();
    let bytes = |elements: i128| usize::try_from(elements).ok()?.checked_mul(size);
    bytes(-reach.start).zip(bytes(reach.end - reach.start))
}

/// # Safety
/// The descriptor is true.
unsafe fn dims_of(buffer: &Descriptor) -> &[Dim] {
    match buffer.rank {
        0 => &[],
        // SAFETY: the caller's promise.
        rank => unsafe { slice::from_raw_parts(buffer.dims, rank as usize) },
    }
}

/// The lowest address of a buffer, and its span in bytes.
///
/// # Safety
/// The descriptor is true.
unsafe fn memory_of(buffer: &Descriptor) -> (*mut u8, usize) {
    // SAFETY: the caller's promise.
    let extent = extent_in_memory(unsafe { dims_of(buffer) }, buffer.ty.bytes());
    let (before, bytes) = extent.filter(|_| !buffer.host.is_null()).unwrap_or_default();
    (buffer.host.wrapping_sub(before), bytes)
}
