//! The log as the drain thread sees it: an encoder, the channel to the writer, and the counts of records and losses.

use super::load::LoadMeter;
use super::totals::Totals;
use super::writer::{Job, WriterHandle};
use crate::cuda::clock;
use crate::os::stderr::PrintOnce;
use crate::os::thread::lock;
use cuwake_format::internal::{Row, ShapeId};
use cuwake_format::{Activity, Encoder, Loss, LossCause, Metadata, Status, Timestamp};
use cuwake_settings::protocol::capture::Counts;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::mem;

/// Rotation removes one such part of the limit at a time.
const PARTS: u64 = 8;

pub struct Log {
    pub encoder: Encoder,
    writer: WriterHandle,
    totals: &'static Totals,
    /// The window of the last record, and its counts that have not been added to the totals yet.
    counting: (Option<u32>, Counts),
    /// They are kept until the writer has accepted a chunk that holds them.
    losses: BTreeMap<LossCause, Loss>,
    loss_warning: PrintOnce,
    /// As in a heartbeat.
    pub lost_records: u64,
    /// Present while there is an overhead budget.
    load: Option<Box<LoadMeter>>,
    /// The times of the last two flushes. A loss that is noticed now began after the first of them.
    times: [Timestamp; 2],
    /// A file ends once it has this size.
    part_bytes: u64,
    bytes_in_file: u64,
    /// An upper bound on what the records since the last chunk will take in the log.
    pending_bytes: u64,
}

impl Log {
    pub fn new(writer: WriterHandle, totals: &'static Totals) -> Self {
        Self {
            encoder: Encoder::new(),
            part_bytes: writer.disk.max_bytes() / PARTS,
            writer,
            totals,
            counting: Default::default(),
            losses: BTreeMap::new(),
            loss_warning: PrintOnce::default(),
            times: [None; 2],
            lost_records: 0,
            load: None,
            bytes_in_file: 0,
            pending_bytes: 0,
        }
    }

    pub fn push(
        &mut self,
        window: Option<u32>,
        record: &Activity,
        status: Status,
    ) -> io::Result<Option<ShapeId>> {
        if window != self.counting.0 {
            self.update_totals();
            self.counting.0 = window;
            self.encoder.set_window(window);
        }
        if !matches!(status, Status::Provisional(_)) {
            self.counting.1.add(record);
            self.load
                .iter_mut()
                .zip(Row::of(record, 0))
                .for_each(|(load, row)| load.add(record, &row));
        }
        let shape = self.encoder.push_for_shape(record, status)?;
        self.pending_bytes += record.footprint() as u64;
        if self.encoder.has_full_block() || self.pending_bytes / 4 > self.part_bytes {
            self.write_out()?;
        }
        Ok(shape)
    }

    /// Returns false if the record must be [pushed](Self::push) whole.
    #[inline(always)]
    pub fn push_row(&mut self, window: u32, shape: ShapeId, row: Row) -> bool {
        let is_taken = self.counting.0 == Some(window)
            && self.pending_bytes / 4 <= self.part_bytes
            && self.encoder.push_row(shape, row);
        if is_taken {
            let record = self.encoder.shape(shape);
            self.counting.1.add(record);
            if let Some(load) = &mut self.load {
                load.add(record, &row);
            }
        }
        self.pending_bytes += size_of::<Activity>() as u64;
        is_taken
    }

    fn update_totals(&mut self) {
        let counts = mem::take(&mut self.counting.1);
        self.counting.0.inspect(|&window| self.totals.add(window, counts));
    }

    /// Marks these windows as complete once everything that was written out is in the file.
    pub fn complete(&self, windows: Vec<u32>) {
        if !windows.is_empty() {
            let totals = self.totals;
            self.when_written(move |_| totals.complete(&windows));
        }
    }

    /// The action is dropped if the writer is behind.
    pub fn when_written(&self, action: impl FnOnce(&File) + Send + 'static) {
        if self.writer.has_room() {
            _ = self.writer.send(Job::Then(Box::new(action)));
        }
    }

    /// `records` is `None` if their number is unknown.
    pub fn add_loss(&mut self, cause: LossCause, records: Option<u64>) {
        if records != Some(0) {
            self.loss_warning
                .print("some records are being lost; `cuwake info` says how many and why");
            self.totals.add_loss(records);
            self.lost_records += records.unwrap_or(1);
            let new = Loss { cause, records: Some(0), start_ns: self.times[0], end_ns: None };
            let loss = self.losses.entry(cause).or_insert(new);
            loss.records = loss.records.zip(records).map(|(before, more)| before + more);
            // The time of the last flush would be stale when the drain thread is behind.
            loss.end_ns = loss.end_ns.max(clock::now());
        }
    }

    pub fn advance_to(&mut self, now: Timestamp) {
        self.times = [self.times[1], now];
    }

