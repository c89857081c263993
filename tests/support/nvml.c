/* Stands in for NVML. STANDIN_GPUS lists compute capabilities, as in "8.0 9.0".
   "0.N" is a GPU for which NVML returns the error N. STANDIN_NAME starts each one's name. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int majors[8], minors[8], count;

int nvmlInit_v2(void)
{
    const char *text = (getenv("STANDIN_GPUS") ?: "");
    int used;
    for (count = 0; sscanf(text, "%d.%d%n", &majors[count], &minors[count], &used) == 2; count++)
        text += used;
    return count == 0;
}

int nvmlInit(void) { return nvmlInit_v2(); }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *out) { return *out = count, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *out) { return *out = index + 1, majors[index] ? 0 : minors[index]; }
int nvmlDeviceGetName(long gpu, char *out, unsigned size) { return snprintf(out, size, "%s %ld", getenv("STANDIN_NAME") ?: "Stand-in", gpu - 1), 0; }
int nvmlDeviceGetUUID(long gpu, char *out, unsigned size) { return snprintf(out, size, "GPU-%ldabc", gpu - 1), 0; }

int nvmlDeviceGetCudaComputeCapability(long gpu, int *major, int *minor)
{
    return *major = majors[gpu - 1], *minor = minors[gpu - 1], 0;
}
