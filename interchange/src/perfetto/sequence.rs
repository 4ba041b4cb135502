//! Writes one process's packet sequence. Strings are interned, so each is written once.

use super::proto::*;
use super::wire::{FIELD_BYTES, Wire};
use foldhash::HashMap;
use std::io::{self, Write};
use std::mem;

/// Interning starts again past this size, because a program can generate any number of distinct names.
const MAX_INTERNED_BYTES: usize = 16 << 20;
/// The approximate memory overhead of one interned string.
const BYTES_PER_STRING: usize = 64;
const FLUSH_BYTES: usize = 1 << 18;

pub struct Sequence<W> {
    out: W,
    /// The bytes up to `filled` are packets that have not been flushed yet.
    bytes: Vec<u8>,
    filled: usize,
    id: u32,
    flags: u32,
    /// The interning id of each string, with one map for each [`Table`].
    interned: [HashMap<String, u64>; 4],
    interned_bytes: usize,
    /// The strings that were interned since the last event, and must be written before the next.
    new: Option<Box<InternedData>>,
    /// The encoded fields of the template that is being built.
    template: Vec<u8>,
}

/// The encoded category, name and arguments that many events share. It is valid until
/// [interning is reset](Sequence::reset_interning_if_full).
pub struct Template(Vec<u8>);

/// A template, and the fields that differ from one event to the next.
pub struct Event<'a, const NUMBERS: usize> {
    pub template: &'a Template,
    /// Further arguments. Those that are `None` are left out.
    pub numbers: [(ArgName, Option<u64>); NUMBERS],
    pub flows: &'a [Flow],
}

impl<'a> From<&'a Template> for Event<'a, 0> {
    fn from(template: &'a Template) -> Self {
        Self { template, numbers: [], flows: &[] }
    }
}

/// Perfetto follows a flow in the order of time, so it must end at the later of its two events.
pub struct Flow {
    pub id: u64,
    pub ends_here: bool,
}

pub enum Value {
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    InternedString(u64),
}

/// The interned name of an argument. It is valid for as long as a [`Template`] is.
#[derive(Clone, Copy)]
pub struct ArgName(u64);

#[derive(Clone, Copy)]
enum Table {
    Categories,
    Names,
    ArgNames,
    ArgStrings,
}

impl<W: Write> Sequence<W> {
    pub fn new(out: W, id: u32) -> Self {
        Self {
            out,
            bytes: Vec::new(),
            filled: 0,
            id,
            flags: STATE_CLEARED | NEEDS_STATE,
            interned: Default::default(),
            interned_bytes: 0,
            new: None,
            template: Vec::new(),
        }
    }

    /// Timestamps are written on Perfetto's default clock. This snapshot tells it that they are also wall-clock times.
    pub fn add_clock_snapshot(&mut self, timestamp: u64) {
        let clocks = [BOOTTIME_CLOCK, REALTIME_CLOCK]
            .map(|clock_id| Clock { clock_id, timestamp: signed(timestamp) });
        self.add(TracePacket {
            clock_snapshot: Some(ClockSnapshot { clocks: clocks.into() }.into()),
            ..TracePacket::default()
        });
    }

    pub fn add_track(&mut self, track: TrackDescriptor) {
        self.add(TracePacket { track_descriptor: Some(track.into()), ..TracePacket::default() });
    }

    pub fn reset_interning_if_full(&mut self) {
        if self.interned_bytes > MAX_INTERNED_BYTES {
            self.interned.iter_mut().for_each(HashMap::clear);
            (self.interned_bytes, self.flags, self.new) = (0, STATE_CLEARED | NEEDS_STATE, None);
        }
    }

    /// Begins a template. Add its arguments, and then call [`end`](Self::end).
    pub fn event(&mut self, category: &str, name: &str) -> &mut Self {
        let [category, name] =
            [self.intern(Table::Categories, category), self.intern(Table::Names, name)];
        self.add_to_template(|wire| {
            wire.number(field::CATEGORY, category);
            wire.number(field::NAME, name);
        })
    }

    pub fn end(&mut self) -> Template {
        Template(self.template.drain(..).collect())
    }

    fn add_to_template(&mut self, write: impl FnOnce(&mut Wire)) -> &mut Self {
        let mut room = [0; 3 * FIELD_BYTES];
        let mut wire = Wire::new(&mut room);
        write(&mut wire);
        let length = wire.length;
        self.template.extend(&room[..length]);
        self
    }

    pub fn arg_name(&mut self, name: &str) -> ArgName {
        ArgName(self.intern(Table::ArgNames, name))
    }

    /// Adds an argument to the template, unless its value is `None`.
    pub fn value(&mut self, name: &str, value: Option<Value>) -> &mut Self {
        let Some(value) = value else { return self };
        let name = self.arg_name(name);
        self.add_to_template(|wire| write_arg(wire, name, value))
    }

    pub fn number(&mut self, name: &str, number: impl Into<Option<u64>>) -> &mut Self {
        self.value(name, number.into().map(Value::Unsigned))
    }

