//! The Python frames of the calling thread, and those of another thread.

use super::code::FrameCache;
use super::frames::{Head, RawFrame, Visited};
use super::interpreter::Python;
use super::layout::OBJECT_TYPE;
use super::memory::{Memory, OwnFrames};
use crate::os::memory::MemoryReader;
use crate::pipeline::Pipeline;
use cuwake_format::{Frame, Stack};
use foldhash::quality::FixedState;
use std::cell::Cell;
use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

thread_local! {
    /// Each frame is described once, as every small allocation that outlives a call leaves a hole in the program's heap.
    /// It is static because the hook in PyTorch's allocator, which has no user-data argument, shares it with the callback.
    static OWN_FRAMES: Cell<FrameCache> = Cell::default();
}

/// Tells the code objects of a stack from later ones at the same addresses.
#[derive(Clone, Copy, Default)]
pub struct CodeVersion {
    /// The hash of their generations.
    pub generations: u64,
    /// How many code objects had been freed when that was taken.
    freed: u64,
}

impl Python {
    /// Adds the positions of the calling thread's frames. Together with their [`CodeVersion`], those tell them from
    /// all others.
    #[inline(always)]
    pub fn hash_own_frames(&self, pipeline: &Pipeline, hasher: &mut impl Hasher) {
        if self.is_layout_right.get().is_none() {
            self.check_layout(pipeline);
        }
        self.walk_own(
            #[inline(always)]
            |_, visited| {
                if let Visited::Frame(RawFrame { code, instruction, .. }) = visited {
                    hasher.write_u128(code as u128 | (instruction as u128) << 64);
                }
            },
        );
    }

    #[inline(never)]
    pub fn own_code_version(&self) -> CodeVersion {
        let (freed, mut hasher) = (self.freed.load(SeqCst), FixedState::default().build_hasher());
        self.walk_own(|_, visited| {
            if let Visited::Frame(frame) = visited {
                hasher.write_u32(self.generation(frame.code).load(SeqCst));
            }
        });
        CodeVersion { generations: hasher.finish(), freed }
    }

    /// Takes the version of a stack whose frames were at the positions of the calling thread's, and brings it up to
    /// date. That is quick as long as no code object is freed.
    #[inline(always)]
    pub fn runs_same_code(&self, version: &Cell<CodeVersion>) -> bool {
        version.get().freed == self.freed.load(SeqCst) || {
            let now = self.own_code_version();
            let is_same = now.generations == version.get().generations;
            is_same.then(|| version.set(now)).is_some()
        }
    }

    /// The innermost first, each with an address in the native frame that runs it.
    pub fn own_frames(&self) -> Vec<(Arc<Frame>, usize)> {
        // A thread that is ending has no cache any more.
        let mut cache = OWN_FRAMES.try_with(Cell::take).unwrap_or_default();
        let (mut frames, mut entered) = (Vec::<(_, usize)>::new(), 0);
        self.walk_own(|memory, visited| match visited {
            Visited::Frame(frame) => {
                let described = cache.describe(self, memory, self.with_generation(frame));
                frames.extend(described.flatten().map(|frame| (frame, usize::MAX)));
            }
            Visited::Entry(address) => {
                frames[entered..].iter_mut().for_each(|frame| frame.1 = address);
                entered = frames.len();
            }
        });
        _ = OWN_FRAMES.try_with(|kept| kept.set(cache));
        frames
    }

    #[inline(always)]
    fn walk_own(&self, mut visit: impl FnMut(&mut OwnFrames, Visited)) -> Option<()> {
        self.is_layout_right.get().filter(|&&is_right| is_right)?;
        // SAFETY: the layout has been checked, and `own_head` leads to this thread's frames.
        let (mut memory, mut for_visitor) = unsafe { (OwnFrames::new(), OwnFrames::new()) };
        let head = self.own_head(&mut memory)?;
        self.layout.walk(
            &mut memory,
            head,
            #[inline(always)]
            |visited| visit(&mut for_visitor, visited),
        )
    }

    /// As the interpreter shuts down, it frees the states of daemon threads that may still be running C code, but not
    /// their frames. So what was read from the state counts only if the shutdown had not begun by then.
    #[inline(always)]
    fn own_head(&self, memory: &mut impl Memory) -> Option<Head> {
        let is_alive = || (self.is_finalizing)() == 0;
        let state = Some((self.own_thread_state)()).filter(|&state| state != 0 && is_alive())?;
        self.layout.head(memory, state).filter(|_| is_alive())
    }

    /// A fork of CPython can have a known version and another layout. So the first frames are read in a way that
    /// cannot crash.
    #[cold]
    fn check_layout(&self, pipeline: &Pipeline) -> Option<()> {
        let mut memory = MemoryReader::open().ok()?;
        let head = self.own_head(&mut memory)?;
        let frames = self.read_frames(&mut memory, head);
        let is_code =
            |frame: &RawFrame| memory.word(frame.code, OBJECT_TYPE) == Some(self.code_type);
        if frames.as_ref().is_some_and(Vec::is_empty) {
            return None;
        }
        if !self.is_layout_right.get_or_init(|| frames.is_some_and(|it| it.iter().all(is_code))) {
            pipeline.warn(
                "stacks have only native frames, as this build of Python has a layout of its own",
            );
        }
        Some(())
    }

    /// Reads another thread's stack, and returns it with a hash that can be passed back as `last`. Fails if the
    /// frames changed too much meanwhile.
    ///
    /// The thread may be running, so one read can mix frames of different moments. The stack is what two reads agree
    /// on, from the outermost frame to the first that has moved on.
    pub fn sample(
        &self,
        thread_state: usize,
        memory: &mut MemoryReader,
        cache: &mut FrameCache,
        last: Option<(u64, Stack)>,
    ) -> Option<(u64, Stack)> {
        let mut read = || {
            memory.clear_cache();
            let head = self.layout.head(memory, thread_state)?;
            self.read_frames(memory, head)
        };
        let mut frames =
            Vec::from_iter(read()?.into_iter().rev().map(|it| self.with_generation(it)));
        let hash = |frames: &[_]| FixedState::default().hash_one(frames);
        if let Some(last) = last.filter(|last| last.0 == hash(&frames)) {
            return Some(last);
        }
        let again = Vec::from_iter(read()?.into_iter().rev());
        let same =
            frames.iter().zip(&again).take_while(|(first, second)| first.0 == **second).count();
        let has_moved = frames
            .get(same)
            .zip(again.get(same))
            .is_some_and(|(it, other)| it.0.code == other.code);
        let agreed = same + usize::from(has_moved);
        (agreed > 0 || frames.is_empty()).then(|| frames.truncate(agreed))?;

        memory.clear_cache();
        let described = frames.iter().map(|&frame| cache.describe(self, memory, frame));
        let described: Vec<_> = described.collect::<Option<_>>()?;
        Some((hash(&frames), Stack::new(described.into_iter().flatten())))
    }

    fn read_frames(&self, memory: &mut MemoryReader, head: Head) -> Option<Vec<RawFrame>> {
        let mut frames = Vec::new();
        let walked = self.layout.walk(memory, head, |visited| {
            if let Visited::Frame(frame) = visited {
                frames.push(frame);
            }
        });
        walked.map(|()| frames)
    }

    fn with_generation(&self, frame: RawFrame) -> (RawFrame, u32) {
        (frame, self.generation(frame.code).load(SeqCst))
    }
}