    /// Makes the log read as ended, with this last metadata, until more is written out.
    pub fn mark_end(&mut self, metadata: &[Metadata]) -> io::Result<()> {
        self.write_out()?;
        self.writer.send(Job::WriteTentatively(self.encoder.tentative_end(metadata)?))
    }

    /// Ends the log.
    pub fn finish(mut self) -> io::Result<()> {
        self.update_totals();
        self.encode_losses()?;
        self.writer.disk.finish();
        self.writer.send(Job::Write(self.encoder.finish()?.bytes))
    }

    /// Hands everything so far to the writer, or drops it if the writer is behind. It never waits.
    /// Fails with `BrokenPipe` once the writer has given up.
    ///
    /// Losses travel with the data, so the first chunk that gets through reports those that did not.
    pub fn write_out(&mut self) -> io::Result<()> {
        self.update_totals();
        if let Some(load) = &mut *lock(&self.totals.load) {
            *load += self.load.get_or_insert_default().take();
        }
        (self.pending_bytes, self.part_bytes) = (0, self.writer.disk.max_bytes() / PARTS);
        if self.writer.disk.take_has_lost_file() {
            self.start_next_file()?;
            self.add_loss(LossCause::DiskFailed, None);
            // Everything that the file ever held may be gone with it.
            self.losses.entry(LossCause::DiskFailed).and_modify(|loss| loss.start_ns = None);
        }
        self.encode_losses()?;
        let mut chunk = self.encoder.cut()?;
        if chunk.bytes.is_empty() {
            return Ok(());
        }
        if !self.writer.has_room() {
            let is_failing = self.writer.disk.check().is_err();
            let cause = if is_failing { LossCause::DiskFailed } else { LossCause::DiskBehind };
            self.add_loss(cause, Some(chunk.activities));
            // Later blocks must not refer to the names in this one.
            return self.encoder.start_segment();
        }
        self.losses.clear();
        self.bytes_in_file += chunk.bytes.len() as u64;
        chunk.bytes.shrink_to_fit();
        self.writer.send(Job::Write(chunk.bytes))?;
        if self.bytes_in_file >= self.part_bytes { self.start_next_file() } else { Ok(()) }
    }

    fn start_next_file(&mut self) -> io::Result<()> {
        self.bytes_in_file = 0;
        self.writer.send(Job::Write(self.encoder.end_file()?.bytes))?;
        self.writer.send(Job::NextFile)?;
        // This is written at once, so that no file is ever without the description of its process.
        self.writer.send(Job::Write(self.encoder.cut()?.bytes))
    }

    fn encode_losses(&mut self) -> io::Result<()> {
        self.losses
            .values()
            .try_for_each(|loss| self.encoder.push_metadata(&Metadata::Loss(loss.clone())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::leak;
    use crate::pipeline::writer;
    use cuwake_format::{Kernel, Reader};
    use std::time::Duration;

    /// The losses in a log that `record` has written to.
    fn losses_after(record: impl FnOnce(&mut Log)) -> Vec<Loss> {
        let folder = tempfile::tempdir().unwrap();
        let (handle, writer) =
            writer::spawn(folder.path().into(), &Default::default(), Default::default(), true)
                .unwrap();
        let path = handle.disk.path().unwrap();
        let mut log = Log::new(handle, leak(Totals::default()));
        record(&mut log);
        log.finish().unwrap();
        writer.wait(Duration::MAX);

        let (mut reader, mut losses) = (Reader::new(File::open(path).unwrap()).unwrap(), vec![]);
        while let Some(batch) = reader.next_batch().unwrap() {
            losses.extend(batch.metadata.iter().filter_map(|metadata| match metadata {
                Metadata::Loss(loss) => Some(loss.clone()),
                _ => None,
            }));
        }
        losses
    }

    #[test]
    fn a_loss_has_its_end_also_when_a_full_block_takes_it_along() {
        let before = clock::now();
        let losses = losses_after(|log| {
            log.add_loss(LossCause::DiskBehind, Some(3));
            while !log.losses.is_empty() {
                log.push(Some(0), &Kernel::default().into(), Status::Final).unwrap();
            }
        });
        assert_eq!(losses.len(), 1);
        assert!([before, losses[0].end_ns, clock::now()].is_sorted(), "{losses:?}");
    }

    #[test]
    fn a_loss_ends_after_its_last_drop_however_old_the_flush_is() {
        let flushes = [2, 1].map(|age| clock::before(clock::now(), Duration::from_secs(age)));
        let mut before_last_drop = None;
        let losses = losses_after(|log| {
            flushes.into_iter().for_each(|time| log.advance_to(time));
            log.add_loss(LossCause::CollectorBehind, Some(3));
            before_last_drop = clock::now();
            log.add_loss(LossCause::CollectorBehind, Some(4));
            log.write_out().unwrap();
        });
        assert_eq!((losses.len(), losses[0].records, losses[0].start_ns), (1, Some(7), flushes[0]));
        assert!([before_last_drop, losses[0].end_ns, clock::now()].is_sorted(), "{losses:?}");
    }
}
