//! The log as the drain thread sees it: an encoder, a queue to the writer, and the tally of losses.

use cuwake_format::{Encoder, Loss, LossCause, Note, Timestamp};
use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc::{SyncSender, TrySendError};

pub struct Log {
    pub encoder: Encoder,
    writer: SyncSender<Vec<u8>>,
    /// Kept until a chunk that holds them has been accepted by the writer.
    losses: BTreeMap<LossCause, Loss>,
    /// The last two times that the flush thread gave. What is lost now was lost since the first.
    times: [Timestamp; 2],
}

impl Log {
    pub fn new(writer: SyncSender<Vec<u8>>) -> Self {
        Self { encoder: Encoder::new(), writer, losses: BTreeMap::new(), times: [None; 2] }
    }

    /// `records` is `None` if their number is unknown.
    pub fn lose(&mut self, cause: LossCause, records: Option<u64>) {
        if records != Some(0) {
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
        self.note_losses(self.times[1])?;
        self.writer.send(self.encoder.finish()?.bytes).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    /// Losses travel with the data, so the first chunk that gets through tells of those that did not.
    fn ship_with_losses_until(&mut self, end_ns: Timestamp) -> io::Result<()> {
        self.note_losses(end_ns)?;
        let chunk = self.encoder.cut()?;
        if chunk.bytes.is_empty() {
            return Ok(());
        }
        match self.writer.try_send(chunk.bytes) {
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
        let mut log = Log::new(sender);
        for (now, name) in [(20, "written"), (30, "dropped"), (40, "dropped")] {
            log.encoder.push(&kernel(name)).unwrap();
            log.advance_to(now.try_into().ok());
            log.ship().unwrap();
        }
        let mut bytes = [FILE_HEADER.to_vec(), chunks.recv().unwrap()].concat();
        log.encoder.push(&kernel("dropped")).unwrap();
        log.ship().unwrap();
        bytes.extend(chunks.recv().unwrap());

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
