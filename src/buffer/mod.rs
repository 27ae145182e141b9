//! Multidimensional arrays in any layout, owned or borrowed, typed or not.
//!
//! They are all one type, [`Strided`], where their methods are listed.
//!
//! With the cargo features `ndarray` and `image`, those crates' arrays and pictures become a
//! [`View`] or a [`ViewMut`] by `try_from`, without a copy.

mod access;
mod create;
mod element;
#[cfg(feature = "image")]
mod from_image;
#[cfg(feature = "ndarray")]
mod from_ndarray;
mod shape;
mod storage;

pub use element::{Dynamic, Element, Scalar};
pub use shape::Shape;
pub use storage::{Exclusive, Owned, Shared, Writable};

use crate::ir::{Dimension, Type};
use crate::{Error, Result};
use std::fmt;
use std::marker::PhantomData;

/// A buffer that owns its memory.
pub type Buffer<T = Dynamic> = Strided<Owned, T>;
/// A buffer on borrowed memory that it only reads. Several coordinates may share an element.
pub type View<'a, T = Dynamic> = Strided<Shared<'a>, T>;
/// A buffer on borrowed memory that it may write.
pub type ViewMut<'a, T = Dynamic> = Strided<Exclusive<'a>, T>;

/// A [`Buffer`], a [`View`] or a [`ViewMut`], whose elements are a `T` or else [`Dynamic`].
///
/// Coordinates are in Halide's order, and start at the shape's mins.
///
/// ```
/// use hlpipe::{Buffer, Shape, View};
///
/// let rgb = [1u8, 2, 3, 4, 5, 6];
/// let image = View::with_shape(&rgb, Shape::interleaved(2, 1, 3)?)?;
/// assert_eq!(image[[1, 0, 2]], 6);
/// assert_eq!(image.flip(0)?.crop(2, 0, 1)?.to_vec(), [4, 1]);
///
/// let ramp = Buffer::from_fn(&[3, 2], |at| at[0] + 10 * at[1])?;
/// assert_eq!(ramp.as_slice().unwrap(), [0, 1, 2, 10, 11, 12]);
/// # Ok::<(), hlpipe::Error>(())
/// ```
pub struct Strided<S, T = Dynamic> {
    // Invariants: `origin` is aligned and not null. Each coordinate of `shape` is an initialized and
    // valid `ty`, which is `T` unless that is `Dynamic`, in memory that `storage` keeps alive. If the
    // storage is writable, nothing else refers to those elements, and no two coordinates share one.
    origin: *mut u8,
    ty: Type,
    shape: Shape,
    storage: S,
    element: PhantomData<T>,
}

// SAFETY: a buffer is plain data that follows the rules of `Vec`, `&[T]` or `&mut [T]`.
unsafe impl<S, T> Send for Strided<S, T> {}
// SAFETY: likewise; nothing is written through a shared reference.
unsafe impl<S, T> Sync for Strided<S, T> {}

impl<S, T> Strided<S, T> {
    /// The type of the elements.
    pub fn ty(&self) -> Type {
        self.ty
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn view(&self) -> View<'_, T> {
        self.lend(Shared(PhantomData))
    }

    /// Forgets the element type until run time.
    pub fn dynamic(self) -> Strided<S> {
        self.retype()
    }

    /// The same buffer, if its elements are of this type.
    pub fn typed<U: Element>(self) -> Result<Strided<S, U>> {
        if self.ty != U::TYPE {
            return Err(Error::Buffer(format!("the buffer holds {}, not {}", self.ty, U::TYPE)));
        }
        Ok(self.retype())
    }

    /// Keeps only part of dimension `d`. Elements keep their coordinates.
    pub fn crop(mut self, d: usize, min: i32, extent: i32) -> Result<Self> {
        let dim = self.shape.dim_mut(d)?;
        let skipped = i64::from(min) - i64::from(dim.min);
        let inside = skipped >= 0 && skipped + i64::from(extent) <= dim.extent.into();
        if extent < 0 || (extent > 0 && !inside) {
            return Err(Error::Buffer(format!(
                "min {min} and extent {extent} are not inside dimension {d} of {}",
                self.shape
            )));
        }
        let stride = dim.stride;
        *dim = Dimension { min, extent, stride };
        Ok(self.shift(skipped * i64::from(stride)))
    }

    /// Crops each dimension to the coordinates of a shape.
    pub fn crop_to(self, part: &Shape) -> Result<Self> {
        let mut dims = part.dims().iter().enumerate();
        dims.try_fold(self, |buffer, (d, dim)| buffer.crop(d, dim.min, dim.extent))
    }

    /// Reverses dimension `d`.
    pub fn flip(mut self, d: usize) -> Result<Self> {
        let dim = self.shape.dim_mut(d)?;
        let last = i64::from(dim.extent - 1) * i64::from(dim.stride);
        let too_large = || Error::Buffer(format!("the stride of dimension {d} has no opposite"));
        dim.stride = dim.stride.checked_neg().ok_or_else(too_large)?;
        Ok(self.shift(last))
    }

    /// Exchanges two dimensions.
    pub fn transpose(mut self, a: usize, b: usize) -> Result<Self> {
        let first = *self.shape.dim_mut(a)?;
        *self.shape.dim_mut(a)? = std::mem::replace(self.shape.dim_mut(b)?, first);
        Ok(self)
    }

    /// The same elements, with coordinates that start at these mins.
    pub fn with_mins(mut self, mins: &[i32]) -> Result<Self> {
        self.shape = self.shape.with_mins(mins)?;
        Ok(self)
    }

    /// The address of the element at the mins.
    pub fn as_ptr(&self) -> *const u8 {
        self.origin
    }

    /// Moves the origin to another element, if there are any.
    fn shift(mut self, elements: i64) -> Self {
        if !self.shape.is_empty() {
            self.origin = self.origin.wrapping_offset(elements as isize * self.ty.bytes() as isize);
        }
        self
    }

    fn lend<R>(&self, storage: R) -> Strided<R, T> {
        let (origin, ty, shape) = (self.origin, self.ty, self.shape.clone());
        Strided { origin, ty, shape, storage, element: PhantomData }
    }

    fn retype<U>(self) -> Strided<S, U> {
        let Strided { origin, ty, shape, storage, .. } = self;
        Strided { origin, ty, shape, storage, element: PhantomData }
    }
}

impl<S: Writable, T> Strided<S, T> {
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        self.lend(Exclusive(PhantomData))
    }
}

impl<T> Clone for View<'_, T> {
    fn clone(&self) -> Self {
        self.lend(self.storage)
    }
}

impl<S, T> fmt::Debug for Strided<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {} with strides {:?}", self.ty, self.shape, self.shape.strides())
    }
}

#[cfg(test)]
mod tests;
