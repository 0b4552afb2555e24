//! The channels of an image, and how they are interleaved.
//!
//! The rows of an image are often shorter than a vector. So windows work on a copy that has one vector for each pixel,
//! with a channel in each lane.

use std::ops::Range;

use ggmlrs_runtime::{Operand, Window};

use super::line::Line;
use super::matrix::Matrix;
use crate::memory::Address;
use crate::simd::{MAX_LANES, Vector, transpose_part};

/// A range along each axis of a plane.
pub type Area = [Range<usize>; 2];

/// Planes of one size.
#[derive(Clone, Copy)]
pub struct Channels {
    pub first_row: Line,
    pub row_stride: usize,
    /// From one channel to the next.
    pub stride: usize,
    pub extents: [usize; 2],
    pub count: usize,
}

/// An area of up to `LANES` channels in scratch memory.
#[derive(Clone, Copy)]
pub struct Interleaved {
    pub start: *mut f32,
    /// The pixels from one row to the next.
    pub pitch: usize,
}

impl Interleaved {
    #[inline(always)]
    pub fn at<V: Vector>(self, [x, y]: [usize; 2]) -> *mut f32 {
        self.start.wrapping_add((y * self.pitch + x) * V::LANES)
    }

    /// The part from a pixel on.
    #[inline(always)]
    pub fn from<V: Vector>(self, corner: [usize; 2]) -> Self {
        Self { start: self.at::<V>(corner), ..self }
    }
}

/// Goes through the pixels of an [`Interleaved`] area, row by row.
struct Pixels {
    interleaved: Interleaved,
    width: usize,
    next: [usize; 2],
}

impl Pixels {
    /// The first of so many, which lie in one row.
    #[inline(always)]
    fn take<V: Vector>(&mut self, count: usize) -> *mut f32 {
        let [x, y] = self.next;
        self.next = if x + count == self.width { [0, y + 1] } else { [x + count, y] };
        self.interleaved.at::<V>([x, y])
    }
}

impl Channels {
    /// Those of the operand's first image.
    pub fn new(operand: &Operand<Address>) -> Self {
        let [width, height, count, ..] = operand.layout.shape;
        let [_, row_stride, stride, ..] = operand.layout.strides;
        Self { first_row: Line::along(operand, 0), row_stride, stride, extents: [width, height], count }
    }

    /// All planes of an operand without gaps.
    pub fn packed(operand: &Operand<Address>, extents: [usize; 2]) -> Self {
        let size = operand.layout.dtype.size();
        let area = extents[0] * extents[1];
        let count = operand.layout.elements() / area;
        Self { first_row: Line::new(operand, size), row_stride: extents[0] * size, stride: area * size, extents, count }
    }

    #[inline(always)]
    pub fn shifted(self, bytes: usize) -> Self {
        Self { first_row: self.first_row.shifted(bytes), ..self }
    }

    #[inline(always)]
    pub fn part(self, channels: Range<usize>) -> Self {
        Self { count: channels.len(), ..self.shifted(channels.start * self.stride) }
    }

    /// The rest of a row, from a pixel on.
    #[inline(always)]
    pub fn line(&self, channel: usize, [x, y]: [usize; 2]) -> Line {
        self.first_row.shifted(channel * self.stride + y * self.row_stride).skip(x)
    }

    /// Whole rows of planes without gaps, with a row of the matrix for each channel.
    pub fn rows_as_matrix(&self, ys: Range<usize>) -> Matrix {
        let first_row = self.line(0, [0, ys.start]);
        Matrix { first_row, row_stride: self.stride, rows: self.count, depth: ys.len() * self.extents[0] }
    }

