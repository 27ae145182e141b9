//! Reading and writing the elements of buffers.
//!
//! Whatever visits every element does so in order, with dimension 0 innermost, whatever the layout.

use super::{Buffer, Element, Shape, Strided, Writable};
use crate::Result;
use crate::ir::Dimension;
use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::ops::{Index, IndexMut};
use std::slice;

impl<S, T: Element> Strided<S, T> {
    /// The element at these coordinates, if they are inside.
    pub fn get(&self, coordinates: &[i32]) -> Option<&T> {
        // SAFETY: the offset is that of an element.
        self.shape.offset(coordinates).map(|at| unsafe { &*self.origin.cast::<T>().offset(at) })
    }

    /// All the elements, if the buffer is dense.
    pub fn as_slice(&self) -> Option<&[T]> {
        // SAFETY: a dense buffer's elements are consecutive, from the origin.
        let all = || unsafe { slice::from_raw_parts(self.origin.cast(), self.shape.len()) };
        self.shape.is_dense().then(all)
    }

    /// All the elements, with dimension 0 innermost.
    pub fn to_vec(&self) -> Vec<T> {
        let mut elements = Vec::with_capacity(self.shape.len());
        let Ok(()) = self.runs::<Infallible>(|start, bytes| {
            // SAFETY: a run is of whole elements.
            let run = unsafe { slice::from_raw_parts(start.cast(), bytes / size_of::<T>()) };
            elements.extend_from_slice(run);
            Ok(())
        });
        elements
    }
}

impl<S: Writable, T: Element> Strided<S, T> {
    /// The element at these coordinates, if they are inside.
    pub fn get_mut(&mut self, coordinates: &[i32]) -> Option<&mut T> {
        // SAFETY: the offset is that of an element, and access is exclusive.
        self.shape.offset(coordinates).map(|at| unsafe { &mut *self.origin.cast::<T>().offset(at) })
    }

    /// All the elements, if the buffer is dense.
    pub fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        // SAFETY: a dense buffer's elements are consecutive, from the origin, and access is exclusive.
        let all = || unsafe { slice::from_raw_parts_mut(self.origin.cast(), self.shape.len()) };
        self.shape.is_dense().then(all)
    }

    /// Sets each element to a function of its coordinates.
    pub fn fill_with(&mut self, mut value: impl FnMut(&[i32]) -> T) {
        let mut at = self.shape.mins();
        while let Some(element) = self.get_mut(&at) {
            *element = value(&at);
            if !advance(&mut at, self.shape.dims()) {
                break;
            }
        }
    }
}

impl<S, T> Strided<S, T> {
    /// The bytes of all the elements, if the buffer is dense.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        // SAFETY: a dense buffer's elements are consecutive, from the origin.
        let all =
            || unsafe { slice::from_raw_parts(self.origin, self.shape.len() * self.ty.bytes()) };
        self.shape.is_dense().then(all)
    }

    /// Writes the bytes of each element, with dimension 0 innermost. The writer should be buffered.
    pub fn write_to(&self, mut writer: impl Write) -> io::Result<()> {
        // SAFETY: a run is of initialized elements.
        self.runs(|start, bytes| writer.write_all(unsafe { slice::from_raw_parts(start, bytes) }))
    }

    /// A dense copy, with the same coordinates.
    pub fn to_buffer(&self) -> Result<Buffer<T>> {
        let shape = Shape::dense(&self.shape.extents())?.with_mins(&self.shape.mins())?;
        let copy = Buffer::zeros(self.ty, shape)?;
        let mut next = copy.origin;
        let Ok(()) = self.runs::<Infallible>(|start, bytes| {
            // SAFETY: the copy is fresh and dense, and has room for every run in turn.
            unsafe { next.copy_from_nonoverlapping(start, bytes) };
            next = next.wrapping_add(bytes);
            Ok(())
        });
        Ok(copy.retype())
    }

    /// Visits the address and size in bytes of each run of consecutive elements.
    pub(crate) fn runs<E>(
        &self,
        mut visit: impl FnMut(*mut u8, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.shape.is_empty() {
            return Ok(());
        }
        let (dense, count) = self.shape.dense_part();
        let (outer, size) = (&self.shape.dims()[dense..], self.ty.bytes());
        walk(self.origin, outer, size as isize, &mut |start| visit(start, count * size))
    }
}

impl<S: Writable, T> Strided<S, T> {
    /// Reads what [`write_to`](Self::write_to) writes. For a bool, any byte but zero is true.
    /// The reader should be buffered.
    pub fn read_from(&mut self, mut reader: impl Read) -> io::Result<()> {
        let is_bool = self.ty.is_bool();
        self.runs(|start, bytes| {
            // SAFETY: access is exclusive, and any bytes are valid, except for bools.
            let run = unsafe { slice::from_raw_parts_mut(start, bytes) };
            if !is_bool {
                return reader.read_exact(run);
            }
            // A reader may fail or panic at any point, so it never writes to bools in place.
            let mut staged = [0; 256];
            run.chunks_mut(staged.len()).try_for_each(|part| {
                reader.read_exact(&mut staged[..part.len()])?;
                part.iter_mut().zip(staged).for_each(|(bool, byte)| *bool = byte.min(1));
                Ok(())
            })
        })
    }

    /// Restores the validity of bools that something other than Rust has written.
    pub(crate) fn repair_bools(&mut self) {
        if self.ty.is_bool() {
            let Ok(()) = self.runs::<Infallible>(|start, bytes| {
                // SAFETY: access is exclusive, and the bytes are initialized.
                let run = unsafe { slice::from_raw_parts_mut(start, bytes) };
                run.iter_mut().for_each(|byte| *byte &= 1);
                Ok(())
            });
        }
    }
}

fn walk<E>(
    start: *mut u8,
    dims: &[Dimension<i32>],
    size: isize,
    visit: &mut impl FnMut(*mut u8) -> Result<(), E>,
) -> Result<(), E> {
    let Some((outermost, inner)) = dims.split_last() else { return visit(start) };
    let step = outermost.stride as isize * size;
    (0..outermost.extent as isize)
        .try_for_each(|i| walk(start.wrapping_offset(i * step), inner, size, visit))
}

/// Steps to the next coordinates, unless these are the last.
fn advance(at: &mut [i32], dims: &[Dimension<i32>]) -> bool {
    at.iter_mut().zip(dims).any(|(coordinate, dim)| {
        let has_next = *coordinate - dim.min < dim.extent - 1;
        *coordinate = if has_next { *coordinate + 1 } else { dim.min };
        has_next
    })
}

impl<S, T: Element, const N: usize> Index<[i32; N]> for Strided<S, T> {
    type Output = T;

    #[track_caller]
    fn index(&self, at: [i32; N]) -> &T {
        self.get(&at).expect("the coordinates should be inside the buffer")
    }
}

impl<S: Writable, T: Element, const N: usize> IndexMut<[i32; N]> for Strided<S, T> {
    #[track_caller]
    fn index_mut(&mut self, at: [i32; N]) -> &mut T {
        self.get_mut(&at).expect("the coordinates should be inside the buffer")
    }
}
