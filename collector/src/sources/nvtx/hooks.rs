//! Our own implementation of NVTX's functions.

use super::ffi::{Attributes, CORE_MODULE, CORE2_MODULE, EXTENDED_PAYLOAD, Hook, slot};
use super::recorder::Recorder;
use crate::os::c_text;
use crate::os::panic::contain_panic;
use crate::sources::ranges::{Label, RangeHandle};
use cuwake_format::{Edge, MarkerData, MarkerId, Name, PayloadType, ThreadId};
use libc::wchar_t;
use once_cell::race::OnceRef;
use std::ffi::{c_char, c_int, c_void};

/// NVTX's answer when the depth of a range is unknown.
const NO_DEPTH: c_int = -1;

/// It points into the session. It is static because NVTX passes its hooks no user data.
static RECORDER: OnceRef<Recorder> = OnceRef::new();

/// Fills in one library's table of NVTX functions. NVTX turns the others into no-ops.
///
/// # Safety
/// `get_export_table` must come from NVTX.
pub unsafe fn install(recorder: &'static Recorder, get_export_table: *mut c_void) -> bool {
    _ = RECORDER.set(recorder);
    type Ex = *const Attributes;
    type Ascii = *const c_char;
    type Wide = *const wchar_t;
    #[rustfmt::skip]
    let modules: [(c_int, &[(usize, Hook)]); 2] = [
        (CORE_MODULE, &[
            (1, mark::<Ex> as Hook), (2, mark::<Ascii> as Hook), (3, mark::<Wide> as Hook),
            (4, range_start::<Ex> as Hook), (5, range_start::<Ascii> as Hook), (6, range_start::<Wide> as Hook),
            (7, range_end as Hook),
            (8, range_push::<Ex> as Hook), (9, range_push::<Ascii> as Hook), (10, range_push::<Wide> as Hook),
            (11, range_pop as Hook),
            (14, name_os_thread::<Ascii> as Hook), (15, name_os_thread::<Wide> as Hook),
        ]),
        (CORE2_MODULE, &[
            (1, domain_mark::<Ex> as Hook),
            (2, domain_range_start::<Ex> as Hook), (3, domain_range_end as Hook),
            (4, domain_range_push::<Ex> as Hook), (5, domain_range_pop as Hook),
            (10, register_string::<Ascii> as Hook), (11, register_string::<Wide> as Hook),
            (12, create_handle::<Ascii> as Hook), (13, create_handle::<Wide> as Hook),
        ]),
    ];

    let hooks = modules
        .iter()
        .flat_map(|&(module, hooks)| hooks.iter().map(move |&(id, hook)| (module, id, hook)));
    // SAFETY: the caller's promise. Each hook has the type of the slot that it goes into.
    let filled = hooks.filter_map(|(module, id, hook)| unsafe {
        slot(get_export_table, module, id).map(|it| *it = hook)
    });
    filled.count() > 0
}

/// A domain or a registered string: null, or a name that is never freed.
type Handle = Option<&'static Name>;

/// The argument that describes a mark or a range. Only NVTX makes these, by calling a hook.
pub trait Description: Copy {
    /// # Safety
    /// The pointer must be null, or valid as NVTX requires of its callers.
    unsafe fn describe(self) -> Label;

    /// # Safety
    /// The same.
    unsafe fn attributes<'a>(self) -> Option<&'a Attributes> {
        None
    }
}

impl Description for *const c_char {
    unsafe fn describe(self) -> Label {
        // SAFETY: the caller's promise.
        Label { name: unsafe { c_text(self) }.map(Name::new), ..Label::default() }
    }
}

impl Description for *const wchar_t {
    unsafe fn describe(self) -> Label {
        // SAFETY: the caller's promise.
        let units = (!self.is_null())
            .then(|| unsafe { std::slice::from_raw_parts(self.cast::<u32>(), libc::wcslen(self)) });
        let letter = |&unit: &u32| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER);
        Label {
            name: units.map(|units| units.iter().map(letter).collect::<String>().as_str().into()),
            ..Label::default()
        }
    }
}

impl Description for *const Attributes {
    unsafe fn attributes<'a>(self) -> Option<&'a Attributes> {
        // SAFETY: the caller's promise.
        unsafe { Attributes::at(self) }
    }

