//! One process's sequence of packets, in which each text is written once.

use super::proto::*;
use super::wire::Wire;
use crate::Span;
use foldhash::HashMap;
use std::io::{self, Write};
use std::mem;

/// Past this, the texts are forgotten and written anew, as a program can make up names without end.
const MAX_INTERNED_BYTES: usize = 16 << 20;
/// Roughly what a text takes in memory beside its bytes.
const BYTES_PER_TEXT: usize = 64;
const WRITE_FROM_BYTES: usize = 1 << 18;

pub(super) struct Packets<W> {
    out: W,
    bytes: Vec<u8>,
    sequence: u32,
    flags: u32,
    /// Categories, names, names of details and their texts.
    interned: [HashMap<String, u64>; 4],
    interned_bytes: usize,
    new: Option<Box<InternedData>>,
    /// The fields of the event that has been begun.
    event: Vec<u8>,
}

pub(super) enum Value {
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    InternedText(u64),
}

/// The name of a detail. Like a [likeness](Packets::likeness), it holds until texts are [forgotten](Packets::forget_if_full).
#[derive(Clone, Copy)]
pub(super) struct DetailName(u64);

#[derive(Clone, Copy)]
enum Table {
    Categories,
    Names,
    DetailNames,
    DetailTexts,
}

impl<W: Write> Packets<W> {
    pub fn new(out: W, sequence: u32) -> Self {
        Self {
            out,
            bytes: Vec::new(),
            sequence,
            flags: STATE_CLEARED | NEEDS_STATE,
            interned: Default::default(),
            interned_bytes: 0,
            new: None,
            event: Vec::new(),
        }
    }

    /// Times are written on Perfetto's own clock. This tells it that they are also the wall clock's.
    pub fn tie_to_wall_clock(&mut self, timestamp: u64) {
        let clocks = [BOOTTIME_CLOCK, REALTIME_CLOCK]
            .map(|clock_id| Clock { clock_id, timestamp: signed(timestamp) });
        self.add(TracePacket {
            clock_snapshot: Some(ClockSnapshot { clocks: clocks.into() }.into()),
            ..TracePacket::default()
        });
    }

    pub fn describe(&mut self, track: TrackDescriptor) {
        self.add(TracePacket { track_descriptor: Some(track.into()), ..TracePacket::default() });
    }

    pub fn forget_if_full(&mut self) {
        if self.interned_bytes > MAX_INTERNED_BYTES {
            self.interned.iter_mut().for_each(HashMap::clear);
            (self.interned_bytes, self.flags, self.new) = (0, STATE_CLEARED | NEEDS_STATE, None);
        }
    }

    /// Begins an event. Its details and flows follow, and then [`slice`](Self::slice) or [`instant`](Self::instant).
    pub fn event(&mut self, category: &str, name: &str) -> &mut Self {
        let [category, name] =
            [self.intern(Table::Categories, category), self.intern(Table::Names, name)];
        self.event.number(field::CATEGORY, category);
        self.event.number(field::NAME, name);
        self
    }

    /// Takes back the event that has been begun, so that many can begin [like](Self::event_like) it.
    pub fn likeness(&mut self) -> Vec<u8> {
        self.event.drain(..).collect()
    }

    pub fn event_like(&mut self, likeness: &[u8]) -> &mut Self {
        self.event.extend_from_slice(likeness);
        self
    }

    pub fn detail_name(&mut self, name: &str) -> DetailName {
        DetailName(self.intern(Table::DetailNames, name))
    }

    /// What is absent is left out, here and in the next three.
    #[inline(always)]
    pub fn detail(&mut self, DetailName(name): DetailName, value: Option<Value>) -> &mut Self {
        let Some(value) = value else { return self };
        self.event.message(field::ANNOTATION, |annotation| {
            annotation.number(field::ANNOTATION_NAME, name);
            match value {
                Value::Bool(value) => annotation.number(field::BOOL, value.into()),
                Value::Unsigned(value) => annotation.number(field::UNSIGNED, value),
                Value::Signed(value) => annotation.number(field::SIGNED, value.cast_unsigned()),
                Value::Float(value) => annotation.fixed(field::FLOAT, value.to_bits()),
                Value::InternedText(iid) => annotation.number(field::INTERNED_TEXT, iid),
            }
        });
        self
    }

