//! The function names and source lines of one program or library.
//!
//! The file is read and never mapped, because a mapped file that is replaced or whose server goes away raises
//! SIGBUS. It is open only briefly, because the program may close descriptors.

use crate::os::elf::LoadedFile;
use cuwake_format::{Frame, FrameKind, Name};
use gimli::{Dwarf, EndianRcSlice, NativeEndian, SectionId};
use object::read::elf::{ElfFile64, Sym};
use object::{Object, ObjectSection, ReadCache, elf, pod};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;

/// A file with more debug information than this gets function names only.
const MAX_DEBUG_BYTES: u64 = 256 << 20;
const MAX_NAME_BYTES: u64 = 16 << 10;
/// The sections that hold functions, inlined calls and lines.
const DEBUG_SECTIONS: [SectionId; 10] = {
    use SectionId::*;
    [
        DebugAbbrev,
        DebugAddr,
        DebugAranges,
        DebugInfo,
        DebugLine,
        DebugLineStr,
        DebugRanges,
        DebugRngLists,
        DebugStr,
        DebugStrOffsets,
    ]
};

type Elf<'a> = ElfFile64<'a, object::NativeEndian, &'a ReadCache<File>>;

#[derive(Default)]
pub struct SymbolFile {
    /// Each function's address, size and name, sorted by address. A name is an offset from `strings`.
    functions: Vec<(u64, u32, u32)>,
    strings: u64,
    debug: Option<addr2line::Context<EndianRcSlice<NativeEndian>>>,
    pub has_too_much_debug_information: bool,
    /// The inode and the time of the last change, which tell whether the file is still the one that was read.
    version: (u64, i64, i64),
}

impl SymbolFile {
    /// It has no symbols if the file cannot be read, or is not the one that was loaded.
    pub fn read(loaded: &LoadedFile) -> Self {
        Self::try_read(loaded).unwrap_or_default()
    }

    fn try_read(loaded: &LoadedFile) -> Option<Self> {
        let (file, version) = open(loaded)?;
        let cache = ReadCache::new(file);
        let elf = Elf::parse(&cache).ok()?;
        if pod::bytes_of_slice(elf.elf_program_headers()) != loaded.program_headers
            || loaded.build_id.is_some() && elf.build_id().ok()? != loaded.build_id.as_deref()
        {
            return None;
        }
        let (endian, tables) =
            (elf.endian(), [elf.elf_symbol_table(), elf.elf_dynamic_symbol_table()]);
        let table = tables.into_iter().find(|table| !table.is_empty())?;
        let functions =
            table.iter().filter(|it| it.st_type() == elf::STT_FUNC && it.st_size(endian) > 0);
        let mut functions = Vec::from_iter(
            functions
                .map(|it| (it.st_value(endian), it.st_size(endian) as u32, it.st_name(endian))),
        );
        functions.sort_unstable();
        let strings = elf.section_by_index(table.string_section()).ok()?.file_range()?.0;

        let section =
            |id: SectionId| elf.section_by_name(id.name()).filter(|_| DEBUG_SECTIONS.contains(&id));
        let sizes =
            DEBUG_SECTIONS.iter().filter_map(|&id| section(id)?.compressed_file_range().ok());
        let debug_bytes = sizes.map(|it| it.uncompressed_size).fold(0, u64::saturating_add);
        let load = |id| {
            let bytes = section(id).map(|it| it.uncompressed_data()).transpose()?;
            object::Result::Ok(EndianRcSlice::new(
                bytes.unwrap_or_default().into(),
                NativeEndian::default(),
            ))
        };
        let dwarf = (1..=MAX_DEBUG_BYTES).contains(&debug_bytes).then(|| Dwarf::load(load).ok());
        let debug = dwarf.flatten().and_then(|dwarf| addr2line::Context::from_dwarf(dwarf).ok());
        let has_too_much_debug_information = debug_bytes > MAX_DEBUG_BYTES;
        Some(Self { functions, strings, debug, has_too_much_debug_information, version })
    }

    /// The function at this address, followed by those that it was inlined into.
    pub fn frames_at(&self, loaded: &LoadedFile, address: u64) -> Vec<Frame> {
        let native = Frame {
            kind: FrameKind::NATIVE,
            module: Some(loaded.name.clone()),
            ..Frame::default()
        };
        let mut frames = Vec::new();
        let found = self.debug.as_ref().map(|it| it.find_frames(address).skip_all_loads());
        if let Some(Ok(mut found)) = found {
            while let Ok(Some(addr2line::Frame { function, location, .. })) = found.next() {
                frames.push(Frame {
                    function: function.map(|it| Name::new(&it.name)),
                    file: location.as_ref().and_then(|it| it.file).map(Name::from),
                    line: location.and_then(|it| it.line).filter(|&line| line > 0),
                    ..native.clone()
                });
            }
        }
        let outermost = frames.pop().unwrap_or(native);
        let function = self.function_at(loaded, address).or(outermost.function);
        let address = u32::try_from(address).ok().filter(|_| function.is_none());
        frames.push(Frame { function, address, ..outermost });
        frames
    }

    fn function_at(&self, loaded: &LoadedFile, address: u64) -> Option<Name> {
        let begun = &self.functions[..self.functions.partition_point(|it| it.0 <= address)];
        let &(.., name) =
            begun.last().filter(|&&(start, size, _)| address - start < size.into())?;
        let (mut file, _) = open(loaded).filter(|(_, version)| *version == self.version)?;
        file.seek(SeekFrom::Start(self.strings + u64::from(name))).ok()?;
        let mut bytes = Vec::new();
        BufReader::new(file).take(MAX_NAME_BYTES).read_until(0, &mut bytes).ok()?;
        Some(Name::new(bytes.strip_suffix(&[0]).unwrap_or(&bytes)))
    }
}

fn open(loaded: &LoadedFile) -> Option<(File, (u64, i64, i64))> {
    let file = File::open(&loaded.path).ok()?;
    let status = file.metadata().ok()?;
    Some((file, (status.ino(), status.mtime(), status.mtime_nsec())))
}
