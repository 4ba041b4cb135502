//! Recognises PyTorch's operators and its autograd engine by the mangled names of their native frames, or by the
//! names that they have in a trace of torch.profiler.

use crate::model::name::text;
use crate::model::stack::Frame;
use crate::model::values::FrameKind;
use std::borrow::Cow;
use std::sync::Arc;

/// How the names of overloads begin, apart from those that begin with a capital letter.
#[rustfmt::skip]
const OVERLOADS: &[&str] = &[
    "array", "atol", "bins", "correction", "decimals", "dim", "dimname", "dims", "dtype", "float", "from", "generator",
    "grad_input", "input", "int", "low", "memory_format", "msg", "names", "other", "out", "output", "p", "padding",
    "periodic", "self", "source", "src", "stable", "start", "tensor_lr", "two", "unary", "using", "value", "values", "vec",
];
/// The operators that have one of those words in their own name.
const WHOLE_NAMES: [&str; 7] = [
    "affine_grid_generator_backward",
    "affine_grid_generator",
    "cudnn_affine_grid_generator_backward",
    "cudnn_affine_grid_generator",
    "take_along_dim",
    "unique_dim_consecutive",
    "unique_dim",
];

/// The name of the class in this namespace, if the frame is that method of it.
fn class_of<'a>(frame: &'a Frame, namespace: &str, method: &str) -> Option<&'a str> {
    let mangled = frame.function.as_ref().filter(|_| frame.kind == FrameKind::NATIVE)?;
    let rest = str::from_utf8(mangled.as_bytes().strip_prefix(namespace.as_bytes())?).ok()?;
    let (length, rest) = rest.split_at(rest.find(|it: char| !it.is_ascii_digit())?);
    let (class, rest) = rest.split_at_checked(length.parse().ok()?)?;
    rest.starts_with(method).then_some(class)
}

fn name_in_trace(frame: &Frame) -> Option<&str> {
    str::from_utf8(
        frame.function.as_ref().filter(|_| frame.kind == FrameKind::OPERATOR)?.as_bytes(),
    )
    .ok()
}

/// `aten::add` for `at::_ops::add_Tensor::call`, through which every call of that enters the dispatcher.
pub fn operator(frame: &Frame) -> Option<Cow<'_, str>> {
    let is_other =
        || evaluates_node(frame) || backward_node(frame).is_some() || is_own_annotation(frame);
    let native = || class_of(frame, "_ZN2at4_ops", "4callE").map(without_overload);
    let traced = name_in_trace(frame).filter(|_| !is_other());
    traced.map(Into::into).or_else(|| Some(format!("aten::{}", native()?).into()))
}

/// Whether it is one of the annotations that PyTorch makes itself. They stand in for Python frames in a trace without any.
pub fn is_own_annotation(frame: &Frame) -> bool {
    loads_data(frame) || steps_optimizer(frame)
}

pub fn loads_data(frame: &Frame) -> bool {
    name_in_trace(frame).is_some_and(|it| it.starts_with("enumerate(DataLoader)"))
}

fn steps_optimizer(frame: &Frame) -> bool {
    name_in_trace(frame).is_some_and(|it| it.starts_with("Optimizer.step#"))
}

fn without_overload(class: &str) -> &str {
    if let Some(whole) = WHOLE_NAMES.iter().find(|whole| class.starts_with(*whole)) {
        return whole;
    }
    let is_word = |rest: &str, word| {
        rest.strip_prefix(word).is_some_and(|it| it.is_empty() || it.starts_with('_'))
    };
    let is_overload = |rest: &str| {
        rest.starts_with(char::is_uppercase) || OVERLOADS.iter().any(|it| is_word(rest, it))
    };
    let first_letter = class.find(|it| it != '_').unwrap_or(0);
    let mut ends =
        class.match_indices('_').map(|(index, _)| index).filter(|&index| index > first_letter);
    ends.find(|&index| is_overload(&class[index + 1..])).map_or(class, |index| &class[..index])
}

