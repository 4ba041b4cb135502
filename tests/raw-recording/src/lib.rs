//! Raw recordings: CUPTI's buffers as it delivered them on a real GPU.
//!
//! A recording is an xz stream of chunks, each a `u32` tag, a `u32` length and a payload, little-endian.
//!
//! | Tag | Payload |
//! |---|---|
//! | 0 | the [`Header`] as JSON, first in the file |
//! | 1 | the filled part of one buffer |
//! | 2 | a `u64` pointer, then the text that it pointed to, ahead of the first buffer that uses it |

pub mod layout;
pub mod simulation;

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

const HEADER: u32 = 0;
const BUFFER: u32 = 1;
const TEXT: u32 = 2;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Header {
    /// It fixes the size of each kind of record.
    pub cupti_version: u32,
    pub driver_version: u32,
    pub gpu: String,
}

impl Header {
    pub fn read(path: &Path) -> io::Result<Self> {
        Ok(open(path)?.0)
    }
}

/// One record's bytes. Its name pointers are null or point at text that is never freed.
#[derive(Clone)]
pub struct Record(Vec<u8>);

impl Record {
    pub fn zeroed(kind: u32, cupti_version: u32) -> Self {
        let mut record = Self(vec![0; layout::size(kind, cupti_version).expect("a known kind")]);
        record.set_u32(0, kind);
        record
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn kind(&self) -> u32 {
        self.u32(0)
    }

    pub fn u32(&self, offset: usize) -> u32 {
        u32::from_le_bytes(self.0[offset..offset + 4].try_into().unwrap())
    }

    pub fn u64(&self, offset: usize) -> u64 {
        u64::from_le_bytes(self.0[offset..offset + 8].try_into().unwrap())
    }

    pub fn set_u32(&mut self, offset: usize, value: u32) {
        self.0[offset..offset + 4].copy_from_slice(&value.to_le_bytes());
    }

    pub fn set_u64(&mut self, offset: usize, value: u64) {
        self.0[offset..offset + 8].copy_from_slice(&value.to_le_bytes());
    }

    pub fn name(&self, offset: usize) -> Option<&'static CStr> {
        assert!(layout::name_offsets(self.kind()).contains(&offset));
        let pointer =
            std::ptr::with_exposed_provenance::<std::ffi::c_char>(self.u64(offset) as usize);
        // SAFETY: see the type's own comment.
        (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })
    }

    pub fn set_name(&mut self, offset: usize, name: Option<&'static CStr>) {
        self.set_u64(offset, name.map_or(0, |name| name.as_ptr().expose_provenance() as u64));
    }
}

pub struct Recording {
    pub header: Header,
    pub records: Vec<Record>,
}

impl Recording {
    pub fn read(path: &Path) -> io::Result<Self> {
        let (header, mut input) = open(path)?;
        let mut texts = HashMap::<u64, &'static CStr>::new();
        let mut records = Vec::new();
        while let Some((tag, payload)) = read_chunk(&mut input)? {
            let mut rest = payload.as_slice();
            if tag == TEXT {
                let (pointer, text) =
                    rest.split_first_chunk().ok_or_else(|| invalid("a text has no pointer"))?;
                texts.insert(
                    u64::from_le_bytes(*pointer),
                    Box::leak(CString::new(text)?.into_boxed_c_str()),
                );
            }
            while let (BUFFER, Some(kind)) =
                (tag, rest.first_chunk().copied().map(u32::from_le_bytes))
            {
                let size = layout::size(kind, header.cupti_version)
                    .ok_or_else(|| invalid(format!("unknown kind {kind}")))?;
                let mut record = Record(
                    rest.split_off(..size).ok_or_else(|| invalid("a record is cut"))?.into(),
                );
                for &offset in layout::name_offsets(kind) {
                    record.set_name(offset, texts.get(&record.u64(offset)).copied());
                }
                records.push(record);
            }
        }
        Ok(Self { header, records })
    }

    /// Tests write edited recordings that are read only once, so this compresses as fast as it can.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        let mut writer = Writer::with_preset(path, &self.header, 0)?;
        // SAFETY: a `Record`'s name pointers are alive.
        unsafe { writer.add_buffer(self.records.iter().map(Record::bytes)) }?;
        writer.finish()
    }

    /// The same records, cut or padded to the sizes of another version.
    pub fn resized_for(mut self, cupti_version: u32) -> Self {
        self.header.cupti_version = cupti_version;
        for record in &mut self.records {
            record.0.resize(layout::size(record.kind(), cupti_version).expect("a known kind"), 0);
        }
        self
    }
}

fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.into())
}

fn open(path: &Path) -> io::Result<(Header, impl BufRead + use<>)> {
    let mut input = BufReader::new(liblzma::read::XzDecoder::new(File::open(path)?));
    match read_chunk(&mut input)? {
        Some((HEADER, json)) => Ok((serde_json::from_slice(&json)?, input)),
        _ => Err(invalid("not a raw recording")),
    }
}

fn read_chunk(input: &mut impl BufRead) -> io::Result<Option<(u32, Vec<u8>)>> {
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut words = [[0; 4]; 2];
    input.read_exact(words.as_flattened_mut())?;
    let [tag, length] = words.map(u32::from_le_bytes);
    let mut payload = Vec::new();
    let whole = input.take(length.into()).read_to_end(&mut payload)? == length as usize;
    if whole { Ok(Some((tag, payload))) } else { Err(invalid("a chunk is cut")) }
}

pub struct Writer {
    output: liblzma::write::XzEncoder<File>,
    texts: HashMap<u64, CString>,
}

impl Writer {
    pub fn create(path: &Path, header: &Header) -> io::Result<Self> {
        Self::with_preset(path, header, 6)
    }

    fn with_preset(path: &Path, header: &Header, xz_preset: u32) -> io::Result<Self> {
        let mut writer = Self {
            output: liblzma::write::XzEncoder::new(File::create(path)?, xz_preset),
            texts: HashMap::new(),
        };
        writer.chunk(HEADER, &serde_json::to_vec(header)?)?;
        Ok(writer)
    }

    /// # Safety
    /// The records' name pointers must be null or alive.
    pub unsafe fn add_buffer<'a>(
        &mut self,
        records: impl Iterator<Item = &'a [u8]>,
    ) -> io::Result<()> {
        let mut buffer = Vec::new();
        for record in records.map(|bytes| Record(bytes.into())) {
            for &offset in layout::name_offsets(record.kind()) {
                let (pointer, Some(text)) = (record.u64(offset), record.name(offset)) else {
                    continue;
                };
                if self.texts.insert(pointer, text.into()).as_deref() != Some(text) {
                    self.chunk(TEXT, &[&pointer.to_le_bytes(), text.to_bytes()].concat())?;
                }
            }
            buffer.extend(record.0);
        }
        self.chunk(BUFFER, &buffer)
    }

    pub fn finish(self) -> io::Result<()> {
        self.output.finish().map(drop)
    }

    fn chunk(&mut self, tag: u32, payload: &[u8]) -> io::Result<()> {
        self.output.write_all([tag, payload.len() as u32].map(u32::to_le_bytes).as_flattened())?;
        self.output.write_all(payload)
    }
}
