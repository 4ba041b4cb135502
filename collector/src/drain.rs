//! The thread that turns CUPTI's buffers into compressed blocks.

use crate::buffers::{self, Span};
use crate::cuda::cupti::Cupti;
use crate::decode::{Decoded, Decoder};
use crate::log::Log;
use crate::worker::Worker;
use crate::{messages, queue};
use cuwake_format::{LossCause, Note, Timestamp};
use std::io;
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Thread};

/// Each order is carried out after the buffers that were complete when it was given.
pub enum Order {
    /// CUPTI was flushed: write all that there is.
    Ship {
        now: Timestamp,
        dropped_by_cupti: u64,
        /// The windows that had closed before the flush, and may be complete now.
        closed: Vec<u32>,
    },
    /// Answer when all that was shipped is on the disk.
    Confirm(Sender<io::Result<()>>),
    Finish,
}

static THREAD: OnceLock<Thread> = OnceLock::new();

/// Tells the drain thread that there is work. It takes no lock.
pub fn wake() {
    THREAD.get().inspect(|thread| thread.unpark());
}

pub struct Drain {
    orders: Sender<Order>,
    notes: Sender<Note>,
    pub worker: Worker,
}

impl Drain {
    pub fn spawn(cupti: &'static Cupti, decoder: Decoder, log: Log) -> io::Result<Self> {
        let ((orders, given), (notes, noted)) = (mpsc::channel(), mpsc::channel());
        let worker = Worker::spawn("cuwake-drain", move || {
            if let Err(error) = run(cupti, decoder, log, &given, &noted) {
                messages::complain(format_args!(
                    "cannot go on with the log: {error}; the program runs on untraced"
                ));
            }
        })?;
        _ = THREAD.set(worker.thread.clone());
        Ok(Self { orders, notes, worker })
    }

    /// It gets into the log ahead of the records that are made after this call.
    pub fn note(&self, note: Note) {
        _ = self.notes.send(note);
    }

    /// An order to a thread that has ended is dropped: the thread said why it ended.
    pub fn order(&self, order: Order) {
        _ = self.orders.send(order);
        wake();
    }
}

fn run(
    cupti: &Cupti,
    mut decoder: Decoder,
    mut log: Log,
    orders: &Receiver<Order>,
    notes: &Receiver<Note>,
) -> io::Result<()> {
    let take_notes = |log: &mut Log| notes.try_iter().try_for_each(|note| log.encoder.note(&note));
    loop {
        thread::park();
        let given: Vec<_> = orders.try_iter().collect();
        for buffer in buffers::completed() {
            let spans = buffer.spans();
            take_notes(&mut log)?;
            encode(cupti, buffer.filled(), &spans, &mut decoder, &mut log)?;
            buffer.recycle();
            log.ship_if_full()?;
        }
        let mut own_records: Vec<_> = queue::take().collect();
        // Each change of window takes a block.
        own_records.sort_by_key(|&(window, _)| window);
        take_notes(&mut log)?;
        own_records.iter().try_for_each(|(window, record)| log.push(*window, record))?;
        log.ship_if_full()?;
        for order in given {
            match order {
                Order::Ship { now, dropped_by_cupti, mut closed } => {
                    if !closed.is_empty() {
                        let finished = buffers::take_finished(cupti);
                        take_notes(&mut log)?;
                        for taken in finished {
                            encode(
                                cupti,
                                taken.bytes(),
                                &[Span::all_of(taken.window)],
                                &mut decoder,
                                &mut log,
                            )?;
                        }
                    }
                    closed.retain(|&window| !buffers::hold_records_of(window));
                    log.advance_to(now);
                    log.lose(LossCause::CuptiDropped, Some(dropped_by_cupti));
                    log.lose(
                        LossCause::CollectorBehind,
                        Some(buffers::take_dropped_count() + queue::take_dropped_count()),
                    );
                    log.ship()?;
                    log.complete(closed);
                }
                Order::Confirm(answer) => {
                    log.when_written(move |file| _ = answer.send(file.sync_data()))
                }
                Order::Finish => return log.finish(),
            }
        }
    }
}

fn encode(
    cupti: &Cupti,
    buffer: &[u8],
    mut spans: &[Span],
    decoder: &mut Decoder,
    log: &mut Log,
) -> io::Result<()> {
    tracing::trace!(bytes = buffer.len(), "buffer");
    for record in cupti.records(buffer) {
        let record = match record {
            Ok(record) => record,
            Err(code) => {
                tracing::warn!(code, "CUPTI cannot walk its own buffer");
                log.lose(LossCause::NotUnderstood, None);
                continue;
            }
        };
        let offset = record.as_ptr().addr() - buffer.as_ptr().addr();
        while let [span, later @ ..] = spans
            && span.end <= offset
        {
            spans = later;
        }
        let Some(&Span { window, is_taken: false, .. }) = spans.first() else { continue };
        // SAFETY: the record is as CUPTI wrote it, and CUPTI keeps the names that it points to.
        match unsafe { decoder.decode(record, window.map(|open| open.level)) } {
            Decoded::Activity(activity) => log.push(window.map(|open| open.index), &activity)?,
            Decoded::Device(device) => log.encoder.note(&Note::Device(device))?,
            Decoded::Unknown => log.lose(LossCause::NotUnderstood, Some(1)),
            Decoded::Unwanted => {}
        }
    }
    Ok(())
}
