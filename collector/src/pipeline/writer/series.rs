//! The files of one process's log: one, unless it is rotated or loses its file.

use cuwake_format::{EXTENSION, FILE_HEADER, Process, name_of_part, place_in_series};
use std::collections::{HashSet, VecDeque};
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Seek, Write};
use std::mem;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub enum Failure {
    /// Writing may work again later, as on a disk that is full.
    Temporary(io::Error),
    /// Nothing more can be written to this file.
    Permanent(io::Error),
}

pub struct Series {
    first: PathBuf,
    pub max_bytes: u64,
    /// The finished files that are kept, oldest first, with their sizes.
    kept: VecDeque<(PathBuf, u64)>,
    part: u64,
    file: Option<File>,
    created: Metadata,
    written: u64,
    /// The size that the file was last seen to have. Some file systems report it late.
    seen_bytes: u64,
    /// How many bytes at the end are cut off before more is written.
    tentative_bytes: u64,
}

pub fn stem_for(process: &Process) -> String {
    let keep =
        |letter: char| if letter.is_ascii_alphanumeric() || letter == '-' { letter } else { '_' };
    let host: String = process.host.chars().take(64).map(keep).collect();
    let rank = process.rank.map(|rank| format!("rank{rank}-")).unwrap_or_default();
    format!("{rank}{host}-{}", process.pid)
}

impl Series {
    /// Never joins a series that exists: containers that share a folder often have equal names and pids.
    pub fn create(folder: &Path, stem: &str) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let files = fs::read_dir(folder).into_iter().flatten().flatten();
        let taken: HashSet<_> = files.map(|file| place_in_series(&file.path()).0).collect();
        let stems = [stem.into()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        let names = stems.map(|stem| folder.join(format!("{stem}.{EXTENSION}")));
        let (first, file, created) = create_first_free(names.filter(|name| !taken.contains(name)))?;
        let (kept, file) = (VecDeque::new(), Some(file));
        Ok(Self {
            first,
            max_bytes: u64::MAX,
            kept,
            part: 1,
            file,
            created,
            written: 0,
            seen_bytes: 0,
            tentative_bytes: 0,
        })
    }

    pub fn path(&self) -> PathBuf {
        name_of_part(&self.first, self.part)
    }

    pub fn start_next(&mut self) -> io::Result<()> {
        self.first.parent().map(fs::create_dir_all).transpose()?;
        // The old file is closed below, if it is still ours.
        self.file();
        let names = (self.part + 1..).map(|part| name_of_part(&self.first, part));
        let (path, file, created) = create_first_free(names)?;
        self.kept.push_back((self.path(), self.written));
        (self.part, self.file) = (place_in_series(&path).1, Some(file));
        (self.created, self.written, self.seen_bytes, self.tentative_bytes) = (created, 0, 0, 0);
        Ok(())
    }

    /// `None` if the program has closed our descriptor. The number may be one of its own by now, so it
    /// is neither written to nor closed.
    pub fn file(&mut self) -> Option<&File> {
        // The position identifies our file, except at the start. Some file systems change a file's inode number.
        let is_ours = |file: &mut File| {
            file.stream_position().ok() == Some(self.written)
                && (self.written > 0 || is_same(file.metadata(), &self.created))
        };
        mem::forget(self.file.take_if(|file| !is_ours(file)));
        self.file.as_ref()
    }

    /// After a failure, `rest` holds what has not been written.
    pub fn append(&mut self, rest: &mut &[u8]) -> Result<(), Failure> {
        self.cut_off_tentative().map_err(Failure::Permanent)?;
        self.make_room(rest.len() as u64);
        self.write(&mut FILE_HEADER.get(self.written as usize..).unwrap_or_default())?;
        self.write(rest)
    }

    /// The next [`append`](Self::append) takes the place of the last so many bytes.
    pub fn replace_next(&mut self, bytes: usize) {
        self.tentative_bytes = bytes as u64;
    }

    fn cut_off_tentative(&mut self) -> io::Result<()> {
        let kept = self.written - mem::take(&mut self.tentative_bytes);
        if kept < self.written
            && let Some(mut file) = self.file()
        {
            file.set_len(kept)?;
            self.written = file.seek(io::SeekFrom::Start(kept))?;
        }
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        self.kept.iter().map(|(_, bytes)| bytes).sum::<u64>()
            + self.written.max(FILE_HEADER.len() as u64)
    }

    /// The start of the run goes last, unless the limit has fallen so far that it takes more than half.
    fn make_room(&mut self, more: u64) {
        while self.bytes() + more > self.max_bytes {
            let keeps_start = self.kept.len() > 1
                && self.kept[0].0 == self.first
                && self.kept[0].1 <= self.max_bytes / 2;
            let Some((oldest, _)) = self.kept.remove(keeps_start.into()) else { return };
            _ = fs::remove_file(oldest);
        }
    }

    fn write(&mut self, rest: &mut &[u8]) -> Result<(), Failure> {
        let gone = |cause| Failure::Permanent(io::Error::other(cause));
        let now = self.file().and_then(|file| file.metadata().ok());
        // Some file systems count no links at all.
        if now.as_ref().is_some_and(|now| now.nlink() == 0 && self.created.nlink() > 0) {
            return Err(gone("its file was removed"));
        }
        if now
            .is_some_and(|now| mem::replace(&mut self.seen_bytes, now.len()) > 0 && now.len() == 0)
        {
            return Err(gone("its file was emptied"));
        }
        while !rest.is_empty() {
            let mut file = self.file().ok_or_else(|| gone("the program closed its file"))?;
            match file.write(rest) {
                Ok(0) => return Err(Failure::Temporary(io::ErrorKind::WriteZero.into())),
                Ok(count) => (*rest, self.written) = (&rest[count..], self.written + count as u64),
                Err(error) if is_same(self.path().metadata(), &self.created) => {
                    return Err(Failure::Temporary(error));
                }
                Err(error) => return Err(Failure::Permanent(error)),
            }
        }
        Ok(())
    }
}

fn is_same(file: io::Result<Metadata>, other: &Metadata) -> bool {
    file.is_ok_and(|file| (file.dev(), file.ino()) == (other.dev(), other.ino()))
}

impl Drop for Series {
    fn drop(&mut self) {
        self.file();
    }
}

fn create_first_free(
    names: impl Iterator<Item = PathBuf>,
) -> io::Result<(PathBuf, File, Metadata)> {
    for path in names {
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            outcome => {
                let file = outcome?;
                tracing::info!("writing {}", path.display());
                return file.metadata().map(|created| (path, file, created));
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
        assert_eq!(stem_for(&process), "rank3-___gpu-1_lan-7");
    }

    #[test]
    fn a_taken_name_is_left_alone_also_if_only_a_later_part_remains() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["host-1.cuwake", "host-1-2.part0009.cuwake"] {
            fs::write(folder.path().join(name), "theirs").unwrap();
        }
        let series = Series::create(folder.path(), "host-1").unwrap();
        assert_eq!(series.path(), folder.path().join("host-1-3.cuwake"));
    }
}
