//! Reads what Kineto puts into names.

use cuwake_format::{Direction, Function, Memory, OverheadCause, Wait};

/// Gives a kernel the name that it has in a log, so that `diff` can match the two. That has no return type and no
/// parameters, and writes `3ul` as `(unsigned long)3`.
pub(super) fn of_kernel(signature: &str) -> String {
    let (mut start, mut end, mut parentheses, mut angles) = (0, signature.len(), 0i32, 0i32);
    for (at, byte) in signature.bytes().enumerate().take_while(|_| signature.ends_with(')')) {
        match (byte, parentheses, angles) {
            (b'(', 0, 0) => (end, parentheses) = (at, 1),
            (b'(', ..) => parentheses += 1,
            (b')', ..) => parentheses -= 1,
            (b'<', 0, _) => angles += 1,
            (b'>', 0, _) => angles -= 1,
            (b' ', 0, 0) => start = at + 1,
            _ => {}
        }
    }
    let name = signature.get(start..end).filter(|it| !it.is_empty()).unwrap_or(signature);
    let with_cast = |piece: &str| {
        let (literal, separator) = piece.split_at(piece.rfind([',', '>'])?);
        let number = literal.trim_end_matches(['u', 'l']);
        number.parse::<i128>().ok()?;
        let kind = match &literal[number.len()..] {
            "u" => "unsigned int",
            "l" => "long",
            "ul" => "unsigned long",
            "ll" => "long long",
            "ull" => "unsigned long long",
            _ => return None,
        };
        Some(format!("({kind}){number}{separator}"))
    };
    let mut pieces = Vec::from_iter(name.split_inclusive(['<', ' ', ',', '>']));
    // A lambda is named after its function, which loses its return type too.
    pieces.dedup_by(|next, piece| {
        let is_return_type = *piece == "void "
            && next.starts_with(char::is_alphabetic)
            && !next.starts_with("const");
        is_return_type.then(|| *piece = next).is_some()
    });
    pieces.into_iter().map(|piece| with_cast(piece).unwrap_or_else(|| piece.into())).collect()
}

/// From `Memcpy HtoD (Pageable -> Device)`.
pub(super) fn direction(name: &str) -> Direction {
    let all = ["HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"];
    Direction(number_among(&all, name.split(' ').nth(1)))
}

/// The source and the destination of a copy. `Memset (Device)` has only the first.
pub(super) fn memories(name: &str) -> [Memory; 2] {
    let all =
        ["Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static"];
    let mut named = name.split(['(', ')']).nth(1).unwrap_or_default().split(" -> ");
    [(); 2].map(|()| Memory(number_among(&all, named.next())))
}

pub(super) fn wait(name: &str) -> Wait {
    let all = ["Event Sync", "Stream Wait Event", "Stream Sync", "Context Sync"];
    Wait(number_among(&all, Some(name)))
}

/// Each list is in the order of CUPTI's numbers, which begin at 1.
fn number_among(all: &[&str], name: Option<&str>) -> u32 {
    all.iter().zip(1..).find(|it| Some(*it.0) == name).map_or(0, |it| it.1)
}

pub(super) fn overhead(name: &str) -> OverheadCause {
    match name {
        "Driver Compiler" | "Compiler" => OverheadCause::DRIVER_COMPILER,
        "Buffer Flush" => OverheadCause::BUFFER_FLUSH,
        "Instrumentation" => OverheadCause::INSTRUMENTATION,
        "Resource" => OverheadCause::RESOURCE,
        "Runtime Triggered Module Loading" => OverheadCause::MODULE_LOADING,
        "Lazy Function Loading" => OverheadCause::FUNCTION_LOADING,
        "Command Buffer Full" => OverheadCause::COMMAND_BUFFER_FULL,
        "Activity Buffer Request" => OverheadCause::BUFFER_REQUEST,
        _ => OverheadCause::default(),
    }
}

/// With the name of NCCL's function. PyTorch has many spellings, such as `allreduce` and `_allgather_base`.
pub(super) fn collective(name: &str) -> Option<(Function, &'static str)> {
    let all = [
        ("allreduce", Function::ALL_REDUCE, "ncclAllReduce"),
        ("allgather", Function::ALL_GATHER, "ncclAllGather"),
        ("reducescatter", Function::REDUCE_SCATTER, "ncclReduceScatter"),
        ("broadcast", Function::BROADCAST, "ncclBroadcast"),
    ];
    let name = name.replace('_', "");
    all.into_iter().find(|it| name.starts_with(it.0)).map(|it| (it.1, it.2))
}

pub(super) fn element_bytes(scalar_type: &str) -> u64 {
    match scalar_type {
        "ComplexDouble" => 16,
        "Double" | "Long" | "UInt64" | "ComplexFloat" => 8,
        "Float" | "Int" | "UInt32" | "ComplexHalf" => 4,
        "Half" | "BFloat16" | "Short" | "UInt16" => 2,
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_has_the_name_that_it_has_in_a_log() {
        for (signature, name) in [
            ("ampere_sgemm_128x64_nn", "ampere_sgemm_128x64_nn"),
            ("spin(unsigned int)", "spin"),
            (
                "void (anonymous namespace)::f<4u, a::b<char*, 2ul> >(int, g<3>)",
                "(anonymous namespace)::f<(unsigned int)4, a::b<char*, (unsigned long)2> >",
            ),
            (
                "std::enable_if<!(false), void>::type k<f(int)::{lambda()#1}>(P)",
                "k<f(int)::{lambda()#1}>",
            ),
            (
                "void k<void a::f<int>()::{lambda()#1}, void const*>()",
                "k<a::f<int>()::{lambda()#1}, void const*>",
            ),
            ("my kernel 2ul", "my kernel 2ul"),
            ("(odd)", "(odd)"),
        ] {
            assert_eq!(of_kernel(signature), name);
        }
    }

    #[test]
    fn a_copy_has_its_direction_and_memories() {
        let name = "Memcpy DtoH (Device Static -> Pinned)";
        assert_eq!(direction(name), Direction::DEVICE_TO_HOST);
        assert_eq!(memories(name), [Memory::DEVICE_STATIC, Memory::PINNED]);
        assert_eq!(memories("Memset (Unknown)"), [Memory::default(); 2]);
    }
}
