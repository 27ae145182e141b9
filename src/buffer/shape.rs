//! Where a buffer's elements lie, in coordinates and in memory.

use crate::ir::Dimension;
use crate::{Error, Result};
use smallvec::SmallVec;
use std::fmt;
use std::ops::Range;

/// The min, extent and stride of each dimension, in Halide's order: x comes first.
///
/// No extent is negative, and every coordinate fits in an i32.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape(SmallVec<[Dimension<i32>; 4]>);

impl Shape {
    /// Any layout. Strides count elements, and may be negative or zero.
    pub fn new(dims: impl IntoIterator<Item = Dimension<i32>>) -> Result<Shape> {
        let shape = Shape(dims.into_iter().collect());
        for (d, &Dimension { min, extent, .. }) in shape.0.iter().enumerate() {
            if extent < 0 || min.checked_add((extent - 1).max(0)).is_none() {
                return Err(Error::Buffer(format!(
                    "dimension {d} has min {min} and extent {extent}, but an extent must not be \
                     negative, and every coordinate must fit in an i32"
                )));
            }
        }
        Ok(shape)
    }

    /// Starts at zero and has no gaps. Dimension 0 is innermost, so an image is planar.
    pub fn dense(extents: &[i32]) -> Result<Shape> {
        let unplaced = extents.iter().map(|&extent| Dimension { min: 0, extent, stride: 1 });
        Shape::new(unplaced)?.spread()
    }

    /// An image in (x, y, c) whose channels are adjacent in memory.
    pub fn interleaved(width: i32, height: i32, channels: i32) -> Result<Shape> {
        let mut shape = Shape::dense(&[channels, width, height])?;
        shape.0.rotate_left(1);
        Ok(shape)
    }

    /// Another library's extents and strides, dimension 0 first.
    #[cfg(any(feature = "image", feature = "ndarray"))]
    pub(super) fn foreign<E, S>(dims: impl IntoIterator<Item = (E, S)>) -> Result<Shape>
    where
        i32: TryFrom<E> + TryFrom<S>,
    {
        let dim = |(extent, stride): (E, S)| {
            let (extent, stride) = (i32::try_from(extent).ok()?, i32::try_from(stride).ok()?);
            Some(Dimension { min: 0, extent, stride })
        };
        let dims: Option<SmallVec<[_; 4]>> = dims.into_iter().map(dim).collect();
        Shape::new(
            dims.ok_or_else(|| Error::Buffer("an extent or a stride is beyond an i32".into()))?,
        )
    }

    /// The same elements, with coordinates that start at these mins.
    pub fn with_mins(&self, mins: &[i32]) -> Result<Shape> {
        self.replace("mins", mins, |dim, min| Dimension { min, ..dim })
    }

    /// The same coordinates, in another layout.
    pub fn with_strides(&self, strides: &[i32]) -> Result<Shape> {
        self.replace("strides", strides, |dim, stride| Dimension { stride, ..dim })
    }

    pub fn dims(&self) -> &[Dimension<i32>] {
        &self.0
    }

    pub fn rank(&self) -> usize {
        self.0.len()
    }

    pub fn mins(&self) -> Vec<i32> {
        self.0.iter().map(|dim| dim.min).collect()
    }

    pub fn extents(&self) -> Vec<i32> {
        self.0.iter().map(|dim| dim.extent).collect()
    }

    pub fn strides(&self) -> Vec<i32> {
        self.0.iter().map(|dim| dim.stride).collect()
    }

