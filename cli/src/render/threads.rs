//! Where the threads of hung or killed processes stand, for `cuwake pending`.

use crate::render::code;
use crate::render::style::named_logs;
use crate::render::text::{self, counted};
use cuwake_analysis::{Info, StackGroup, ThreadPosition};
use std::io::{self, Write};

const MAX_GROUPS: usize = 8;
const MAX_THREADS: usize = 16;
const MAX_FRAMES: usize = 12;

pub fn write_groups(
    out: &mut impl Write,
    groups: &[StackGroup],
    logs: &[Info],
    in_full: bool,
) -> io::Result<()> {
    if !groups.is_empty() {
        writeln!(out, "\nWhere the processes stand, the rarest stack first:")?;
    }
    for group in groups.iter().take(MAX_GROUPS) {
        write_position(out, &named_logs(logs, &group.logs), &group.position, true, in_full)?;
    }
    write_more(out, groups.len().saturating_sub(MAX_GROUPS), ["more stack", "more stacks"])
}

/// The threads that use CUDA get their whole stack, unless the groups have shown those.
pub fn write_threads(
    out: &mut impl Write,
    threads: &[ThreadPosition],
    has_groups: bool,
    in_full: bool,
) -> io::Result<()> {
    for (index, thread) in threads.iter().enumerate().take(MAX_THREADS) {
        let shows_stack = thread.uses_cuda && thread.state.is_some() || index == 0;
        write_position(
            out,
            &format!("thread {}", thread.thread),
            thread,
            shows_stack && !has_groups,
            in_full,
        )?;
    }
    write_more(out, threads.len().saturating_sub(MAX_THREADS), ["more thread", "more threads"])
}

fn write_more(out: &mut impl Write, count: usize, [one, many]: [&str; 2]) -> io::Result<()> {
    if count > 0 {
        writeln!(out, "  and {} (see --json)", counted(count as u64, one, many))
    } else {
        Ok(())
    }
}

fn write_position(
    out: &mut impl Write,
    who: &str,
    position: &ThreadPosition,
    shows_stack: bool,
    in_full: bool,
) -> io::Result<()> {
    let ThreadPosition { state, call, age_ns, location, stack, .. } = position;
    let age = age_ns.map_or("an unknown time".into(), text::age);
    let doing = match (state, call) {
        (None, _) => format!("last seen {age} ago, calling {}", call.as_deref().unwrap_or("CUDA")),
        (Some(_), Some(call)) => format!("in {call} for at least {age}"),
        (Some(state), None) => format!("{} for {age}", code::state(*state).unwrap_or("there")),
    };
    let place = location.as_ref().map(|it| format!(" at {}", code::location(it, in_full)));
    writeln!(
        out,
        "  {}",
        text::escaped(format_args!("{who}: {doing}{}", place.unwrap_or_default()))
    )?;
    let frames = if shows_stack && stack.len() > 1 { &stack[..] } else { &[] };
    let shown = if in_full { usize::MAX } else { MAX_FRAMES };
    for frame in frames.iter().rev().take(shown) {
        writeln!(out, "      {}", text::escaped(code::location(frame, in_full)))?;
    }
    match frames.len().saturating_sub(shown) {
        0 => Ok(()),
        more => writeln!(
            out,
            "      and {} (--full-names shows them)",
            counted(more as u64, "outer frame", "outer frames")
        ),
    }
}
