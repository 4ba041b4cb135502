//! Nearly every record repeats an earlier one except for its times and ids, and then it does not need to be decoded.

use cupti_sys::*;
use cuwake_format::Correlation;
use cuwake_format::internal::{Row, ShapeId};
use foldhash::fast::FixedState;
use hashbrown::HashTable;
use std::hash::BuildHasher;

/// A call or an operation, split into its row and every other field that the decoder reads.
#[derive(Debug, PartialEq)]
enum Split {
    Call([u64; 2], Row),
    Operation([u64; 10], Row),
}

/// Shapes, by the words of their records and the variant that the annotators give those.
#[derive(Default)]
struct Shapes<const WORDS: usize>(HashTable<([u64; WORDS], u64, ShapeId)>);

impl<const WORDS: usize> Shapes<WORDS> {
    #[inline(always)]
    fn hash(words: &[u64; WORDS], variant: u64) -> u64 {
        // The words are mixed first, because the hasher would do its multiplications one after the other.
        let mix =
            |[a, b]: [u64; 2], &[c, d]: &[u64; 2]| [a.rotate_left(13) ^ c, b.rotate_left(13) ^ d];
        let [low, high] = words.as_chunks().0.iter().fold([variant, 0], mix);
        FixedState::default().hash_one((low, high))
    }

    #[inline(always)]
    fn get(&self, words: [u64; WORDS], variant: u64) -> Option<ShapeId> {
        // `==` would call `memcmp`.
        let is_same = |it: &([u64; WORDS], u64, _)| {
            it.1 == variant && (0..WORDS).all(|at| it.0[at] == words[at])
        };
        self.0.find(Self::hash(&words, variant), is_same).map(|&(.., shape)| shape)
    }

    fn set(&mut self, words: [u64; WORDS], variant: u64, shape: ShapeId) {
        self.0
            .entry(
                Self::hash(&words, variant),
                |it| (it.0, it.1) == (words, variant),
                |it| Self::hash(&it.0, it.1),
            )
            .insert((words, variant, shape));
    }
}

