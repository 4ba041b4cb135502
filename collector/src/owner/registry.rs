//! The one word in a process that all copies can find.
//!
//! Each copy has such a word, and an ELF note that points to it. Unlike a symbol, a note can be found
//! in a program and in a library that was loaded privately. The word of the first copy counts.

use super::Table;
use crate::cuda::pin_library_holding;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicPtr;

/// The note up to its content, which is the distance from there to the word.
const HEAD: [u8; 20] = *b"\x07\0\0\0\x04\0\0\0\x01\0\0\0cuwake\0\0";

std::arch::global_asm!(
    ".pushsection .bss.cuwake_registry, \"aw\", %nobits",
    ".balign 8",
    ".weak cuwake_registry",
    ".hidden cuwake_registry",
    "cuwake_registry: .zero 8",
    ".popsection",
    ".pushsection .note.cuwake, \"aR\", %note",
    ".balign 4",
    ".long 7, 4, 1",
    ".asciz \"cuwake\"",
    ".balign 4",
    ".long cuwake_registry - .",
    ".popsection",
);

unsafe extern "C" {
    safe static cuwake_registry: AtomicPtr<Table>;
}

pub fn of_process() -> &'static AtomicPtr<Table> {
    let mut first = &raw const cuwake_registry;
    // SAFETY: the callback gets the pointer that it expects, and leaves it at some copy's word. That
    // copy is then kept loaded.
    unsafe {
        libc::dl_iterate_phdr(Some(search), (&raw mut first).cast());
        pin_library_holding(first.cast());
        &*first
    }
}

/// The loader calls this for each file in the order of loading, until it returns 1.
unsafe extern "C" fn search(file: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
    // SAFETY: the loader describes a file that stays mapped during the call, notes included.
    unsafe {
        let file = &*file;
        if file.dlpi_phdr.is_null() {
            return 0;
        }
        let segments = std::slice::from_raw_parts(file.dlpi_phdr, file.dlpi_phnum.into());
        let is_mapped = |notes: &libc::Elf64_Phdr| {
            segments.iter().any(|loaded| {
                loaded.p_type == libc::PT_LOAD
                    && loaded.p_vaddr <= notes.p_vaddr
                    && notes.p_vaddr + notes.p_memsz <= loaded.p_vaddr + loaded.p_memsz
            })
        };
        for notes in
            segments.iter().filter(|segment| segment.p_type == libc::PT_NOTE && is_mapped(segment))
        {
            let start = file.dlpi_addr.wrapping_add(notes.p_vaddr) as *const u8;
            let notes = std::slice::from_raw_parts(start, notes.p_memsz as usize);
            if let Some(note) = notes.windows(HEAD.len() + 4).find(|note| note.starts_with(&HEAD)) {
                let content = note[HEAD.len()..].as_ptr();
                let distance = content.cast::<i32>().read_unaligned();
                *found.cast() = content.wrapping_offset(distance as isize);
                return 1;
            }
        }
    }
    0
}
