//! Lets the sources add to CUPTI's records, or correct them, on the drain thread.

use cuwake_format::internal::Row;
use cuwake_format::{Activity, Device, Encoder};
use std::io;

pub trait Annotator: Send {
    /// Runs before each buffer is decoded and after each wake-up, to take in what the source has sent.
    fn update(&mut self) {}

    /// Runs for each device that CUPTI describes.
    fn see_device(&mut self, _device: &Device) {}

    /// Whether it must be asked for the [variant](Self::variant) of the records of the next buffer.
    fn has_variants(&self) -> bool {
        false
    }

    /// For a call or a graph node, a number that differs between those that it would annotate differently.
    fn variant(&self, _row: &Row) -> u64 {
        0
    }

    /// Returns whether it would do the same to every record of this buffer and variant that differs only in its times
    /// and ids. If so, the drain thread encodes those records without decoding them or calling this again.
    fn annotate(&mut self, record: &mut Activity, log: &mut Encoder) -> io::Result<bool>;
}

pub struct Annotators {
    all: Vec<Box<dyn Annotator>>,
    /// How many of those, at the front, have variants.
    with_variants: usize,
}

impl Annotators {
    pub fn new(all: Vec<Box<dyn Annotator>>) -> Self {
        Self { all, with_variants: 0 }
    }

    pub fn update(&mut self) {
        self.all.iter_mut().for_each(|annotator| annotator.update());
        self.all.sort_by_key(|it| !it.has_variants());
        self.with_variants = self.all.partition_point(|it| it.has_variants());
    }

    pub fn see_device(&mut self, device: &Device) {
        self.all.iter_mut().for_each(|annotator| annotator.see_device(device));
    }

    #[inline(always)]
    pub fn variant(&self, row: &Row) -> u64 {
        let annotators = self.all[..self.with_variants].iter();
        annotators.fold(0, |sum, annotator| sum.rotate_left(1) ^ annotator.variant(row))
    }

    /// Returns whether all of them would do the same to its repeats.
    pub fn annotate(&mut self, record: &mut Activity, log: &mut Encoder) -> io::Result<bool> {
        self.all.iter_mut().try_fold(true, |all, it| Ok(it.annotate(record, log)? && all))
    }
}
