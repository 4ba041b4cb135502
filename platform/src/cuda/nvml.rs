//! NVML, the driver's library for monitoring. The types and numbers are those of `nvml.h`.

use libloading::Library;
use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_void};
use std::ptr;
use std::time::{Duration, Instant};

const SUCCESS: u32 = 0;
const NOT_FOUND: u32 = 6;
const INSUFFICIENT_SIZE: u32 = 7;
const CLOCK_SM: u32 = 1;
const TEMPERATURE_GPU: u32 = 0;
/// `NVML_GPM_METRIC_SM_UTIL`, `ANY_TENSOR_UTIL` and `DRAM_BW_UTIL`.
const GPM_METRICS: [u32; 3] = [2, 5, 10];
/// `NVML_GPM_METRIC_MAX` grows from release to release. In CUDA 13.5 it is 477.
const GPM_METRICS_ROOM: usize = 2048;
const MAX_PROCESS_SAMPLES: usize = 1024;
/// About five times a second, NVML finds one of the processes that take turns on a device. It takes a dozen such
/// samples to find them all.
const ACTIVE_FOR: Duration = Duration::from_secs(3);

type Handle = *mut c_void;

#[derive(Clone, Copy)]
pub struct Nvml(&'static Library);

pub struct Device {
    nvml: Nvml,
    handle: Handle,
    /// Two GPM samples, and whether the first has been filled. There are none before Hopper.
    gpm: Option<([Handle; 2], bool)>,
    /// The time of the latest sample of the processes' use, on NVML's clock.
    processes_seen: u64,
    /// When each pid was last found running.
    last_active: BTreeMap<u32, Instant>,
}

/// `nvmlProcessUtilizationSample_t`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct ProcessSample {
    pid: u32,
    timestamp: u64,
    sm_percent: u32,
    other_percents: [u32; 3],
}

/// `nvmlGpmMetric_t`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct GpmMetric {
    id: u32,
    result: u32,
    value: f64,
    names: [usize; 3],
}

/// `nvmlGpmMetricsGet_t`.
#[repr(C)]
struct GpmRequest {
    version: u32,
    count: u32,
    samples: [Handle; 2],
    metrics: [GpmMetric; GPM_METRICS_ROOM],
}

/// Calls a function by its name, and gives its result, or `None` if this NVML lacks it.
macro_rules! call {
    ($nvml:expr, $name:expr $(, $argument:expr => $type:ty)*) => {
        $nvml.0.get::<unsafe extern "C" fn($($type),*) -> u32>($name).ok().map(|it| it($($argument),*))
    };
}

impl Nvml {
    /// Loads and starts the library for good. NVML counts its users, so the program can start and stop it too.
    pub fn load() -> Result<Self, String> {
        // SAFETY: this is NVIDIA's library.
        let library = unsafe { Library::new("libnvidia-ml.so.1") }.map_err(|it| it.to_string())?;
        let nvml = Self(Box::leak(Box::new(library)));
        // SAFETY: it takes no arguments.
        match unsafe { call!(nvml, "nvmlInit_v2") } {
            Some(SUCCESS) => Ok(nvml),
            code => Err(format!("nvmlInit returned {}", code.unwrap_or(u32::MAX))),
        }
    }

    /// `uuid` is as nvidia-smi prints it. NVML's own numbers ignore `CUDA_VISIBLE_DEVICES`.
    pub fn device(self, uuid: &str) -> Option<Device> {
        let (uuid, mut handle) = (CString::new(uuid).ok()?, ptr::null_mut());
        // SAFETY: both pointers are valid for the call.
        let code = unsafe {
            call!(self, "nvmlDeviceGetHandleByUUID", uuid.as_ptr() => *const c_char, &mut handle => *mut Handle)
        };
        let new_sample = || {
            let mut sample = ptr::null_mut();
            // SAFETY: the pointer is valid for the call.
            let code = unsafe { call!(self, "nvmlGpmSampleAlloc", &mut sample => *mut Handle) };
            (code? == SUCCESS).then_some(sample)
        };
        (code? == SUCCESS).then(|| {
            let gpm = new_sample().zip(new_sample()).map(|samples| (samples.into(), false));
            Device { nvml: self, handle, gpm, processes_seen: 0, last_active: BTreeMap::new() }
        })
    }
}

impl Device {
    /// # Safety
    /// The function must take a device and a pointer to a `T`.
    unsafe fn get<T: Default>(&self, function: &str) -> Option<T> {
        let mut value = T::default();
        // SAFETY: the caller's promise.
        let code =
            unsafe { call!(self.nvml, function, self.handle => Handle, &mut value => *mut T) };
        (code? == SUCCESS).then_some(value)
    }

    /// # Safety
    /// The function must take a device, an enum and a pointer to an unsigned int.
    unsafe fn get_of(&self, function: &str, which: u32) -> Option<u32> {
        let mut value = 0;
        // SAFETY: the caller's promise.
        let code = unsafe {
            call!(self.nvml, function, self.handle => Handle, which => u32, &mut value => *mut u32)
        };
        (code? == SUCCESS).then_some(value)
    }