#[inline(always)]
fn of_node(row: &Row, variant: impl Fn(&Row) -> u64) -> u64 {
    if row.graph_node == 0 { 0 } else { variant(row) }
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

impl Split {
    #[inline(always)]
    fn of(record: &[u8]) -> Option<Self> {
        macro_rules! split {
            ($raw:ident, $graph_node:expr, $variant:ident($words:expr)) => {{
                let (start_ns, end_ns, graph_node) = ($raw.start, $raw.end, $graph_node);
                let correlation = Correlation($raw.correlationId);
                let row = Row { start_ns, end_ns, graph_node, correlation, shape: 0 };
                Some(Self::$variant($words, row))
            }};
            ($raw:ident, [$($word:expr),*]) => {{
                let place = [pair($raw.kind, $raw.deviceId), pair($raw.contextId, $raw.streamId)];
                split!($raw, $raw.graphNodeId, Operation([place[0], place[1], $($word),*]))
            }};
        }
        let signed = |low: i32, high: i32| pair(low.cast_unsigned(), high.cast_unsigned());
        // No CUPTI has shorter records of calls or kernels, and knowing that saves copying them.
        let has = |bytes: usize| record.len() >= bytes;
        // SAFETY: each struct is the one that its kind stands for.
        unsafe {
            match u32::from_ne_bytes(*record.first_chunk()?) {
                CUPTI_ACTIVITY_KIND_RUNTIME | CUPTI_ACTIVITY_KIND_DRIVER
                    if has(size_of::<CUpti_ActivityAPI>()) =>
                {
                    let raw: CUpti_ActivityAPI = read_record(record);
                    let words = [pair(raw.kind, raw.cbid), pair(raw.threadId, raw.returnValue)];
                    split!(raw, 0, Call(words))
                }
                CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL if has(size_of::<CUpti_ActivityKernel9>()) => {
                    let raw: CUpti_ActivityKernel9 = read_record(record);
                    split!(
                        raw,
                        [
                            pair(raw.graphId, raw.registersPerThread.into()),
                            raw.name.addr() as u64,
                            signed(raw.gridX, raw.gridY),
                            signed(raw.gridZ, raw.blockX),
                            signed(raw.blockY, raw.blockZ),
                            signed(raw.staticSharedMemory, raw.dynamicSharedMemory),
                            pair(raw.clusterX, raw.clusterY),
                            raw.clusterZ.into()
                        ]
                    )
                }
                CUPTI_ACTIVITY_KIND_MEMCPY => {
                    let raw: CUpti_ActivityMemcpy6 = read_record(record);
                    let codes =
                        u32::from_le_bytes([raw.copyKind, raw.srcKind, raw.dstKind, raw.flags]);
                    split!(raw, [pair(raw.graphId, codes), raw.bytes, raw.copyCount, 0, 0, 0, 0, 0])
                }
                CUPTI_ACTIVITY_KIND_MEMSET => {
                    let raw: CUpti_ActivityMemset4 = read_record(record);
                    let codes = pair(raw.memoryKind.into(), raw.flags.into());
                    split!(raw, [pair(raw.graphId, raw.value), raw.bytes, codes, 0, 0, 0, 0, 0])
                }
                _ => None,
            }
        }
    }
}

/// The shapes of the records of one buffer. Names are compared by address, and CUPTI may reuse an address in a
/// later buffer.
#[derive(Default)]
pub struct RepeatCache {
    calls: Shapes<2>,
    operations: Shapes<10>,
}

impl RepeatCache {
    /// `variant` is asked only about calls and graph nodes.
    #[inline(always)]
    pub fn find(&self, record: &[u8], variant: impl Fn(&Row) -> u64) -> Option<(ShapeId, Row)> {
        match Split::of(record)? {
            Split::Call(words, row) => Some((self.calls.get(words, variant(&row))?, row)),
            Split::Operation(words, row) => {
                Some((self.operations.get(words, of_node(&row, variant))?, row))
            }
        }
    }

    pub fn insert(&mut self, record: &[u8], variant: impl Fn(&Row) -> u64, shape: ShapeId) {
        match Split::of(record) {
            Some(Split::Call(words, row)) => self.calls.set(words, variant(&row), shape),
            Some(Split::Operation(words, row)) => {
                self.operations.set(words, of_node(&row, variant), shape)
            }
            None => {}
        }
    }

    pub fn clear(&mut self) {
        self.calls.0.clear();
        self.operations.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cuda::calls::Calls;
    use crate::pipeline::decode::{Decoded, Decoder};
    use cuwake_format::Level;

    #[test]
    fn a_byte_that_changes_what_is_decoded_changes_the_split_too() {
        let mut decoder = Decoder::new(crate::os::leak(Calls::new(|_, _| None)));
        let name = std::mem::offset_of!(CUpti_ActivityKernel9, name);
        for kind in [
            CUPTI_ACTIVITY_KIND_RUNTIME,
            CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
            CUPTI_ACTIVITY_KIND_MEMCPY,
            CUPTI_ACTIVITY_KIND_MEMSET,
        ] {
            let mut plain = [0; 256];
            plain[..4].copy_from_slice(&kind.to_ne_bytes());
            // SAFETY: the name's pointer stays null.
            let mut decoded =
                |record: &[u8]| match unsafe { decoder.decode(record, Some(Level::All)) } {
                    Decoded::Activity(activity) => activity,
                    _ => panic!("kind {kind} is not decoded"),
                };
            for place in (4..name).chain(name + 8..plain.len()) {
                let mut changed = plain;
                changed[place] = 2;
                let (Some(Split::Call(_, row) | Split::Operation(_, row)), whole) =
                    (Split::of(&changed), decoded(&changed))
                else {
                    panic!("kind {kind} is not split")
                };
                assert_eq!(Some(row), Row::of(&whole, 0));
                assert!(
                    whole == decoded(&plain) || Split::of(&changed) != Split::of(&plain),
                    "byte {place} of kind {kind}"
                );
            }
        }
    }
}
