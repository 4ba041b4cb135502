//! The thread that owns the log file, so that a stalled disk stalls nothing else.

use crate::error::{ErrorKind, Result};
use crate::messages;
use crate::worker::Worker;
use cuwake_format::{EXTENSION, FILE_HEADER, Process};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

/// Half a minute of chunks at the usual pace.
const QUEUED_CHUNKS: usize = 128;
const CREATION_LIMIT: Duration = Duration::from_secs(10);

pub enum Job {
    Write(Vec<u8>),
    /// Runs when all before it has been written.
    Then(Box<dyn FnOnce(&File) + Send>),
}

/// The thread ends when `jobs` is dropped, or when it cannot write.
pub struct Writer {
    pub jobs: SyncSender<Job>,
    pub worker: Worker,
    pub file: Created,
}

/// The log's path or why there is none, once the writer knows.
#[derive(Clone, Default)]
pub struct Created(Arc<OnceLock<Result<PathBuf>>>);

impl Created {
    pub fn path(&self) -> Result<PathBuf> {
        let since = Instant::now();
        while self.0.get().is_none() && since.elapsed() < CREATION_LIMIT {
            thread::sleep(Duration::from_micros(200));
        }
        self.0
            .get()
            .cloned()
            .unwrap_or_else(|| Err(ErrorKind::Output.because("the log's folder does not answer")))
    }
}

/// With `is_awaited`, a failure to create the file is left to the caller of [`Created::path`] to tell.
pub fn spawn(folder: PathBuf, process: &Process, is_awaited: bool) -> io::Result<Writer> {
    let (jobs, received) = mpsc::sync_channel(QUEUED_CHUNKS);
    let (stem, file) = (file_stem(process), Created::default());
    let created = file.clone();
    let worker = Worker::spawn("cuwake-writer", move || {
        let failure = |error| {
            ErrorKind::Output.because(format_args!("cannot write a log in {folder:?}: {error}"))
        };
        let outcome = create(&folder, &stem).map_err(failure);
        _ = created.0.set(outcome.as_ref().map(|(_, path)| path.clone()).map_err(Clone::clone));
        if (outcome.is_ok() || !is_awaited)
            && let Err(error) =
                outcome.and_then(|(file, _)| write(file, &received).map_err(failure))
        {
            messages::complain(format_args!("{error}; the program runs on untraced"));
        }
    })?;
    Ok(Writer { jobs, worker, file })
}

fn write(mut file: File, jobs: &Receiver<Job>) -> io::Result<()> {
    file.write_all(&FILE_HEADER)?;
    for job in jobs {
        match job {
            Job::Write(bytes) => file.write_all(&bytes)?,
            Job::Then(action) => action(&file),
        }
    }
    Ok(())
}

fn file_stem(process: &Process) -> String {
    let keep =
        |letter: char| if letter.is_ascii_alphanumeric() || letter == '-' { letter } else { '_' };
    let host: String = process.host.chars().take(64).map(keep).collect();
    let rank = process.rank.map(|rank| format!("rank{rank}-")).unwrap_or_default();
    format!("{rank}{host}-{}", process.pid)
}

/// Never opens a file that exists: containers that share a folder often have equal names and pids.
fn create(folder: &Path, stem: &str) -> io::Result<(File, PathBuf)> {
    fs::create_dir_all(folder)?;
    let mut path = folder.join(format!("{stem}.{EXTENSION}"));
    for attempt in 2.. {
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                path = folder.join(format!("{stem}-{attempt}.{EXTENSION}"));
            }
            outcome => {
                let file = outcome?;
                tracing::info!("writing {}", path.display());
                return Ok((file, path));
            }
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_name_cannot_lead_out_of_the_folder() {
        let process =
            Process { host: "../gpu-1.lan".into(), pid: 7, rank: Some(3), ..Process::default() };
        assert_eq!(file_stem(&process), "rank3-___gpu-1_lan-7");
    }

    #[test]
    fn a_taken_name_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        for content in ["first", "second"] {
            create(folder.path(), "host-1").unwrap().0.write_all(content.as_bytes()).unwrap();
        }
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!([read("host-1.cuwake"), read("host-1-2.cuwake")], ["first", "second"]);
    }
}
