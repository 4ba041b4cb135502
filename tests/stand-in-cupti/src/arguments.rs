//! Recordings hold no arguments. For the calls behind events and waits, they are made up from those records: a
//! handle is an id.

use cupti_sys::*;
use raw_recording::Record;
use std::ptr;

/// A call of the driver, as its callbacks would show it.
pub struct DriverCall {
    pub name: &'static str,
    pub arguments: [usize; 2],
    pub context: usize,
    pub correlation: u32,
    pub result: u32,
}

pub fn call_behind(record: &Record) -> Option<DriverCall> {
    let call = |name, arguments: [u32; 2], context: u32, correlation, result| {
        let (arguments, context) = (arguments.map(|id| id as usize), context as usize);
        Some(DriverCall { name, arguments, context, correlation, result })
    };
    match record.kind() {
        CUPTI_ACTIVITY_KIND_CUDA_EVENT => {
            // SAFETY: any bytes make a valid record struct.
            let it: CUpti_ActivityCudaEvent2 = unsafe { read_record(record.bytes()) };
            call("cuEventRecord", [it.eventId, it.streamId], it.contextId, it.correlationId, 0)
        }
        CUPTI_ACTIVITY_KIND_SYNCHRONIZATION => {
            // SAFETY: as above.
            let it: CUpti_ActivitySynchronization2 = unsafe { read_record(record.bytes()) };
            let (name, arguments) = match it.type_ {
                CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE => {
                    ("cuEventSynchronize", [it.cudaEventId, 0])
                }
                CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT => {
                    ("cuStreamWaitEvent", [it.streamId, it.cudaEventId])
                }
                CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE => {
                    ("cuStreamSynchronize", [it.streamId, 0])
                }
                _ => ("cuCtxSynchronize", [0; 2]),
            };
            call(name, arguments, it.contextId, it.correlationId, it.returnValue)
        }
        _ => None,
    }
}

impl DriverCall {
    pub fn data(&mut self, site: CUpti_ApiCallbackSite) -> CUpti_CallbackData {
        CUpti_CallbackData {
            callbackSite: site,
            functionName: ptr::null(),
            functionParams: self.arguments.as_ptr().cast(),
            functionReturnValue: (&raw mut self.result).cast(),
            symbolName: ptr::null(),
            context: ptr::without_provenance_mut(self.context),
            contextUid: 0,
            correlationData: ptr::null_mut(),
            correlationId: self.correlation,
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetStreamIdEx(
    _context: usize,
    stream: usize,
    _is_per_thread: u8,
    id: &mut u32,
) -> CUptiResult {
    cuptiGetContextId(stream, id)
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetContextId(context: usize, id: &mut u32) -> CUptiResult {
    *id = context as u32;
    CUPTI_SUCCESS
}
