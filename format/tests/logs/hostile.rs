//! Files that are crafted to exhaust a reader's time or memory, and valid files that come close to the limits.

use crate::{log_of, read};
use cuwake_format::*;

const ACTIVITIES: u8 = 2;
const WITH_PACKED_RECORDS: u8 = 5;
const HEADER_BYTES: usize = 50;

/// A block whose header passes its checksum, whatever it claims.
fn block(kind: u8, stored: &[u8], stored_bytes: usize, unpacked_bytes: usize) -> Vec<u8> {
    let sizes = [stored_bytes as u32, unpacked_bytes as u32, crc32fast::hash(stored)];
    let header =
        [&b"\xB1\x0CCW"[..], &[kind], &[0; 29], sizes.map(u32::to_le_bytes).as_flattened()]
            .concat();
    [&header[..], &crc32fast::hash(&header).to_le_bytes(), stored].concat()
}

fn log_with(content: &[u8]) -> Vec<u8> {
    let stored = zstd::bulk::compress(content, 3).unwrap();
    [&FILE_HEADER[..], &block(ACTIVITIES, &stored, stored.len(), content.len())].concat()
}

fn kernels(count: usize) -> Vec<u8> {
    let mut encoder = Encoder::new();
    (0..count).for_each(|_| encoder.push(&Kernel::default().into()).unwrap());
    log_of([&encoder.finish().unwrap()])
}

#[test]
fn a_few_bytes_cannot_stand_for_many_rows() {
    let rows = |count: u32| {
        let log =
            log_with(&[&[0; 8][..], &[1, 0], &count.to_le_bytes(), &[1, 0, 0, 0, 0, 0]].concat());
        read(&log).activities.len()
    };
    assert_eq!([rows(100), rows(65_536)], [100, 0]);
}

#[test]
fn a_few_bytes_cannot_unpack_to_many() {
    let is_read = |length: u32| {
        let names =
            [[0, 1, length].map(u32::to_le_bytes).as_flattened(), &vec![b'x'; length as usize]]
                .concat();
        read(&log_with(&names)).condition == Condition::default()
    };
    assert_eq!([is_read(1000), is_read(1 << 20)], [true, false]);
}

#[test]
fn the_writer_pads_what_is_too_regular_for_those_limits() {
    assert_eq!(read(&kernels(200_000)).activities.len(), 200_000);
    let long =
        Activity::from(Marker { name: Some(Name::new(&vec![b'x'; 1 << 20])), ..Marker::default() });
    let mut encoder = Encoder::new();
    encoder.push(&long).unwrap();
    assert_eq!(read(&log_of([&encoder.finish().unwrap()])).activities, [long]);
}

/// Computing the checksum of every payload that these headers claim would take hours.
#[test]
fn headers_that_claim_large_payloads_do_not_hide_what_follows() {
    let decoys = block(ACTIVITIES, b"", 16 << 20, 0).repeat(500_000);
    let contents = read(&[&FILE_HEADER[..], &decoys, &kernels(3)[FILE_HEADER.len()..]].concat());
    assert_eq!(
        (contents.activities.len(), contents.condition.damaged_bytes),
        (3, decoys.len() as u64)
    );
}

#[test]
fn damage_to_the_files_header_costs_no_block() {
    for place in (0..FILE_HEADER.len()).filter(|&place| place != 8) {
        let mut log = kernels(3);
        log[place] ^= 0x40;
        let contents = read(&log);
        assert_eq!((contents.activities.len(), contents.condition.damaged_bytes), (3, 12));
    }
}

#[test]
fn no_changed_byte_in_packed_records_makes_the_reader_panic_or_accept_wrong_times() {
    let mut encoder = Encoder::new();
    for time in 1..4u64 {
        let (start_ns, end_ns) = ((time * 1000).try_into().ok(), (time * 1100).try_into().ok());
        encoder.push(&Call { start_ns, end_ns, ..Call::default() }.into()).unwrap();
        encoder.push(&Kernel { start_ns, end_ns, ..Kernel::default() }.into()).unwrap();
    }
    let stored = encoder.cut().unwrap().bytes.split_off(HEADER_BYTES);
    let (first, second) =
        stored.split_at(zstd::zstd_safe::find_frame_compressed_size(&stored).unwrap());
    let frames = [first, second].map(|frame| zstd::decode_all(frame).unwrap());
    let rows_in = |frames: &[Vec<u8>; 2]| {
        let stored =
            frames.each_ref().map(|frame| zstd::bulk::compress(frame, 1).unwrap()).concat();
        let block = block(WITH_PACKED_RECORDS, &stored, stored.len(), frames.concat().len());
        read(&[&FILE_HEADER[..], &block].concat()).activities.len()
    };
    assert_eq!(rows_in(&frames), 6);
    // The calls and the kernels each have an index entry, with the first start and the last end.
    for time_ns in [1000u64, 3300] {
        let places =
            (0..frames[0].len()).filter(|&it| frames[0][it..].starts_with(&time_ns.to_le_bytes()));
        assert_eq!(places.clone().count(), 2);
        for (place, wrong_ns) in places.flat_map(|it| [(it, time_ns - 1), (it, time_ns + 1)]) {
            let mut changed = frames.clone();
            changed[0][place..place + 8].copy_from_slice(&wrong_ns.to_le_bytes());
            assert_eq!(rows_in(&changed), 0, "{wrong_ns} at byte {place}");
        }
    }
    for (frame, place) in
        (0..2).flat_map(|frame| (0..frames[frame].len()).map(move |place| (frame, place)))
    {
        for byte in [0, 1, 2, 4, 8, 9, 0x7f, 0xff] {
            let mut changed = frames.clone();
            changed[frame][place] = byte;
            assert!(rows_in(&changed) <= 6, "byte {place} of frame {frame} as {byte}");
        }
    }
}
