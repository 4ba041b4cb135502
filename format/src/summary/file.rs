//! The files that hold a rotated log's summaries: JSON Lines, in zstd frames that are appended one after another.

use crate::summary::record::PeriodSummary;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

/// This comes to less than 100 MB a week.
const MAX_BYTES_A_MINUTE: usize = 9000;
const MAX_LINE_BYTES: u64 = 16 << 20;
const ZSTD_LEVEL: i32 = 3;

/// When the newer file has reached its limit, it takes the place of the older one.
pub struct SummaryFiles {
    pub older: PathBuf,
    pub newer: PathBuf,
}

impl SummaryFiles {
    /// `first` is the first file of the log's series.
    pub fn beside(first: &Path) -> Self {
        let [older, newer] =
            ["summary.old.jsonl.zst", "summary.jsonl.zst"].map(|it| first.with_extension(it));
        Self { older, newer }
    }
}

/// Makes one frame. If that is too large for so many minutes, the summaries lose rows until it fits.
pub fn compress_summaries(summaries: &mut [PeriodSummary], minutes: usize) -> io::Result<Vec<u8>> {
    loop {
        let mut lines = Vec::new();
        for summary in &*summaries {
            serde_json::to_writer(&mut lines, summary)?;
            lines.push(b'\n');
        }
        let frame = zstd::bulk::compress(&lines, ZSTD_LEVEL)?;
        let rows = summaries.iter().map(|it| it.operations.len().max(it.lines.len())).max();
        match rows
            .filter(|&rows| rows > 0 && frame.len() > minutes.saturating_mul(MAX_BYTES_A_MINUTE))
        {
            Some(rows) => summaries.iter_mut().for_each(|it| it.truncate(rows * 3 / 4)),
            None => return Ok(frame),
        }
    }
}

/// A file that was cut, as a kill can leave it, ends after its last whole summary.
pub fn read_summaries(source: impl Read, mut take: impl FnMut(PeriodSummary)) -> io::Result<()> {
    let (mut lines, mut line) = (BufReader::new(zstd::Decoder::new(source)?), Vec::new());
    loop {
        line.clear();
        match lines.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            Ok(0) => return Ok(()),
            outcome => outcome?,
        };
        take(serde_json::from_slice(&line)?);
    }
}
