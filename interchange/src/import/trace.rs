//! A whole trace, with each event reduced to a row.

use super::error::{ImportError, Position};
use super::event::{Event, Text};
use super::json::{Json, parse};
use super::metadata::Fields;
use super::shape::{self, Called, Category, Key, Shape};
use cuwake_format::{Correlation, Name, ThreadId};
use foldhash::HashMap;
use indexmap::IndexMap;
use serde::de::IgnoredAny;
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::Read;

/// Its times count from the trace's base time.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub span_ns: [i64; 2],
    pub shape: u32,
    /// The correlation id, or else the place in the file, which nests frames that have the same span.
    pub id: u32,
}

#[derive(Default)]
pub(super) struct Trace {
    pub fields: Fields,
    pub rows: Vec<Row>,
    pub shapes: Vec<(Category, Shape)>,
    /// These two are by the correlation id of their call.
    pub collectives: HashMap<Correlation, Called>,
    pub awaited_events: HashMap<Correlation, cuwake_format::Event>,
    pub thread_names: BTreeMap<ThreadId, String>,
    /// The capture windows and the losses of a trace that cuwake exported.
    pub windows_ns: Vec<[i64; 2]>,
    pub losses: Vec<([i64; 2], Value)>,
    /// That of the calls, and that of any event on the host.
    pub pids: [Option<u32>; 2],
    /// The events that lack their time or their correlation id.
    pub incomplete_events: u64,
    pub cut_at: Option<Position>,
    events: u64,
    has_list_of_events: bool,
    has_several_processes: bool,
    names: IndexMap<Box<[u8]>, Name, foldhash::fast::RandomState>,
    /// An event of some keys is left out.
    shape_of_key: HashMap<Key, Option<u32>>,
}

impl Trace {
    pub fn read(source: impl Read) -> Result<Self, ImportError> {
        let mut trace = Self::default();
        let outcome = trace.add_all(&mut Json::new(source)?);
        let is_trace =
            trace.has_list_of_events || !trace.rows.is_empty() || !trace.fields.0.is_empty();
        match outcome {
            Err(ImportError::Cut(position)) if !trace.rows.is_empty() => {
                trace.cut_at = Some(position)
            }
            Err(error @ (ImportError::Cut(_) | ImportError::Damaged { .. })) if !is_trace => {
                return Err(ImportError::NotATrace(error.to_string()));
            }
            outcome => outcome?,
        }
        if trace.has_several_processes {
            Err(ImportError::SeveralProcesses)
        } else if !trace.rows.is_empty() || trace.has_list_of_events && !trace.fields.0.is_empty() {
            Ok(trace)
        } else if trace.has_list_of_events {
            let why =
                format!("it has {} events, and none has a category of Kineto's", trace.events);
            Err(ImportError::NotATrace(why))
        } else {
            Err(ImportError::NotATrace("this JSON has no \"traceEvents\"".into()))
        }
    }

    fn add_all(&mut self, json: &mut Json<impl Read>) -> Result<(), ImportError> {
        if json.peek()? == Some(b'[') {
            self.add_events(json)?;
        } else {
            json.expect(b'{')?;
            json.members(b'}', |json| self.add_field(json))?;
        }
        json.expect_end()
    }

    fn add_field(&mut self, json: &mut Json<impl Read>) -> Result<(), ImportError> {
        let key: String = json.value(|text| parse(text))?;
        json.expect(b':')?;
        if key == "traceEvents" {
            self.has_list_of_events = true;
            self.add_events(json)
        } else if Fields::KEPT.contains(&key.as_str()) {
            json.value(|text| parse(text)).map(|value| _ = self.fields.0.insert(key, value))
        } else {
            json.value(|text| parse::<IgnoredAny>(text)).map(drop)
        }
    }

    fn add_events(&mut self, json: &mut Json<impl Read>) -> Result<(), ImportError> {
        json.expect(b'[')?;
        json.members(b']', |json| {
            json.value(|text| parse(text).map(|(event, bytes)| (self.add(&event), bytes)))
        })
    }

    fn add(&mut self, event: &Event) {
        self.events += 1;
        let span_ns = || {
            let start_ns = event.start.nanoseconds()?;
            Some([
                start_ns,
                start_ns.saturating_add(event.duration.nanoseconds().unwrap_or(0).max(0)),
            ])
        };
        let category =
            Category::of(event).filter(|_| matches!(&*event.phase.0, b"X" | b"i" | b"I"));
        let Some(category) = category else { return self.add_metadata(event, span_ns) };
        let correlation = event.args.correlation.number::<u64>().map(|it| it as u32);
        let id = match category {
            Category::Call | Category::Wait | Category::EventRecord => correlation,
            // No call has the id 0.
            _ if category.is_operation() => correlation.or(Some(0)),
            _ => Some(self.events as u32),
        };
        let (Some(span_ns), Some(id)) = (span_ns(), id) else {
            return self.incomplete_events += 1;
        };
        match category {
            Category::Call => {
                let pid = event.pid.id();
                self.has_several_processes |= *self.pids[0].get_or_insert(pid) != pid;
            }
            Category::Kernel => {
                self.collectives.extend(Called::of(&event.args).map(|it| (Correlation(id), it)))
            }
            Category::Wait => self
                .awaited_events
                .extend(shape::awaited_event(&event.args).map(|it| (it.correlation, it))),
            _ if category < Category::Call => {
                _ = self.pids[1].get_or_insert_with(|| event.pid.id())
            }
            _ => {}
        }
        if let Some(shape) = self.shape_of(category, event) {
            self.rows.push(Row { span_ns, shape, id });
        }
    }

    fn shape_of(&mut self, category: Category, event: &Event) -> Option<u32> {
        let mut add = |shape| {
            self.shapes.push((category, shape));
            self.shapes.len() as u32 - 1
        };
        let Text(name) = &event.name;
        match category {
            Category::Wait | Category::EventRecord => {
                return Some(add(Shape::Record(shape::of_synchronization(category, event))));
            }
            // These are no frames, and their names have addresses, which would make each a new one.
            Category::Python if name.starts_with(b"<built-in") => return None,
            _ => {}
        }
        let number = self.names.get_index_of(&**name);
        let number =
            number.unwrap_or_else(|| self.names.insert_full(name[..].into(), Name::new(name)).0);
        let known = self.shape_of_key.entry(Key::of(category, number, event));
        *known.or_insert_with_key(|key| key.shape(&self.names[number]).map(add))
    }

    fn add_metadata(&mut self, event: &Event, span_ns: impl Fn() -> Option<[i64; 2]>) {
        match (&*event.category.0, &*event.name.0, event.tid.text()) {
            (_, b"thread_name", _) => {
                // As in `thread 5017 (pt_autograd_0)`.
                let label = event.args.name.parse::<String>().unwrap_or_default();
                let name = label
                    .strip_prefix("thread ")
                    .and_then(|it| it.split_once(" (")?.1.strip_suffix(')'));
                self.thread_names.extend(name.map(|it| (ThreadId(event.tid.id()), it.into())));
            }
            (b"Trace", _, "window") => self.windows_ns.extend(span_ns()),
            (b"Trace", _, "loss") => self.losses.extend(span_ns().zip(event.args.cuwake.parse())),
            _ => {}
        }
    }
}
