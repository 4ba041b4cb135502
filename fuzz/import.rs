//! Feeds the importer of torch.profiler's traces with any bytes. What it accepts must be a whole log.

#![no_main]

use cuwake_analysis::*;
use cuwake_interchange::import_kineto;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    if import_kineto(input, &file).is_err() {
        return;
    }
    let files = &find_logs(&[file.path().into()]).0[0];
    let log = IndexedLog::open(files, &ReadOptions::default()).unwrap();
    assert!(log.info().condition.is_whole());
    let mut report = ReportBuilder::default();
    report.add(&log, &Filter::default(), &mut FilterCheck::default()).unwrap();
    report.finish();
});
