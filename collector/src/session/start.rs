//! Starts the recording, when the driver injects us or when the program's code opens its first window.
//!
//! The driver and NVTX call in on any thread, perhaps inside the loader's lock, so they never wait for a start that
//! is in progress.

use super::flush::Flusher;
use super::recording::{FORKED, Recording};
use super::state::{CuptiState, Session};
use super::triggers::{CaptureSocket, budget};
use super::windows::Windows;
use super::{exit, exit_hooks, process};
use crate::cuda::calls::Calls;
use crate::cuda::clock;
use crate::cuda::select::{Selected, select};
use crate::error::{Error, ErrorKind, Result, invalid, unavailable};
use crate::os::worker::Worker;
use crate::os::{leak, stderr};
use crate::pipeline::log::Log;
use crate::pipeline::{Command, Flushed, drain, writer};
use crate::sources::activity::{ActivityKinds, NVTX_LEVEL};
use crate::sources::other_profilers::OtherProfiler;
use crate::sources::{self, Context, Source, Start};
use cuwake_format::{Metadata, Name, Trigger, Warning};
use cuwake_platform::cuda::driver::Driver;
use cuwake_platform::cuda::injection;
use cuwake_platform::cuda::loaded::LoadedFiles;
use cuwake_settings::{self as settings, Plan, Settings};
use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{io, thread};

const DEFAULT_FOLDER: &str = "cuwake-logs";
/// How long code waits for a start on another thread, which in turn waits for the GPU to go idle.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// A CUPTI that has our buffer callbacks and our subscription, unless another profiler has them.
struct Attached {
    state: &'static CuptiState,
    calls: &'static Calls,
    sources: &'static [&'static dyn Source],
    other_profiler: Option<OtherProfiler>,
    hook_failure: Option<io::Error>,
}

/// The ways in.
impl Session {
    pub fn on_cuda_start(&'static self) {
        self.was_injected.store(true, SeqCst);
        match self.recording.get() {
            Some(Ok(_)) => exit_hooks::register_handler(),
            Some(Err(error)) => stderr::print_fatal(format_args!("{error}; it runs untraced")),
            None if settings::recording_is_wanted() => _ = self.try_start(None, true),
            None => {}
        }
    }

    /// Returns whether this copy of NVTX has been hooked.
    ///
    /// # Safety
    /// `get_export_table` must come from NVTX.
    pub unsafe fn on_nvtx_start(&'static self, get_export_table: *mut c_void) -> bool {
        let is_wanted = match self.recording.get() {
            Some(recording) => recording.is_ok(),
            None => self.prepare() || self.nvtx.late.is_requested(),
        };
        if !is_wanted {
            self.nvtx.late.set_may_have_missed();
            return false;
        }
        // SAFETY: the caller's promise.
        unsafe { self.nccl.wrap(get_export_table, || self.nvtx.install(get_export_table)) }
    }

    /// Gets ready for the ranges and steps that come before CUDA starts. Returns whether the environment asks for a
    /// recording.
    pub fn prepare(&'static self) -> bool {
        let settings = self.is_launched().then(Settings::from_environment);
        let Some(Ok(settings)) = settings else { return false };
        match &settings.plan {
            Plan::WholeRun | Plan::Budget(_) => self.pipeline.window.expect_first(settings.level),
            Plan::Range(name, occurrences) => self.triggers.watch_range(name, *occurrences),
            _ => {}
        }
        true
    }

    /// Records the rest of the run within an overhead budget, unless the settings of a launcher decide that.
    pub fn record_within(&'static self, budget: f64, folder: Option<&Path>) -> Result<()> {
        let recording = self.start_for_code(folder)?;
        if self.is_launched() { Ok(()) } else { budget::arm(recording, budget, Trigger::Budget) }
    }

    /// Returns the recording, and starts it first if necessary. `folder` is where the program's code wants the log.
    pub fn start_for_code(&'static self, folder: Option<&Path>) -> Result<&'static Recording> {
        let since = Instant::now();
        let recording = loop {
            match self.try_start(folder, false) {
                Some(outcome) => break outcome?,
                None if since.elapsed() < START_TIMEOUT => thread::sleep(Duration::from_millis(1)),
                None => {
                    return Err(
                        ErrorKind::TimedOut.because("another thread is still starting CUPTI")
                    );
                }
            }
        };
        match folder.filter(|&folder| folder != recording.folder && !self.is_launched()) {
            None => Ok(recording),
            Some(other) => Err(invalid(format_args!(
                "the output cannot be {other:?}: a process has one log, and this one's is in {:?}",
                recording.folder
            ))),
        }
    }
}

impl Session {
    /// Whether the process runs under `cuwake run`, a preload or an injection, and does not merely have us linked in.
    fn is_launched(&self) -> bool {
        settings::recording_is_wanted()
            && (self.was_injected.load(SeqCst) || injection::injected_library().is_some())
    }

