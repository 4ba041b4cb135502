//! Samples NVML for each device on which the process has a context, on a thread of its own.

use super::source::{Context, Poll, Source, Start};
use crate::cuda::clock;
use crate::os::worker::Worker;
use crate::os::{fork, leak};
use crate::pipeline::Pipeline;
use crate::pipeline::annotators::Annotator;
use crossbeam_channel::{Receiver, Sender};
use cuwake_format::{Activity, Device, DeviceId, Encoder, Level, Telemetry};
use cuwake_platform::cuda::nvml::{self, Nvml};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;
use std::time::Duration;
use std::{io, thread};

/// So that a short run has samples too, each capture window begins with this many at the shorter period. Under an
/// overhead budget, which samples between the windows too, only the run does.
const QUICK_SAMPLES: u32 = 40;
const QUICK_PERIOD: Duration = Duration::from_millis(250);
const PERIOD: Duration = Duration::from_secs(1);
/// How long an exit waits for the thread to leave NVML, whose destructors run next.
const EXIT_TIMEOUT: Duration = Duration::from_millis(100);

/// A device that the process has a context on, with its UUID.
type UsedDevice = (DeviceId, String);

pub struct DeviceTelemetry {
    pipeline: &'static Pipeline,
    used: (Sender<UsedDevice>, Receiver<UsedDevice>),
    worker: OnceLock<Worker>,
}

impl DeviceTelemetry {
    pub fn new(context: Context) -> &'static Self {
        leak(Self {
            pipeline: context.pipeline,
            used: crossbeam_channel::unbounded(),
            worker: OnceLock::new(),
        })
    }

    fn run(&self) {
        let (pipeline, mut nvml, mut devices) = (self.pipeline, None, Vec::new());
        let (mut last_window, mut samples) = (None, 0);
        while !pipeline.is_exiting() && !pipeline.has_drain_ended() {
            let window = pipeline.window_for_monitoring(Level::Gpu);
            let is_new = std::mem::replace(&mut last_window, window) != window
                && !pipeline.has_overhead_budget();
            samples = if is_new { 0 } else { samples + 1 };
            let sampled = window
                .filter(|_| !devices.is_empty() || !self.used.1.is_empty())
                .and_then(|window| {
                    fork::unless_forking(|| -> Result<(), String> {
                        for (id, uuid) in self.used.1.try_iter() {
                            let library = *nvml.insert(nvml.map_or_else(Nvml::load, Ok)?);
                            devices.extend(library.device(&uuid).map(|device| (id, device)));
                        }
                        devices
                            .iter_mut()
                            .for_each(|(id, device)| pipeline.push(window, sample(*id, device)));
                        Ok(())
                    })
                });
            if let Some(Err(error)) = sampled {
                return tracing::info!("the log has no telemetry: {error}");
            }
            samples = samples.min(QUICK_SAMPLES);
            thread::park_timeout(if samples < QUICK_SAMPLES { QUICK_PERIOD } else { PERIOD });
        }
    }
}

fn sample(id: DeviceId, device: &mut nvml::Device) -> Telemetry {
    let (time_ns, [sm_clock_mhz, max_sm_clock_mhz]) = (clock::now(), device.sm_clocks_mhz());
    let [power_w, power_limit_w, default_power_limit_w] =
        device.power_mw().map(|it| Some(it? / 1000));
    let [sm_percent, tensor_percent, dram_percent] =
        device.gpm_percent().unwrap_or_default().map(|it| Some(it?.round() as u32));
    let processes = device.processes();
    Telemetry {
        time_ns,
        device: id,
        sm_clock_mhz,
        max_sm_clock_mhz,
        clock_reasons: device.clock_reasons().map(|bits| bits as u32),
        power_w,
        power_limit_w,
        default_power_limit_w,
        temperature_c: device.temperature_c(),
        memory_used_mib: device.memory_used_bytes().map(|bytes| (bytes >> 20) as u32),
        utilization_percent: device.utilization_percent(),
        processes,
        // One that ran a moment ago may have ended.
        active_processes: device.active_processes().map(|it| it.min(processes.unwrap_or(it))),
        sm_percent,
        tensor_percent,
        dram_percent,
    }
}

impl Source for DeviceTelemetry {
    fn annotator(&'static self) -> Option<Box<dyn Annotator>> {
        let (uuids, with_context) = Default::default();
        Some(Box::new(UsedDevices { source: self, uuids, with_context }))
    }

    fn start(&'static self, start: &mut Start) {
        if !start.settings.no_telemetry {
            fork::watch();
            _ = Worker::spawn("cuwake-nvml", || self.run()).map(|worker| self.worker.set(worker));
        }
    }

    fn poll(&self, reason: Poll) {
        if let Some(worker) = self.worker.get().filter(|_| reason == Poll::Exit) {
            worker.thread.unpark();
            worker.wait(EXIT_TIMEOUT);
        }
    }
}

/// Tells the thread of each device once CUPTI has given both its description and a context on it.
struct UsedDevices {
    source: &'static DeviceTelemetry,
    /// A device's UUID is taken out when it is sent.
    uuids: BTreeMap<DeviceId, Option<String>>,
    with_context: BTreeSet<DeviceId>,
}

impl UsedDevices {
    fn send(&mut self, id: DeviceId) {
        let uuid = self.uuids.get_mut(&id).filter(|_| self.with_context.contains(&id));
        uuid.and_then(Option::take).map(|uuid| self.source.used.0.send((id, uuid)));
    }
}

impl Annotator for UsedDevices {
    fn see_device(&mut self, device: &Device) {
        self.uuids.entry(device.device).or_insert_with(|| Some(device.uuid.clone()));
        self.send(device.device);
    }

    fn annotate(&mut self, record: &mut Activity, _: &mut Encoder) -> io::Result<bool> {
        if let Activity::Context(context) = record {
            self.with_context.insert(context.device);
            self.send(context.device);
        }
        Ok(true)
    }
}
