//! The thread that turns CUPTI's buffers and the sources' records into compressed blocks.

use super::annotators::{Annotator, Annotators};
use super::buffers::{self, CompletedBuffer, DeviceClocks, FLUSH_PERIOD, Placement, Scan};
use super::decode::{Decoded, Decoder, RepeatCache};
use super::input::{Command, DrainHandle, Flushed, Pipeline};
use super::log::Log;
use crate::cuda::calls::Calls;
use crate::cuda::{Cupti, clock};
use crate::os::stderr;
use crate::os::worker::Worker;
use crossbeam_channel::{Receiver, unbounded};
use cupti_sys::CUptiResult;
use cuwake_format::{Heartbeat, LossCause, Metadata, Status};
use std::time::{Duration, Instant};
use std::{io, thread};

/// The longest time between two heartbeats while there is an open window or unfinished work.
const HEARTBEAT_PERIOD: Duration = Duration::from_millis(900);
const IDLE_HEARTBEAT_PERIOD: Duration = Duration::from_secs(5);

/// It must not be called again once it has succeeded.
pub fn spawn(
    pipeline: &'static Pipeline,
    cupti: &'static Cupti,
    calls: &'static Calls,
    annotators: Vec<Box<dyn Annotator>>,
    log: Log,
) -> io::Result<()> {
    let ((commands, commands_in), (metadata, metadata_in)) = (unbounded(), unbounded());
    let worker = Worker::spawn("cuwake-drain", move || {
        let drain = Drain {
            pipeline,
            cupti,
            decoder: Decoder::new(calls),
            repeats: RepeatCache::default(),
            annotators: Annotators::new(annotators),
            log,
            metadata: metadata_in,
            last_heartbeat: (Instant::now(), Heartbeat::default()),
            scanned_ns: 0,
        };
        if let Err(error) = drain.run(&commands_in) {
            stderr::print_fatal(format_args!(
                "cannot continue the log: {error}; the program runs on untraced"
            ));
        }
    })?;
    _ = pipeline.drain.set(DrainHandle { commands, metadata, worker });
    Ok(())
}

struct Drain {
    pipeline: &'static Pipeline,
    cupti: &'static Cupti,
    decoder: Decoder,
    repeats: RepeatCache,
    annotators: Annotators,
    log: Log,
    metadata: Receiver<Metadata>,
    last_heartbeat: (Instant, Heartbeat),
    /// When the last periodic scan ended, on the monotonic clock.
    scanned_ns: u64,
}

impl Drain {
    fn run(mut self, commands: &Receiver<Command>) -> io::Result<()> {
        let (pool, mut clocks) = (&self.pipeline.buffers, DeviceClocks::default());
        let mut flush_deadline = Instant::now() + 2 * FLUSH_PERIOD;
        loop {
            // A wait for the writer parks too, and may have used up the wake-up for a command.
            if commands.is_empty() {
                thread::park_timeout(flush_deadline.saturating_duration_since(Instant::now()));
            }
            let (woken_at, commands) = (Instant::now(), Vec::from_iter(commands.try_iter()));
            for mut buffer in pool.completed() {
                buffer.calibrate(self.cupti, &mut clocks);
                self.encode_buffer(buffer)?;
            }
            self.annotators.update();
            self.encode_queue()?;
            let was_flushed =
                commands.iter().any(|it| matches!(it, Command::Write(flush) if flush.is_periodic));
            for command in commands {
                match command {
                    Command::Write(flush) => {
                        // A flush from before the last scan says nothing about what that scan saw.
                        let is_periodic = flush.is_periodic && flush.started_ns > self.scanned_ns;
                        self.write(Flushed { is_periodic, ..flush }, &mut clocks)?;
                    }
                    Command::Sync(reply) => {
                        self.log.when_written(move |file| _ = reply.send(file.sync_data()))
                    }
                    Command::MarkEnd(window, then) => {
                        self.log.mark_end(window.map(Metadata::Window).as_slice())?;
                        self.log.when_written(move |_| then());
                        // If the process lives on, the next heartbeat is due at once, and removes the mark.
                        self.last_heartbeat.0 =
                            woken_at.checked_sub(IDLE_HEARTBEAT_PERIOD).unwrap_or(woken_at);
                    }
                    Command::Finish => {
                        // The exit has stopped waiting for us, so some buffers were skipped.
                        if pool.is_abandoned() {
                            self.log.add_loss(LossCause::CollectorBehind, None);
                        }
                        return self.log.finish();
                    }
                    Command::Abort => return self.log.write_out(),
                }
            }
            if was_flushed {
                flush_deadline = woken_at + 2 * FLUSH_PERIOD;
            } else if woken_at >= flush_deadline {
                // A flush can block behind a thread that waits for the GPU inside the driver.
                flush_deadline = woken_at + FLUSH_PERIOD;
                let now = clock::now();
                let flush = Flushed { now, is_periodic: true, is_overdue: true, ..<_>::default() };
                self.write(flush, &mut clocks)?;
            }
        }
    }