    /// Returns `None` while another thread is starting the recording.
    fn try_start(
        &'static self,
        folder: Option<&Path>,
        is_with_cuda: bool,
    ) -> Option<Result<&'static Recording>> {
        if let Some(known) = self.recording.get().or_else(|| self.failure.get().cloned().map(Err)) {
            return Some(known);
        }
        let pid = std::process::id();
        match self.starting_pid.compare_exchange(0, pid, SeqCst, SeqCst) {
            Ok(_) => {}
            Err(starting) if starting == pid => return None,
            Err(_) => return Some(Err(unavailable(FORKED))),
        }

        let is_launched = self.is_launched();
        let outcome = self.start(folder.filter(|_| !is_launched), is_launched, is_with_cuda);
        match &outcome {
            Ok(_) => {}
            Err(error) if is_launched => {
                self.pipeline.close_queue();
                self.pipeline.window.set(None);
                _ = self.failure.set(error.clone());
                stderr::print_fatal(format_args!("{error}; the program runs untraced"));
            }
            // The program's code gets the error, and may try again.
            Err(_) => self.starting_pid.store(0, SeqCst),
        }
        Some(outcome)
    }

    fn start(
        &'static self,
        folder: Option<&Path>,
        is_launched: bool,
        is_with_cuda: bool,
    ) -> Result<&'static Recording> {
        let pipeline = self.pipeline;
        let (settings, folder) = read_settings(folder, is_launched)?;
        stderr::enable_diagnostics(settings.log);

        let driver = Driver::load().map_err(unavailable)?;
        let loaded = LoadedFiles::of_this_process();
        let state = self.load_cupti(&settings, &driver, &loaded);
        if !is_launched {
            state.clone()?;
        }
        let needs_socket = settings.plan == Plan::Manual && state.is_ok();
        let socket = needs_socket.then(CaptureSocket::bind).transpose()?;
        let cupti = state.as_ref().ok().map(|state| state.selected.cupti);
        let mut process = process::describe(&settings, &driver, cupti, loaded);
        process.capture_socket = socket.as_ref().map(|socket| socket.name.clone());

        let limits = settings.limits;
        let (to_writer, writer) =
            writer::spawn(folder.clone(), &process, limits, !is_launched).map_err(unavailable)?;
        let disk = Arc::clone(&to_writer.disk);
        if !is_launched {
            disk.path()?;
        }
        pipeline.set_memory_limit(limits.buffer_bytes());

        let mut log = Log::new(to_writer, &pipeline.totals);
        let attached = state.and_then(|state| self.attach(state));
        attached.iter().flat_map(|it| it.sources).for_each(|it| it.describe(&mut process));
        log.encoder.push_metadata(&Metadata::Process(Box::new(process))).map_err(unavailable)?;
        let attached = match attached {
            Ok(attached) => attached,
            Err(error) => {
                // The log is left with the reason why it is empty.
                let warning = Metadata::Warning(Warning { message: error.to_string() });
                _ = log.encoder.push_metadata(&warning).and_then(|()| log.finish());
                writer.wait(exit::TIMEOUT);
                return Err(error);
            }
        };
        let Attached { state, calls, sources, other_profiler, .. } = attached;
        let cupti = state.selected.cupti;

        // Nothing may fail once the drain thread runs, or a second attempt would start another. So the flush thread
        // is started first, and ends by itself if it is given nothing to do.
        let (to_flusher, from_start) = crossbeam_channel::bounded(1);
        let flusher =
            Worker::spawn("cuwake-flush", move || _ = from_start.recv().map(Flusher::run))
                .map_err(unavailable)?;
        let annotators = sources.iter().filter_map(|source| source.annotator()).collect();
        drain::spawn(pipeline, cupti, calls, annotators, log).map_err(unavailable)?;

