//! Decodes one log block by block.

use super::content::copy_of_log;
use super::corrections::Corrections;
use super::error::{Error, at};
use super::files::{LogFiles, Opened, ReadAt, Source};
use super::info::Info;
use super::selection::Selection;
use super::sources::{Snapshot, concatenate};
use cuwake_format::internal::{Bookmark, IndexEntry, PackedRecords};
use cuwake_format::{Activity, Batch, Level, Metadata, ReadError, Reader};
use std::fs::File;
use std::io::Read;
use std::rc::Rc;

/// One block of a log.
#[non_exhaustive]
pub struct Block<'a> {
    /// Everything in the block, whether its capture window is selected or not.
    pub batch: &'a Batch,
    /// What is known about the log up to and including this block.
    pub info: &'a Info,
}

impl<'a> Block<'a> {
    /// The metadata, except the descriptions of capture windows that are not selected.
    pub fn metadata(&self) -> impl Iterator<Item = &'a Metadata> {
        let info = self.info;
        self.batch.metadata.iter().filter(
            move |it| !matches!(it, Metadata::Window(window) if !info.selects(Some(window.index))),
        )
    }

    /// The records if the block's capture window is selected, and otherwise only those that describe the setup.
    pub fn activities(&self) -> impl Iterator<Item = &'a Activity> + use<'a> {
        let is_selected = self.info.selects(self.batch.window);
        self.batch.activities.iter().filter(move |activity| is_selected || activity.is_setup())
    }

    /// The index of the packed records, if the block's capture window is selected.
    pub(super) fn index(&self) -> &'a [IndexEntry] {
        if self.info.selects(self.batch.window) { &self.batch.index } else { &[] }
    }

    /// How many operations the log has before this block, selected or not.
    pub fn operations_before(&self) -> u64 {
        self.info.operations_read[0]
    }

    /// The level of the block's capture window, if that is selected and known.
    pub fn level(&self) -> Option<Level> {
        self.info.level(self.batch.window)
    }
}

/// A log that is being read. Warm-up windows are left out, unless [`select`](Self::select) asks for them.
pub struct Log {
    reader: Reader<Source>,
    corrections: Rc<Corrections>,
    info: Info,
}

impl Log {
    pub fn open(files: &LogFiles) -> Result<Self, Error> {
        Self::open_through(files, |source| source)
    }

