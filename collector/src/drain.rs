//! The thread that turns CUPTI's buffers into compressed blocks.

use crate::buffers::{self, Buffer};
use crate::cuda::cupti::Cupti;
use crate::decode::{Decoded, Decoder};
use crate::log::Log;
use crate::worker::Worker;
use crate::{messages, nvtx};
use cuwake_format::{LossCause, Note, Timestamp};
use std::io;
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Thread};

/// Each order is carried out after the buffers that were complete when it was given.
pub enum Order {
    Note(Note),
    /// CUPTI was flushed: write all that there is.
    Ship {
        now: Timestamp,
        dropped_by_cupti: u64,
    },
    Finish,
}

static THREAD: OnceLock<Thread> = OnceLock::new();

/// Tells the drain thread that there is work. It takes no lock.
pub fn wake() {
    THREAD.get().inspect(|thread| thread.unpark());
}

pub struct Drain {
    orders: Sender<Order>,
    pub worker: Worker,
}

impl Drain {
    pub fn spawn(cupti: &'static Cupti, decoder: Decoder, log: Log) -> io::Result<Self> {
        let (orders, received) = mpsc::channel();
        let worker = Worker::spawn("cuwake-drain", move || {
            if let Err(error) = run(cupti, decoder, log, &received) {
                messages::complain(format_args!(
                    "cannot go on with the log: {error}; the program runs on untraced"
                ));
            }
        })?;
        _ = THREAD.set(worker.thread.clone());
        Ok(Self { orders, worker })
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
) -> io::Result<()> {
    loop {
        let given: Vec<_> = orders.try_iter().collect();
        for buffer in buffers::completed() {
            encode(cupti, &buffer, &mut decoder, &mut log)?;
            buffer.recycle();
            log.ship_if_full()?;
        }
        nvtx::take().try_for_each(|record| log.encoder.push(&record))?;
        log.ship_if_full()?;
        for order in given {
            match order {
                Order::Note(note) => log.encoder.note(&note)?,
                Order::Ship { now, dropped_by_cupti } => {
                    log.advance_to(now);
                    log.lose(LossCause::CuptiDropped, Some(dropped_by_cupti));
                    log.lose(
                        LossCause::CollectorBehind,
                        Some(buffers::take_dropped_count() + nvtx::take_dropped_count()),
                    );
                    log.ship()?;
                }
                Order::Finish => return log.finish(),
            }
        }
        thread::park();
    }
}

fn encode(cupti: &Cupti, buffer: &Buffer, decoder: &mut Decoder, log: &mut Log) -> io::Result<()> {
    tracing::trace!(bytes = buffer.filled().len(), "buffer");
    for record in cupti.records(buffer.filled()) {
        // SAFETY: the record is as CUPTI wrote it, and CUPTI keeps the names that it points to.
        match record.map(|record| unsafe { decoder.decode(record) }) {
            Ok(Decoded::Activity(activity)) => log.encoder.push(&activity)?,
            Ok(Decoded::Device(device)) => log.encoder.note(&Note::Device(device))?,
            Ok(Decoded::Unknown) => log.lose(LossCause::NotUnderstood, Some(1)),
            Err(code) => {
                tracing::warn!(code, "CUPTI cannot walk its own buffer");
                log.lose(LossCause::NotUnderstood, None);
            }
        }
    }
    Ok(())
}
