//! The constructors of buffers, which establish their invariants.

use super::{Buffer, Element, Exclusive, Owned, Shape, Shared, Strided, View, ViewMut};
use crate::ir::Type;
use crate::{Error, Result};
use std::marker::PhantomData;

/// Of an owned buffer's first element, in bytes.
const ALIGNMENT: usize = 128;

impl<T: Element> Buffer<T> {
    /// A dense buffer of zeros.
    pub fn new(extents: &[i32]) -> Result<Self> {
        Self::with_shape(Shape::dense(extents)?)
    }

    /// A buffer of zeros in any layout.
    pub fn with_shape(shape: Shape) -> Result<Self> {
        Ok(Buffer::zeros(T::TYPE, shape)?.retype())
    }

    /// A dense buffer whose elements are a function of their coordinates.
    pub fn from_fn(extents: &[i32], value: impl FnMut(&[i32]) -> T) -> Result<Self> {
        let mut buffer = Self::new(extents)?;
        buffer.fill_with(value);
        Ok(buffer)
    }
}

impl Buffer {
    /// A buffer of zeros of any type, aligned to 128 bytes. A large one takes no physical memory
    /// until it is written.
    pub fn zeros(ty: Type, shape: Shape) -> Result<Buffer> {
        Buffer::aligned(ty, shape, ALIGNMENT)
    }

    pub(crate) fn aligned(ty: Type, shape: Shape, alignment: usize) -> Result<Buffer> {
        check_type(ty)?;
        shape.check_unaliased()?;
        let bytes = |elements: i128| usize::try_from(elements).ok()?.checked_mul(ty.bytes());
        let allocate = || {
            let alignment = alignment.max(ALIGNMENT).checked_next_power_of_two()?;
            Owned::zeroed(bytes(-shape.reach().start)?, bytes(shape.reach().end)?, alignment)
        };
        let (storage, origin) = allocate()
            .ok_or_else(|| Error::Buffer(format!("out of memory for a {ty} buffer of {shape}")))?;
        Ok(Strided { origin, ty, shape, storage, element: PhantomData })
    }
}

impl<'a, T: Element> View<'a, T> {
    /// A dense buffer at the start of the slice.
    pub fn new(elements: &'a [T], extents: &[i32]) -> Result<Self> {
        Self::with_shape(elements, Shape::dense(extents)?)
    }

    /// A buffer in any layout. The element with the lowest address is the first of the slice.
    pub fn with_shape(elements: &'a [T], shape: Shape) -> Result<Self> {
        let origin = place(elements.as_ptr().cast_mut().cast(), elements.len(), T::TYPE, &shape)?;
        // SAFETY: the shape lies inside the slice.
        Ok(unsafe { View::from_raw(T::TYPE, shape, origin) }.retype())
    }
}

impl<'a, T: Element> ViewMut<'a, T> {
    /// A dense buffer at the start of the slice.
    pub fn new(elements: &'a mut [T], extents: &[i32]) -> Result<Self> {
        Self::with_shape(elements, Shape::dense(extents)?)
    }

    /// A buffer in any layout whose elements are distinct. The one with the lowest address is the
    /// first of the slice.
    pub fn with_shape(elements: &'a mut [T], shape: Shape) -> Result<Self> {
        let origin = place(elements.as_mut_ptr().cast(), elements.len(), T::TYPE, &shape)?;
        // SAFETY: the shape lies inside the slice.
        Ok(unsafe { ViewMut::from_raw(T::TYPE, shape, origin) }?.retype())
    }
}

impl<'a> View<'a> {
    /// Like `with_shape`, on bytes that are aligned for the type. Bools must all be 0 or 1.
    pub fn from_bytes(ty: Type, bytes: &'a [u8], shape: Shape) -> Result<Self> {
        let origin = place(bytes.as_ptr().cast_mut(), count(ty, bytes)?, ty, &shape)?;
        // SAFETY: the shape lies inside the slice, whose elements are valid.
        Ok(unsafe { View::from_raw(ty, shape, origin) })
    }

    /// A buffer on foreign memory. `origin` is the element at the mins.
    ///
    /// # Safety
    /// The pointer is aligned and not null. For all of `'a`, each coordinate addresses a valid element
    /// of one allocation, which nothing writes.
    pub unsafe fn from_raw(ty: Type, shape: Shape, origin: *const u8) -> Self {
        let (origin, storage) = (origin.cast_mut(), Shared(PhantomData));
        Strided { origin, ty, shape, storage, element: PhantomData }
    }
}

impl<'a> ViewMut<'a> {
    /// Like `with_shape`, on bytes that are aligned for the type. Bools must all be 0 or 1.
    pub fn from_bytes(ty: Type, bytes: &'a mut [u8], shape: Shape) -> Result<Self> {
        let count = count(ty, bytes)?;
        let origin = place(bytes.as_mut_ptr(), count, ty, &shape)?;
        // SAFETY: the shape lies inside the slice, whose elements are valid.
        unsafe { ViewMut::from_raw(ty, shape, origin) }
    }

    /// A buffer on foreign memory, unless its elements may overlap. `origin` is the one at the mins.
    ///
    /// # Safety
    /// The pointer is aligned and not null. For all of `'a`, each coordinate addresses a valid element
    /// of one allocation, which nothing else reads or writes.
    pub unsafe fn from_raw(ty: Type, shape: Shape, origin: *mut u8) -> Result<Self> {
        shape.check_unaliased()?;
        Ok(Strided { origin, ty, shape, storage: Exclusive(PhantomData), element: PhantomData })
    }
}

/// The origin of a shape whose lowest element is the first of `count`, if the rest are among them.
fn place(start: *mut u8, count: usize, ty: Type, shape: &Shape) -> Result<*mut u8> {
    let needed = shape.span();
    if needed > count {
        return Err(Error::Buffer(format!(
            "a buffer of {shape} with strides {:?} spans {needed} elements, but the slice has {count}",
            shape.strides()
        )));
    }
    Ok(start.wrapping_add(-shape.reach().start as usize * ty.bytes()))
}

/// How many elements some bytes hold, if they are valid.
fn count(ty: Type, bytes: &[u8]) -> Result<usize> {
    check_type(ty)?;
    if !bytes.as_ptr().addr().is_multiple_of(ty.bytes()) {
        return Err(Error::Buffer(format!("the bytes are not aligned for {ty}")));
    }
    if ty.is_bool() && bytes.iter().any(|&byte| byte > 1) {
        return Err(Error::Buffer("a bool must be 0 or 1".into()));
    }
    Ok(bytes.len() / ty.bytes())
}

fn check_type(ty: Type) -> Result<()> {
    ty.is_element().then_some(()).ok_or_else(|| Error::Buffer(format!("no buffer can hold {ty}")))
}
