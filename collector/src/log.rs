//! The log as the drain thread sees it: an encoder, a queue to the writer, and the tally of
//! records and losses.

use crate::ledger::{Counts, Ledger};
use crate::writer::Job;
use cuwake_format::{Activity, Edge, Encoder, Loss, LossCause, Note, Timestamp};
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::mem;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, TrySendError};

pub struct Log {
    pub encoder: Encoder,
    writer: SyncSender<Job>,
    ledger: Arc<Ledger>,
    /// The window of the last record, and what the ledger has yet to hear of it.
    counting: (Option<u32>, Counts),
    /// Kept until a chunk that holds them has been accepted by the writer.
    losses: BTreeMap<LossCause, Loss>,
    /// The last two times that the flush thread gave. What is lost now was lost since the first.
    times: [Timestamp; 2],
}

impl Log {
    pub fn new(writer: SyncSender<Job>, ledger: Arc<Ledger>) -> Self {
        Self {
            encoder: Encoder::new(),
            writer,
            ledger,
            counting: Default::default(),
            losses: BTreeMap::new(),
            times: [None; 2],
        }
    }

    pub fn push(&mut self, window: Option<u32>, activity: &Activity) -> io::Result<()> {
        if window != self.counting.0 {
            self.update_ledger();
            self.counting.0 = window;
            self.encoder.set_window(window);
        }
        let counts = &mut self.counting.1;
        match activity {
            Activity::Kernel(_) => counts.kernels += 1,
            Activity::Memcpy(_) => counts.copies += 1,
            Activity::Memset(_) => counts.memsets += 1,
            Activity::Call(_) => counts.calls += 1,
            Activity::Marker(marker) if marker.edge == Edge::START => counts.ranges += 1,
            _ => {}
        }
        self.encoder.push(activity)
    }

    fn update_ledger(&mut self) {
        let counts = mem::take(&mut self.counting.1);
        self.counting.0.inspect(|&window| self.ledger.count(window, counts));
    }

    /// Has these windows marked complete once all that was shipped is written.
    pub fn complete(&self, windows: Vec<u32>) {
        if !windows.is_empty() {
            let ledger = Arc::clone(&self.ledger);
            self.when_written(move |_| ledger.complete(&windows));
        }
    }

    /// The action is dropped if the writer is behind.
    pub fn when_written(&self, action: impl FnOnce(&File) + Send + 'static) {
        _ = self.writer.try_send(Job::Then(Box::new(action)));
    }

    /// `records` is `None` if their number is unknown.
    pub fn lose(&mut self, cause: LossCause, records: Option<u64>) {
        if records != Some(0) {
            self.ledger.lose(records);
            let new = Loss { cause, records: Some(0), start_ns: self.times[0], end_ns: None };
            let loss = self.losses.entry(cause).or_insert(new);
            loss.records = loss.records.zip(records).map(|(before, more)| before + more);
        }
    }

    pub fn advance_to(&mut self, now: Timestamp) {
        self.times = [self.times[1], now];
    }

    /// Between flushes, when the end of a loss is not known.
    pub fn ship_if_full(&mut self) -> io::Result<()> {
        if self.encoder.has_full_block() { self.ship_with_losses_until(None) } else { Ok(()) }
    }

    /// Hands everything so far to the writer, or drops it if the writer is behind. Never waits.
    /// Fails with `BrokenPipe` once the writer has given up.
    pub fn ship(&mut self) -> io::Result<()> {
        self.ship_with_losses_until(self.times[1])
    }

    /// Ends the log. This waits for room in the writer's queue.
    pub fn finish(mut self) -> io::Result<()> {
        self.update_ledger();
        self.note_losses(self.times[1])?;
        self.writer
            .send(Job::Write(self.encoder.finish()?.bytes))
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    /// Losses travel with the data, so the first chunk that gets through tells of those that did not.
    fn ship_with_losses_until(&mut self, end_ns: Timestamp) -> io::Result<()> {
        self.update_ledger();
        self.note_losses(end_ns)?;
        let chunk = self.encoder.cut()?;
        if chunk.bytes.is_empty() {
            return Ok(());
        }
        match self.writer.try_send(Job::Write(chunk.bytes)) {
            Ok(()) => self.losses.clear(),
            Err(TrySendError::Full(_)) => {
                self.lose(LossCause::DiskBehind, Some(chunk.activities));
                // Later blocks must not lean on the names in this one.
                self.encoder.start_segment()?;
            }
            Err(TrySendError::Disconnected(_)) => return Err(io::ErrorKind::BrokenPipe.into()),
        }
        Ok(())
    }

    fn note_losses(&mut self, end_ns: Timestamp) -> io::Result<()> {
        self.losses
            .values()
            .try_for_each(|loss| self.encoder.note(&Note::Loss(Loss { end_ns, ..*loss })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cuwake_format::{Activity, FILE_HEADER, Kernel, Reader};
    use std::sync::mpsc;

    #[test]
    fn what_a_stalled_disk_costs_is_counted_and_the_rest_stays_readable() {
        let kernel =
            |name: &str| Activity::from(Kernel { name: Some(name.into()), ..Kernel::default() });
        let (sender, chunks) = mpsc::sync_channel(1);
        let mut log = Log::new(sender, Arc::default());
        let next_chunk = || match chunks.recv().unwrap() {
            Job::Write(bytes) => bytes,
            Job::Then(_) => panic!("not a chunk"),
        };
        for (now, name) in [(20, "written"), (30, "dropped"), (40, "dropped")] {
            log.encoder.push(&kernel(name)).unwrap();
            log.advance_to(now.try_into().ok());
            log.ship().unwrap();
        }
        let mut bytes = [FILE_HEADER.to_vec(), next_chunk()].concat();
        log.encoder.push(&kernel("dropped")).unwrap();
        log.ship().unwrap();
        bytes.extend(next_chunk());

        let (mut reader, mut notes, mut activities) =
            (Reader::new(bytes.as_slice()).unwrap(), vec![], vec![]);
        while let Some(batch) = reader.next_batch().unwrap() {
            notes.extend_from_slice(&batch.notes);
            activities.extend_from_slice(&batch.activities);
        }
        assert!(reader.condition().missing_blocks > 0);
        assert_eq!(activities, [kernel("written"), kernel("dropped")]);
        let [start_ns, end_ns] = [20, 40].map(|time| time.try_into().ok());
        assert_eq!(
            notes,
            [Note::Loss(Loss { cause: LossCause::DiskBehind, records: Some(2), start_ns, end_ns })]
        );
    }
}