    fn encode_metadata(&mut self) -> io::Result<()> {
        self.metadata.try_iter().try_for_each(|it| self.log.encoder.push_metadata(&it))
    }

    fn begin_buffer(&mut self) -> io::Result<()> {
        self.repeats.clear();
        self.annotators.update();
        self.encode_metadata()
    }

    /// It is not inlined, so that its loop has the registers to itself.
    #[inline(never)]
    fn encode_buffer(&mut self, buffer: CompletedBuffer) -> io::Result<()> {
        self.begin_buffer()?;
        let (pool, bytes) = (&self.pipeline.buffers, buffer.bytes());
        tracing::trace!(bytes = bytes.len(), "buffer");
        let mut is_all_timed = true;
        // The records below this address are final and belong to this window, so they need no placement.
        let mut plain = (0, 0);
        // An exit that has stopped waiting for us is about to tear CUPTI down.
        for record in self.cupti.records(bytes).take_while(|_| !pool.is_abandoned()) {
            let Ok(record) = record.inspect_err(|&code| self.lose_rest_of_buffer(code)) else {
                is_all_timed = false;
                break;
            };
            buffers::prefetch_beyond(record);
            let (address, (until, window)) = (record.as_ptr().addr(), plain);
            if address < until && self.encode_repeat(record, window) {
                continue;
            }
            is_all_timed &= !buffers::is_untimed(record);
            let offset = address - bytes.as_ptr().addr();
            if let Some(placement) = buffer.placement_at(offset) {
                let until = bytes.as_ptr().addr().saturating_add(buffer.end_of_placement(offset));
                plain = placement.plain_window().map_or((0, 0), |window| (until, window));
                self.decode_and_encode(record, placement)?;
            }
        }
        pool.release(buffer, is_all_timed);
        Ok(())
    }

    #[cold]
    fn lose_rest_of_buffer(&mut self, code: CUptiResult) {
        tracing::warn!(code, "CUPTI cannot walk its own buffer");
        self.log.add_loss(LossCause::NotUnderstood, None);
    }

    fn encode_queue(&mut self) -> io::Result<()> {
        let mut queued = self.pipeline.queue.take();
        loop {
            let mut records: Vec<_> = queued.by_ref().take(4096).collect();
            // Each change of window starts a new block.
            records.sort_by_key(|&(window, _)| window);
            self.encode_metadata()?;
            if records.is_empty() {
                return Ok(());
            }
            for (window, record) in &records {
                self.log.push(*window, record, Status::Final)?;
            }
        }
    }

    fn encode(&mut self, record: &[u8], placement: Placement) -> io::Result<()> {
        let is_done =
            placement.plain_window().is_some_and(|window| self.encode_repeat(record, window));
        if is_done { Ok(()) } else { self.decode_and_encode(record, placement) }
    }

    /// Returns false if the record must be decoded, as an untimed one always must.
    #[inline(always)]
    fn encode_repeat(&mut self, record: &[u8], window: u32) -> bool {
        let found = self.repeats.find(record, |row| self.annotators.variant(row));
        found.is_some_and(|(shape, row)| self.log.push_row(window, shape, row))
    }

