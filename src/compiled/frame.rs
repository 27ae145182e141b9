//! Arguments in the form that generated code takes.

use super::Arg;
use crate::Result;
use crate::buffer::{Shape, View};
use crate::ir::program::type_code;
use crate::ir::{Dimension, Type};
use crate::runtime::abi::{Descriptor, Dim, ElementType};
use crate::signature::{Parameter, Role};
use std::ffi::c_void;
use std::ptr;

/// A copy of each scalar, and the address and shape of each buffer. It borrows nothing.
pub struct Frame {
    slots: Vec<Slot>,
    argv: Vec<*const c_void>,
}

// SAFETY: the pointers are only handed to generated code, by a caller that holds the buffers.
unsafe impl Send for Frame {}
// SAFETY: a shared reference only reads numbers.
unsafe impl Sync for Frame {}

enum Slot {
    /// Every target is little-endian, so a narrow scalar has the address of its word.
    Scalar(u64),
    Buffer(Descriptor, Vec<Dim>),
}

impl Frame {
    /// The arguments have been checked against the parameters. A region is a buffer with no memory.
    pub fn new(parameters: &[Parameter], args: &[Arg]) -> Result<Frame> {
        let slots = parameters.iter().map(Slot::new).collect();
        let mut frame = Frame { slots, argv: Vec::with_capacity(args.len()) };
        for (index, arg) in args.iter().enumerate() {
            frame.set(index, arg).map_err(|error| parameters[index].blame(error))?;
        }
        Ok(frame)
    }

    /// Allocates nothing, except for a region.
    pub fn set(&mut self, index: usize, arg: &Arg) -> Result<()> {
        match (arg, arg.view()) {
            (_, Some(view)) => self.set_buffer(index, view.as_ptr().cast_mut(), view.shape()),
            (Arg::Region(region), _) => self.set_buffer(index, ptr::null_mut(), &region.shape()?),
            (Arg::Scalar(scalar), _) => self.slots[index] = Slot::Scalar(scalar.bits()),
            _ => unreachable!("every other argument has a view"),
        }
        if let Slot::Buffer(descriptor, _) = &mut self.slots[index] {
            descriptor.device =
                if let Arg::Device(buffer) = arg { buffer.resident.handle() } else { 0 };
        }
        Ok(())
    }

    /// Takes away a buffer's memory, which makes the call a bounds query about it.
    pub fn ask_about(&mut self, index: usize) {
        if let Slot::Buffer(descriptor, _) = &mut self.slots[index] {
            (descriptor.host, descriptor.device) = (ptr::null_mut(), 0);
        }
    }

    pub fn has_memory(&self, index: usize) -> bool {
        matches!(&self.slots[index], Slot::Buffer(descriptor, _) if !descriptor.host.is_null())
    }

    pub fn scalar(&self, index: usize) -> Option<u64> {
        if let Slot::Scalar(bits) = self.slots[index] { Some(bits) } else { None }
    }

    pub fn dims(&self, index: usize) -> impl Iterator<Item = Dimension<i32>> {
        let dims = if let Slot::Buffer(_, dims) = &self.slots[index] { &dims[..] } else { &[] };
        dims.iter().map(|&dim| dim.into())
    }

    /// The address of each argument, until the frame is next used.
    #[inline]
    pub fn argv(&mut self) -> *const *const c_void {
        self.argv.clear();
        self.argv.extend(self.slots.iter_mut().map(|slot| match slot {
            Slot::Scalar(bits) => ptr::from_ref(bits).cast::<c_void>(),
            Slot::Buffer(descriptor, dims) => {
                descriptor.dims = dims.as_mut_ptr();
                ptr::from_mut(descriptor).cast_const().cast()
            }
        }));
        self.argv.as_ptr()
    }

    fn set_buffer(&mut self, index: usize, host: *mut u8, shape: &Shape) {
        if let Slot::Buffer(descriptor, dims) = &mut self.slots[index] {
            descriptor.host = host;
            dims.iter_mut().zip(shape.dims()).for_each(|(slot, &dim)| *slot = dim.into());
        }
    }
}

impl Slot {
    fn new(parameter: &Parameter) -> Slot {
        if parameter.role == Role::Scalar {
            return Slot::Scalar(0);
        }
        Slot::Buffer(blank(parameter.ty, parameter.rank), vec![Dim::default(); parameter.rank])
    }
}

/// Lends a descriptor of a view.
pub fn describe<R>(view: View, with: impl FnOnce(&Descriptor) -> R) -> R {
    let mut dims: Vec<Dim> = view.shape().dims().iter().map(|&dim| dim.into()).collect();
    let (host, blank) = (view.as_ptr().cast_mut(), blank(view.ty(), dims.len()));
    with(&Descriptor { host, dims: dims.as_mut_ptr(), ..blank })
}

fn blank(ty: Type, rank: usize) -> Descriptor {
    Descriptor {
        device: 0,
        device_interface: ptr::null(),
        host: ptr::null_mut(),
        flags: 0,
        ty: ElementType::from_bits(type_code(ty)),
        rank: rank as i32,
        dims: ptr::null_mut(),
        padding: ptr::null_mut(),
    }
}

impl From<Dim> for Dimension<i32> {
    fn from(Dim { min, extent, stride, .. }: Dim) -> Self {
        Dimension { min, extent, stride }
    }
}

impl From<Dimension<i32>> for Dim {
    fn from(Dimension { min, extent, stride }: Dimension<i32>) -> Dim {
        Dim { min, extent, stride, flags: 0 }
    }
}
