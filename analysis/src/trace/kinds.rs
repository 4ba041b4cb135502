//! What a call or an operation does, as far as its name tells.

use crate::names;
use cuwake_format::{Direction, GraphId, Memory, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CallKind {
    Launch,
    /// Its attributes, which are not recorded, may let it overlap the kernel before it.
    ExtendedLaunch,
    GraphLaunch,
    Copy,
    Memset,
    /// The host waits for a whole context.
    DeviceWait,
    /// The host waits for a stream or an event.
    HostWait,
    EventRecord,
    ElapsedTime,
    Allocate,
    Free,
    BeginCapture,
    EndCapture,
    Other,
}

/// How calls begin, after `cu` or `cuda`. The first that fits counts.
#[rustfmt::skip]
const BEGINNINGS: &[(CallKind, &[&str])] = &[
    (CallKind::Other, &["LaunchHostFunc"]),
    (CallKind::ExtendedLaunch, &["LaunchKernelEx"]),
    (CallKind::Launch, &["Launch"]),
    (CallKind::GraphLaunch, &["GraphLaunch"]),
    (CallKind::Copy, &["Memcpy"]),
    (CallKind::Memset, &["Memset"]),
    (CallKind::DeviceWait, &["DeviceSynchronize", "ThreadSynchronize", "CtxSynchronize"]),
    (CallKind::HostWait, &["StreamSynchronize", "EventSynchronize", "ExecutionCtxSynchronize"]),
    (CallKind::EventRecord, &["EventRecord"]),
    (CallKind::ElapsedTime, &["EventElapsedTime"]),
    (CallKind::Allocate, &["Malloc", "HostAlloc", "HostRegister", "MemAlloc", "MemHostAlloc", "MemHostRegister", "MemCreate", "MemMap", "MemSetAccess"]),
    (CallKind::Free, &["Free", "HostUnregister", "MemFree", "MemHostUnregister", "MemRelease", "MemUnmap"]),
    (CallKind::BeginCapture, &["StreamBeginCapture", "StreamBeginRecapture"]),
    (CallKind::EndCapture, &["StreamEndCapture"]),
];

impl CallKind {
    pub fn of(name: Option<&Name>) -> Self {
        let name = name.map(Name::to_text).unwrap_or_default();
        let action = name.trim_start_matches(|letter: char| !letter.is_ascii_uppercase());
        let fits =
            |(_, beginnings): &&(_, &[&str])| beginnings.iter().any(|it| action.starts_with(it));
        BEGINNINGS.iter().find(fits).map_or(Self::Other, |&(kind, _)| kind)
    }

    pub fn is_capture(name: Option<&Name>) -> bool {
        name.is_some_and(|name| name.to_text().contains("apture"))
            && matches!(Self::of(name), Self::BeginCapture | Self::EndCapture)
    }

    pub fn gives_work(self) -> bool {
        matches!(
            self,
            Self::Launch | Self::ExtendedLaunch | Self::GraphLaunch | Self::Copy | Self::Memset
        )
    }

    pub fn waits(self) -> bool {
        matches!(self, Self::DeviceWait | Self::HostWait)
    }
}

/// What operations are grouped by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Job {
    Kernel(Option<Name>),
    Copy {
        direction: Direction,
        source: Memory,
        destination: Memory,
    },
    Memset(Memory),
    /// A whole replay.
    Graph(Option<GraphId>),
}

/// What an operation keeps a device busy with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Class {
    /// Kernels, except those that communicate, and whole graph replays.
    Compute,
    /// Copies and memsets.
    Memory,
    /// NCCL's and NVSHMEM's kernels.
    Communication,
}

impl Job {
    pub fn readable_name(&self) -> String {
        match self {
            Self::Kernel(name) => names::of_kernel(name.as_ref()),
            Self::Copy { direction, .. } => names::of_copy(*direction),
            Self::Memset(_) => "memset".into(),
            Self::Graph(graph) => names::of_graph(*graph),
        }
    }

    pub fn class(&self, readable_name: &str) -> Class {
        match self {
            Self::Kernel(_)
                if ["nccl", "nvshmem"].iter().any(|it| readable_name.starts_with(it)) =>
            {
                Class::Communication
            }
            Self::Kernel(_) | Self::Graph(_) => Class::Compute,
            _ => Class::Memory,
        }
    }

    pub fn is_pageable_copy(&self) -> bool {
        matches!(*self, Self::Copy { source, destination, .. } if [source, destination].contains(&Memory::PAGEABLE))
    }
}

#[cfg(test)]
mod tests {
    use super::CallKind::{self, *};

    #[test]
    fn runtime_and_driver_calls_have_their_kind() {
        for (name, kind) in [
            ("__cudaLaunchKernel_ptsz_v13000", Launch),
            ("cuLaunchCooperativeKernel", Launch),
            ("cuLaunchKernelEx", ExtendedLaunch),
            ("cudaLaunchKernelExC_v11060", ExtendedLaunch),
            ("cudaLaunchHostFunc_v10000", Other),
            ("cuMemcpyDtoH_v2", Copy),
            ("cuGraphAddMemcpyNode", Other),
            ("cuMemFree_v2", Free),
            ("cudaStreamQuery_v3020", Other),
            ("cuCtxSynchronize", DeviceWait),
            ("cudaStreamBeginRecaptureToGraph_v13030", BeginCapture),
        ] {
            assert_eq!(CallKind::of(Some(&name.into())), kind, "{name}");
        }
    }
}
