/* Stands in for the CUDA driver, with one GPU of compute capability 9.0.
   It runs nothing, and tells on stderr when it is initialised or asked to launch. */
#include <stdio.h>
#include <string.h>

int cuInit(unsigned flags) { return fputs("libcuda: cuInit\n", stderr), 0; }
int cuDriverGetVersion(int *out) { return *out = 13020, 0; }
int cuDeviceGetCount(int *out) { return *out = 1, 0; }
int cuDeviceGet(int *out, int index) { return *out = 0, 0; }
int cuCtxGetDevice(int *out) { return *out = 0, 0; }
int cuCtxGetCurrent(long *out) { return *out = 1, 0; }
int cuDevicePrimaryCtxRetain(long *out, int device) { return *out = 1, 0; }
int cuModuleLoadData(long *out, const char *image) { return *out = 1, memcmp(image, "\177ELF", 4); }
int cuModuleGetFunction(char **out, long module, const char *name) { return *out = strdup(name), 0; }
int cuFuncGetAttribute(int *out, int attribute, long function) { return *out = attribute ? 0 : 1024, 0; }
int cuGetErrorString(int error, const char **out) { return *out = "the stand-in failed", 0; }
int cuStreamIsCapturing(long stream, int *out) { return *out = 0, 0; }

int cuDeviceGetAttribute(int *out, int attribute, int device)
{
    enum { MAJOR = 75, MINOR = 76 };
    return *out = attribute == MAJOR ? 9 : attribute == MINOR ? 0 : 1 << 16, 0;
}

int cuPointerGetAttribute(long *out, int attribute, long pointer) { return *out = pointer, 0; }

int cuLaunchKernelEx(const unsigned *grid, const char *function, void **parameters, void **extra)
{
    return fprintf(stderr, "libcuda: launched %s on %u blocks\n", function, grid[0]), 0;
}

#define NOTHING(name) int name() { return 0; }
NOTHING(cuCtxSetCurrent) NOTHING(cuCtxGetLimit) NOTHING(cuCtxSetLimit) NOTHING(cuModuleUnload)
NOTHING(cuFuncSetAttribute) NOTHING(cuFuncSetCacheConfig) NOTHING(cuPointerGetAttributes)
