//! A column of numbers as planes: the lowest byte of each, then the next, and so on.

use crate::codec::block::Payload;
use crate::codec::bytes::{Cursor, Malformed};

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

    /// Fills `values`, at most [`AT_ONCE`], with those from this place on.
    pub fn join_into(&self, values: &mut [u64], first: usize) {
        let length = values.len();
        let plane = |index: usize| {
            &self
                .bytes
                .get(index * self.count + first..)
                .filter(|it| !it.is_empty())
                .unwrap_or(&[0; AT_ONCE])[..length]
        };
        let words = |[a, b, c, d]: [usize; 4]| {
            let bytes = plane(a).iter().zip(plane(b)).zip(plane(c).iter().zip(plane(d)));
            bytes.map(|((&a, &b), (&c, &d))| {
                u64::from(
                    u32::from(a) | u32::from(b) << 8 | u32::from(c) << 16 | u32::from(d) << 24,
                )
            })
        };
        match self.bytes.len().checked_div(self.count) {
            Some(0) => values.fill(0),
            Some(1) => values.iter_mut().zip(plane(0)).for_each(|(value, &it)| *value = it.into()),
            Some(2) => values.iter_mut().zip(plane(0).iter().zip(plane(1))).for_each(
                |(value, (&low, &high))| *value = (u16::from(low) | u16::from(high) << 8).into(),
            ),
            _ => values.iter_mut().zip(words([0, 1, 2, 3])).for_each(|(value, low)| *value = low),
        }
        if self.bytes.len() > 4 * self.count {
            values
                .iter_mut()
                .zip(words([4, 5, 6, 7]))
                .for_each(|(value, high)| *value |= high << 32);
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
