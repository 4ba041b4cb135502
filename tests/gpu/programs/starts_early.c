/* A shared library that starts CUDA as it is loaded. */
int cuInit(unsigned flags);

__attribute__((constructor)) static void start_cuda(void) { cuInit(0); }
