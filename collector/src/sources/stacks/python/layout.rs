//! The offsets of the fields that we read, from the headers of each CPython release on 64-bit Linux.
//!
//! These structs do not change within a release. Those that can, such as the interpreter's state, are found at run
//! time in `threads.rs`. `tests/e2e/python_stacks.rs` compares the results with each interpreter's own.

#[derive(Clone, Copy)]
pub struct Layout {
    pub minor: u8,
    /// In `PyThreadState`.
    pub thread_id: usize,
    /// The word whose bit `ACTIVE` is set while the thread holds the GIL.
    pub status: Option<usize>,
    /// The innermost frame, or the `_PyCFrame` that has it.
    pub current_frame: usize,
    /// In a frame.
    pub code: usize,
    pub previous: usize,
    pub instruction: usize,
    pub owner: usize,
    /// In `PyCodeObject`.
    pub file: usize,
    pub name: usize,
    pub first_line: usize,
    pub line_table: usize,
    pub first_traceable: usize,
    pub instructions: usize,
    /// Where the characters of an ASCII string begin, and those of any other compact string.
    pub ascii: usize,
    pub compact: usize,
}

/// The same in every release.
pub const OBJECT_TYPE: usize = 8;
pub const OBJECT_SIZE: usize = 16;
pub const TYPE_NAME: usize = 24;
pub const TYPE_DEALLOC: usize = 48;
pub const STRING_STATE: usize = 32;
pub const BYTES_CONTENT: usize = 32;
pub const THREAD_NEXT: usize = 8;
pub const ACTIVE: usize = 1 << 4;

const V3_10: Layout = Layout {
    minor: 10,
    thread_id: 176,
    status: None,
    current_frame: 24,
    code: 32,
    previous: 24,
    instruction: 96,
    owner: 0,
    file: 104,
    name: 112,
    first_line: 40,
    line_table: 120,
    first_traceable: 0,
    instructions: 0,
    ascii: 48,
    compact: 72,
};

const V3_11: Layout = Layout {
    minor: 11,
    thread_id: 152,
    current_frame: 56,
    previous: 48,
    instruction: 56,
    owner: 69,
    file: 112,
    name: 128,
    first_line: 72,
    line_table: 136,
    first_traceable: 168,
    instructions: 184,
    ..V3_10
};

const V3_12: Layout = Layout {
    minor: 12,
    thread_id: 136,
    status: Some(24),
    code: 0,
    previous: 8,
    owner: 70,
    first_line: 68,
    first_traceable: 176,
    instructions: 192,
    ascii: 40,
    compact: 56,
    ..V3_11
};

const V3_13: Layout = Layout {
    minor: 13,
    thread_id: 152,
    status: Some(32),
    current_frame: 72,
    first_traceable: 184,
    instructions: 200,
    ..V3_12
};

const V3_14: Layout =
    Layout { minor: 14, owner: 74, first_traceable: 192, instructions: 208, ..V3_13 };

impl Layout {
    /// Takes the text of `sys.version`. A pre-release is refused, because its structs were still changing.
    pub fn of(version: &str) -> Result<&'static Self, String> {
        let number = version.split(' ').next().unwrap_or_default();
        if version.contains("free-threading") {
            return Err(format!("this Python {number} is free-threaded"));
        }
        let is_release = |layout: &&Self| {
            let patch = number.strip_prefix(&format!("3.{}.", layout.minor));
            patch.is_some_and(|it| it.trim_end_matches('+').parse::<u8>().is_ok())
        };
        let found = [&V3_10, &V3_11, &V3_12, &V3_13, &V3_14].into_iter().find(is_release);
        found.ok_or(format!("Python {number} is not one of CPython 3.10 to 3.14"))
    }
}

#[cfg(test)]
mod tests {
    use super::Layout;

    #[test]
    fn only_final_releases_with_a_gil_have_a_layout() {
        for (version, minor) in [
            ("3.10.13 (main, May  9 2026) [GCC 12.2.0]", Some(10)),
            ("3.12.4+ (heads/3.12)", Some(12)),
            ("3.14.8 | packaged by conda-forge | (main)", Some(14)),
            ("3.14.0rc2 (main)", None),
            ("3.13.1 experimental free-threading build (main)", None),
            ("3.1.4", None),
            ("3.9.18 (main)", None),
            ("3.15.0 (main)", None),
        ] {
            assert_eq!(Layout::of(version).ok().map(|it| it.minor), minor, "{version}");
        }
    }
}
