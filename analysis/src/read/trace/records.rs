//! Calls and operations in a compact form. The fields that many of them have in common are stored only once.

use crate::names;
use crate::read::operation_type::Class;
use crate::read::summary::StreamKey;
use crate::span::Span;
use crate::stacks::SiteIndex;
use cuwake_format::{
    Activity, Api, CallKind, DeviceId, GraphId, Kernel, Name, StreamAction, ThreadId, Timestamp,
};

pub(super) type IndexSet<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;

pub(super) const NO_CALL: u32 = u32::MAX;
pub(super) const NO_SITE: SiteIndex = SiteIndex::MAX;

/// A kernel, copy or memset.
#[derive(Clone, Copy)]
pub(crate) struct Operation {
    pub start_ns: Timestamp,
    pub end_ns: Timestamp,
    /// Unwrapped.
    pub correlation: u64,
    pub(super) row: u32,
    pub(super) shape: u32,
    pub(super) call: u32,
    pub(super) site: SiteIndex,
}

/// The fields that many operations have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub type_index: u32,
    /// These two are copied from its type, as they are read for every operation.
    pub class: Class,
    pub is_pageable_copy: bool,
    pub device: DeviceId,
    pub stream: StreamKey,
    pub graph: Option<GraphId>,
    pub bytes: u64,
    pub config: Option<LaunchConfig>,
    /// How many operations it counts as, which is more than 1 for a batch of copies.
    pub count: u32,
    pub window: Option<u32>,
    pub async_call: bool,
    pub times_estimated: bool,
    /// Where a graph node was captured.
    pub site: Option<SiteIndex>,
}

/// How a kernel was launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub registers_per_thread: u32,
    /// Static and dynamic.
    pub shared_bytes: u32,
}

impl LaunchConfig {
    pub(super) fn of(activity: &Activity) -> Option<Self> {
        let Activity::Kernel(kernel @ Kernel { grid, block, cluster, .. }) = activity else {
            return None;
        };
        Some(Self {
            grid: *grid,
            block: *block,
            cluster: *cluster,
            registers_per_thread: kernel.registers_per_thread,
            shared_bytes: kernel.static_shared_bytes.saturating_add(kernel.dynamic_shared_bytes),
        })
    }
}

/// A CUDA runtime or driver call.
#[derive(Clone, Copy)]
pub struct Call {
    pub start_ns: u64,
    pub end_ns: u64,
    /// Unwrapped.
    pub correlation: u64,
    pub(super) caller: u32,
    /// How many operations the calls up to and including this one have.
    pub(super) operations_end: u32,
}

/// The fields that many calls have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Caller {
    pub name: Option<Name>,
    pub kind: CallKind,
    pub api: Api,
    pub thread: ThreadId,
    pub return_code: u32,
    pub window: Option<u32>,
    pub(crate) site: Option<SiteIndex>,
    /// Whether it was made inside another call, whose correlation id it has.
    pub is_nested: bool,
    /// What its first operation had to wait for in its stream, apart from other operations.
    pub blocked_by: Option<StreamAction>,
    /// Whether it was carried over from an earlier trace, which has counted it.
    pub is_carried: bool,
}

impl Operation {
    pub fn span(&self) -> Option<Span> {
        Span::between(self.start_ns, self.end_ns)
    }

    pub fn duration_ns(&self) -> Option<u64> {
        self.span().map(Span::length_ns)
    }

    pub fn call(&self) -> Option<usize> {
        (self.call != NO_CALL).then_some(self.call as usize)
    }

    /// The code that it counts for: where it was launched or captured, or the forward code of a backward kernel.
    #[inline]
    pub fn site(&self) -> Option<SiteIndex> {
        (self.site != NO_SITE).then_some(self.site)
    }

    pub fn shape_index(&self) -> usize {
        self.shape as usize
    }

    /// Its position before the join: the carried operations come first, and then those of each block of the chunk.
    pub fn row(&self) -> usize {
        self.row as usize
    }
}

impl Call {
    pub fn span(&self) -> Span {
        Span::new(self.start_ns, self.end_ns)
    }

    pub fn duration_ns(&self) -> Option<u64> {
        let Self { start_ns, end_ns, .. } = *self;
        Span { start_ns, end_ns }.if_timed().map(Span::length_ns)
    }

    pub fn caller_index(&self) -> usize {
        self.caller as usize
    }
}

impl Caller {
    pub fn readable_name(&self) -> String {
        self.name.as_ref().map_or(names::UNNAMED.into(), names::call)
    }
}
