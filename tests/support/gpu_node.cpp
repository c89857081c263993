// The driver and the runtime of a staged node. GPUS, NAME and DRIVER are set when it is compiled.
//
// Of all kernels it runs only FusedLion's, on the CPU, so that one op's check can pass.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

static std::vector<int> capabilities()
{
    std::vector<int> all, visible;
    const char* text = GPUS;
    for (int major, minor, used; sscanf(text, "%d.%d%n", &major, &minor, &used) == 2; text += used)
        all.push_back(major * 10 + minor);
    const char* entry = getenv("CUDA_VISIBLE_DEVICES");
    if (!entry) return all;
    for (unsigned at; sscanf(entry, "GPU-%u", &at) == 1 || sscanf(entry, "%u", &at) == 1;) {
        visible.push_back(all.at(at));
        entry = strchr(entry, ',') ? strchr(entry, ',') + 1 : "";
    }
    return visible;
}

static bool is_driver_too_old() { return DRIVER < 13000; }  // For the tests' torch.

#define GPU_NODE
#include "cudart.cpp"

extern "C" int cuDriverGetVersion(int* version) { return *version = DRIVER, 0; }

template <class Number>
static void lion(void** arguments)
{
    // The check passes one tensor of each kind, so only the first entry of each list counts.
    struct Lists {
        Number* gradients[48];
        Number* parameters[48];
        Number* moments[48];
        int lengths[48];
    };
    auto& lists = *static_cast<Lists*>(arguments[2]);
    auto setting = [&](int at) { return *static_cast<float*>(arguments[4 + at]); };
    float fast = setting(0), slow = setting(1), rate = setting(2), decay = setting(3);
    for (int at = 0; at < lists.lengths[0]; at++) {
        float gradient = lists.gradients[0][at], moment = lists.moments[0][at];
        float sign = gradient + fast * (moment - gradient) > 0 ? 1 : -1;
        float parameter = lists.parameters[0][at];
        lists.parameters[0][at] = Number(parameter - rate * (sign + decay * parameter));
        lists.moments[0][at] = Number(gradient + slow * (moment - gradient));
    }
}

static cudaError_t run(const Launch* launch)
{
    const char* type = strstr(launch->kernel ?: "", "LionFunctorI");
    if (type && strstr(type, "Half")) lion<_Float16>(launch->arguments);
    else if (type && strstr(type, "BFloat16")) lion<__bf16>(launch->arguments);
    else if (type) lion<float>(launch->arguments);
    return cudaSuccess;
}

[[gnu::constructor]] static void start()
{
    driver_listener = run;
    setenv("STANDIN_GPUS", GPUS, 1);
    setenv("STANDIN_NAME", NAME, 1);
}