    pub fn text<'a>(&mut self, name: &str, text: impl Into<Option<&'a str>>) -> &mut Self {
        let iid = text.into().map(|text| self.intern(Table::ArgStrings, text));
        self.value(name, iid.map(Value::InternedString))
    }

    /// Adds the argument only if it is true.
    pub fn flag(&mut self, name: &str, is_set: bool) -> &mut Self {
        self.value(name, is_set.then_some(Value::Bool(true)))
    }

    /// Writes a slice, or an instant event if there is no end.
    pub fn add_event<const NUMBERS: usize>(
        &mut self,
        Event { template: Template(template), numbers, flows }: Event<NUMBERS>,
        track_uuid: u64,
        (start_ns, end_ns): (u64, Option<u64>),
    ) -> io::Result<()> {
        if self.new.is_some() {
            self.add_interned_data();
        }
        let (sequence, fields) = (self.id.into(), 13 + 3 * NUMBERS + flows.len());
        let mut wire = Wire::new(self.room(template.len() + fields * FIELD_BYTES));
        let packet = wire.begin_message(PACKET_FIELD);
        wire.number(field::TIMESTAMP, signed(start_ns));
        wire.number(field::SEQUENCE, sequence);
        let event = wire.begin_message(field::EVENT);
        wire.bytes(template);
        for &(name, number) in &numbers {
            if let Some(number) = number {
                write_arg(&mut wire, name, Value::Unsigned(number));
            }
        }
        for &Flow { id, ends_here } in flows {
            if ends_here {
                wire.fixed(field::TERMINATING_FLOW, id)
            } else {
                wire.fixed(field::FLOW, id)
            }
        }
        wire.number(field::TYPE, end_ns.map_or(INSTANT, |_| SLICE_BEGIN).into());
        wire.number(field::TRACK, track_uuid);
        wire.end_message(event);
        wire.number(field::SEQUENCE_FLAGS, NEEDS_STATE.into());
        wire.end_message(packet);
        if let Some(end_ns) = end_ns {
            // The end of a slice refers to no interned string, so its packet needs no flags.
            let packet = wire.begin_message(PACKET_FIELD);
            wire.number(field::TIMESTAMP, signed(end_ns));
            wire.number(field::SEQUENCE, sequence);
            let event = wire.begin_message(field::EVENT);
            wire.number(field::TYPE, SLICE_END.into());
            wire.number(field::TRACK, track_uuid);
            wire.end_message(event);
            wire.end_message(packet);
        }
        self.filled += wire.length;
        if self.filled < FLUSH_BYTES { Ok(()) } else { self.flush() }
    }

    pub fn add_counter(&mut self, track_uuid: u64, time_ns: u64, value: i64) {
        let sequence = self.id.into();
        let mut wire = Wire::new(self.room(8 * FIELD_BYTES));
        let packet = wire.begin_message(PACKET_FIELD);
        wire.number(field::TIMESTAMP, signed(time_ns));
        wire.number(field::SEQUENCE, sequence);
        let event = wire.begin_message(field::EVENT);
        wire.number(field::TYPE, COUNTER.into());
        wire.number(field::TRACK, track_uuid);
        wire.number(field::COUNTER_VALUE, value.cast_unsigned());
        wire.end_message(event);
        wire.end_message(packet);
        self.filled += wire.length;
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.write_all(&self.bytes[..mem::take(&mut self.filled)])
    }

    /// Returns at least this many free bytes after the last packet.
    #[inline]
    fn room(&mut self, bytes: usize) -> &mut [u8] {
        if self.bytes.len() < self.filled + bytes {
            self.bytes.resize(self.filled + bytes, 0);
        }
        &mut self.bytes[self.filled..]
    }

    #[cold]
    fn add_interned_data(&mut self) {
        let (interned_data, flags) = (self.new.take(), mem::replace(&mut self.flags, NEEDS_STATE));
        self.add(TracePacket { interned_data, sequence_flags: flags, ..TracePacket::default() });
    }

    fn add(&mut self, mut packet: TracePacket) {
        packet.trusted_packet_sequence_id = self.id;
        let length = prost::encoding::message::encoded_len(PACKET_FIELD, &packet);
        prost::encoding::message::encode(PACKET_FIELD, &packet, &mut self.room(length));
        self.filled += length;
    }

    fn intern(&mut self, table: Table, text: &str) -> u64 {
        let known = &mut self.interned[table as usize];
        if let Some(&iid) = known.get(text) {
            return iid;
        }
        let (iid, new) = (known.len() as u64 + 1, self.new.get_or_insert_default());
        known.insert(text.into(), iid);
        self.interned_bytes += text.len() + BYTES_PER_STRING;
        match table {
            Table::Categories => &mut new.event_categories,
            Table::Names => &mut new.event_names,
            Table::ArgNames => &mut new.debug_annotation_names,
            Table::ArgStrings => &mut new.debug_annotation_string_values,
        }
        .push(InternedString { iid, text: escape_nul(text) });
        iid
    }
}

#[inline(always)]
fn write_arg(wire: &mut Wire, ArgName(name): ArgName, value: Value) {
    let annotation = wire.begin_message(field::ANNOTATION);
    wire.number(field::ANNOTATION_NAME, name);
    match value {
        Value::Bool(value) => wire.number(field::BOOL, value.into()),
        Value::Unsigned(value) => wire.number(field::UNSIGNED, value),
        Value::Signed(value) => wire.number(field::SIGNED, value.cast_unsigned()),
        Value::Float(value) => wire.fixed(field::FLOAT, value.to_bits()),
        Value::InternedString(iid) => wire.number(field::INTERNED_TEXT, iid),
    }
    wire.end_message(annotation);
}

/// Perfetto would cut a string off at its first NUL.
pub fn escape_nul(text: &str) -> String {
    text.replace('\0', "\\0")
}

/// Clamps a timestamp, because Perfetto treats timestamps as signed.
fn signed(time_ns: u64) -> u64 {
    time_ns.min(i64::MAX.cast_unsigned())
}
