//! A column of numbers as planes: the lowest byte of each, then the next, and so on.

use crate::codec::block::Payload;
use crate::codec::bytes::{Cursor, Malformed};
use std::ops::{BitOr, Shl};

/// So many rows' columns stay in the nearest cache.
pub(crate) const AT_ONCE: usize = 256;

/// Makes a difference that is near zero, on either side, a small number.
pub(crate) fn zigzag(difference: u64) -> u64 {
    difference << 1 ^ (difference.cast_signed() >> 63).cast_unsigned()
}

pub(crate) fn unzigzag(number: u64) -> u64 {
    number >> 1 ^ (number & 1).wrapping_neg()
}

/// Numbers that are yet to be written.
#[derive(Default)]
pub(crate) struct Column {
    planes: [Vec<u8>; 8],
    width: usize,
    count: usize,
}

impl Column {
    pub fn add(&mut self, values: &[u64]) {
        let used_bits = values.iter().fold(0, |bits, value| bits | value);
        let width = (u64::BITS - used_bits.leading_zeros()).div_ceil(8) as usize;
        for (index, plane) in self.planes[..width].iter_mut().enumerate() {
            plane.resize(self.count, 0);
            plane.extend(values.iter().map(|value| (value >> (8 * index)) as u8));
        }
        (self.width, self.count) = (self.width.max(width), self.count + values.len());
    }

    /// Leaves it empty.
    pub fn write(&mut self, out: &mut Payload) {
        out.bytes.push(self.width as u8);
        for plane in &mut self.planes[..self.width] {
            plane.resize(self.count, 0);
            out.bytes.append(plane);
            out.statistics_change();
        }
        (self.width, self.count) = (0, 0);
    }
}

/// The compiler uses whole vectors only in a loop that does no more than double the width.
#[inline(always)]
fn join<Half: Copy, Whole>(low: &[Half], high: &[Half]) -> [Whole; AT_ONCE]
where
    Whole: Copy + Default + From<Half> + Shl<usize, Output = Whole> + BitOr<Output = Whole>,
{
    let mut joined = [Whole::default(); AT_ONCE];
    for (whole, (&low, &high)) in joined.iter_mut().zip(low.iter().zip(high)) {
        *whole = Whole::from(low) | Whole::from(high) << (8 * size_of::<Half>());
    }
    joined
}

pub(crate) struct Planes<'a> {
    bytes: &'a [u8],
    count: usize,
}

impl<'a> Planes<'a> {
    pub fn take(input: &mut Cursor<'a>, count: usize) -> Result<Self, Malformed> {
        match input.u8()? {
            width @ 0..=8 => Ok(Self { bytes: input.take(usize::from(width) * count)?, count }),
            _ => Err(Malformed),
        }
    }

    /// How many bytes its numbers have.
    pub fn width(&self) -> usize {
        self.bytes.len() / self.count.max(1)
    }

    /// Fills `values`, at most [`AT_ONCE`], with those from this place on.
    pub fn join_into(&self, values: &mut [u64], first: usize) {
        let (length, width) = (values.len(), self.width());
        let plane = |index: usize| match index < width {
            true => &self.bytes[index * self.count + first..][..length],
            false => &[0; AT_ONCE][..length],
        };
        let pairs = |low: usize| join::<_, u16>(plane(low), plane(low + 1));
        let half = |low: usize| join::<_, u32>(&pairs(low), &pairs(low + 2));
        match width {
            0 => values.fill(0),
            1 => values.iter_mut().zip(plane(0)).for_each(|(value, &it)| *value = it.into()),
            2 => values.iter_mut().zip(&pairs(0)).for_each(|(value, &it)| *value = it.into()),
            3 | 4 => values.iter_mut().zip(&half(0)).for_each(|(value, &it)| *value = it.into()),
            _ => values.copy_from_slice(&join(&half(0), &half(4))[..length]),
        }
    }

    pub fn join(&self) -> Vec<u64> {
        let mut values = vec![0; self.count];
        for (piece, values) in values.chunks_mut(AT_ONCE).enumerate() {
            self.join_into(values, piece * AT_ONCE);
        }
        values
    }
}
