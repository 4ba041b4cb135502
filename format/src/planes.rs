//! A column of numbers as planes: the lowest byte of each, then the next, and so on.

use crate::block::Payload;
use crate::bytes::{Cursor, Malformed};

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

    /// Fills `values` with those from this place on.
    pub fn join_into(&self, values: &mut [u64], first: usize) {
        values.fill(0);
        for (index, plane) in self.bytes.chunks(self.count.max(1)).enumerate() {
            for (value, &byte) in values.iter_mut().zip(&plane[first..]) {
                *value |= u64::from(byte) << (8 * index);
            }
        }
    }

    pub fn join(&self) -> Vec<u64> {
        let mut values = vec![0; self.count];
        self.join_into(&mut values, 0);
        values
    }
}
