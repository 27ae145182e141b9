//! Borrows the pictures of the `image` crate.

use super::{Element, Shape, View, ViewMut};
use crate::{Error, Result};
use image::flat::SampleLayout;
use image::{ImageBuffer, Pixel};
use std::ops::{Deref, DerefMut};

/// A picture is indexed by (x, y, c), or by (x, y) if it has one channel.
///
/// ```
/// # #[cfg(feature = "llvm")] {
/// use hlpipe::{Pipeline, View, ViewMut, args, jit};
/// use image::{Rgb, RgbImage};
///
/// let blur = jit::compile(&Pipeline::load("examples/blur.hlpipe")?)?;
/// let photo = RgbImage::from_pixel(64, 48, Rgb([10, 20, 30]));
/// let input = View::try_from(&photo)?;
/// let output = blur.realize(args! { "input" => input }, &[64, 48, 3])?.single::<u8>()?;
/// assert_eq!(output[[5, 5, 2]], 30);
/// # }
/// # Ok::<(), hlpipe::Error>(())
/// ```
impl<'a, T: Element, P, C> TryFrom<&'a ImageBuffer<P, C>> for View<'a, T>
where
    P: Pixel<Subpixel = T>,
    C: Deref<Target = [T]>,
{
    type Error = Error;

    fn try_from(picture: &'a ImageBuffer<P, C>) -> Result<Self> {
        View::with_shape(picture, shape(picture.sample_layout())?)
    }
}

/// As for a [`View`]. To be an output, its interleaved channels must suit the pipeline's strides.
impl<'a, T: Element, P, C> TryFrom<&'a mut ImageBuffer<P, C>> for ViewMut<'a, T>
where
    P: Pixel<Subpixel = T>,
    C: DerefMut<Target = [T]>,
{
    type Error = Error;

    fn try_from(picture: &'a mut ImageBuffer<P, C>) -> Result<Self> {
        let shape = shape(picture.sample_layout())?;
        ViewMut::with_shape(picture, shape)
    }
}

fn shape(layout: SampleLayout) -> Result<Shape> {
    let dims = [
        (layout.width, layout.width_stride),
        (layout.height, layout.height_stride),
        (layout.channels.into(), layout.channel_stride),
    ];
    Shape::foreign(dims.into_iter().take(if layout.channels == 1 { 2 } else { 3 }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use image::{Luma, Rgba};

    #[test]
    fn a_picture_is_borrowed_in_place() -> Result<()> {
        let mut picture = ImageBuffer::from_fn(3, 2, |x, y| Rgba([x as u16, y as u16, 7, 9]));
        let view = View::try_from(&picture)?;
        assert_eq!(
            (view.as_ptr(), view.shape().extents()),
            (picture.as_ptr().cast(), vec![3, 2, 4])
        );
        assert_eq!([0, 1, 2, 3].map(|c| view[[2, 1, c]]), [2, 1, 7, 9]);
        ViewMut::try_from(&mut picture)?[[1, 0, 3]] = 500;
        assert_eq!(picture[(1, 0)], Rgba([1, 0, 7, 500]));
        Ok(())
    }

    #[test]
    fn grey_has_two_dimensions() -> Result<()> {
        let picture = ImageBuffer::from_fn(3, 2, |x, y| Luma([(x + 10 * y) as f32]));
        assert_eq!(View::try_from(&picture)?[[2, 1]], 12.0);
        assert!(View::try_from(&image::GrayImage::new(u32::MAX, 0)).is_err());
        Ok(())
    }
}
