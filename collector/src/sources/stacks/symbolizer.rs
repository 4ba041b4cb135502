//! The thread that names the native frames of new stacks, and merges them with the Python frames.
//!
//! The names must be in the log, so that it can be read without the program's files. It is a thread of its own
//! because those files may be on a slow disk.

use super::native::{NativeFrame, SymbolFile};
use super::shared::{Shared, Unresolved};
use crate::os::elf::LoadedFile;
use crate::os::worker::Worker;
use crate::pipeline::Pipeline;
use cuwake_format::{Frame, Stack};
use foldhash::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

/// Nearly all new addresses come during start-up. The symbol files are released after so long without one.
const KEEP_FILES: Duration = Duration::from_secs(10);
const MAX_FILES: usize = 64;
const MAX_ADDRESSES: usize = 1 << 14;

pub fn spawn(shared: &'static Shared) -> io::Result<()> {
    let worker = Worker::spawn("cuwake-symbols", move || {
        let (files, frames) = Default::default();
        let mut symbolizer =
            Symbolizer { pipeline: shared.pipeline, files, frames, used_at: Instant::now() };
        loop {
            for (captured, stack) in shared.new_stacks.1.try_iter() {
                _ = captured.stack.set(symbolizer.resolve(stack));
            }
            if symbolizer.used_at.elapsed() >= KEEP_FILES {
                symbolizer.files.clear();
            }
            if symbolizer.files.is_empty() {
                thread::park()
            } else {
                thread::park_timeout(KEEP_FILES)
            }
        }
    })?;
    _ = shared.symbolizer.set(worker);
    Ok(())
}

struct Symbolizer {
    pipeline: &'static Pipeline,
    files: HashMap<Arc<LoadedFile>, SymbolFile>,
    /// The frames at each address, the innermost first.
    frames: HashMap<(Arc<LoadedFile>, usize), Vec<Arc<Frame>>>,
    used_at: Instant,
}

impl Symbolizer {
    fn resolve(&mut self, Unresolved { native, python }: Unresolved) -> Stack {
        let (mut frames, mut python) = (Vec::new(), python.into_iter().peekable());
        for frame in of_the_program(&native) {
            while let Some((inner, _)) =
                python.next_if(|&(_, address)| address < frame.stack_pointer)
            {
                frames.push(inner);
            }
            // The Python frames say what the interpreter's own are doing.
            if !is_in(frame, &["python", "libpython"]) {
                frames.extend_from_slice(self.frames_at(frame));
            }
        }
        frames.extend(python.map(|(frame, _)| frame));
        Stack::new(frames.into_iter().rev())
    }

    fn frames_at(&mut self, NativeFrame { file, address, .. }: &NativeFrame) -> &[Arc<Frame>] {
        if self.frames.len() >= MAX_ADDRESSES {
            self.frames.clear();
        }
        self.frames.entry((Arc::clone(file), *address)).or_insert_with(|| {
            if self.files.len() >= MAX_FILES {
                self.files.clear();
            }
            self.used_at = Instant::now();
            let symbols =
                self.files.entry(Arc::clone(file)).or_insert_with(|| SymbolFile::read(file));
            if symbols.has_too_much_debug_information {
                let name = file.name.to_text();
                self.pipeline.warn(format!(
                    "the frames of {name} have no lines, as its debug information is over 256 MiB"
                ));
            }
            symbols.frames_at(file, *address as u64).into_iter().map(Arc::new).collect()
        })
    }
}

/// Leaves out the frames from the driver to our callback, and those that start the process or the thread.
fn of_the_program(frames: &[NativeFrame]) -> &[NativeFrame] {
    let is_libc = |frame: &NativeFrame| is_in(frame, &["libc.so", "libpthread.so"]);
    let in_driver = frames.iter().rposition(|frame| is_in(frame, &["libcuda.so", "libcupti"]));
    let mut frames = &frames[in_driver.map_or(0, |index| index + 1)..];
    // The outermost frame is the C library's, or else the program's `_start`, which calls that.
    if frames.iter().rev().nth(1).is_some_and(is_libc) {
        frames.split_off_last();
    }
    &frames[..frames.iter().rposition(|frame| !is_libc(frame)).map_or(0, |index| index + 1)]
}

fn is_in(frame: &NativeFrame, file_names: &[&str]) -> bool {
    let file = frame.file.name.as_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    file_names.iter().any(|start| file.starts_with(start.as_bytes()))
}
