//! Follows a thread's chain of frames.

use super::layout::Layout;
use super::memory::Memory;

/// A deeper stack keeps its innermost frames, which also bounds the time that a launch loses.
const MAX_FRAMES: usize = 256;
/// The values of a frame's `owner`. From 3.12, each native call into the interpreter puts a frame that has no code
/// of the program on the C stack.
const OWNED_BY_GENERATOR: u8 = 1;
const ON_C_STACK: u8 = 3;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RawFrame {
    pub code: usize,
    /// The address of the current instruction, or in 3.10 its index.
    pub instruction: usize,
    pub is_generator: bool,
}

pub enum Visited {
    Frame(RawFrame),
    /// An address in the native frame that runs the frames since the last entry.
    Entry(usize),
}

/// The words of a thread state that lead to its frames.
#[derive(Clone, Copy)]
pub struct Head {
    frame: usize,
    /// The `_PyCFrame` of 3.10 to 3.12, which is on the C stack.
    c_frame: usize,
}

impl Layout {
    /// Reads only the thread state itself.
    #[inline(always)]
    pub fn head(&self, memory: &mut impl Memory, thread_state: usize) -> Option<Head> {
        const C_FRAME_IN_3_10: usize = 48;
        let first = memory.word(thread_state, self.current_frame)?;
        Some(match self.minor {
            10 => Head { frame: first, c_frame: memory.word(thread_state, C_FRAME_IN_3_10)? },
            11 | 12 => Head { frame: 0, c_frame: first },
            _ => Head { frame: first, c_frame: 0 },
        })
    }

    /// Visits the frames, the innermost first.
    #[inline(always)]
    pub fn walk(
        &self,
        memory: &mut impl Memory,
        head: Head,
        mut visit: impl FnMut(Visited),
    ) -> Option<()> {
        const IS_ENTRY_IN_3_11: usize = 68;
        let Head { mut frame, mut c_frame } = head;
        let (in_c_frame, previous_c_frame) = if self.minor == 11 { (8, 16) } else { (0, 8) };
        if matches!(self.minor, 11 | 12) && c_frame != 0 {
            frame = memory.word(c_frame, in_c_frame)?;
        }
        for _ in 0..MAX_FRAMES {
            if frame == 0 {
                break;
            }
            let (owner, instruction) = match self.minor {
                10 => (0, memory.int(frame, self.instruction)? as usize),
                _ => (memory.byte(frame, self.owner)?, memory.word(frame, self.instruction)?),
            };
            if owner >= ON_C_STACK {
                visit(Visited::Entry(frame));
            } else {
                // From 3.14, the lowest bit says whether the reference is counted.
                let code = memory.word(frame, self.code)? & !1;
                visit(Visited::Frame(RawFrame {
                    code,
                    instruction,
                    is_generator: owner == OWNED_BY_GENERATOR,
                }));
            }
            if c_frame != 0
                && (self.minor == 10
                    || self.minor == 11 && memory.byte(frame, IS_ENTRY_IN_3_11)? != 0)
            {
                visit(Visited::Entry(c_frame));
                c_frame = memory.word(c_frame, previous_c_frame)?;
            }
            frame = memory.word(frame, self.previous)?;
        }
        Some(())
    }
}
