//! Regenerates what the project derives from NVIDIA's headers.

use crate::nvidia::{self, Unpacked};
use anyhow::Result;
use cuwake_tests::workspace_root;
use std::fmt::Write;
use std::fs;

const RELEASE: &str = "13.5";

pub const FUNCTIONS: &[&str] = &[
    "cuptiActivityDisable",
    "cuptiActivityEnable",
    "cuptiActivityEnableAndDump",
    "cuptiActivityEnableCudaEventDeviceTimestamps",
    "cuptiActivityEnableDriverApi",
    "cuptiActivityEnableRuntimeApi",
    "cuptiActivityFlushAll",
    "cuptiActivityGetNextRecord",
    "cuptiActivityGetNumDroppedRecords",
    "cuptiActivityRegisterCallbacks",
    "cuptiActivityRegisterTimestampCallback",
    "cuptiActivitySetAttribute",
    "cuptiEnableCallback",
    "cuptiGetCallbackName",
    "cuptiGetContextId",
    "cuptiGetDeviceId",
    "cuptiGetGraphNodeId",
    "cuptiGetResultString",
    "cuptiGetStreamIdEx",
    "cuptiGetTimestamp",
    "cuptiGetVersion",
    "cuptiNvtxInitialize2",
    "cuptiSetThreadIdType",
    "cuptiSubscribe",
    "cuptiSubscribe_v2",
    "cuptiUnsubscribe",
];

const TYPES: &[&str] = &[
    "CUpti_ActivityAPI",
    "CUpti_ActivityContext",
    "CUpti_ActivityCudaEvent2",
    "CUpti_ActivityDevice4",
    "CUpti_ActivityGraphTrace2",
    "CUpti_ActivityKernel9",
    "CUpti_ActivityMarker2",
    "CUpti_ActivityMarkerData",
    "CUpti_ActivityMemcpy6",
    "CUpti_ActivityMemcpyPtoP4",
    "CUpti_ActivityMemory3",
    "CUpti_ActivityMemset4",
    "CUpti_ActivityName",
    "CUpti_ActivityOverhead2",
    "CUpti_ActivityStream",
    "CUpti_ActivitySynchronization2",
    "CUpti_CallbackData",
    "CUpti_CallbackFunc",
    "CUpti_CallbackIdResource",
    "CUpti_GraphData",
    "CUpti_ResourceData",
];

/// CUPTI exports `cuptiNvtxInitialize2` for NVTX injection, but no header declares it.
const HEADER: &str = "#include <cupti.h>\nCUptiResult cuptiNvtxInitialize2(void *getExportTable);";

pub fn regenerate() -> Result<()> {
    let release = nvidia::fetch(RELEASE)?;
    let bindings = bindgen::builder()
        .header_contents("cuwake.h", HEADER)
        .clang_args(release.include_flags()?)
        .allowlist_function(FUNCTIONS.join("|"))
        .allowlist_type(TYPES.join("|"))
        // A byte of bit fields that we do not read, and that would bring hundreds of lines.
        .blocklist_type("CUpti_ActivityKernel9__bindgen_ty_1.*")
        .raw_line("pub type CUpti_ActivityKernel9__bindgen_ty_1 = u8;")
        .dynamic_library_name("Cupti")
        .dynamic_link_require_all(false)
        .prepend_enum_name(false)
        .generate_comments(false)
        .layout_tests(false)
        .derive_debug(false)
        .rustfmt_configuration_file(Some(workspace_root().join("rustfmt.toml")))
        .generate()?;
    bindings.write_to_file(workspace_root().join("cupti-sys/src/bindings.rs"))?;

    for api in ["driver", "runtime"] {
        let table = workspace_root().join(format!("tests/stand-in-cupti/src/{api}-calls.txt"));
        fs::write(table, call_table(&release, api)?)?;
    }
    Ok(())
}

/// One `id name` line for each call of an API, as `cuptiGetCallbackName` would name it.
fn call_table(release: &Unpacked, api: &str) -> Result<String> {
    let header =
        fs::read_to_string(release.file(&format!("nvidia/*/include/cupti_{api}_cbid.h"))?)?;
    let prefix = format!("CUPTI_{}_TRACE_CBID_", api.to_uppercase());
    let mut table = String::new();
    for entry in header.lines().filter_map(|line| line.trim().strip_prefix(&prefix)) {
        match entry.split_once('=') {
            Some((name, id)) if name.contains("cu") => {
                writeln!(table, "{} {}", id.trim().trim_end_matches(','), name.trim())?;
            }
            _ => {}
        }
    }
    Ok(table)
}
