//! The thread that owns the log's files, so that a disk that is stalled, full or gone stops nothing else.

mod disk_share;
mod series;
mod summaries;

use super::buffers::FLUSH_PERIOD;
use crate::error::{Error, ErrorKind, Result};
use crate::os::stderr::{self, PrintOnce};
use crate::os::thread::{Latch, lock};
use crate::os::worker::Worker;
use crossbeam_channel::{Receiver, Sender};
use cuwake_format::Process;
use cuwake_settings::Limits;
use disk_share::DiskShare;
use series::{Failure, Series};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

const CREATION_TIMEOUT: Duration = Duration::from_secs(10);
const FREE_SPACE_PERIOD: Duration = Duration::from_secs(1);

pub enum Job {
    Write(Vec<u8>),
    /// The next write takes the place of these bytes.
    WriteTentatively(Vec<u8>),
    /// What follows must be readable alone.
    NextFile,
    /// It runs when everything before it has been written, and never if some of that was lost.
    Then(Box<dyn FnOnce(&File) + Send>),
}

impl Job {
    fn size(&self) -> usize {
        const BOOKKEEPING_BYTES: usize = 256;
        BOOKKEEPING_BYTES + if let Self::Write(bytes) = self { bytes.capacity() } else { 0 }
    }
}

/// The state that the writer shares with the other threads.
#[derive(Default)]
pub struct Disk {
    /// The file that is being written or why there is none, once the writer knows.
    path: Mutex<Option<Result<PathBuf>>>,
    has_path: Latch,
    queued_bytes: AtomicUsize,
    /// The limit on the log, which can follow the free space.
    max_bytes: AtomicU64,
    /// Why the writer is retrying, while it is.
    failure: Mutex<Option<Error>>,
    has_lost_file: AtomicBool,
    is_finishing: AtomicBool,
}

impl Disk {
    pub fn path(&self) -> Result<PathBuf> {
        self.has_path.wait(CREATION_TIMEOUT);
        lock(&self.path)
            .clone()
            .unwrap_or_else(|| Err(ErrorKind::Output.because("creating the log's file timed out")))
    }

    pub fn max_bytes(&self) -> u64 {
        self.max_bytes.load(SeqCst)
    }

    pub fn check(&self) -> Result<()> {
        lock(&self.failure).clone().map_or(Ok(()), Err)
    }

    /// Whether a file was lost since the last call. The writer drops all up to the next [`Job::NextFile`].
    pub fn take_has_lost_file(&self) -> bool {
        self.has_lost_file.swap(false, SeqCst)
    }

    /// From now on, the writer does not retry after a failure.
    pub fn finish(&self) {
        self.is_finishing.store(true, SeqCst);
    }
}

/// The channel to the writer, whose thread ends when this is dropped. Sending never waits. The channel's bound is
/// in bytes, and senders keep to it by asking [`has_room`](Self::has_room).
pub struct WriterHandle {
    sender: Sender<Job>,
    capacity_bytes: usize,
    pub disk: Arc<Disk>,
}

impl WriterHandle {
    pub fn has_room(&self) -> bool {
        self.disk.queued_bytes.load(SeqCst) < self.capacity_bytes
    }

