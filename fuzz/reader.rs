//! Feeds the reader and the analyses with any bytes, and with any content in blocks that pass their
//! checksums, which mutation alone would never reach.

#![no_main]

use cuwake_analysis::*;
use cuwake_format::FILE_HEADER;
use cuwake_interchange::{PerfettoTrace, Request, write_kineto};
use std::rc::Rc;
use std::sync::LazyLock;
use std::{fs, io};
use tempfile::NamedTempFile;

/// The input is split here. Each piece is a block's header from its kind to its window, and its content.
const SEPARATOR: &[u8] = b"\xB1\x0CCW";
const LABEL_BYTES: usize = 14;
const HEADER_BYTES: usize = 50;

static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    read(input);
    let starts = (0..input.len()).filter(|&at| input[at..].starts_with(SEPARATOR));
    let edges: Vec<_> = starts.chain([input.len()]).collect();
    let pieces = edges.windows(2).map(|edge| &input[edge[0] + SEPARATOR.len()..edge[1]]);
    read(&FILE_HEADER.into_iter().chain(pieces.filter_map(block).flatten()).collect::<Vec<_>>());
});

fn block(piece: &[u8]) -> Option<Vec<u8>> {
    let (label, content) = piece.split_at_checked(LABEL_BYTES)?;
    // A piece of a real log is unpacked, so that such logs can seed the fuzzer.
    let stored = piece.get(HEADER_BYTES - SEPARATOR.len()..).unwrap_or_default();
    let first_bytes = zstd::zstd_safe::find_frame_compressed_size(stored).unwrap_or(0);
    let frames = stored.split_at_checked(first_bytes).filter(|_| first_bytes > 0);
    let unpack = |frame| zstd::bulk::decompress(frame, 1 << 20).ok();
    let frames = frames.and_then(|(first, rest)| Some([unpack(first)?, unpack(rest)?]));
    // Otherwise the packed records, which are the second frame, begin at the first such byte.
    let (first, rest) =
        content.split_at(content.iter().position(|&it| it == 0xB2).unwrap_or(content.len()));
    let frames = frames.unwrap_or([first.into(), rest.get(1..).unwrap_or_default().into()]);
    let stored = frames.each_ref().map(|frame| zstd::bulk::compress(frame, 1).unwrap()).concat();
    let content = frames.concat();
    let sizes = [stored.len() as u32, content.len() as u32, crc32fast::hash(&stored)];
    let header = [SEPARATOR, label, &[0; 16], sizes.map(u32::to_le_bytes).as_flattened()].concat();
    Some([&header[..], &crc32fast::hash(&header).to_le_bytes(), &stored].concat())
}

fn read(bytes: &[u8]) {
    fs::write(FILE.path(), bytes).unwrap();
    let files = &find_logs(&[FILE.path().into()]).0[0];
    let Ok(mut log) = Log::open(files) else { return };
    let mut ranges = RangeJoiner::default();
    while let Some(block) = log.next_block().unwrap() {
        ranges.add(block.batch);
    }
    let info = log.finish().unwrap();
    assert!(info.condition.damaged_bytes + info.condition.cut_bytes <= bytes.len() as u64);
    assert!(info.records <= 4 * bytes.len() as u64);

    ranges.finish();
    Pending::of(Log::open(files).unwrap()).unwrap();
    // From here on, packed records that cannot be decoded are an error.
    if let Err(error) = ask(files) {
        assert!(matches!(error, Error::Corrupt(_)), "{error}");
    }
    _ = export(files);
}

/// The chunks are small, so that a short input has several.
fn open(files: &LogFiles) -> Result<IndexedLog, Error> {
    let mut options = ReadOptions::default();
    (options.step_range, options.chunk_records) = (Some("step".into()), 8);
    IndexedLog::open(files, &options)
}

fn export(files: &LogFiles) -> Result<(), cuwake_interchange::Error> {
    let (filter, mut check) = (Filter::default(), FilterCheck::default());
    PerfettoTrace::new(io::sink()).add(open(files)?, Request::new(&filter, &mut check))?;
    write_kineto(open(files)?, io::sink(), 0, Request::new(&filter, &mut check)).map(drop)
}

fn ask(files: &LogFiles) -> Result<(), Error> {
    let (log, check) = (Rc::new(open(files)?), &mut FilterCheck::default());
    let (mut builder, mut timers) =
        (ReportBuilder::default().with_timeline(20), TimerReportBuilder::default());
    let mut narrow = Filter::default();
    narrow.ranges = vec!["step".into()];
    for filter in [Filter::default(), narrow] {
        builder.add(&log, &filter, check)?;
        timers.add(&log, &filter, check, drop)?;
        let logs = vec![RankLog::read(&log, &filter, check)?, RankLog::read(&log, &filter, check)?];
        Ranks::of(logs, Tolerance::default());
    }
    let report = builder.finish();
    for device in &report.devices {
        assert_eq!(device.idle_causes_ns.values().sum::<u64>(), device.idle_ns);
    }
    Diff::of(&report, &report);
    timers.finish();
    let last = report.operations / 2;
    for (a, b) in [(0, 1), (1, last), (last / 2, last.saturating_sub(1))] {
        let mut query = OrderQuery::new(Operand::Id(a), Operand::Id(b));
        query.add(Rc::clone(&log))?;
        _ = query.finish(Tolerance::default());
    }
    Ok(())
}