    /// The present clock of the SMs, and the highest.
    pub fn sm_clocks_mhz(&self) -> [Option<u32>; 2] {
        // SAFETY: both have that type.
        ["nvmlDeviceGetClockInfo", "nvmlDeviceGetMaxClockInfo"]
            .map(|it| unsafe { self.get_of(it, CLOCK_SM) })
    }

    pub fn clock_reasons(&self) -> Option<u64> {
        // SAFETY: both have that type. The second is the name before CUDA 12.2.
        unsafe {
            self.get("nvmlDeviceGetCurrentClocksEventReasons")
                .or_else(|| self.get("nvmlDeviceGetCurrentClocksThrottleReasons"))
        }
    }

    /// The power that is drawn, its limit, and the default limit.
    pub fn power_mw(&self) -> [Option<u32>; 3] {
        let functions = [
            "nvmlDeviceGetPowerUsage",
            "nvmlDeviceGetEnforcedPowerLimit",
            "nvmlDeviceGetPowerManagementDefaultLimit",
        ];
        // SAFETY: all three have that type.
        functions.map(|it| unsafe { self.get(it) })
    }

    pub fn temperature_c(&self) -> Option<u32> {
        // SAFETY: it has that type.
        unsafe { self.get_of("nvmlDeviceGetTemperature", TEMPERATURE_GPU) }
    }

    pub fn memory_used_bytes(&self) -> Option<u64> {
        // SAFETY: `nvmlMemory_t` is the total, the free and the used bytes.
        unsafe { self.get("nvmlDeviceGetMemoryInfo") }.map(|[_, _, used]: [u64; 3]| used)
    }

    pub fn utilization_percent(&self) -> Option<u32> {
        // SAFETY: `nvmlUtilization_t` is that of the GPU, and that of its memory.
        unsafe { self.get("nvmlDeviceGetUtilizationRates") }.map(|[gpu, _]: [u32; 2]| gpu)
    }

    /// How many processes have a context. Their pids are of no use, as in a container they are the host's.
    pub fn processes(&self) -> Option<u32> {
        let mut count = 0;
        // SAFETY: with a count of 0 it writes only the count.
        let code = unsafe {
            call!(self.nvml, "nvmlDeviceGetComputeRunningProcesses_v3",
                self.handle => Handle, &mut count => *mut u32, ptr::null_mut() => *mut c_void)
        };
        matches!(code?, SUCCESS | INSUFFICIENT_SIZE).then_some(count)
    }

    /// How many processes have run kernels lately. The first answer would reach back to before this process started,
    /// and is left out.
    pub fn active_processes(&mut self) -> Option<u32> {
        let mut samples = vec![ProcessSample::default(); MAX_PROCESS_SAMPLES];
        let (mut count, seen) = (samples.len() as u32, self.processes_seen);
        // SAFETY: there is room for that many samples.
        let code = unsafe {
            call!(self.nvml, "nvmlDeviceGetProcessUtilization", self.handle => Handle,
                samples.as_mut_ptr() => *mut ProcessSample, &mut count => *mut u32, seen => u64)
        };
        samples.truncate(match code? {
            SUCCESS => count as usize,
            NOT_FOUND => 0,
            _ => return None,
        });
        self.processes_seen = samples.iter().map(|it| it.timestamp).fold(seen.max(1), u64::max);
        (seen > 0).then_some(())?;
        let (now, active) = (Instant::now(), samples.iter().filter(|it| it.sm_percent > 0));
        self.last_active.extend(active.filter(|it| it.timestamp > seen).map(|it| (it.pid, now)));
        self.last_active.retain(|_, last| now - *last < ACTIVE_FOR);
        Some(self.last_active.len() as u32)
    }

    /// The activity of the SMs, the tensor cores and the memory since the last call, which must be over 100 ms ago.
    pub fn gpm_percent(&mut self) -> Option<[Option<f64>; 3]> {
        let (samples, is_filled) = self.gpm.as_mut()?;
        // SAFETY: the sample is one of NVML's.
        let code = unsafe {
            call!(self.nvml, "nvmlGpmSampleGet", self.handle => Handle, samples[1] => Handle)
        };
        let has_both = std::mem::replace(is_filled, code == Some(SUCCESS)) && *is_filled;
        let mut request = GpmRequest {
            version: 1,
            count: GPM_METRICS.len() as u32,
            samples: *samples,
            metrics: [GpmMetric::default(); GPM_METRICS_ROOM],
        };
        samples.reverse();
        request.metrics.iter_mut().zip(GPM_METRICS).for_each(|(metric, id)| metric.id = id);
        has_both.then_some(())?;
        // SAFETY: the request is as large as any release's, and both samples are filled.
        let code =
            unsafe { call!(self.nvml, "nvmlGpmMetricsGet", &mut request => *mut GpmRequest) };
        let value = |it: GpmMetric| {
            Some(it.value).filter(|value| it.result == SUCCESS && value.is_finite())
        };
        (code? == SUCCESS).then(|| std::array::from_fn(|index| value(request.metrics[index])))
    }
}
