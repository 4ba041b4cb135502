//! A program's thread fills a batch of stacks and ends, while the drain thread reads it.

use cuwake_loom::Correlation;
use cuwake_loom::batch::{BatchWriter, SpareBatches};
use loom::sync::Arc;
use loom::thread;
use std::cell::Cell;

const CALLS: [(u32, usize); 3] = [(7, 0), (8, 1), (9, 0)];

#[test]
fn a_batch_is_given_up_only_after_every_call_has_been_read_once_with_its_stack() {
    loom::model(|| {
        let mut writer = BatchWriter::default();
        let mut reader = writer.begin_batch(&SpareBatches::default());
        let program = thread::spawn(move || {
            let stacks = [0, 1].map(|it| (Arc::new(it), Cell::default()));
            for (id, index) in CALLS {
                let (stack, place) = &stacks[index];
                assert!(writer.push(Correlation(id), stack, place));
            }
        });
        let mut seen = Vec::new();
        let mut read = || reader.read(|id, stack| seen.push((id.0, **stack)));
        let more_can_come = read() && read();
        program.join().unwrap();
        assert!(!(more_can_come && read()));
        assert_eq!(seen, CALLS);
    });
}
