//! The fields of a trace beside its events.

use super::frames::SAMPLE_PERIOD_NS;
use cuwake_format::{Device, DeviceId, Process};
use serde_json::{Map, Value};

#[derive(Default)]
pub(super) struct Fields(pub Map<String, Value>);

fn number<T: TryFrom<u64>>(value: &Value) -> Option<T> {
    let whole = || value.as_f64().filter(|it| *it >= 0.0).map(|it| it as u64);
    value.as_u64().or_else(whole).or_else(|| value.as_str()?.trim().parse().ok())?.try_into().ok()
}

impl Fields {
    pub const KEPT: [&str; 9] = [
        "schemaVersion",
        "baseTimeNanoseconds",
        "distributedInfo",
        "deviceProperties",
        "host_name",
        "cupti_version",
        "cuda_driver_version",
        "cuda_runtime_version",
        "cuwake",
    ];

    fn get(&self, key: &str) -> &Value {
        self.0.get(key).unwrap_or(&Value::Null)
    }

    pub fn base_ns(&self) -> u64 {
        number(self.get("baseTimeNanoseconds")).unwrap_or(0)
    }

    pub fn process(&self, pid: u32) -> Process {
        let job = self.get("distributedInfo");
        let runtime = number::<u32>(self.get("cuda_runtime_version"));
        let profiler = if self.0.contains_key("cuwake") { "cuwake" } else { "torch.profiler" };
        Process {
            host: self.get("host_name").as_str().unwrap_or(Process::UNKNOWN_HOST).into(),
            pid,
            rank: number(&job["rank"]),
            world_size: number(&job["world_size"]),
            clock: "unknown".into(),
            cuwake_version: env!("CARGO_PKG_VERSION").into(),
            cupti_version: number(self.get("cupti_version")),
            driver_cuda_version: number(self.get("cuda_driver_version")),
            runtime_version: runtime.map(|it| format!("{}.{}", it / 1000, it % 1000 / 10)),
            imported_from: Some(profiler.into()),
            sample_period_ns: Some(SAMPLE_PERIOD_NS),
            ..Process::default()
        }
    }

    pub fn devices(&self) -> impl Iterator<Item = Device> {
        self.get("deviceProperties").as_array().into_iter().flatten().filter_map(|it| {
            Some(Device {
                device: DeviceId(number(&it["id"])?),
                name: it["name"].as_str()?.into(),
                uuid: String::new(),
                compute_capability: ["computeMajor", "computeMinor"]
                    .map(|key| number(&it[key]).unwrap_or(0)),
                multiprocessors: number(&it["numSms"]).unwrap_or(0),
                memory_bytes: number(&it["totalGlobalMem"]).unwrap_or(0),
            })
        })
    }

    /// Those of the log from which cuwake exported the trace.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let warnings = self.get("cuwake")["warnings"].as_array().into_iter().flatten();
        warnings.filter_map(|it| Some(format!("its log had this warning: {}", it.as_str()?)))
    }
}
