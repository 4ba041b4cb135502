//! The thread that owns the log file, so that a stalled disk stalls nothing else.

use crate::messages;
use crate::worker::Worker;
use cuwake_format::{EXTENSION, FILE_HEADER, Process};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};

/// Half a minute of chunks at the usual pace.
const QUEUED_CHUNKS: usize = 128;

/// The thread ends when the sender is dropped, or when it cannot write.
pub fn spawn(folder: PathBuf, process: &Process) -> io::Result<(SyncSender<Vec<u8>>, Worker)> {
    let (sender, chunks) = mpsc::sync_channel(QUEUED_CHUNKS);
    let stem = file_stem(process);
    let worker = Worker::spawn("cuwake-writer", move || {
        if let Err(error) = write(&folder, &stem, &chunks) {
            messages::complain(format_args!(
                "cannot write a log in {folder:?}: {error}; the program runs on untraced"
            ));
        }
    })?;
    Ok((sender, worker))
}

fn write(folder: &Path, stem: &str, chunks: &Receiver<Vec<u8>>) -> io::Result<()> {
    let mut file = create(folder, stem)?;
    file.write_all(&FILE_HEADER)?;
    chunks.iter().try_for_each(|chunk| file.write_all(&chunk))
}

fn file_stem(process: &Process) -> String {
    let keep =
        |letter: char| if letter.is_ascii_alphanumeric() || letter == '-' { letter } else { '_' };
    let host: String = process.host.chars().take(64).map(keep).collect();
    let rank = process.rank.map(|rank| format!("rank{rank}-")).unwrap_or_default();
    format!("{rank}{host}-{}", process.pid)
}

/// Never opens a file that exists: containers that share a folder often have equal names and pids.
fn create(folder: &Path, stem: &str) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let mut path = folder.join(format!("{stem}.{EXTENSION}"));
    for attempt in 2.. {
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                path = folder.join(format!("{stem}-{attempt}.{EXTENSION}"));
            }
            outcome => return outcome.inspect(|_| tracing::info!("writing {}", path.display())),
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
            create(folder.path(), "host-1").unwrap().write_all(content.as_bytes()).unwrap();
        }
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!([read("host-1.cuwake"), read("host-1-2.cuwake")], ["first", "second"]);
    }
}