    /// Fails with `BrokenPipe` once the writer has given up.
    pub fn send(&self, job: Job) -> io::Result<()> {
        self.disk.queued_bytes.fetch_add(job.size(), SeqCst);
        self.sender.send(job).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// With `is_awaited`, a failure to create the file is not printed, since the caller of [`Disk::path`] reports it.
pub fn spawn(
    folder: PathBuf,
    process: &Process,
    limits: Limits,
    is_awaited: bool,
) -> io::Result<(WriterHandle, Worker)> {
    let ((sender, received), disk) = (crossbeam_channel::unbounded(), Arc::<Disk>::default());
    let (stem, shared) = (series::stem_for(process), Arc::clone(&disk));
    let share = DiskShare::of(process.world_size);
    disk.max_bytes.store(limits.log_bytes(u64::MAX), SeqCst);
    let worker = Worker::spawn("cuwake-writer", move || {
        let writer = Writer {
            disk: &shared,
            folder: &folder,
            limits,
            share,
            lost_file_warning: <_>::default(),
            retry_warning: <_>::default(),
        };
        let created = writer.retry(|| {
            Series::create(&folder, &stem).map_err(|error| match error.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded if !is_awaited => {
                    Failure::Temporary(error)
                }
                _ => Failure::Permanent(error),
            })
        });
        *lock(&shared.path) = Some(created.as_ref().map(Series::path).map_err(Clone::clone));
        shared.has_path.set();
        match created {
            Ok(series) => writer.run(series, &received),
            Err(_) if is_awaited => {}
            Err(error) => {
                stderr::print_fatal(format_args!("{error}; the program runs on untraced"))
            }
        }
    })?;
    Ok((WriterHandle { sender, capacity_bytes: limits.unwritten_bytes(), disk }, worker))
}

struct Writer<'a> {
    disk: &'a Disk,
    folder: &'a Path,
    limits: Limits,
    share: DiskShare,
    lost_file_warning: PrintOnce,
    retry_warning: PrintOnce,
}

impl Writer<'_> {
    fn run(&self, mut series: Series, jobs: &Receiver<Job>) {
        let (mut has_file, mut to_summarize, mut limited_at) = (true, None, None);
        for job in jobs {
            if limited_at.is_none_or(|it: Instant| it.elapsed() >= FREE_SPACE_PERIOD) {
                limited_at = Some(Instant::now());
                series.max_bytes =
                    self.limits.log_bytes(self.share.bytes(self.folder, series.bytes()));
                self.disk.max_bytes.store(series.max_bytes, SeqCst);
            }
            let size = job.size();
            let outcome = match job {
                Job::NextFile => {
                    if mem::replace(&mut has_file, true) {
                        to_summarize = to_summarize
                            .or_else(|| summaries::spawn(&series.path(), self.share).ok());
                        to_summarize.as_ref().map(|it| it.send(series.path()));
                    }
                    let outcome = self.retry(|| series.start_next().map_err(Failure::Temporary));
                    *lock(&self.disk.path) = Some(Ok(series.path()));
                    outcome
                }
                _ if !has_file => Ok(()),
                Job::Write(bytes) => {
                    let mut rest = bytes.as_slice();
                    self.retry(|| series.append(&mut rest))
                }
                Job::WriteTentatively(bytes) => {
                    let mut rest = bytes.as_slice();
                    self.retry(|| series.append(&mut rest))
                        .map(|()| series.replace_next(bytes.len()))
                }
                Job::Then(action) => {
                    series.file().map(action);
                    Ok(())
                }
            };
            self.disk.queued_bytes.fetch_sub(size, SeqCst);
            if let Err(error) = outcome {
                if self.disk.is_finishing.load(SeqCst) {
                    return stderr::print_fatal(format_args!(
                        "{error}; the end of the log is missing"
                    ));
                }
                self.lost_file_warning
                    .print(format_args!("{error}; the log continues in a new file"));
                has_file = false;
                self.disk.has_lost_file.store(true, SeqCst);
            }
        }
    }

    /// Retries until the attempt succeeds. Meanwhile the channel fills up, and then the drain thread drops records and
    /// counts them.
    fn retry<T>(&self, mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T> {
        let described = |cause| {
            let folder = self.folder;
            ErrorKind::Output.because(format_args!("cannot write a log in {folder:?}: {cause}"))
        };
        loop {
            match attempt() {
                Ok(done) => {
                    *lock(&self.disk.failure) = None;
                    return Ok(done);
                }
                Err(Failure::Temporary(cause)) if !self.disk.is_finishing.load(SeqCst) => {
                    let error = described(cause);
                    *lock(&self.disk.failure) = Some(error.clone());
                    self.retry_warning.print(format_args!(
                        "{error}; the program runs on, and cuwake keeps trying"
                    ));
                    thread::sleep(FLUSH_PERIOD);
                }
                Err(Failure::Temporary(cause) | Failure::Permanent(cause)) => {
                    return Err(described(cause));
                }
            }
        }
    }
}
