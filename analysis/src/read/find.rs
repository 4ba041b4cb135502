//! Finds logs as people keep them: in subfolders, gzipped, renamed or copied.

use super::error::{Error, MAX_DEPTH, at};
use super::files::{self, LogFiles, Opened};
use cuwake_format::{EXTENSION, place_in_series};
use indexmap::IndexMap;
use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, Read};
use std::path::{self, Path, PathBuf};

/// These include the checksum of a file's first block, so few files that are not copies share them.
const START_BYTES: u64 = 64;
/// The traces of a job begin alike, with their devices.
const JSON_START_BYTES: u64 = 16 << 10;

/// The files of a log, by their number in its series.
type Series = BTreeMap<u64, PathBuf>;

/// The files named, and those in the folders named and their subfolders, grouped into logs; and why any folder
/// gave none. A file and its copies count once. `-` is the standard input.
pub fn find_logs(paths: &[PathBuf]) -> (Vec<LogFiles>, Vec<Error>) {
    find(paths, &[EXTENSION])
}

/// The same, but a folder without any log gives its JSON files.
pub fn find_logs_or_json(paths: &[PathBuf]) -> (Vec<LogFiles>, Vec<Error>) {
    find(paths, &[EXTENSION, "json"])
}

/// A folder gives its files of the first extension of which it has any.
fn find(paths: &[PathBuf], extensions: &[&str]) -> (Vec<LogFiles>, Vec<Error>) {
    let (mut found, mut errors) = (Vec::new(), Vec::new());
    for path in paths {
        if files::is_stdin(path) || !path.is_dir() {
            found.push(path.clone());
            continue;
        }
        let (mut files, errors_before) = (Vec::new(), errors.len());
        for extension in extensions {
            if files.is_empty() {
                errors.truncate(errors_before);
                search((path, extension), MAX_DEPTH, &mut files, &mut errors);
            }
        }
        if files.is_empty() && errors.len() == errors_before {
            errors.push(Error::no_logs(path));
        }
        // The order is that of one flat folder. Comparing the length of the first word puts rank2 before rank10.
        files.sort_by_cached_key(|file| {
            let name = usual_name(file);
            (name.find('-'), name, file.clone())
        });
        found.extend(files);
    }
    let mut logs = group_into_series(found);
    remove_copies(&mut logs);
    let logs = logs.into_iter().filter(|series| !series.is_empty());
    (logs.map(|series| LogFiles::new(series.into_values().collect())).collect(), errors)
}

fn search(
    (folder, extension): (&Path, &str),
    depth: usize,
    files: &mut Vec<PathBuf>,
    errors: &mut Vec<Error>,
) {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    for entry in entries.map_err(|cause| errors.push(at(folder)(cause))).unwrap_or_default() {
        let (path, name) = (entry.path(), usual_name(&entry.path()));
        let is_folder = || !entry.file_type().is_ok_and(|it| it.is_file()) && path.is_dir();
        // Hidden names include the `._NAME` that macOS adds to archives, and the snapshots of file servers.
        if name.starts_with('.') || name == "lost+found" {
            continue;
        } else if is_folder() {
            depth.checked_sub(1).inspect(|&depth| search((&path, extension), depth, files, errors));
        } else if Path::new(&name).extension().is_some_and(|it| it == extension) {
            files.push(path);
        }
    }
}

/// The file's name in lower case and without `.gz`.
pub(super) fn usual_name(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.strip_suffix(".gz").unwrap_or(&name).into()
}

fn group_into_series(files: Vec<PathBuf>) -> Vec<Series> {
    let mut by_real_path = IndexMap::new();
    for file in files {
        // Rotation may have removed it since the shell listed it.
        let in_folder = || {
            Some(path::absolute(&file).ok()?.parent()?.canonicalize().ok()?.join(file.file_name()?))
        };
        let real = file.canonicalize().ok().or_else(in_folder).unwrap_or_else(|| file.clone());
        by_real_path.entry(real).or_insert(file);
    }
    let mut logs = IndexMap::<_, Vec<Series>>::new();
    for (real, file) in by_real_path {
        let (first, part) = place_in_series(&real.with_file_name(usual_name(&real)));
        // Only its content can tell whether `a.cuwake.gz` is a copy of `a.cuwake`, so both stay for now.
        let namesakes = logs.entry(first).or_default();
        match namesakes.iter_mut().find(|series| !series.contains_key(&part)) {
            Some(series) => _ = series.insert(part, file),
            None => namesakes.push(Series::from([(part, file)])),
        }
    }
    logs.into_values().flatten().collect()
}

/// A copy that was made while the log grew is shorter, and gives way to the longer file.
fn remove_copies(logs: &mut [Series]) {
    let mut order = Vec::from_iter(0..logs.len());
    // The original is likely the one with the most files and the shortest path.
    order.sort_by_key(|&log| {
        (Reverse(logs[log].len()), logs[log].values().next().map(|it| it.as_os_str().len()))
    });
    let mut originals = HashMap::<_, Vec<(usize, u64)>>::new();
    for log in order {
        for (part, file) in logs[log].clone() {
            let Some(start) = start_of(&file) else { continue };
            let alike = originals.entry(start).or_default();
            let compare =
                |&(log, part): &(usize, u64)| Some((log, part, compare(&file, &logs[log][&part])?));
            let Some((original_log, original_part, length)) = alike.iter().find_map(compare) else {
                alike.push((log, part));
                continue;
            };
            logs[log].remove(&part);
            if length.is_gt() {
                logs[original_log].insert(original_part, file);
            }
        }
    }
}

fn open(file: &Path) -> Option<impl Read + use<>> {
    Some(files::can_reopen(file).then(|| Opened::new(file))?.ok()?.into_source())
}

fn read_up_to(bytes: u64, source: &mut impl Read) -> Option<Vec<u8>> {
    let mut read = Vec::new();
    source.take(bytes).read_to_end(&mut read).ok().map(|_| read)
}

fn start_of(file: &Path) -> Option<Vec<u8>> {
    let bytes = if usual_name(file).ends_with(".json") { JSON_START_BYTES } else { START_BYTES };
    read_up_to(bytes, &mut open(file)?).filter(|start| start.len() as u64 >= START_BYTES)
}

/// Compares the files' lengths, if one is the same as the other or the start of it.
fn compare(a: &Path, b: &Path) -> Option<Ordering> {
    const CHUNK_BYTES: u64 = 1 << 16;
    let (mut a, mut b) = (open(a)?, open(b)?);
    loop {
        let (of_a, of_b) = (read_up_to(CHUNK_BYTES, &mut a)?, read_up_to(CHUNK_BYTES, &mut b)?);
        if of_a != of_b || of_a.is_empty() {
            return (of_a.starts_with(&of_b) || of_b.starts_with(&of_a))
                .then(|| of_a.len().cmp(&of_b.len()));
        }
    }
}
