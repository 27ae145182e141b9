//! Borrows the arrays of the `ndarray` crate.

use super::{Element, Shape, View, ViewMut};
use crate::{Error, Result};
use ndarray::{ArrayView, ArrayViewMut, Dimension};

/// Dimension 0 is the last axis, as in Halide's Python bindings. Any slice or transpose will do.
///
/// ```
/// let array = ndarray::array![[1u8, 2, 3], [4, 5, 6]];
/// let buffer = hlpipe::View::try_from(array.view())?;
/// assert_eq!(buffer[[2, 0]], array[[0, 2]]);
/// # Ok::<(), hlpipe::Error>(())
/// ```
impl<'a, T: Element, D: Dimension> TryFrom<ArrayView<'a, T, D>> for View<'a, T> {
    type Error = Error;

    fn try_from(array: ArrayView<'a, T, D>) -> Result<Self> {
        let shape = shape(array.shape(), array.strides())?;
        // SAFETY: the shape has the array's own elements, which are borrowed for `'a`. An array's
        // pointer is aligned and not null.
        Ok(unsafe { View::from_raw(T::TYPE, shape, array.as_ptr().cast()) }.retype())
    }
}

/// As for a [`View`].
impl<'a, T: Element, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for ViewMut<'a, T> {
    type Error = Error;

    fn try_from(mut array: ArrayViewMut<'a, T, D>) -> Result<Self> {
        let shape = shape(array.shape(), array.strides())?;
        // SAFETY: as above, and the borrow is exclusive.
        Ok(unsafe { ViewMut::from_raw(T::TYPE, shape, array.as_mut_ptr().cast()) }?.retype())
    }
}

fn shape(lengths: &[usize], strides: &[isize]) -> Result<Shape> {
    let mut dims: Vec<_> = lengths.iter().copied().zip(strides.iter().copied()).rev().collect();
    // Slicing gives a stride of zero to an axis of one element, but a pipeline's dimension 0 is
    // usually constrained to be dense.
    if let Some((0 | 1, stride)) = dims.first_mut() {
        *stride = 1;
    }
    Shape::foreign(dims)
}

#[cfg(test)]
mod tests {
    use super::*;
    use ndarray::{Array, array, s};

    #[test]
    fn any_layout_is_borrowed_in_place() -> Result<()> {
        let array = Array::from_shape_fn((4, 5, 6), |(z, y, x)| (100 * z + 10 * y + x) as i16);
        let row = array.slice(s![..1, 2..3, ..]);
        for part in [
            array.view(),
            array.t(),
            array.slice(s![1.., ..;-2, 1..;3]),
            array.slice(s![.., .., 3..4]),
            array.slice(s![.., 2..2, ..]),
            row.broadcast((2, 3, 6)).unwrap(),
        ] {
            let view = View::try_from(part)?;
            assert_eq!(view.as_ptr(), part.as_ptr().cast());
            assert_eq!(view.to_vec(), Vec::from_iter(part.iter().copied()));
        }
        assert_eq!(View::try_from(array.slice(s![.., .., 3..4]))?.shape().strides()[0], 1);
        Ok(())
    }

    #[test]
    fn writes_reach_only_the_slice() -> Result<()> {
        let mut array = Array::zeros((2, 4));
        ViewMut::try_from(array.slice_mut(s![..;-1, 1..;2]))?
            .fill_with(|at| 1 + at[0] + 10 * at[1]);
        assert_eq!(array, array![[0, 11, 0, 12], [0, 1, 0, 2]]);
        Ok(())
    }

    #[test]
    fn an_axis_beyond_an_i32_is_refused() {
        assert!(View::try_from(array![1u8].broadcast(1 << 31).unwrap()).is_err());
    }
}
