//! Tells the user's own frames from those of the standard library, installed packages and generated code.

use crate::model::name::text;
use crate::model::pytorch;
use crate::model::stack::Frame;
use crate::model::values::FrameKind;
use std::sync::Arc;

/// Parts of the paths of source files and libraries.
#[rustfmt::skip]
const INSTALLED: [&str; 25] = [
    "/site-packages/", "/dist-packages/", "/lib/python", "/lib64/python",
    "/usr/lib/", "/usr/lib64/", "/usr/include/", "/usr/local/cuda", "/usr/local/nvidia/", "/opt/nvidia/",
    "/include/c++/", "/targets/x86_64-linux/", "/targets/sbsa-linux/", "/rustc/", "/.cargo/registry/", "/.rustup/",
    // What compilers write as they go.
    "/torchinductor_", "/torch_compile_cache/", "/.triton/", "/.cupy/", "tmpxft_", ".cudafe1.",
    "/cuda_runtime.h", "/include/thrust/", "/include/cub/",
];
/// How the names of libraries begin, wherever they are.
#[rustfmt::skip]
const SYSTEM_LIBRARIES: [&str; 18] = [
    "libc.so", "libpthread", "libstdc++", "libgomp", "libffi", "ld-linux", "libcuda", "libcublas", "libcudnn", "libcufft",
    "libcurand", "libcusolver", "libcusparse", "libcuwake", "libnccl", "libtorch", "libc10", "libmpi",
];

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The frame that stands for a stack: the user's innermost line, or else the best there is.
pub fn index_of_location(frames: &[Arc<Frame>]) -> Option<usize> {
    let stub = frames.iter().position(|it| is_device_stub(&text(&it.function)));
    let frames = &frames[..stub.map_or(frames.len(), |stub| stub.saturating_sub(1))];
    let is_python = |frame: &Frame| frame.kind == FrameKind::PYTHON;
    let innermost = |accepts: &dyn Fn(&Frame) -> bool| frames.iter().rposition(|it| accepts(it));
    innermost(&|it| (it.file.is_some() || is_python(it)) && is_users(it))
        .or_else(|| innermost(&is_python))
        .or_else(|| innermost(&is_users))
        .or_else(|| innermost(&|it| pytorch::backward_node(it).is_some()))
        .or_else(|| innermost(&|it| it.kind == FrameKind::NATIVE && !is_of_cuda(it)))
        // Without Python frames, the operator that the program called is the nearest thing to its line.
        .or_else(|| frames.iter().position(|it| it.kind == FrameKind::OPERATOR))
}

pub fn is_users(frame: &Frame) -> bool {
    let (file, module) = (text(&frame.file), text(&frame.module));
    let is_installed =
        |path: &str| path.starts_with("/lib/") || INSTALLED.iter().any(|part| path.contains(part));
    match frame.kind {
        _ if is_installed(&file) || is_installed(&module) => false,
        // Code that was compiled from a string has a name in brackets, and so has what the user types.
        FrameKind::PYTHON if file.starts_with('<') => ["<stdin", "<python-input", "<ipython-input"]
            .iter()
            .any(|start| file.starts_with(start)),
        // A package's command, such as bin/torchrun, only calls the package.
        FrameKind::PYTHON => {
            file.ends_with(".py") || !file.trim_end_matches(file_name(&file)).ends_with("/bin/")
        }
        FrameKind::NATIVE => {
            !SYSTEM_LIBRARIES.iter().any(|start| file_name(&module).starts_with(start))
                && frame.function.as_ref().is_some_and(|name| !is_of_toolkit(&name.to_text()))
        }
        _ => false,
    }
}

/// Whether it is the CUDA runtime's, and so says nothing about who called that.
fn is_of_cuda(frame: &Frame) -> bool {
    file_name(&text(&frame.module)).starts_with("libcudart")
        || is_of_toolkit(&text(&frame.function))
}

/// The CUDA runtime, the C++ library and Thrust are compiled into the program itself.
fn is_of_toolkit(mangled: &str) -> bool {
    let name = mangled.strip_prefix("_Z").map_or(mangled, |rest| {
        rest.trim_start_matches(['N', 'K', 'L']).trim_start_matches(|it: char| it.is_ascii_digit())
    });
    let is_call =
        name.strip_prefix("cuda").is_some_and(|rest| rest.starts_with(char::is_uppercase));
    let starts = ["__cuda", "libcudart_static", "cudart", "thrust", "cuwake"];
    is_call
        || is_device_stub(mangled)
        || starts.iter().any(|start| name.starts_with(start))
        || ["_ZSt", "_ZNSt", "_ZNKSt", "_ZN3cub"].iter().any(|start| mangled.starts_with(start))
}

/// nvcc turns `kernel<<<...>>>()` into a call of a host function named like the kernel, which calls this.
pub fn is_device_stub(mangled: &str) -> bool {
    mangled.contains("__device_stub_")
}