    #[inline(never)]
    fn decode_and_encode(&mut self, record: &[u8], placement: Placement) -> io::Result<()> {
        let Placement { window, status, times_estimated } = placement;
        // SAFETY: the record is as CUPTI wrote it, and CUPTI keeps the names that it points to.
        match unsafe { self.decoder.decode(record, window.map(|open| open.level)) } {
            Decoded::Activity(mut activity) => {
                if times_estimated {
                    activity.mark_times_as_estimated();
                }
                let can_repeat = self.annotators.annotate(&mut activity, &mut self.log.encoder)?;
                let shape = self.log.push(window.map(|open| open.index), &activity, status)?;
                if let Some(shape) = shape.filter(|_| can_repeat) {
                    self.repeats.insert(record, |row| self.annotators.variant(row), shape);
                }
            }
            Decoded::Device(device) => {
                self.annotators.see_device(&device);
                self.log.encoder.push_metadata(&Metadata::Device(device))?
            }
            Decoded::Unknown => self.log.add_loss(LossCause::NotUnderstood, Some(1)),
            Decoded::Unwanted => {}
        }
        Ok(())
    }

    /// Reads what is new in the buffers that CUPTI still holds, and sends everything to the writer.
    fn write(&mut self, flush: Flushed, clocks: &mut DeviceClocks) -> io::Result<()> {
        let Flushed { now, is_periodic, is_overdue, dropped_by_cupti, mut closed, .. } = flush;
        let Pipeline { buffers: pool, queue, .. } = self.pipeline;
        let mut scan = Scan::new(pool, self.cupti, clocks, &closed, is_periodic);
        scan.is_stale = is_overdue;
        while let Some(copied) = scan.next_buffer() {
            self.begin_buffer()?;
            let mut records = copied.iter().take_while(|_| !pool.is_abandoned());
            records.try_for_each(|(record, placement)| self.encode(record, placement))?;
        }
        // A heartbeat after the final flush would make its untimed operations look as if they were still running.
        if is_periodic && !self.pipeline.is_exiting() {
            self.scanned_ns = clock::monotonic_ns();
            let age = scan.unread_since_ns.map(clock::elapsed_since);
            let age = age.filter(|&age| age > 2 * FLUSH_PERIOD);
            let held_since_ns = age.and_then(|age| clock::before(now, age));
            let (backlogs, lost_records) = (scan.finish(), self.log.lost_records);
            self.heartbeat(Heartbeat { time_ns: now, held_since_ns, lost_records, backlogs })?;
        }
        closed.retain(|&window| !pool.has_records_of(window));

        self.log.advance_to(now);
        let was_out_of_memory = dropped_by_cupti > 0 && pool.take_has_declined();
        let cause =
            if was_out_of_memory { LossCause::CollectorBehind } else { LossCause::CuptiDropped };
        self.log.add_loss(cause, Some(dropped_by_cupti));
        let dropped = pool.take_dropped_count() + queue.take_dropped_count();
        self.log.add_loss(LossCause::CollectorBehind, Some(dropped));
        self.log.write_out()?;
        self.log.complete(closed);
        Ok(())
    }

    /// Logs the heartbeat if one is due, or if it says more than that time has passed.
    fn heartbeat(&mut self, heartbeat: Heartbeat) -> io::Result<()> {
        let without_times = |heartbeat: &Heartbeat| {
            let backlogs = heartbeat.backlogs.iter();
            let counts = backlogs.map(|it| (it.device, it.stream, it.operations, it.has_started));
            (heartbeat.held_since_ns.is_some(), Vec::from_iter(counts))
        };
        let is_idle =
            self.pipeline.window.get().is_none() && without_times(&heartbeat) == Default::default();
        let period = if is_idle { IDLE_HEARTBEAT_PERIOD } else { HEARTBEAT_PERIOD };
        let (last_at, last) = &self.last_heartbeat;
        let mut backlogs = heartbeat.backlogs.iter().zip(&last.backlogs);
        let has_new_oldest = backlogs.any(|(now, then)| now.waited_ns < then.waited_ns);
        if last_at.elapsed() >= period
            || without_times(&heartbeat) != without_times(last)
            || has_new_oldest
        {
            self.log.encoder.push_metadata(&Metadata::Heartbeat(heartbeat.clone()))?;
            self.last_heartbeat = (Instant::now(), heartbeat);
        }
        Ok(())
    }
}
