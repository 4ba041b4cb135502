//! The ELF objects that are loaded into this process, and changes to where the loader sends their calls.

use super::panic::contain_panic;
use cuwake_format::Name;
use cuwake_platform::os::library::c_text;
use foldhash::HashMap;
use object::elf::{self, Dyn64, DynamicTag, FileHeader64, Rela64, Sym64};
use object::read::elf::{GnuHashTable, HashTable, NoteIterator, Sym};
use object::{NativeEndian, StringTable, pod};
use std::ffi::{OsStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{io, ptr, slice};

type Header = FileHeader64<NativeEndian>;
type Symbol = Sym64<NativeEndian>;

/// The program or a library. The loader cannot unload it while this exists.
pub struct Object<'a> {
    /// The path that the loader knows, which is empty for the program itself.
    path: &'a [u8],
    base: usize,
    segments: &'a [libc::Elf64_Phdr],
    /// How many objects the loader has unloaded so far.
    unloads: u64,
}

/// What is kept of an object, to find its file again and to tell that file from a later one of the same name.
#[derive(PartialEq, Eq, Hash)]
pub struct LoadedFile {
    pub name: Name,
    pub path: PathBuf,
    pub base: usize,
    pub span: Range<usize>,
    pub program_headers: Vec<u8>,
    pub build_id: Option<Vec<u8>>,
    /// It stands in for a missing build id.
    unloads: u64,
}

/// A function that an object exports.
pub struct Export<'a> {
    pub name: &'a [u8],
    pub address: usize,
    pub bytes: usize,
    symbol: &'a Symbol,
}

/// Visits the objects in the order in which they were loaded. The visitor must not call the loader.
///
/// An object that another thread is still relocating must not have its pages protected by us. So this
/// waits for a load that is under way, and leaves out what is loaded later.
pub fn for_each_object(mut visit: impl FnMut(&Object)) {
    let mut listed = Vec::new();
    iterate(&mut |object| listed.push(object.base));
    // SAFETY: `dladdr` takes any address. It is called because it takes the lock that `dlopen` holds.
    unsafe { libc::dladdr(ptr::null(), MaybeUninit::uninit().as_mut_ptr()) };
    iterate(&mut |object| {
        if listed.contains(&object.base) {
            visit(object);
        }
    });
}

/// Reads the content of the first note with this name and type, going through the objects in the order in which
/// they were loaded.
pub fn find_note<T>(name: &[u8], kind: u32, read: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
    let mut found = None;
    iterate(&mut |object| {
        found = found.take().or_else(|| read(object.note(name, kind)?));
    });
    found
}

/// The program or library that has this address.
pub fn file_at(address: usize) -> Option<LoadedFile> {
    let mut found = None;
    iterate(&mut |object| {
        if object.contains(address) {
            found = object.describe();
        }
    });
    found
}

pub fn unload_count() -> u64 {
    let mut count = 0;
    iterate(&mut |object| count = object.unloads);
    count
}

/// The size of the exported variable or function that starts at this address.
pub fn size_of_symbol_at(address: usize) -> Option<usize> {
    let mut size = None;
    iterate(&mut |object| {
        if object.contains(address) {
            let mut symbols =
                object.symbols().iter().take(object.symbol_count().unwrap_or(0) as usize);
            let found = symbols
                .find(|it| object.base.wrapping_add(it.st_value(NativeEndian) as usize) == address);
            size = found.map(|symbol| symbol.st_size(NativeEndian) as usize);
        }
    });
    size
}

fn iterate(mut visit: &mut dyn FnMut(&Object)) {
    unsafe extern "C" fn on_object(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes an object that it keeps meanwhile, and passes on our argument.
        let (object, visit) = unsafe {
            let info = &*info;
            if info.dlpi_phdr.is_null() {
                return 0;
            }
            let object = Object {
                path: c_text(info.dlpi_name).unwrap_or_default(),
                base: info.dlpi_addr as usize,
                segments: slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
                unloads: info.dlpi_subs,
            };
            (object, &mut *visit.cast::<&mut dyn FnMut(&Object)>())
        };
        contain_panic(|| visit(&object)).is_none().into()
    }
    // SAFETY: the argument outlives the call, and has the type that the callback expects.
    unsafe { libc::dl_iterate_phdr(Some(on_object), (&raw mut visit).cast()) };
}