    /// How many coordinates there are, or `usize::MAX` if more.
    pub fn len(&self) -> usize {
        self.0.iter().fold(1, |count, dim| count.saturating_mul(dim.extent as usize))
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the elements lie in memory in order, dimension 0 innermost, with no gaps.
    pub fn is_dense(&self) -> bool {
        self.is_empty() || self.dense_part().0 == self.rank()
    }

    /// How many elements lie from the lowest address to the highest, or `usize::MAX` if more.
    pub fn span(&self) -> usize {
        let reach = self.reach();
        usize::try_from(reach.end - reach.start).unwrap_or(usize::MAX)
    }

    /// Whether some memory within the span belongs to no element.
    pub(crate) fn has_gaps(&self) -> bool {
        let mut covered = 1i128;
        let leaves_gap = |d: usize| {
            let (extent, step) = (i128::from(self.0[d].extent), i128::from(self.0[d].stride).abs());
            let skips = extent > 1 && step > covered;
            covered += (extent - 1) * step;
            skips
        };
        !self.is_empty() && self.innermost_first().into_iter().any(leaves_gap)
    }

    /// Widens each stride that is too small to step over the dimensions inside it.
    pub(crate) fn spread(mut self) -> Result<Shape> {
        let mut span = 1i64;
        for d in self.innermost_first() {
            let Dimension { extent, stride, .. } = &mut self.0[d];
            let step = span.max(i64::from(*stride).abs());
            *stride = i32::try_from(if *stride < 0 { -step } else { step }).map_err(|_| {
                Error::Buffer(format!("dimension {d} needs a stride of {step}, beyond an i32"))
            })?;
            span = step * i64::from(*extent).max(1);
        }
        Ok(self)
    }

    /// How many leading dimensions are dense, and how many elements they hold. Not for an empty shape.
    pub(super) fn dense_part(&self) -> (usize, usize) {
        let mut count = 1i64;
        for (d, dim) in self.0.iter().enumerate() {
            if dim.extent > 1 && i64::from(dim.stride) != count {
                return (d, count as usize);
            }
            count *= i64::from(dim.extent);
        }
        (self.rank(), count as usize)
    }

    /// The offsets of all the elements from the one at the mins. Each term is under 2^62.
    pub(crate) fn reach(&self) -> Range<i128> {
        if self.is_empty() {
            return 0..0;
        }
        let steps = self.0.iter().map(|dim| i128::from(dim.extent - 1) * i128::from(dim.stride));
        steps.clone().map(|step| step.min(0)).sum()..steps.map(|step| step.max(0)).sum::<i128>() + 1
    }

    /// Proves that no two coordinates share an element: each stride clears all the smaller ones.
    pub(super) fn check_unaliased(&self) -> Result<()> {
        let mut span = 1i128;
        for d in self.innermost_first() {
            let Dimension { extent, stride, .. } = self.0[d];
            if extent > 1 && i128::from(stride).abs() < span && !self.is_empty() {
                return Err(Error::Buffer(format!(
                    "dimension {d} of a writable buffer has stride {stride}, so its elements may \
                     overlap; it must be at least {span}"
                )));
            }
            span += i128::from(extent - 1) * i128::from(stride).abs();
        }
        Ok(())
    }

    /// The offset of an element from the one at the mins, if it is inside.
    pub(super) fn offset(&self, coordinates: &[i32]) -> Option<isize> {
        let step = |(dim, &coordinate): (&Dimension<i32>, &i32)| {
            let index = i64::from(coordinate) - i64::from(dim.min);
            (0..dim.extent.into()).contains(&index).then(|| index as isize * dim.stride as isize)
        };
        let possible = coordinates.len() == self.rank() && !self.is_empty();
        possible.then(|| self.0.iter().zip(coordinates).map(step).sum())?
    }

    /// The caller keeps the shape valid.
    pub(super) fn dim_mut(&mut self, d: usize) -> Result<&mut Dimension<i32>> {
        let rank = self.rank();
        let missing = || Error::Buffer(format!("a buffer of rank {rank} has no dimension {d}"));
        self.0.get_mut(d).ok_or_else(missing)
    }

    fn innermost_first(&self) -> SmallVec<[usize; 4]> {
        let mut order: SmallVec<[usize; 4]> = (0..self.rank()).collect();
        order.sort_by_key(|&d| self.0[d].stride.unsigned_abs());
        order
    }

    fn replace(
        &self,
        what: &str,
        values: &[i32],
        with: impl Fn(Dimension<i32>, i32) -> Dimension<i32>,
    ) -> Result<Shape> {
        if values.len() != self.rank() {
            let (count, rank) = (values.len(), self.rank());
            return Err(Error::Buffer(format!("a buffer of rank {rank} was given {count} {what}")));
        }
        Shape::new(self.0.iter().zip(values).map(|(&dim, &value)| with(dim, value)))
    }
}

/// The coordinates, as in `[0..640, -1..479]`.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let range =
            |dim: &Dimension<i32>| dim.min.into()..i64::from(dim.min) + i64::from(dim.extent);
        f.debug_list().entries(self.0.iter().map(range)).finish()
    }
}
