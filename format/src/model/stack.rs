//! Call stacks.

use crate::model::name::Name;
use crate::model::values::{FrameKind, StackId};
use foldhash::quality::FixedState;
use serde::{Serialize, Serializer};
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

/// One function on a stack, at the point that it had reached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Frame {
    pub kind: FrameKind,
    /// A native function's name is mangled. For a range, this is the range's name.
    pub function: Option<Name>,
    /// The source file.
    pub file: Option<Name>,
    pub line: Option<u32>,
    /// The program or library of a native frame, or the NVTX domain of a range.
    pub module: Option<Name>,
    /// The address in that file, which is recorded only if the function has no name.
    pub address: Option<u32>,
}

/// Frames, the outermost first. It is cheap to clone, hash and compare, and appears in JSON as its id.
#[derive(Clone)]
pub struct Stack(Arc<(StackId, Box<[Arc<Frame>]>)>);

impl Stack {
    /// A deeper stack keeps only its innermost frames.
    pub const MAX_FRAMES: usize = 1024;

    pub fn new(frames: impl IntoIterator<Item = Arc<Frame>>) -> Self {
        let mut frames = Vec::from_iter(frames);
        frames.drain(..frames.len().saturating_sub(Self::MAX_FRAMES));
        Self(Arc::new((StackId(FixedState::default().hash_one(&frames)), frames.into())))
    }

    /// A hash of the frames. Equal stacks have the same id in all logs that one version of cuwake reads.
    #[inline]
    pub fn id(&self) -> StackId {
        self.0.0
    }

    pub fn frames(&self) -> &[Arc<Frame>] {
        &self.0.1
    }
}

impl PartialEq for Stack {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Stack {}

impl Hash for Stack {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl fmt::Debug for Stack {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.frames().fmt(formatter)
    }
}

impl Serialize for Stack {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.id().serialize(serializer)
    }
}
