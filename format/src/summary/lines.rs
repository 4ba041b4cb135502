//! Numbers the lines of code, and remembers those of the latest calls for the operations that they launch.

use crate::model::name::text;
use crate::model::origin::{file_name, index_of_location, is_users};
use crate::model::pytorch;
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
    /// Each with whether the stack is in a backward pass and has no frame of the user's.
    by_stack: HashMap<StackId, Option<(Line, bool)>>,
    /// The first line that started a backward pass, and whether it is the only one so far.
    backward_start: Option<(Line, bool)>,
    /// The latest calls, and those before them.
    by_call: [HashMap<Correlation, Line>; 2],
}

impl Lines {
    /// An autograd thread's stack counts for the line that calls `backward()`, if there is only one.
    pub fn of_stack(&mut self, stack: &Stack) -> Option<Line> {
        if self.by_stack.len() >= MAX_STACKS {
            self.by_stack.clear();
        }
        let (line, is_backward) = (*self.by_stack.entry(stack.id()).or_insert_with(|| {
            let has = |accepts: fn(&Frame) -> bool| stack.frames().iter().any(|it| accepts(it));
            let frame = &stack.frames()[index_of_location(stack.frames())?];
            if !self.by_frame.contains_key(frame) && self.frames.len() < MAX_LINES {
                self.by_frame.insert(Arc::clone(frame), self.frames.len() as Line);
                self.frames.push(Arc::clone(frame));
            }
            let line = *self.by_frame.get(frame)?;
            let is_backward = has(pytorch::evaluates_node) || has(pytorch::is_engine_thread);
            if has(pytorch::starts_backward) && !is_backward {
                let (first, is_only) = self.backward_start.get_or_insert((line, true));
                *is_only &= *first == line;
            }
            Some((line, is_backward && !is_users(frame)))
        }))?;
        match self.backward_start {
            Some((start, true)) if is_backward => Some(start),
            _ => Some(line),
        }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::values::FrameKind;

    fn python(file: &str, line: u32) -> Frame {
        let (file, line) = (Some(file.into()), Some(line));
        Frame { kind: FrameKind::PYTHON, file, line, ..Frame::default() }
    }

    fn native(function: &str, module: &str) -> Frame {
        let (function, module) = (Some(function.into()), Some(module.into()));
        Frame { kind: FrameKind::NATIVE, function, module, ..Frame::default() }
    }

    #[test]
    fn the_work_of_an_autograd_thread_counts_for_the_only_line_that_calls_backward() {
        let mut lines = Lines::default();
        let mut line_of = |frames: [Frame; 2]| {
            let line = lines.of_stack(&Stack::new(frames.map(Arc::new))).unwrap();
            lines.describe(line).line
        };
        let engine = || native("_ZN5torch8autograd6Engine17evaluate_functionEv", "libtorch_cpu.so");
        let all_reduce = || [engine(), native("ncclLaunchKernel", "libnccl.so.2")];
        let start =
            |line| [python("a.py", line), python("/site-packages/torch/autograd/__init__.py", 1)];
        assert_eq!(line_of(all_reduce()), None);
        assert_eq!([line_of(start(6)), line_of(all_reduce())], [Some(6); 2]);
        assert_eq!(line_of([engine(), python("hook.py", 30)]), Some(30));
        assert_eq!([line_of(start(9)), line_of(all_reduce())], [Some(9), None]);
    }
}
