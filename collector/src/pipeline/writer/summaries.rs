//! The thread that summarises each finished file of a rotated log, long before that file is removed. A log that
//! stays in one file has no such thread.

use super::disk_share::DiskShare;
use crate::os::stderr::PrintOnce;
use crate::os::thread::cpu_time;
use crate::os::worker::Worker;
use crossbeam_channel::{Receiver, Sender};
use cuwake_format::internal::{
    MINUTE_NS, PeriodSummary, Summarizer, SummaryFiles, compress_summaries,
};
use cuwake_format::{ReadError, Reader, place_in_series};
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufReader, Read, Write};
use std::mem;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// For each of the two files. At the most that summaries can take, that is five weeks.
const MAX_FILE_BYTES: u64 = 500_000_000;
const MIN_FILE_BYTES: u64 = 100_000;
const SUMMARIES_IN_FRAME: usize = 60;
/// Unless another file is waiting, the thread pauses for this many times as long as it has worked.
const PAUSE_FACTOR: u32 = 9;
const WORK_BETWEEN_PAUSES: Duration = Duration::from_millis(5);

/// Returns the channel for the paths of the finished files.
pub fn spawn(file: &Path, share: DiskShare) -> io::Result<Sender<PathBuf>> {
    let (sender, finished) = crossbeam_channel::unbounded();
    let mut summaries = Summaries {
        files: SummaryFiles::beside(&place_in_series(file).0),
        share,
        finished,
        next: None,
        summarizer: Summarizer::new(MINUTE_NS),
        unwritten: Vec::new(),
        written_until_ns: 0,
        warning: PrintOnce::default(),
    };
    Worker::spawn("cuwake-summary", move || summaries.run()).map(|_| sender)
}

struct Summaries {
    files: SummaryFiles,
    share: DiskShare,
    finished: Receiver<PathBuf>,
    /// A file that was finished during a pause.
    next: Option<PathBuf>,
    summarizer: Summarizer,
    unwritten: Vec<PeriodSummary>,
    written_until_ns: u64,
    warning: PrintOnce,
}

impl Summaries {
    fn run(&mut self) {
        while let Some(path) = self.next.take().or_else(|| self.finished.recv().ok()) {
            if let Err(error) = self.summarize(&path) {
                tracing::warn!("{} has no summary: {error}", path.display());
                let before_gap = mem::replace(&mut self.summarizer, Summarizer::new(MINUTE_NS));
                self.unwritten.extend(before_gap.unfinished());
            }
            self.write();
        }
    }

    fn summarize(&mut self, path: &Path) -> Result<(), ReadError> {
        let mut reader =
            Reader::new(BufReader::with_capacity(1 << 20, Reopened { path, offset: 0 }))?;
        let mut paused_at = cpu_time();
        while self.summarizer.add_next(&mut reader)?.is_some() {
            self.unwritten.extend(self.summarizer.take_ended());
            if self.unwritten.len() >= SUMMARIES_IN_FRAME {
                self.write();
            }
            let worked = cpu_time().saturating_sub(paused_at);
            if worked >= WORK_BETWEEN_PAUSES && self.next.is_none() {
                self.next = self.finished.recv_timeout(worked * PAUSE_FACTOR).ok();
                paused_at = cpu_time();
            }
        }
        Ok(())
    }

    /// The size of a frame is limited by its new minutes, so late records wait for the next of those.
    fn write(&mut self) {
        let new =
            self.unwritten.iter().map(|it| it.start_ns).filter(|&it| it >= self.written_until_ns);
        let (minutes, last_ns) = (new.clone().count(), new.max());
        if last_ns.is_none() && self.unwritten.len() < SUMMARIES_IN_FRAME {
            return;
        }
        self.written_until_ns =
            last_ns.map_or(self.written_until_ns, |it| it.saturating_add(MINUTE_NS));
        let frame = compress_summaries(&mut mem::take(&mut self.unwritten), minutes);
        if let Err(error) = frame.and_then(|frame| self.append(&frame)) {
            self.warning.print(format_args!(
                "cannot write {:?}: {error}; some minutes have no summary",
                self.files.newer
            ));
        }
    }

    fn append(&self, frame: &[u8]) -> io::Result<()> {
        let SummaryFiles { older, newer } = &self.files;
        let [older_bytes, mut bytes] =
            [older, newer].map(|it| it.metadata().map_or(0, |it| it.len()));
        let share_bytes = self.share.bytes(newer.parent().unwrap_or(newer), older_bytes + bytes);
        if bytes > (share_bytes / 8).clamp(MIN_FILE_BYTES, MAX_FILE_BYTES) {
            fs::rename(newer, older)?;
            bytes = 0;
        }
        let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(newer)?;
        // Half a frame would hide all those after it.
        file.write_all(frame).inspect_err(|_| _ = file.set_len(bytes))
    }
}

/// Opens the file for each read. The program may close our descriptors at any time, and reuse their numbers.
struct Reopened<'a> {
    path: &'a Path,
    offset: u64,
}

impl Read for Reopened<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        File::open(self.path)?
            .read_at(buffer, self.offset)
            .inspect(|&count| self.offset += count as u64)
    }
}
