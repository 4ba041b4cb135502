/* As much of the driver's header as examples/windows.c needs, for machines without a toolkit. */
typedef void *CUcontext, *CUmodule, *CUfunction, *CUstream;
enum { CUDA_SUCCESS };

int cuInit(unsigned);
int cuDevicePrimaryCtxRetain(CUcontext *, int);
int cuCtxSetCurrent(CUcontext);
int cuModuleLoad(CUmodule *, const char *);
int cuModuleGetFunction(CUfunction *, CUmodule, const char *);
int cuStreamCreate(CUstream *, unsigned);
int cuStreamSynchronize(CUstream);
int cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream,
                   void **, void **);