    /// A window goes over `size` pixels of the padded planes, from its position `first` on. Gives the area of these
    /// planes that is among those pixels, and where it begins there.
    pub fn under(&self, window: &Window, first: [usize; 2], size: [usize; 2]) -> (Area, [usize; 2]) {
        let [(xs, x), (ys, y)] = [0, 1].map(|axis| {
            let before = window.padding[axis] / 2;
            let start = first[axis] * window.stride[axis];
            let [low, high] =
                [start, start + size[axis]].map(|edge| edge.saturating_sub(before).min(self.extents[axis]));
            (low..high, before.saturating_sub(start))
        });
        ([xs, ys], [x, y])
    }

    /// The parts of an area that are each one line: their first rows, and their length.
    #[inline(always)]
    fn runs(&self, [xs, ys]: &Area) -> (Range<usize>, usize) {
        match self.row_stride == xs.len() * self.first_row.stride && xs.len() < 4 * MAX_LANES {
            true => (ys.start..ys.end.min(ys.start + 1), xs.len() * ys.len()),
            false => (ys.clone(), xs.len()),
        }
    }

    /// Copies an area of at most `LANES` channels. Lanes beyond the last channel have that again.
    ///
    /// # Safety
    /// The area exists, and `to` has room for it.
    #[inline(always)]
    pub unsafe fn interleave<V: Vector>(self, area: &Area, to: Interleaved) {
        V::out_of_line(
            #[inline(always)]
            // SAFETY: the caller's promise.
            move || unsafe {
                let mut pixels = Pixels { interleaved: to, width: area[0].len(), next: [0; 2] };
                let mut converted = [[0.0; MAX_LANES]; MAX_LANES];
                let (rows, run) = self.runs(area);
                for y in rows {
                    let line_of = |lane: usize| self.line(lane.min(self.count - 1), [area[0].start, y]);
                    let mut lines: [*const f32; MAX_LANES] =
                        std::array::from_fn(|lane| line_of(lane).element::<f32>(0).cast_const());
                    for done in (0..run).step_by(V::LANES) {
                        let len = V::LANES.min(run - done);
                        let mut column = done;
                        if self.first_row.as_floats().is_none() {
                            column = 0;
                            for (lane, floats) in converted.iter_mut().enumerate().take(V::LANES) {
                                line_of(lane).skip(done).read::<V>(len, floats.as_mut_ptr());
                                lines[lane] = floats.as_ptr();
                            }
                        }
                        if len == V::LANES && pixels.next[0] + len <= pixels.width {
                            V::transpose(&lines, column, pixels.take::<V>(len), V::LANES);
                        } else {
                            transpose_part(
                                &lines,
                                column,
                                len,
                                #[inline(always)]
                                |_, pixel: V| pixel.store(pixels.take::<V>(1)),
                            );
                        }
                    }
                }
            },
        );
    }

    /// The reverse of [`Self::interleave`], for floats without gaps along the rows.
    ///
    /// # Safety
    /// As there.
    #[inline(always)]
    pub unsafe fn set_from<V: Vector>(self, area: &Area, from: Interleaved) {
        V::out_of_line(
            #[inline(always)]
            // SAFETY: the caller's promise.
            move || unsafe {
                let mut pixels = Pixels { interleaved: from, width: area[0].len(), next: [0; 2] };
                let mut lines = [from.start.cast_const(); MAX_LANES];
                let pitch = self.stride / size_of::<f32>();
                let (rows, run) = self.runs(area);
                for y in rows {
                    for done in (0..run).step_by(V::LANES) {
                        let len = V::LANES.min(run - done);
                        lines[..len].iter_mut().for_each(|line| *line = pixels.take::<V>(1));
                        let to = self.line(0, [area[0].start, y]).element::<f32>(done);
                        if len == V::LANES && self.count == V::LANES {
                            V::transpose(&lines, 0, to, pitch);
                        } else {
                            transpose_part(
                                &lines,
                                0,
                                self.count,
                                #[inline(always)]
                                |channel, values: V| values.store_part(to.add(channel * pitch), len),
                            );
                        }
                    }
                }
            },
        );
    }
}
