//! Changes where the loader sends calls of a function. No code is changed, only its tables.

use crate::memory;
use std::ffi::{CStr, c_char, c_void};
use std::io;
use std::mem::{MaybeUninit, offset_of};
use std::{ptr, slice};

/// The public head of the loader's `link_map`.
#[repr(C)]
struct LinkMap {
    base: usize,
    name: *const c_char,
    dynamic: *const [usize; 2],
}

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

const STRINGS: usize = 5;
const SYMBOLS: usize = 6;
/// The tags of a table of relocations and of its size: first those of calls through the PLT, then the
/// others, where a library that was built without one has its calls.
const RELOCATIONS: [(usize, usize); 2] = [(23, 2), (7, 8)];

/// For the libraries that are loaded from now on, and for `dlsym`.
///
/// # Safety
/// `hook` must have the function's type and stay loaded.
pub unsafe fn redirect_export(function: *const c_void, hook: *const c_void) -> io::Result<()> {
    const SYMBOL_ENTRY: i32 = 1;
    let (mut found, mut symbol) = (MaybeUninit::uninit(), ptr::null::<libc::Elf64_Sym>());
    // SAFETY: the loader leaves the pointer null, or gives an entry of a library that stays loaded.
    unsafe {
        libc::dladdr1(function, found.as_mut_ptr(), (&raw mut symbol).cast(), SYMBOL_ENTRY);
        let value = symbol.as_ref().ok_or(io::ErrorKind::NotFound)?.st_value as usize;
        let distance = hook.expose_provenance().wrapping_sub(function.addr());
        memory::overwrite(
            symbol.addr() + offset_of!(libc::Elf64_Sym, st_value),
            value.wrapping_add(distance),
        )
    }
}

/// For a library that is loaded already. Does nothing if it does not import the function.
///
/// # Safety
/// `handle` must come from `dlopen`, and `hook` must have the function's type and stay loaded.
pub unsafe fn redirect_import(
    handle: *mut c_void,
    function: &CStr,
    hook: *const c_void,
) -> io::Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        place_of(handle, function)
            .map_or(Ok(()), |place| memory::overwrite(place, hook.expose_provenance()))
    }
}

/// The address at which the library keeps the function's.
unsafe fn place_of(handle: *mut c_void, function: &CStr) -> Option<usize> {
    let mut map = ptr::null::<LinkMap>();
    // SAFETY: the loader describes a library that stays loaded, and has followed the same tables.
    unsafe {
        libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
        let &LinkMap { base, dynamic, .. } = map.as_ref()?;
        let entries = || (0..).map(|index| *dynamic.add(index)).take_while(|&[tag, _]| tag != 0);
        let value = |wanted| entries().find(|&[tag, _]| tag == wanted).map(|[_, value]| value);
        // Some loaders have added the base, and some have not.
        let address = |tag| value(tag).map(|it| if it < base { base + it } else { it });
        let (strings, symbols) = (address(STRINGS)?, address(SYMBOLS)? as *const libc::Elf64_Sym);

        let tables = RELOCATIONS.into_iter().filter_map(|(table, size)| {
            let count = value(size)? / size_of::<Relocation>();
            Some(slice::from_raw_parts(address(table)? as *const Relocation, count))
        });
        let found = tables.flatten().find(|relocation| {
            let symbol = &*symbols.add(relocation.symbol as usize);
            let name = (strings + symbol.st_name as usize) as *const c_char;
            relocation.symbol != 0 && symbol.st_shndx == 0 && CStr::from_ptr(name) == function
        });
        found.map(|relocation| base + relocation.offset)
    }
}
