//! Readable forms of the names that CUPTI gives.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use cuwake_format::{Activity, Direction, GraphId, Name};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;
use std::{fmt, thread};

/// Stands for a name that was lost, or never given.
pub const UNNAMED: &str = "(unnamed)";

/// A mangled name can refer to its own parts, and so stand for one of any length.
const MAX_GROWTH: usize = 32;
/// The demangler recurses about five times for each level of templates, and CUTLASS nests them by the dozen.
const MAX_RECURSION: u32 = 1024;
/// Enough for that depth in a build without optimisation, where a frame can take over 16 KiB. Only the part that is used takes memory.
const DEEP_STACK_BYTES: usize = 128 << 20;
/// A sound name takes milliseconds. A broken one can take twice as long for each level that it is nested.
const DEEP_TIME_LIMIT: Duration = Duration::from_secs(3);

/// The C++ name without return type and parameters, or the name itself if it is not mangled.
pub fn demangled(name: &Name) -> String {
    demangled_with(name, DemangleOptions::new().no_params().no_return_type())
}

/// The name of a function on a stack. It can be Rust's too, or a trace's name for a node of the backward pass.
pub fn function(name: &Name) -> String {
    let text = name.to_text();
    if let Some(node) = text.strip_prefix("autograd::engine::evaluate_function: ") {
        return node.into();
    }
    // Rust's older mangling is that of C++, with a hash of 16 digits at the end.
    let is_rust =
        text.starts_with("_R") || text.rsplit_once("17h").is_some_and(|(_, hash)| hash.len() == 17);
    let rust = rustc_demangle::try_demangle(&text).ok().filter(|_| is_rust);
    rust.map_or_else(|| demangled(name), |rust| format!("{rust:#}"))
}

/// With return type and parameters, as other profilers show it.
pub fn signature(name: &Name) -> String {
    demangled_with(name, DemangleOptions::new())
}

fn demangled_with(name: &Name, options: DemangleOptions) -> String {
    let mangled = name.as_bytes();
    // The default limits fit any thread's stack, and nearly every name.
    let shallow = || demangle(mangled, ParseOptions::default(), options);
    // Without the check, a kernel called `f` would be read as the type `float`.
    let text =
        mangled.starts_with(b"_Z").then(|| shallow().or_else(|| demangle_deep(name, options)));
    text.flatten().unwrap_or_else(|| name.to_text().into())
}

/// The demangler cannot be interrupted, so a thread that overruns the limit is left behind. There is never a second.
fn demangle_deep(name: &Name, options: DemangleOptions) -> Option<String> {
    static HAS_OVERRUN: AtomicBool = AtomicBool::new(false);
    if HAS_OVERRUN.load(Relaxed) {
        return None;
    }
    let (name, (sender, receiver)) = (name.clone(), mpsc::channel());
    let parsing = ParseOptions::default().recursion_limit(MAX_RECURSION);
    let options = options.recursion_limit(MAX_RECURSION);
    let work = move || sender.send(demangle(name.as_bytes(), parsing, options));
    thread::Builder::new().stack_size(DEEP_STACK_BYTES).spawn(work).ok()?;
    receiver.recv_timeout(DEEP_TIME_LIMIT).inspect_err(|_| HAS_OVERRUN.store(true, Relaxed)).ok()?
}

fn demangle(mangled: &[u8], parsing: ParseOptions, options: DemangleOptions) -> Option<String> {
    let mut text = Bounded(String::new(), MAX_GROWTH * mangled.len());
    let symbol = Symbol::new_with_options(mangled, &parsing).ok()?;
    symbol.structured_demangle(&mut text, &options).ok().map(|()| text.0)
}

/// A text, and the length at which it refuses more.
struct Bounded(String, usize);

impl fmt::Write for Bounded {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        self.0.push_str(more);
        if self.0.len() <= self.1 { Ok(()) } else { Err(fmt::Error) }
    }
}

/// A kernel's demangled name, or what sort of copy or memset it is.
pub fn of_operation(operation: &Activity) -> String {
    match operation {
        Activity::Kernel(kernel) => of_kernel(kernel.name.as_ref()),
        Activity::Memcpy(copy) => of_copy(copy.direction),
        Activity::Replay(replay) => of_graph(replay.graph),
        other => other.kind().into(),
    }
}

pub(crate) fn of_kernel(name: Option<&Name>) -> String {
    name.map_or(UNNAMED.into(), demangled)
}

pub fn of_graph(graph: Option<GraphId>) -> String {
    graph.map_or("graph".into(), |graph| format!("graph {graph}"))
}

pub fn of_copy(direction: Direction) -> String {
    format!("copy {direction}").replace('_', " ")
}

