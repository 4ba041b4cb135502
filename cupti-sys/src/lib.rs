//! Bindings to the parts of CUPTI that cuwake uses. The library is loaded at run time, as
//! [`Cupti`]; a function that the loaded version lacks is an `Err` in its field.
//!
//! CUPTI only ever appends fields to a record, so each struct here is the oldest version that has
//! the fields we need. `cargo xtask layouts` checks that against NVIDIA's releases, and
//! `cargo xtask bindings` regenerates `bindings.rs`.

#[allow(non_camel_case_types, non_snake_case, non_upper_case_globals, unsafe_op_in_unsafe_fn)]
#[allow(clippy::missing_safety_doc, clippy::type_complexity, clippy::undocumented_unsafe_blocks)]
mod bindings;

pub use bindings::*;

/// The version of CUPTI 12.5, which brought `cuptiActivityEnableRuntimeApi` and its driver twin.
pub const FIRST_WITH_ALLOW_LIST: u32 = 23;

/// Reads a record of any CUPTI version as a `T`. Fields past the record's end come back as zeros.
///
/// # Safety
/// `T` must be one of this crate's record structs, for which every bit pattern is valid.
#[inline]
pub unsafe fn read_record<T>(record: &[u8]) -> T {
    if record.len() >= size_of::<T>() {
        // SAFETY: as below. With a fixed length, only the fields that are used are read.
        return unsafe { record.as_ptr().cast::<T>().read_unaligned() };
    }
    let mut value = std::mem::MaybeUninit::<T>::zeroed();
    let length = record.len().min(size_of::<T>());
    // SAFETY: `length` fits both sides, and the caller vouches that any bytes make a valid `T`.
    unsafe {
        std::ptr::copy_nonoverlapping(record.as_ptr(), value.as_mut_ptr().cast(), length);
        value.assume_init()
    }
}