        let sees_everything = is_with_cuda && other_profiler.is_none();
        let cupti_records_nvtx = sees_everything && settings.plan == Plan::WholeRun;
        let mut activity = self.configure_activity(&attached, &settings, is_with_cuda);
        for source in sources {
            source.start(&mut Start {
                settings: &settings,
                activity: &mut activity,
                sees_everything,
            });
        }
        if cupti_records_nvtx {
            activity.start_with_cuda(settings.level);
        }
        let windows = Windows::new(
            pipeline,
            cupti,
            state.sharing,
            self.ranges,
            sources,
            activity,
            other_profiler,
        );
        let recording = leak(Recording {
            level: settings.level,
            disk,
            folder,
            pipeline,
            cupti,
            cuda: &self.cuda,
            windows: windows.into(),
            flusher,
            sync_requests: crossbeam_channel::unbounded(),
        });
        _ = to_flusher.send(Flusher { recording, sources, exit: &self.exit, writer });

        let armed = self.triggers.arm(recording, &settings.plan, state.subscription, calls, socket);
        if let Some(error) = attached.hook_failure {
            pipeline.warn(format!("other profilers in this process may fail: {error}"));
        }
        if let Err(error) = armed {
            pipeline.warn(format!("no window will open: {error}"));
        }
        if cupti_records_nvtx && settings.level >= NVTX_LEVEL {
            // SAFETY: there is no other profiler, so `attach` has registered our buffer callbacks.
            unsafe { self.nvtx.offer_to(cupti) };
        }
        pipeline.send(Command::Write(Flushed { now: clock::now(), ..Flushed::default() }));

        state.sharing.set_recorder(recording);
        self.recording.set(recording);
        if let Err(error) = exit_hooks::install() {
            pipeline.warn(format!(
                "the last records will be lost if the process ends by _exit or exec: {error}"
            ));
        }
        self.triggers.on_recording_started();
        Ok(recording)
    }

    fn load_cupti(
        &self,
        settings: &Settings,
        driver: &Driver,
        loaded: &LoadedFiles,
    ) -> Result<&CuptiState> {
        if let Some(state) = self.cupti.get() {
            return Ok(state);
        }
        let selected = select(settings.cupti.as_deref(), driver, loaded).map_err(see_doctor)?;
        Ok(self.cupti.get_or_init(|| CuptiState::new(self.pipeline, selected)))
    }

    fn attach(&'static self, state: &'static CuptiState) -> Result<Attached> {
        let &CuptiState { selected: Selected { cupti, is_in_use }, subscription, sharing, .. } =
            state;
        let other_profiler = sharing.find_running(is_in_use, exit_hooks::register_handler);
        if other_profiler.is_none() {
            sharing.register_buffer_callbacks().map_err(see_doctor)?;
            clock::agree_with(cupti);
        }
        // Without the hooks, our subscription would keep other profilers from getting theirs.
        let hook_failure = sharing.install_hooks().err();
        if hook_failure.is_none() && other_profiler.is_none() {
            _ = subscription
                .subscribe()
                .inspect_err(|error| tracing::info!("no callbacks: {error}"));
        }
        let calls = state
            .calls
            .get_or_init(|| Calls::new(|domain, id| cupti.call_name(domain, id).map(Name::new)));
        let context = Context { pipeline: self.pipeline, cupti, subscription, calls };
        let sources =
            state.sources.get_or_init(|| sources::create_all(context, &self.nvtx, &self.nccl));
        Ok(Attached { state, calls, sources, other_profiler, hook_failure })
    }

    fn configure_activity(
        &self,
        attached: &Attached,
        settings: &Settings,
        is_with_cuda: bool,
    ) -> ActivityKinds {
        let is_before_contexts = || {
            attached.other_profiler.is_none()
                && (is_with_cuda || self.cuda.get().is_ok_and(|cuda| !cuda.has_started()))
        };
        let cupti = attached.state.selected.cupti;
        let mut activity = ActivityKinds::new(cupti, attached.calls, is_before_contexts);
        if settings.event_times {
            activity.time_events();
        }
        if settings.whole_graphs {
            activity.record_whole_graphs();
        }
        activity
    }
}

/// Also returns the folder for the log.
fn read_settings(folder: Option<&Path>, is_launched: bool) -> Result<(Settings, PathBuf)> {
    let mut settings = Settings::from_environment().map_err(invalid)?;
    if !is_launched {
        injection::other_profiler().map_or(Ok(()), |tool| Err(unavailable(tool)))?;
        settings.plan = Plan::Code;
    }
    let folder = match folder.map(PathBuf::from).or(settings.output.take()) {
        Some(folder) => folder,
        None => settings::absolute(DEFAULT_FOLDER.as_ref()).map_err(invalid)?,
    };
    settings.output = Some(folder.clone());
    Ok((settings, folder))
}

fn see_doctor(cause: impl std::fmt::Display) -> Error {
    unavailable(format_args!("{cause} (`cuwake doctor` says what to do)"))
}