/// Letter case, and the spaces around either, do not matter.
pub(crate) fn is_typed_as(name: &str, typed: &str) -> bool {
    let plain = |text| str::trim(text).chars().flat_map(char::to_lowercase);
    plain(name).eq(plain(typed))
}

/// Drops the namespaces that push the telling part of a kernel's name off the screen: all those in
/// its template arguments, and PyTorch's own in front.
pub fn shortened(demangled: &str) -> String {
    let name = demangled.replace("(anonymous namespace)::", "");
    let name = name.strip_prefix("at::native::").unwrap_or(&name);
    let (function, arguments) = name.split_at(name.find('<').unwrap_or(name.len()));
    let mut short = function.to_owned();
    for piece in arguments.split_inclusive("::") {
        let is_identifier = |letter: char| letter.is_alphanumeric() || letter == '_';
        let qualifier = piece
            .strip_suffix("::")
            .filter(|before| before.ends_with(is_identifier) && !before.ends_with(" const"));
        short.push_str(qualifier.map_or(piece, |before| before.trim_end_matches(is_identifier)));
    }
    short
}

/// Without template arguments and namespaces.
pub(crate) fn bare(demangled: &str) -> String {
    let short = shortened(demangled);
    let function = short.split('<').next().unwrap_or_default();
    function.rsplit("::").next().unwrap_or_default().into()
}

/// Short enough to stand in a message with a dozen others.
pub(crate) fn for_list(demangled: &str) -> String {
    const WIDTH: usize = 80;
    let bare = bare(demangled);
    format!("{bare:.WIDTH$}{}", if bare.chars().count() > WIDTH { "..." } else { "" })
}

/// A call's name as it stands in source code, without CUPTI's version suffixes.
pub fn call(name: &Name) -> String {
    let name = name.to_text();
    let is_version =
        |word: &&str| word.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok());
    name.split('_').filter(|word| !is_version(word)).collect::<Vec<_>>().join("_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_get_readable_names() {
        for (mangled, short) in [
            ("_Z5firstl", "first"),
            ("f", "f"),
            ("_Zbroken", "_Zbroken"),
            ("nvjet_tst_64x8_64x16_2x1_v_bz_TNT", "nvjet_tst_64x8_64x16_2x1_v_bz_TNT"),
            ("_ZN5flash6kernelIN7cutlass6half_tEEEvv", "flash::kernel<half_t>"),
            (
                "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIfEESt5arrayIPcLm1EEEEviT0_T1_",
                "vectorized_elementwise_kernel<4, FillFunctor<float>, array<char*, (unsigned long)1> >",
            ),
        ] {
            assert_eq!(shortened(&demangled(&mangled.into())), short);
        }
    }

    #[test]
    fn a_name_that_doubles_again_and_again_stays_mangled() {
        let levels = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars();
        let doubling: String = levels.map(|last| format!("S_IS{last}_S{last}_E")).collect();
        let name = |length| format!("_Z1fIS_IiiE{}Evv", &doubling[..length]);
        assert_eq!(
            demangled(&name(10).as_str().into()),
            "f<f<int, int>, f<f<int, int>, f<int, int> > >"
        );
        assert_eq!(demangled(&name(360).as_str().into()), name(360));
    }

    fn nested(depth: usize) -> String {
        format!("_Z6nestedI3BoxI{}f{}Evv", "S0_I".repeat(depth - 1), "E".repeat(depth))
    }

    #[test]
    fn deeply_nested_templates_are_demangled() {
        for depth in [40, 150] {
            let expected = format!("nested<{}float>{}", "Box<".repeat(depth), " >".repeat(depth));
            assert_eq!(demangled(&nested(depth).as_str().into()), expected);
        }
    }

    #[test]
    fn a_name_that_is_too_deep_or_cut_short_stays_mangled() {
        let repeated = |part: &str| format!("_Z1fI{}iEvv", part.repeat(100_000));
        let too_deep = ["P", "PF", "A1_", "Xng", "J", "N1aI", "Z1gI"].map(repeated);
        let cut_short = format!("_Z1fIN4cute5tupleI{}", "NS1_I".repeat(60));
        for name in too_deep.into_iter().chain([nested(100_000), cut_short]) {
            assert!(demangled(&name.as_str().into()) == name, "{name:.20}");
        }
    }

    #[test]
    fn calls_lose_their_version_suffixes() {
        assert_eq!(call(&"cudaLaunchKernel_ptsz_v7000".into()), "cudaLaunchKernel_ptsz");
        assert_eq!(call(&"cuMemcpyHtoD_v2_ptds".into()), "cuMemcpyHtoD_ptds");
    }
}