/// `MmBackward0` for `torch::autograd::generated::MmBackward0::apply`.
pub fn backward_node(frame: &Frame) -> Option<&str> {
    let is_node = |name: &&str| {
        name.trim_end_matches(|it: char| it.is_ascii_digit()).ends_with("Backward")
            && !name.contains(' ')
    };
    class_of(frame, "_ZN5torch8autograd9generated", "5applyE")
        .or(name_in_trace(frame).filter(is_node))
}

/// Everything that the backward pass does for one node happens inside this frame.
pub fn evaluates_node(frame: &Frame) -> bool {
    class_of(frame, "_ZN5torch8autograd", "17evaluate_functionE") == Some("Engine")
        || name_in_trace(frame)
            .is_some_and(|it| it.starts_with("autograd::engine::evaluate_function"))
}

/// This also holds what runs after the last node, such as the copies of DistributedDataParallel.
pub fn is_engine_thread(frame: &Frame) -> bool {
    class_of(frame, "_ZN5torch8autograd", "11thread_mainE") == Some("Engine")
}

/// The Python frames of an autograd thread begin with such a frame.
pub fn is_custom_function(frame: &Frame) -> bool {
    frame.file.as_ref().is_some_and(|file| file.as_bytes().ends_with(b"torch/autograd/function.py"))
}

/// Whether it is in PyTorch's allocator, whose cache stands between the program's tensors and CUDA's allocations.
pub fn is_of_caching_allocator(frame: &Frame) -> bool {
    frame.module.as_ref().is_some_and(|module| module.as_bytes().ends_with(b"libc10_cuda.so"))
}

/// Whether it is `torch.autograd.backward` or `torch.autograd.grad`, or a function that they call.
pub fn starts_backward(frame: &Frame) -> bool {
    frame.file.as_ref().is_some_and(|file| file.as_bytes().ends_with(b"torch/autograd/__init__.py"))
}

pub fn is_of_optimizer(frame: &Frame) -> bool {
    frame.file.as_ref().is_some_and(|file| file.to_text().contains("/torch/optim/"))
        || steps_optimizer(frame)
}

/// An optimizer can call the model through a closure, and `zero_grad` is no part of its step.
pub fn is_in_optimizer(frames: &[Arc<Frame>]) -> bool {
    let is_other = |frame: &Frame| {
        starts_backward(frame)
            || text(&frame.function) == "zero_grad"
            || text(&frame.function).contains("closure")
            || text(&frame.file).ends_with("/torch/nn/modules/module.py")
    };
    let first = frames.iter().position(|it| is_of_optimizer(it));
    first.is_some_and(|first| !frames[first..].iter().any(|it| is_other(it)))
}

/// A form of the name that an operator shares with its backward node, such as `native_layer_norm` with
/// `NativeLayerNormBackward0`.
pub fn common_name(name: &str) -> String {
    let name = name
        .trim_end_matches(|it: char| it.is_ascii_digit())
        .strip_suffix("Backward")
        .unwrap_or(name);
    name.trim_start_matches("aten::").replace('_', "").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operator_loses_the_name_of_its_overload() {
        for (class, name) in [
            ("mm", "mm"),
            ("add_Tensor", "add"),
            ("add__Tensor", "add_"),
            ("copy_", "copy_"),
            ("_to_copy", "_to_copy"),
            ("sum_dim_IntList", "sum"),
            ("mean_dim", "mean"),
            ("_foreach_add__List", "_foreach_add_"),
            ("_fused_adamw__tensor_lr", "_fused_adamw_"),
            ("gelu_backward_grad_input", "gelu_backward"),
            ("max_pool2d_with_indices", "max_pool2d_with_indices"),
            ("index_put_", "index_put_"),
            ("__and___Tensor", "__and__"),
            ("unique_dim", "unique_dim"),
        ] {
            let mangled = format!("_ZN2at4_ops{}{class}4callERKNS_6TensorE", class.len());
            let frame = Frame {
                kind: FrameKind::NATIVE,
                function: Some(mangled.as_str().into()),
                ..Frame::default()
            };
            assert_eq!(operator(&frame), Some(format!("aten::{name}").into()));
        }
    }
}