    unsafe fn describe(self) -> Label {
        // SAFETY: the caller's promise. `message_type` states the message's type.
        unsafe {
            let Some(&Attributes {
                category,
                color_type,
                color,
                payload_type,
                payload,
                message_type,
                message,
                ..
            }) = Attributes::at(self)
            else {
                return Label::default();
            };
            let name = match message_type {
                1 => message.cast::<c_char>().describe().name,
                2 => message.cast::<wchar_t>().describe().name,
                3 => message.cast::<Name>().as_ref().cloned(),
                _ => None,
            };
            let (payload_type, payload_bits) = widen(payload_type, payload).unzip();
            let (color, payload_bits) =
                ((color_type == 1).then_some(color), payload_bits.unwrap_or(0));
            Label {
                name,
                domain: None,
                data: MarkerData { id: MarkerId(0), category, color, payload_type, payload_bits },
            }
        }
    }
}

/// Converts NVTX's payload types to CUPTI's, which are all 64 bits wide.
fn widen(nvtx_type: u32, bytes: [u8; 8]) -> Option<(PayloadType, u64)> {
    let (long, [a, b, c, d, ..]) = (u64::from_ne_bytes(bytes), bytes);
    let short = u32::from_ne_bytes([a, b, c, d]);
    match nvtx_type {
        1 => Some((PayloadType::UNSIGNED, long)),
        2 => Some((PayloadType::SIGNED, long)),
        3 => Some((PayloadType::FLOAT, long)),
        4 => Some((PayloadType::UNSIGNED, short.into())),
        5 => Some((PayloadType::SIGNED, i64::from(short.cast_signed()).cast_unsigned())),
        6 => Some((PayloadType::FLOAT, f64::from(f32::from_bits(short)).to_bits())),
        EXTENDED_PAYLOAD => Some((PayloadType::EXTENDED, 0)),
        _ => None,
    }
}

fn label(domain: Handle, description: impl Description) -> Label {
    // SAFETY: every description here is the argument of an NVTX call.
    Label { domain: domain.cloned(), ..unsafe { description.describe() } }
}

fn with_recorder<T>(hook: impl FnOnce(&Recorder) -> T) -> Option<T> {
    contain_panic(|| RECORDER.get().map(hook))?
}

extern "C" fn domain_mark<D: Description>(domain: Handle, description: D) {
    with_recorder(|it| it.begin(Edge::INSTANT, || label(domain, description)));
}

extern "C" fn domain_range_start<D: Description>(domain: Handle, description: D) -> u64 {
    with_recorder(|it| it.begin(Edge::START, || label(domain, description)))
        .map_or(0, |range| range.0)
}

extern "C" fn domain_range_end(_: Handle, id: u64) {
    with_recorder(|it| it.end(RangeHandle(id)));
}

extern "C" fn domain_range_push<D: Description>(domain: Handle, description: D) -> c_int {
    with_recorder(|it| it.push(domain, || label(domain, description))).flatten().unwrap_or(NO_DEPTH)
}

extern "C" fn domain_range_pop(domain: Handle) -> c_int {
    with_recorder(|it| it.pop(domain)).flatten().unwrap_or(NO_DEPTH)
}

extern "C" fn mark<D: Description>(description: D) {
    domain_mark(None, description);
}

extern "C" fn range_start<D: Description>(description: D) -> u64 {
    domain_range_start(None, description)
}

extern "C" fn range_end(id: u64) {
    domain_range_end(None, id);
}

extern "C" fn range_push<D: Description>(description: D) -> c_int {
    domain_range_push(None, description)
}

extern "C" fn range_pop() -> c_int {
    domain_range_pop(None)
}

extern "C" fn name_os_thread<D: Description>(thread: u32, name: D) {
    with_recorder(|it| it.name_thread(ThreadId(thread), label(None, name).name));
}

extern "C" fn register_string<D: Description>(_: Handle, text: D) -> Handle {
    create_handle(text)
}

extern "C" fn create_handle<D: Description>(text: D) -> Handle {
    with_recorder(|it| Some(it.intern(label(None, text).name?)))?
}