/// Sends calls of the functions at some addresses to other addresses: those of the objects that are loaded
/// now or later, and those through a pointer that `dlsym` gives from now on. No code is changed.
///
/// # Safety
/// Each new function must take the arguments of the old one, and stay loaded.
pub unsafe fn redirect(targets: &HashMap<usize, usize>) -> io::Result<()> {
    let mut outcomes = Vec::new();
    // The exports go first, so that an import that is bound meanwhile gets the new address.
    for_each_object(|object| {
        if !targets.keys().any(|&address| object.contains(address)) {
            return;
        }
        for export in object.exports() {
            let Some(target) = targets.get(&export.address) else { continue };
            let place = (&raw const export.symbol.st_value).expose_provenance();
            // SAFETY: the caller's promise. The loader adds the base to this value.
            outcomes.push(unsafe { object.write_word(place, target.wrapping_sub(object.base)) });
        }
    });
    for_each_object(|object| {
        for place in object.imports() {
            // SAFETY: the loader has relocated this word, and the caller vouches for the new value.
            unsafe {
                let bound = AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(place));
                let target = targets.get(&bound.load(SeqCst));
                outcomes.extend(target.map(|&target| object.write_word(place, target)));
            }
        }
    });
    outcomes.into_iter().collect()
}

impl Object<'_> {
    pub fn contains(&self, address: usize) -> bool {
        self.segment_at(libc::PT_LOAD, address).is_some()
    }

    pub fn file_name(&self) -> &[u8] {
        self.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// Before glibc 2.34, the loader's functions were in a library of their own.
    pub fn is_c_library(&self) -> bool {
        self.file_name().starts_with(b"libc.so") || self.file_name().starts_with(b"libdl.so")
    }

    fn describe(&self) -> Option<LoadedFile> {
        // The program's own link works even if its file has been replaced.
        let path = PathBuf::from(OsStr::from_bytes(if self.path.is_empty() {
            b"/proc/self/exe"
        } else {
            self.path
        }));
        let name = if self.path.is_empty() { path.read_link().ok()? } else { path.clone() };
        let spans =
            self.segments.iter().filter(|it| it.p_type == libc::PT_LOAD).map(|it| self.span(it));
        let build_id = self.note(elf::ELF_NOTE_GNU, elf::NT_GNU_BUILD_ID.0).map(Vec::from);
        // SAFETY: a program header has no padding.
        let headers = unsafe {
            slice::from_raw_parts(self.segments.as_ptr().cast::<u8>(), size_of_val(self.segments))
        };
        Some(LoadedFile {
            name: Name::new(name.as_os_str().as_bytes()),
            path,
            base: self.base,
            span: spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?,
            program_headers: headers.into(),
            unloads: if build_id.is_some() { 0 } else { self.unloads },
            build_id,
        })
    }

    pub fn exports(&self) -> impl Iterator<Item = Export<'_>> {
        let names = self.table(elf::DT_STRTAB).unwrap_or_default();
        let names = StringTable::<&[u8]>::new(names);
        let symbols = self.symbols().iter().take(self.symbol_count().unwrap_or(0) as usize);
        let functions =
            symbols.filter(|it| !it.is_undefined(NativeEndian) && it.st_type() == elf::STT_FUNC);
        functions.filter_map(move |symbol| {
            Some(Export {
                name: symbol.name(NativeEndian, names).ok()?,
                address: self.base.wrapping_add(symbol.st_value(NativeEndian) as usize),
                bytes: symbol.st_size(NativeEndian) as usize,
                symbol,
            })
        })
    }

    /// Finds only notes that are aligned to four bytes. Old linkers put those into one segment with notes that are
    /// aligned to eight, so the segment's own alignment is of no use.
    fn note(&self, name: &[u8], kind: u32) -> Option<&[u8]> {
        let segments = self.segments.iter().filter(|it| it.p_type == libc::PT_NOTE);
        let lists = segments.filter_map(|segment| {
            NoteIterator::<Header>::new(NativeEndian, 4, self.bytes(self.span(segment))?).ok()
        });
        let mut notes = lists.flat_map(|notes| notes.map_while(Result::ok));
        Some(notes.find(|it| it.name() == name && it.n_type(NativeEndian).0 == kind)?.desc())
    }

    /// Where the object keeps the addresses of other objects' symbols. One symbol can have several places.
    fn imports(&self) -> impl Iterator<Item = usize> {
        let tables = [(elf::DT_JMPREL, elf::DT_PLTRELSZ), (elf::DT_RELA, elf::DT_RELASZ)];
        let relocations = tables.into_iter().filter_map(|(table, size)| {
            let bytes = self.table(table)?.get(..self.dynamic_value(size)?)?;
            pod::slice_from_all_bytes::<Rela64<NativeEndian>>(bytes).ok()
        });
        let symbols = self.symbols();
        relocations.flatten().filter_map(move |relocation| {
            let index = relocation.r_sym(NativeEndian, false);
            let place = self.base + relocation.r_offset.get(NativeEndian) as usize;
            let is_import = index != 0 && symbols.get(index as usize)?.is_undefined(NativeEndian);
            (is_import && place.is_multiple_of(8) && self.contains(place)).then_some(place)
        })
    }

    /// The table does not state its length, so this goes on past the last symbol.
    fn symbols(&self) -> &[Symbol] {
        let table = self.table(elf::DT_SYMTAB).unwrap_or_default();
        pod::slice_from_bytes(table, table.len() / size_of::<Symbol>()).map_or(&[], |it| it.0)
    }

    /// Only the hash tables tell how many symbols there are.
    fn symbol_count(&self) -> Option<u32> {
        match self.table(elf::DT_GNU_HASH) {
            Some(table) => GnuHashTable::<Header>::parse(NativeEndian, table)
                .ok()?
                .symbol_table_length(NativeEndian),
            None => HashTable::<Header>::parse(NativeEndian, self.table(elf::DT_HASH)?)
                .ok()
                .map(|table| table.symbol_table_length()),
        }
    }

    /// The bytes from the start of a table that the dynamic section names to the end of its segment.
    fn table(&self, tag: DynamicTag) -> Option<&[u8]> {
        // The loader has added the base unless the dynamic section is read-only.
        let value = self.dynamic_value(tag)?;
        let start = if self.contains(value) { value } else { self.base.wrapping_add(value) };
        self.bytes(start..self.span(self.segment_at(libc::PT_LOAD, start)?).end)
    }

    fn dynamic_value(&self, tag: DynamicTag) -> Option<usize> {
        let segment = self.segments.iter().find(|it| it.p_type == libc::PT_DYNAMIC)?;
        let bytes = self.bytes(self.span(segment))?;
        let entries = pod::slice_from_all_bytes::<Dyn64<NativeEndian>>(bytes).ok()?.iter();
        let mut entries = entries.take_while(|it| it.d_tag.get(NativeEndian) != elf::DT_NULL);
        Some(entries.find(|it| it.d_tag.get(NativeEndian) == tag)?.d_val.get(NativeEndian) as usize)
    }

    fn bytes(&self, span: Range<usize>) -> Option<&[u8]> {
        let segment = self.segment_at(libc::PT_LOAD, span.start)?;
        let is_readable = segment.p_flags & libc::PF_R != 0 && span.end <= self.span(segment).end;
        // SAFETY: the loader has mapped the whole segment.
        is_readable.then(|| unsafe {
            slice::from_raw_parts(ptr::with_exposed_provenance(span.start), span.len())
        })
    }

    fn span(&self, segment: &libc::Elf64_Phdr) -> Range<usize> {
        let start = self.base.wrapping_add(segment.p_vaddr as usize);
        start..start + segment.p_memsz as usize
    }

    fn segment_at(&self, kind: u32, address: usize) -> Option<&libc::Elf64_Phdr> {
        self.segments.iter().find(|it| it.p_type == kind && self.span(it).contains(&address))
    }

    /// # Safety
    /// Whoever uses that word must be able to take the new value.
    unsafe fn write_word(&self, place: usize, word: usize) -> io::Result<()> {
        // SAFETY: the word is aligned, and writable for the moment.
        self.with_writable(place..place + 8, || unsafe {
            AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(place)).store(word, SeqCst)
        })
    }

    /// The pages lose none of their permissions meanwhile, as other threads may be using them. A kernel
    /// that forbids writable code refuses the first step, and so nothing is left half done.
    pub fn with_writable(&self, span: Range<usize>, write: impl FnOnce()) -> io::Result<()> {
        // SAFETY: takes no pointers.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let first_page = span.start / page * page;
        let segment = self.segment_at(libc::PT_LOAD, span.start).ok_or(io::ErrorKind::NotFound)?;
        // After relocating, the loader makes the pages read-only that end within this segment.
        let is_relro = self
            .segment_at(libc::PT_GNU_RELRO, span.start)
            .is_some_and(|relro| first_page + page <= self.span(relro).end);
        if segment.p_flags & libc::PF_W != 0 && !is_relro {
            write();
            return Ok(());
        }
        let protection =
            libc::PROT_READ | if segment.p_flags & libc::PF_X != 0 { libc::PROT_EXEC } else { 0 };
        let protect = |protection| {
            let start = ptr::with_exposed_provenance_mut(first_page);
            // SAFETY: the pages are this object's, and keep at least the permissions that they had.
            let code = unsafe { libc::mprotect(start, span.end - first_page, protection) };
            if code == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
        };
        protect(protection | libc::PROT_WRITE)?;
        write();
        protect(protection)
    }
}
