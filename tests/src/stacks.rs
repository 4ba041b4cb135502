//! Made-up stacks.

use cuwake_format::{Frame, FrameKind, Stack};

/// Parses frames such as `step train.py:3; kernel() - libfoo.so`, the outermost first. Each has a function, a file with
/// its line, and for a native frame a module. A `-` stands for none, and a name in brackets is a range. An empty text
/// is no stack.
pub fn stack(text: &str) -> Option<Stack> {
    let frames = text.split(';').map(|frame| {
        let mut words = frame.split_whitespace().map(|word| Some(word).filter(|&it| it != "-"));
        let [function, place, module] = std::array::from_fn(|_| words.next().flatten());
        let (file, line) = place.and_then(|it| it.rsplit_once(':')).unzip();
        let range = function.and_then(|it| it.strip_prefix('[')?.strip_suffix(']'));
        let kind = match (range, module) {
            (Some(_), _) => FrameKind::RANGE,
            (_, Some(_)) => FrameKind::NATIVE,
            _ => FrameKind::PYTHON,
        };
        let [function, file, module] =
            [range.or(function), file, module].map(|it| it.map(Into::into));
        Frame {
            kind,
            function,
            file,
            line: line.map(|it| it.parse().unwrap()),
            module,
            address: None,
        }
        .into()
    });
    (!text.is_empty()).then(|| Stack::new(frames))
}

/// The frame of `torch.autograd.backward`, for [`stack`].
pub const STARTS_BACKWARD: &str = "backward /site-packages/torch/autograd/__init__.py:1";

/// The frame of a PyTorch operator, for [`stack`].
pub fn operator(name: &str) -> String {
    format!("_ZN2at4_ops{}{name}4callEv - /site-packages/torch/lib/libtorch_cpu.so", name.len())
}

/// The frames of the autograd engine in a backward node, for [`stack`].
pub fn backward(node: &str) -> String {
    let engine = "_ZN5torch8autograd6Engine17evaluate_functionEv - libtorch_cpu.so";
    format!("{engine}; _ZN5torch8autograd9generated{}{node}5applyEv - libtorch_cpu.so", node.len())
}
