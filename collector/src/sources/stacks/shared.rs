//! What the program's threads hand to the collector's, and the bound on its memory.

use super::batch::{BatchReader, SpareBatches};
use super::native::NativeFrame;
use crate::cuda::clock;
use crate::os::thread::current_id;
use crate::os::worker::Worker;
use crate::pipeline::Pipeline;
use crossbeam_channel::{Receiver, Sender, unbounded};
use cuwake_format::{CallKind, Correlation, DroppedStacks, Frame, Level, Name, Stack, ThreadId};
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// The lowest level that has stacks, which is the lowest that has calls.
pub const STACKS_LEVEL: Level = Level::Standard;
/// How much can wait for the drain thread. That is the stacks of 170,000 calls or more.
const MAX_MESSAGE_BYTES: usize = 8 << 20;

type Channel<T> = (Sender<T>, Receiver<T>);

pub struct Shared {
    pub pipeline: &'static Pipeline,
    /// The receivers never block on these, so sending takes no lock.
    messages: Channel<Message>,
    pub new_stacks: Channel<(Arc<Captured>, Unresolved)>,
    pub spare_batches: SpareBatches<Captured>,
    message_bytes: AtomicUsize,
    pub symbolizer: OnceLock<Worker>,
    dropped_stacks: AtomicU64,
    dropped_samples: AtomicU64,
}

pub enum Message {
    Calls(BatchReader<Captured>),
    /// A thread that is in a call now may leave it unseen.
    CallsDisabled,
    /// It has the NVTX ranges that were open.
    NodeCreated(NonZeroU64, Arc<Captured>, Vec<Frame>),
    NodeCloned {
        node: NonZeroU64,
        original: NonZeroU64,
    },
    NodeDestroyed(NonZeroU64),
}

impl Message {
    fn bytes(&self) -> usize {
        size_of::<Self>() + if let Self::Calls(batch) = self { batch.bytes() } else { 0 }
    }
}

/// A distinct stack of one thread. All its calls from that place share it.
pub struct Captured {
    /// The symbolizer sets it.
    pub stack: OnceLock<Stack>,
    pub thread: ThreadId,
    pub call: Option<Name>,
    pub created_ns: u64,
    pub bytes: usize,
    pub current_call: CurrentCall,
    shared: &'static Shared,
}

/// The call that a thread is in. It holds the correlation id plus 1, or 0 for none.
#[derive(Clone, Default)]
pub struct CurrentCall(Arc<AtomicU64>);

/// A stack as the program's thread found it, with the innermost frames first.
pub struct Unresolved {
    pub native: Vec<NativeFrame>,
    /// Each with an address in the native frame of the interpreter that runs it.
    pub python: Vec<(Arc<Frame>, usize)>,
}

impl Shared {
    pub fn new(pipeline: &'static Pipeline) -> Self {
        let (message_bytes, symbolizer, dropped_stacks, dropped_samples) = Default::default();
        let (messages, new_stacks) = (unbounded(), unbounded());
        Self {
            pipeline,
            messages,
            new_stacks,
            spare_batches: SpareBatches::default(),
            message_bytes,
            symbolizer,
            dropped_stacks,
            dropped_samples,
        }
    }

    /// Whether a call gets a stack even between capture windows. These are rare, and a hung thread is in one of them.
    pub fn is_followed_at_rest(&self, kind: CallKind) -> bool {
        (kind.waits() || matches!(kind, CallKind::Copy | CallKind::Free))
            && self.pipeline.has_overhead_budget()
    }

    pub fn limit_bytes(&self) -> usize {
        self.pipeline.budget.limit_of_sources()
    }

    pub fn free_bytes(&self) -> usize {
        self.limit_bytes().saturating_sub(self.pipeline.budget.source_bytes.load(Relaxed))
    }

    /// If the drain thread is too far behind, it makes no message, and counts a dropped stack.
    pub fn send(&self, make_message: impl FnOnce() -> Message) {
        match self.message_bytes.load(Relaxed) {
            MAX_MESSAGE_BYTES.. => return self.count_dropped_stack(),
            waiting if waiting >= MAX_MESSAGE_BYTES / 8 => self.pipeline.wake_drain(),
            _ => {}
        }
        let message = make_message();
        self.message_bytes.fetch_add(message.bytes(), Relaxed);
        _ = self.messages.0.send(message);
    }

    /// Takes the messages that are waiting now, and none that come later.
    pub fn take_messages(&self) -> impl Iterator<Item = Message> {
        let messages = self.messages.1.try_iter().take(self.messages.1.len());
        messages.inspect(|message| _ = self.message_bytes.fetch_sub(message.bytes(), Relaxed))
    }

    /// Hands a new stack of the calling thread to the symbolizer.
    pub fn add(
        &'static self,
        stack: Unresolved,
        call: Option<Name>,
        current_call: CurrentCall,
    ) -> Arc<Captured> {
        /// A frame is in the thread's cache and in the finished stack, and some of its names are its own.
        const FRAME_BYTES: usize = 48;
        const OTHER_BYTES: usize = 512;
        let bytes = OTHER_BYTES + FRAME_BYTES * (stack.native.len() + stack.python.len());
        self.pipeline.budget.source_bytes.fetch_add(bytes, Relaxed);
        let captured = Arc::new(Captured {
            stack: OnceLock::new(),
            thread: current_id(),
            call,
            created_ns: clock::monotonic_ns(),
            bytes,
            current_call,
            shared: self,
        });
        _ = self.new_stacks.0.send((Arc::clone(&captured), stack));
        self.symbolizer.get().inspect(|worker| worker.thread.unpark());
        captured
    }

    pub fn count_dropped_stack(&self) {
        self.dropped_stacks.fetch_add(1, Relaxed);
    }

    pub fn count_dropped_sample(&self) {
        self.dropped_samples.fetch_add(1, Relaxed);
    }

    pub fn dropped(&self) -> DroppedStacks {
        DroppedStacks {
            stacks: self.dropped_stacks.load(Relaxed),
            samples: self.dropped_samples.load(Relaxed),
        }
    }
}

impl CurrentCall {
    pub fn get(&self) -> Option<Correlation> {
        self.0.load(Relaxed).checked_sub(1).map(|id| Correlation(id as u32))
    }

    pub fn set(&self, call: Option<Correlation>) {
        self.0.store(call.map_or(0, |id| u64::from(id.0) + 1), Relaxed);
    }
}

impl Drop for Captured {
    fn drop(&mut self) {
        self.shared.pipeline.budget.source_bytes.fetch_sub(self.bytes, Relaxed);
    }
}
