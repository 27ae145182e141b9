//! Buffers that stay on a GPU between calls.

use super::Arg;
use super::frame::describe;
use crate::buffer::{Buffer, View, ViewMut};
use crate::runtime::device::{Resident, Stream};
use crate::{GpuApi, Result};
use std::fmt;
use std::ops::Deref;

/// A buffer with a copy on a GPU. Pass it to any pipeline as you would a [`Buffer`].
///
/// Its contents move only when the side that is out of date uses them, so one pipeline's output can
/// be the next one's input without leaving the device.
///
/// ```no_run
/// # use hlpipe::{Buffer, Compiled, DeviceBuffer, GpuApi, args};
/// # fn twice(blur: &Compiled, picture: Buffer<u8>) -> hlpipe::Result<()> {
/// let mut between = DeviceBuffer::new(GpuApi::Vulkan, Buffer::<u8>::new(&[640, 480, 3])?)?;
/// let mut picture = DeviceBuffer::new(GpuApi::Vulkan, picture)?;
/// blur.run(args! { "input" => &picture, "blur" => &mut between })?;
/// blur.run(args! { "input" => &between, "blur" => &mut picture })?;
/// let picture = picture.into_buffer()?.typed::<u8>()?;
/// # Ok(()) }
/// ```
pub struct DeviceBuffer {
    pub(super) host: Buffer,
    pub(super) resident: Resident,
}

/// How a call holds a [`DeviceBuffer`].
#[derive(Debug)]
pub enum DeviceArg<'a> {
    Shared(&'a DeviceBuffer),
    Exclusive(&'a mut DeviceBuffer),
    Owned(DeviceBuffer),
}

impl DeviceBuffer {
    /// Allocates the copy on the device of this API.
    pub fn new<T>(api: GpuApi, buffer: Buffer<T>) -> Result<DeviceBuffer> {
        let host = buffer.dynamic();
        Ok(DeviceBuffer { resident: reside(api, &host)?, host })
    }

    /// Uses CUDA memory of your own, which holds the contents. `buffer` gives the type and the
    /// layout, and is written only if the host needs the contents. The memory must start at a
    /// multiple of 16, and is not freed with this.
    ///
    /// # Safety
    /// `pointer` is the address of the element at the mins, in the device's primary context. The
    /// memory is laid out as `buffer` is, outlasts the result, and is not otherwise used during a
    /// call. Before you use it yourself again, call [`cuda_pointer`](Self::cuda_pointer).
    pub unsafe fn over_cuda_memory<T>(pointer: u64, buffer: Buffer<T>) -> Result<DeviceBuffer> {
        let host = buffer.dynamic();
        // SAFETY: the caller's promise, and as in `reside`.
        let resident = describe(host.view(), |descriptor| unsafe {
            Resident::over_cuda_memory(pointer, descriptor)
        })?;
        resident.touch_on_device();
        Ok(DeviceBuffer { resident, host })
    }

    /// Brings the copy on CUDA up to date, and gives the address of its element at the mins. You may
    /// read or write it until this buffer is next used. Work on a stream that does not wait for the
    /// default one must have finished before a view is made.
    pub fn cuda_pointer(&mut self) -> Result<u64> {
        let pointer = self.resident.cuda_pointer()?;
        self.resident.send(Stream::default())?;
        self.resident.touch_on_device();
        Ok(pointer)
    }

    /// The contents, which are copied back first if need be.
    pub fn view(&self) -> Result<View<'_>> {
        self.resident.fetch(Stream::default())?;
        Ok(self.host.view())
    }

    /// Likewise. The next kernel to use them has them copied to the device again.
    pub fn view_mut(&mut self) -> Result<ViewMut<'_>> {
        self.resident.fetch(Stream::default())?;
        self.resident.touch();
        Ok(self.host.view_mut())
    }

    /// Frees the copy on the device, and gives the contents.
    pub fn into_buffer(self) -> Result<Buffer> {
        self.resident.fetch(Stream::default())?;
        Ok(self.host)
    }
}

/// The result must go into a [`DeviceBuffer`] with this buffer.
pub(super) fn reside(api: GpuApi, host: &Buffer) -> Result<Resident> {
    // SAFETY: a `DeviceBuffer` owns the memory. It is written only while the device has the newer
    // copy, which takes an exclusive borrow to bring about, and no view is made until that has ended.
    Ok(describe(host.view(), |descriptor| unsafe { Resident::new(api, descriptor) })?)
}

impl DeviceArg<'_> {
    pub(super) fn get_mut(&mut self) -> Option<&mut DeviceBuffer> {
        match self {
            DeviceArg::Shared(_) => None,
            DeviceArg::Exclusive(buffer) => Some(buffer),
            DeviceArg::Owned(buffer) => Some(buffer),
        }
    }
}

impl Deref for DeviceArg<'_> {
    type Target = DeviceBuffer;

    fn deref(&self) -> &DeviceBuffer {
        match self {
            DeviceArg::Shared(buffer) => buffer,
            DeviceArg::Exclusive(buffer) => buffer,
            DeviceArg::Owned(buffer) => buffer,
        }
    }
}

impl Arg<'_> {
    /// Makes the host's memory fit to be read, and perhaps written.
    pub(super) fn bring_to_host(&self, for_writing: bool) -> Result<()> {
        let Arg::Device(buffer) = self else { return Ok(()) };
        buffer.resident.fetch(Stream::default())?;
        if for_writing {
            buffer.resident.touch();
        }
        Ok(())
    }
}

impl<'a> From<&'a DeviceBuffer> for Arg<'a> {
    fn from(buffer: &'a DeviceBuffer) -> Self {
        Arg::Device(DeviceArg::Shared(buffer))
    }
}

impl<'a> From<&'a mut DeviceBuffer> for Arg<'a> {
    fn from(buffer: &'a mut DeviceBuffer) -> Self {
        Arg::Device(DeviceArg::Exclusive(buffer))
    }
}

impl From<DeviceBuffer> for Arg<'_> {
    fn from(buffer: DeviceBuffer) -> Self {
        Arg::Device(DeviceArg::Owned(buffer))
    }
}

impl fmt::Debug for DeviceBuffer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("DeviceBuffer").field(&self.host).finish()
    }
}
