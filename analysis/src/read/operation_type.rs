//! The types that operations are grouped by, and what each keeps a device busy with.

use crate::names;
use cuwake_format::{Direction, GraphId, Memory, Name};

/// A kernel by its name, a copy by its direction and memories, a memset by its memory, or a graph.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum OperationType {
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
    /// The kernels of NCCL and NVSHMEM, and the collectives of vLLM, DeepEP and PyTorch's symmetric memory.
    Communication,
}

/// A type with the results that are expensive to derive from it.
#[derive(Clone)]
pub struct NamedType {
    pub kind: OperationType,
    pub readable_name: String,
    pub class: Class,
}

impl NamedType {
    pub(crate) fn of(kind: OperationType) -> Self {
        let readable_name = kind.readable_name();
        Self { class: kind.class(&readable_name), readable_name, kind }
    }
}

impl OperationType {
    fn readable_name(&self) -> String {
        match self {
            Self::Kernel(name) => names::of_kernel(name.as_ref()),
            Self::Copy { direction, .. } => names::of_copy(*direction),
            Self::Memset(_) => "memset".into(),
            Self::Graph(graph) => names::of_graph(*graph),
        }
    }

    fn class(&self, readable_name: &str) -> Class {
        match self {
            Self::Kernel(_) if communicates(readable_name) => Class::Communication,
            Self::Kernel(_) | Self::Graph(_) => Class::Compute,
            _ => Class::Memory,
        }
    }

    pub(crate) fn is_copy_to_host(&self) -> bool {
        matches!(self, Self::Copy { direction: Direction::DEVICE_TO_HOST, .. })
    }

    pub(crate) fn is_copy_to_device(&self) -> bool {
        matches!(self, Self::Copy { direction: Direction::HOST_TO_DEVICE, .. })
    }

    pub fn is_pageable_copy(&self) -> bool {
        matches!(*self, Self::Copy { source, destination, .. } if [source, destination].contains(&Memory::PAGEABLE))
    }
}

/// Whether a kernel exchanges data with other ranks, and so may spend its time waiting for them.
pub(crate) fn communicates(readable_name: &str) -> bool {
    const LIBRARIES: [&str; 5] =
        ["nccl", "nvshmem", "deep_ep::", "c10d::symmetric_memory::", "c10d::nvshmem_extension::"];
    /// vLLM's, which SGLang and others have copied into their own namespaces, and those that PyTorch keeps
    /// in an anonymous one.
    const FUNCTIONS: [&str; 6] = [
        "cross_device_reduce_",
        "multimem_all_",
        "multimem_one_shot_",
        "one_shot_all_reduce_kernel",
        "two_shot_all_reduce_kernel",
        "allreduce_fusion_kernel",
    ];
    let function = names::bare(readable_name);
    // DeepEP works out its layout on one rank alone.
    let is_local = function == "get_dispatch_layout";
    !is_local && LIBRARIES.iter().any(|it| readable_name.starts_with(it))
        || FUNCTIONS.iter().any(|it| function.starts_with(it))
}

#[cfg(test)]
mod tests {
    use super::communicates;

    #[test]
    fn the_collectives_of_each_library_communicate_and_its_other_kernels_do_not() {
        for (name, expected) in [
            ("ncclDevKernel_AllReduce_Sum_bf16_RING_LL", true),
            ("vllm::cross_device_reduce_2stage<__nv_bfloat16, 8>", true),
            ("deep_ep::internode_ll::dispatch<true, false, 6144>", true),
            ("deep_ep::intranode::combine<__nv_bfloat16, 8, 768>", true),
            ("c10d::symmetric_memory::barrier_kernel", true),
            ("(anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>", true),
            ("(anonymous namespace)::one_shot_all_reduce_kernel<float, 16, 2>", true),
            ("vllm::rms_norm_kernel<c10::BFloat16>", false),
            ("deep_ep::layout::get_dispatch_layout<256, 4, 8>", false),
            ("deep_gemm::sm90_fp8_gemm_1d2d_impl", false),
            ("scale<vllm::cross_device_reduce_1stage>", false),
        ] {
            assert_eq!(communicates(name), expected, "{name}");
        }
    }
}
