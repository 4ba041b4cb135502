//! The names, frames and stacks that the page's other data refers to by number.

use crate::render::style::Style;
use crate::render::text::escaped;
use cuwake_analysis::{CallSite, Location, Span};
use indexmap::IndexSet;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Arc;

/// A JavaScript number cannot hold a timestamp exactly, so all times count from the origin.
pub fn relative(time_ns: u64, style: &Style) -> i64 {
    const EXACT: i128 = 1 << 52;
    (i128::from(time_ns) - i128::from(style.origin.0)).clamp(-EXACT, EXACT) as i64
}

/// The start and the end of a span, counted likewise.
pub fn ends(span: Span, style: &Style) -> [i64; 2] {
    [span.start_ns, span.end_ns].map(|it| relative(it, style))
}

/// What a line or a function is selected by.
pub fn key_of(location: &Location) -> String {
    escaped(location)
}

pub struct Code<'a> {
    style: &'a Style,
    names: IndexSet<String>,
    /// Each with whether it is the user's own.
    frames: IndexSet<(Location, bool)>,
    /// The stacks share their outer frames. Each node has its parent's number plus 1, and its frame.
    nodes: IndexSet<[usize; 2]>,
    stacks: Vec<Value>,
    numbers: HashMap<*const CallSite, usize>,
}

impl<'a> Code<'a> {
    pub fn new(style: &'a Style) -> Self {
        let (names, frames, nodes, stacks, numbers) = Default::default();
        Self { style, names, frames, nodes, stacks, numbers }
    }

    pub fn name(&mut self, name: &str) -> usize {
        self.names.get_index_of(name).unwrap_or_else(|| self.names.insert_full(name.into()).0)
    }

    pub fn stack(&mut self, site: &Option<Arc<CallSite>>) -> Option<usize> {
        let site = site.as_ref()?;
        Some(*self.numbers.entry(Arc::as_ptr(site)).or_insert_with(|| {
            let summary = site.summary_with_origin();
            let location = summary.iter().rposition(|it| Some(&it.0) == site.location.as_ref());
            let mut node = 0;
            for (depth, (frame, is_own)) in summary.into_iter().enumerate() {
                let frame = self.frames.insert_full((frame, is_own || location == Some(depth))).0;
                node = self.nodes.insert_full([node, frame]).0 + 1;
            }
            self.stacks.push(json!([node, site.operator.as_ref().map(escaped)]));
            self.stacks.len() - 1
        }))
    }

    /// As `step (train.py:12)`, because a narrow box shows only the start.
    fn short(&self, frame: &Location) -> String {
        let mut place = frame.shortened();
        match place.function.take().map(|it| self.style.short_name(&it)) {
            Some(function) if place.file.is_some() => format!("{function} ({place})"),
            function => function.unwrap_or_else(|| place.to_string()),
        }
    }

    pub fn finish(self) -> Value {
        let names = self.names.iter().map(|name| {
            let (full, short) = (escaped(name), escaped(self.style.kernel(name)));
            if short == full { json!([full]) } else { json!([full, short]) }
        });
        let frames = self.frames.iter().map(|(frame, is_own)| {
            let mut function = frame.clone();
            function.line = None;
            json!([
                escaped(self.short(frame)),
                key_of(frame),
                key_of(&function),
                is_own,
                frame.inferred
            ])
        });
        json!({
            "names": Vec::from_iter(names),
            "frames": Vec::from_iter(frames),
            "nodes": Vec::from_iter(self.nodes.into_iter().flatten()),
            "stacks": self.stacks,
        })
    }
}