    pub fn value(&mut self, name: &str, value: Option<Value>) -> &mut Self {
        let Some(name) = value.is_some().then(|| self.detail_name(name)) else { return self };
        self.detail(name, value)
    }

    pub fn number(&mut self, name: &str, number: impl Into<Option<u64>>) -> &mut Self {
        self.value(name, number.into().map(Value::Unsigned))
    }

    pub fn text<'a>(&mut self, name: &str, text: impl Into<Option<&'a str>>) -> &mut Self {
        let iid = text.into().map(|text| self.intern(Table::DetailTexts, text));
        self.value(name, iid.map(Value::InternedText))
    }

    /// Shown only if it holds.
    pub fn flag(&mut self, name: &str, holds: bool) -> &mut Self {
        self.value(name, holds.then_some(Value::Bool(true)))
    }

    /// Perfetto follows a flow in the order of time, so it must end at the later of its two events.
    pub fn flow(&mut self, id: u64, ends_here: bool) {
        self.event.fixed(if ends_here { field::TERMINATING_FLOW } else { field::FLOW }, id);
    }

    pub fn slice(&mut self, track_uuid: u64, span: Span) -> io::Result<()> {
        self.add_event(SLICE_BEGIN, track_uuid, span.start_ns)?;
        // An end names no text, and so needs no flags.
        self.bytes.message(PACKET_FIELD, |packet| {
            packet.number(field::TIMESTAMP, signed(span.end_ns));
            packet.number(field::SEQUENCE, self.sequence.into());
            packet.message(field::EVENT, |event| {
                event.number(field::TYPE, SLICE_END.into());
                event.number(field::TRACK, track_uuid);
            });
        });
        Ok(())
    }

    pub fn instant(&mut self, track_uuid: u64, time_ns: u64) -> io::Result<()> {
        self.add_event(INSTANT, track_uuid, time_ns)
    }

    pub fn write_out(&mut self) -> io::Result<()> {
        self.out.write_all(&self.bytes)?;
        self.bytes.clear();
        Ok(())
    }

    fn add_event(&mut self, kind: u32, track_uuid: u64, time_ns: u64) -> io::Result<()> {
        self.bytes.message(PACKET_FIELD, |packet| {
            packet.number(field::TIMESTAMP, signed(time_ns));
            packet.number(field::SEQUENCE, self.sequence.into());
            packet.message(field::EVENT, |event| {
                event.append(&mut self.event);
                event.number(field::TYPE, kind.into());
                event.number(field::TRACK, track_uuid);
            });
            if let Some(new) = self.new.take() {
                prost::encoding::message::encode(field::INTERNED_DATA, &*new, packet);
            }
            packet.number(field::SEQUENCE_FLAGS, mem::replace(&mut self.flags, NEEDS_STATE).into());
        });
        if self.bytes.len() < WRITE_FROM_BYTES { Ok(()) } else { self.write_out() }
    }

    fn add(&mut self, mut packet: TracePacket) {
        packet.trusted_packet_sequence_id = self.sequence;
        prost::encoding::message::encode(PACKET_FIELD, &packet, &mut self.bytes);
    }

    fn intern(&mut self, table: Table, text: &str) -> u64 {
        let known = &mut self.interned[table as usize];
        if let Some(&iid) = known.get(text) {
            return iid;
        }
        let (iid, new) = (known.len() as u64 + 1, self.new.get_or_insert_default());
        known.insert(text.into(), iid);
        self.interned_bytes += text.len() + BYTES_PER_TEXT;
        match table {
            Table::Categories => &mut new.event_categories,
            Table::Names => &mut new.event_names,
            Table::DetailNames => &mut new.debug_annotation_names,
            Table::DetailTexts => &mut new.debug_annotation_string_values,
        }
        .push(InternedText { iid, text: without_nul(text) });
        iid
    }
}

/// Perfetto would end the text there.
pub(super) fn without_nul(text: &str) -> String {
    text.replace('\0', "\\0")
}

/// Perfetto's times are signed.
fn signed(time_ns: u64) -> u64 {
    time_ns.min(i64::MAX.cast_unsigned())
}