    /// Reads through a wrapper around the files' bytes, such as one that shows progress.
    pub fn open_through<R: Read + 'static>(
        files: &LogFiles,
        wrap: impl FnOnce(Box<dyn Read>) -> R,
    ) -> Result<Self, Error> {
        let (opened, corrections) = open_with_corrections(files)?;
        let source = concatenate(opened.into_iter().map(Opened::into_source));
        Self::new(files, Box::new(wrap(source)), corrections)
    }

    /// Opens a log for a first pass, and returns the means to make more.
    pub(super) fn open_rereadable<R: Read + 'static>(
        files: &LogFiles,
        wrap: impl Fn(Source) -> R + 'static,
    ) -> Result<(Self, Rereader), Error> {
        let (opened, corrections) = open_with_corrections(files)?;
        let (snapshot, source) = Snapshot::of(opened).map_err(at(files.path()))?;
        let log = Self::new(files, Box::new(wrap(source)), Rc::clone(&corrections))?;
        let wrap = Box::new(move |source| Box::new(wrap(source)) as Source);
        Ok((log, Rereader { files: files.clone(), snapshot, wrap, corrections }))
    }

    fn new(files: &LogFiles, source: Source, corrections: Rc<Corrections>) -> Result<Self, Error> {
        let (path, bytes) = (files.path(), files.bytes());
        let info = Info { path: path.into(), files: files.all().len(), bytes, ..Info::default() };
        Ok(Self { reader: Reader::new(source).map_err(at(path))?, corrections, info })
    }

    /// Chooses the capture windows to read. Call it before the first block is read.
    pub fn select(self, selection: Selection) -> Self {
        Self { info: Info { selection, ..self.info }, ..self }
    }

    /// Leaves out the ranges, marks and samples from now on. They have no correlation ids, so the other records read as
    /// they would with them.
    pub(super) fn skip_ranges_and_samples(&mut self) {
        self.reader.skip_ranges_and_samples();
    }

    /// Reads only the metadata of the remaining blocks, which is quick. The result has no counts and no fault.
    pub fn read_metadata(mut self) -> Result<Info, Error> {
        self.reader.skip_activities();
        self.finish()
    }

    /// Reads only as far as the description of the process and of its first capture window.
    pub fn head(self) -> Result<Info, Error> {
        self.read_metadata_until(|info, _| info.start_ns().is_some())
    }

    /// Reads metadata until `is_enough` accepts what is known and the number of blocks read.
    pub(super) fn read_metadata_until(
        mut self,
        is_enough: fn(&Info, u64) -> bool,
    ) -> Result<Info, Error> {
        self.reader.skip_activities();
        self.corrections.read_only_the_start();
        while self.next_block()?.is_some_and(|it| !is_enough(it.info, it.batch.position)) {}
        Ok(Info { first_block: self.reader.first_block(), ..self.info })
    }

    pub fn next_block(&mut self) -> Result<Option<Block<'_>>, Error> {
        self.next(true)
    }

    /// Reads a block without decoding its packed records. [`take_packed`](Self::take_packed) decodes them.
    pub(super) fn next_packed_block(&mut self) -> Result<Option<Block<'_>>, Error> {
        self.next(false)
    }

    /// Fails if the records cannot be decoded. Their index has been counted, so going on without them would show
    /// their time as idle.
    pub(super) fn take_packed(&mut self) -> Result<PackedRecords, Error> {
        self.reader.take_packed().ok_or_else(|| Error::Corrupt(self.info.path.clone()))
    }

    fn next(&mut self, should_unpack: bool) -> Result<Option<Block<'_>>, Error> {
        if self.reader.next_indexed_batch().map_err(at(&self.info.path))?.is_none() {
            return Ok(None);
        }
        self.corrections.apply(&mut self.reader);
        if should_unpack {
            self.reader.unpack();
        }
        let batch = self.reader.batch_mut();
        self.info.add(batch);
        Ok(Some(Block { batch, info: &self.info }))
    }

    /// What is known from the blocks read so far.
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// Reads the remaining blocks.
    pub fn finish(mut self) -> Result<Info, Error> {
        while self.next_packed_block()?.is_some() {}
        let (condition, first_block) = (self.reader.condition().clone(), self.reader.first_block());
        Ok(Info { condition, first_block, ..self.info })
    }
}

/// The corrections make passes of their own, so a log that comes from a pipe is first copied to a temporary file.
fn open_with_corrections(files: &LogFiles) -> Result<(Vec<Opened>, Rc<Corrections>), Error> {
    let mut opened = files.open()?;
    let Some(pipe) = opened.pop_if(|_| files.all().len() == 1 && !files.can_reopen()) else {
        let files = files.clone();
        let reopen =
            move || Some(concatenate(files.open().ok()?.into_iter().map(Opened::into_source)));
        return Ok((opened, Corrections::new(reopen).into()));
    };
    let copy_all = || -> Result<(File, Rc<File>), ReadError> {
        let copy = copy_of_log(pipe.into_source())?;
        Ok((copy.try_clone()?, copy.into()))
    };
    let (copy, shared) = copy_all().map_err(at(files.path()))?;
    let reopen = move || Some(Box::new(ReadAt(Rc::clone(&shared), 0)) as Source);
    Ok((vec![Opened::Seekable(copy)], Corrections::new(reopen).into()))
}

/// Makes further passes over the bytes that a first pass read.
pub(super) struct Rereader {
    files: LogFiles,
    snapshot: Snapshot,
    wrap: Box<dyn Fn(Source) -> Source>,
    corrections: Rc<Corrections>,
}

impl Rereader {
    /// `first` is the result of the first pass. `from` is where to resume, with the number of operations before it.
    pub fn open(&self, first: &Info, from: Option<(Bookmark, u64)>) -> Result<Log, Error> {
        let (path, corrections) = (self.files.path(), Rc::clone(&self.corrections));
        let offset = from.map_or(0, |(bookmark, _)| bookmark.offset);
        let source = (self.wrap)(self.snapshot.read_from(offset).map_err(at(path))?);
        let Some((bookmark, operations)) = from else {
            return Ok(Log::new(&self.files, source, corrections)?.select(first.selection.clone()));
        };
        // The capture windows that were described before the bookmark are known from the first pass.
        let info = Info { operations_read: [operations; 2], ..first.clone() };
        Ok(Log { reader: Reader::resume(source, bookmark).map_err(at(path))?, corrections, info })
    }
}
