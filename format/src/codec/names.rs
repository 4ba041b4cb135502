//! The string table of a segment, which gives a number to each name, frame and stack.

use crate::codec::bytes::{Cursor, Malformed};
use crate::model::name::Name;
use crate::model::stack::{Frame, Stack};
use crate::model::values::{FrameKind, StackId};
use crate::model::word::Word;
use foldhash::HashMap;
use std::sync::Arc;

/// What a reader accepts in one segment. The encoder starts a new one well before.
const MAX_SEGMENT_NAMES: usize = 1 << 20;
const MAX_SEGMENT_NAME_BYTES: usize = 32 << 20;

/// The type of an entry is in the top two bits of its length.
const TYPE_SHIFT: u32 = 30;
const NAME: u32 = 0;
const FRAME: u32 = 1;
const STACK: u32 = 2;

/// The writer's side: gives each entry of a segment a number, from 1.
#[derive(Default)]
pub(crate) struct NameNumbers {
    names: HashMap<Name, u64>,
    frames: HashMap<Arc<Frame>, u64>,
    stacks: HashMap<StackId, u64>,
    count: usize,
    total_bytes: usize,
    written: usize,
    unwritten: Vec<u8>,
}

impl NameNumbers {
    pub fn number(&mut self, name: &Name) -> u64 {
        if let Some(&number) = self.names.get(name) {
            return number;
        }
        let number = self.add(NAME, name.as_bytes());
        self.names.insert(name.clone(), number);
        number
    }

    pub fn number_of_stack(&mut self, stack: &Stack) -> u64 {
        if let Some(&number) = self.stacks.get(&stack.id()) {
            return number;
        }
        let frames = bytes_of(stack.frames().iter().map(|frame| self.number_of_frame(frame)));
        let number = self.add(STACK, &frames);
        self.stacks.insert(stack.id(), number);
        number
    }

    fn number_of_frame(&mut self, frame: &Arc<Frame>) -> u64 {
        if let Some(&number) = self.frames.get(frame) {
            return number;
        }
        let Frame { kind, function, file, line, module, address } = &**frame;
        let [function, file, module] =
            [function, file, module].map(|name| name.as_ref().map_or(0, |it| self.number(it)));
        let words = [kind.to_word(), function, file, line.to_word(), module, address.to_word()];
        let number = self.add(FRAME, &bytes_of(words));
        self.frames.insert(Arc::clone(frame), number);
        number
    }

    fn add(&mut self, entry_type: u32, bytes: &[u8]) -> u64 {
        self.unwritten.extend((entry_type << TYPE_SHIFT | bytes.len() as u32).to_le_bytes());
        self.unwritten.extend(bytes);
        self.total_bytes += bytes.len();
        self.count += 1;
        self.count as u64
    }

    pub fn fills_block(&self) -> bool {
        self.unwritten.len() >= 1 << 20
    }

    pub fn fills_segment(&self) -> bool {
        self.count >= MAX_SEGMENT_NAMES / 16 || self.total_bytes >= MAX_SEGMENT_NAME_BYTES / 4
    }

    pub fn write_new(&mut self, out: &mut Vec<u8>) {
        out.extend((self.written as u32).to_le_bytes());
        out.extend(((self.count - self.written) as u32).to_le_bytes());
        out.append(&mut self.unwritten);
        self.written = self.count;
    }
}

fn bytes_of(words: impl IntoIterator<Item = u64>) -> Vec<u8> {
    words.into_iter().flat_map(|word| (word as u32).to_le_bytes()).collect()
}

enum Entry {
    Name(Name),
    Frame(Arc<Frame>),
    Stack(Stack),
    /// It refers to an entry of a lost block. A stack that lacks a frame would name the wrong line.
    Incomplete,
}

/// The reader's side. The entries that were defined in a lost block are missing.
#[derive(Default)]
pub(crate) struct NameList {
    /// Each unbroken run of entries, with how many the segment has before it.
    runs: Vec<(usize, Vec<Entry>)>,
    total_bytes: usize,
}

impl NameList {
    pub fn get(&self, number: u64) -> Option<Name> {
        if let Entry::Name(name) = self.entry(number)? { Some(name.clone()) } else { None }
    }

    pub fn stack(&self, number: u64) -> Option<Stack> {
        if let Entry::Stack(stack) = self.entry(number)? { Some(stack.clone()) } else { None }
    }

    fn frame(&self, number: u64) -> Option<Arc<Frame>> {
        if let Entry::Frame(frame) = self.entry(number)? { Some(Arc::clone(frame)) } else { None }
    }

    fn entry(&self, number: u64) -> Option<&Entry> {
        let index = usize::try_from(number.checked_sub(1)?).ok()?;
        let begun = self.runs.partition_point(|&(before, _)| before <= index);
        let (before, entries) = self.runs[..begun].last()?;
        entries.get(index - before)
    }

    pub fn read_new(&mut self, input: &mut Cursor) -> Result<(), Malformed> {
        let (before, count) = (input.length()?, input.length()?);
        if before.saturating_add(count) > MAX_SEGMENT_NAMES {
            return Err(Malformed);
        }
        let end = |(before, entries): &(usize, Vec<Entry>)| before + entries.len();
        // A block out of order must not take the names of another.
        if self.runs.last().is_some_and(|run| end(run) > before) {
            self.runs.clear();
        }
        if self.runs.last().is_none_or(|run| end(run) < before) {
            self.runs.push((before, Vec::new()));
        }
        for _ in 0..count {
            let entry = self.read_entry(input)?;
            self.runs.last_mut().ok_or(Malformed)?.1.push(entry);
        }
        Ok(())
    }

    fn read_entry(&mut self, input: &mut Cursor) -> Result<Entry, Malformed> {
        let header = input.u32()?;
        let bytes = input.take(header as usize % (1 << TYPE_SHIFT))?;
        self.total_bytes += bytes.len();
        if bytes.len() > Name::MAX_BYTES || self.total_bytes > MAX_SEGMENT_NAME_BYTES {
            return Err(Malformed);
        }
        let words = bytes.as_chunks().0.iter().map(|&word| u64::from(u32::from_le_bytes(word)));
        let entry = match header >> TYPE_SHIFT {
            NAME => Some(Entry::Name(Name::new(bytes))),
            FRAME => self.read_frame(words).map(|frame| Entry::Frame(frame.into())),
            STACK => {
                let frames: Option<Vec<_>> = words.map(|number| self.frame(number)).collect();
                frames.map(|frames| Entry::Stack(Stack::new(frames)))
            }
            _ => None,
        };
        Ok(entry.unwrap_or(Entry::Incomplete))
    }

    fn read_frame(&self, mut words: impl Iterator<Item = u64>) -> Option<Frame> {
        let [kind, function, file, line, module, address] =
            std::array::from_fn(|_| words.next().unwrap_or(0));
        let name = |number| if number == 0 { Some(None) } else { self.get(number).map(Some) };
        Some(Frame {
            kind: FrameKind::from_word(kind),
            function: name(function)?,
            file: name(file)?,
            line: Word::from_word(line),
            module: name(module)?,
            address: Word::from_word(address),
        })
    }
}
