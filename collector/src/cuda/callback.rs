//! What CUPTI passes to a callback.

use crate::os::{c_text, thread};
use cupti_sys::*;
use cuwake_format::Correlation;
use std::ffi::c_void;

/// `CU_STREAM_PER_THREAD`.
const PER_THREAD_STREAM: usize = 2;

pub struct Callback {
    pub domain: CUpti_CallbackDomain,
    pub id: u32,
    data: *const c_void,
}

impl Callback {
    /// # Safety
    /// The arguments must be those of a callback from CUPTI that lasts for as long as the result.
    pub unsafe fn new(domain: CUpti_CallbackDomain, id: u32, data: *const c_void) -> Self {
        Self { domain, id, data }
    }

    /// `None` unless this is the entry to or the exit from a driver call.
    pub fn driver_call(&self) -> Option<Call<'_>> {
        self.api_call().filter(|_| self.domain == CUPTI_CB_DOMAIN_DRIVER_API)
    }

    /// The same for a call of either API.
    #[inline]
    pub fn api_call(&self) -> Option<Call<'_>> {
        let is_call =
            matches!(self.domain, CUPTI_CB_DOMAIN_DRIVER_API | CUPTI_CB_DOMAIN_RUNTIME_API);
        // SAFETY: this is the struct of those domains.
        unsafe { is_call.then_some(self.data)?.cast::<CUpti_CallbackData>().as_ref() }.map(Call)
    }

    /// `None` unless a graph node is being created, cloned or destroyed.
    pub fn graph_data(&self) -> Option<&CUpti_GraphData> {
        let ids = [
            CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED,
            CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED,
            CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING,
        ];
        let data = (self.domain == CUPTI_CB_DOMAIN_RESOURCE && ids.contains(&self.id))
            .then_some(self.data)?;
        // SAFETY: this is the struct of the resource domain, and in these callbacks it describes a graph.
        unsafe {
            (*data.cast::<CUpti_ResourceData>())
                .resourceDescriptor
                .cast::<CUpti_GraphData>()
                .as_ref()
        }
    }

    /// The handles of the stream that is being created or destroyed, and of its context.
    pub fn stream_resource(&self) -> Option<(usize, usize)> {
        let ids = [CUPTI_CBID_RESOURCE_STREAM_CREATED, CUPTI_CBID_RESOURCE_STREAM_DESTROY_STARTING];
        // SAFETY: this is the struct of the resource domain, and in these callbacks its handle is a stream.
        (self.domain == CUPTI_CB_DOMAIN_RESOURCE && ids.contains(&self.id)).then(|| unsafe {
            let data = &*self.data.cast::<CUpti_ResourceData>();
            (data.resourceHandle.stream.addr(), data.context.expose_provenance())
        })
    }
}

/// A call that is being entered or left.
pub struct Call<'a>(&'a CUpti_CallbackData);

impl Call<'_> {
    pub fn is_entry(&self) -> bool {
        self.0.callbackSite == CUPTI_API_ENTER
    }

    /// It is false at the entry.
    pub fn has_succeeded(&self) -> bool {
        self.return_code() == Some(0)
    }

    /// It is absent at the entry. The call must be one that returns an error code, as nearly all do.
    pub fn return_code(&self) -> Option<u32> {
        // SAFETY: at the exit, this points to the call's `CUresult` or `cudaError_t`.
        (self.0.callbackSite == CUPTI_API_EXIT)
            .then(|| unsafe { *self.0.functionReturnValue.cast::<u32>() })
    }

    pub fn correlation(&self) -> Correlation {
        Correlation(self.0.correlationId)
    }

    /// The handle of the thread's current context.
    pub fn context(&self) -> usize {
        self.0.context.expose_provenance()
    }

    pub fn arguments(&self, is_per_thread: bool) -> Arguments {
        Arguments { start: self.0.functionParams.cast(), is_per_thread }
    }

    /// It is meaningful only in a kernel launch.
    pub fn address_of_kernel_name(&self) -> usize {
        self.0.symbolName.addr()
    }

    /// # Safety
    /// The call must be a kernel launch, as CUPTI leaves the field undefined in other calls.
    pub unsafe fn kernel_name(&self) -> Option<&[u8]> {
        // SAFETY: in a launch it is null or the kernel's name.
        unsafe { c_text(self.0.symbolName) }
    }
}

/// The struct that holds a call's arguments, as `generated_cuda_meta.h` declares it.
pub struct Arguments {
    pub start: *const usize,
    /// Whether the null stream means the per-thread default stream in this call.
    pub is_per_thread: bool,
}

impl Arguments {
    /// # Safety
    /// The call must have an argument of type `T` after `index` arguments of 64 bits each.
    pub unsafe fn get<T: Default>(&self, index: usize) -> T {
        if self.start.is_null() {
            return T::default();
        }
        // SAFETY: the caller's promise.
        unsafe { self.start.add(index).cast::<T>().read() }
    }

    /// # Safety
    /// The same as for [`get`](Self::get).
    pub unsafe fn stream(&self, index: usize) -> StreamArgument {
        // SAFETY: the caller's promise.
        StreamArgument { handle: unsafe { self.get(index) }, is_per_thread: self.is_per_thread }
    }
}

#[derive(Clone, Copy)]
pub struct StreamArgument {
    pub handle: usize,
    /// Whether a null handle means the per-thread default stream.
    pub is_per_thread: bool,
}

impl StreamArgument {
    /// A number that is the same for one stream in every call, and different for every other stream. Handles are
    /// even, so the per-thread default streams get the odd numbers.
    pub fn key(self) -> usize {
        let is_per_thread =
            self.handle == PER_THREAD_STREAM || self.handle == 0 && self.is_per_thread;
        if is_per_thread { (thread::current_id().0 as usize) << 1 | 1 } else { self.handle }
    }
}
