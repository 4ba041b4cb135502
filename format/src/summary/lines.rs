//! Numbers the lines of code, and remembers those of the latest calls for the operations that they launch.

use crate::model::name::text;
use crate::model::origin::{file_name, index_of_location};
use crate::model::stack::{Frame, Stack};
use crate::model::values::{Correlation, StackId};
use crate::summary::record::Total;
use foldhash::HashMap;
use std::mem;
use std::sync::Arc;

/// The work of any further lines counts for none.
const MAX_LINES: usize = 1 << 14;
const MAX_STACKS: usize = 1 << 16;
/// As many as two blocks can have.
const KEPT_CALLS: usize = 1 << 15;

pub(super) type Line = u32;

#[derive(Default)]
pub(super) struct Lines {
    frames: Vec<Arc<Frame>>,
    by_frame: HashMap<Arc<Frame>, Line>,
    by_stack: HashMap<StackId, Option<Line>>,
    /// The latest calls, and those before them.
    by_call: [HashMap<Correlation, Line>; 2],
}

impl Lines {
    pub fn of_stack(&mut self, stack: &Stack) -> Option<Line> {
        if self.by_stack.len() >= MAX_STACKS {
            self.by_stack.clear();
        }
        *self.by_stack.entry(stack.id()).or_insert_with(|| {
            let frame = &stack.frames()[index_of_location(stack.frames())?];
            if !self.by_frame.contains_key(frame) && self.frames.len() < MAX_LINES {
                self.by_frame.insert(Arc::clone(frame), self.frames.len() as Line);
                self.frames.push(Arc::clone(frame));
            }
            self.by_frame.get(frame).copied()
        })
    }

    #[inline]
    pub fn add_call(&mut self, correlation: Correlation, line: Line) {
        if self.by_call[0].len() >= KEPT_CALLS {
            let [latest, earlier] = &mut self.by_call;
            mem::swap(latest, earlier);
            latest.clear();
        }
        self.by_call[0].insert(correlation, line);
    }

    #[inline]
    pub fn of_call(&self, correlation: Correlation) -> Option<Line> {
        self.by_call.iter().find_map(|calls| calls.get(&correlation)).copied()
    }

    /// A row without figures.
    pub fn describe(&self, line: Line) -> Total {
        let Frame { function, file, line, module, .. } = &*self.frames[line as usize];
        let name = function
            .as_ref()
            .map_or_else(|| file_name(&text(module)).into(), |it| it.to_text().into());
        Total {
            name,
            file: file.as_ref().map(|it| it.to_text().into()),
            line: *line,
            ..Total::default()
        }
    }
}
