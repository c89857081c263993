#include "gpu.h"

#include <map>

#include "cublas.cpp"

namespace portable {

// Neither it nor the device changes during a call, but by the guard below. An op asks for each launch.
thread_local std::optional<cudaStream_t> current_stream;

void forget_stream() { current_stream.reset(); }

void check_cuda(cudaError_t status)
{
    if (status == cudaSuccess) return;
    cudaGetLastError();  // Or the next call would get it again.
    int driver = 0;      // 12080 stands for 12.8.
    cudaDriverGetVersion(&driver);
    TORCH_CHECK(status != cudaErrorInsufficientDriver,
                "The GPU ops of ds-prebuilt-ops' portable wheel need an NVIDIA driver for CUDA ",
                CUDART_VERSION / 1000, ".0 or newer. This node's is for CUDA ",
                driver / 1000, ".", driver % 1000 / 10, ". Update the driver.");
    TORCH_CHECK(false, "CUDA error: ", cudaGetErrorString(status));
}

// The quantizer leaves that to torch's next kernel, which would not see this runtime's error.
void check_launches() { check_cuda(cudaGetLastError()); }

}  // namespace portable

namespace at::cuda {

using portable::torch_api;

namespace {

// It calls a function that takes no tensor, and so has no __torch_function__ to keep out.
template <class Result, class... Arguments>
Result ask_cuda(nanobind::handle function, Arguments... arguments)
{
    portable::WithoutCollections uncollected;
    return nanobind::cast<Result>(portable::invoke(function, arguments...));
}

// Returns torch's current device. Until torch has started CUDA, asking it would run Python.
int follow_torch()
{
    portable::InPython entered;
    static nanobind::handle get_device = nanobind::getattr(torch_api.c, "_cuda_getDevice").release();
    static bool has_started = false;
    has_started = has_started || torch_api.module.attr("cuda").attr("_initialized").is(nanobind::bool_(true));
    int own;
    portable::check_cuda(cudaGetDevice(&own));
    int torchs = has_started ? ask_cuda<int>(get_device) : own;
    // Setting it would also displace a context that the user has made current.
    if (own != torchs) portable::check_cuda(cudaSetDevice(torchs));
    return torchs;
}

}  // namespace

cudaStream_t getCurrentCUDAStream()
{
    if (!portable::current_stream) {
        portable::InPython entered;
        static nanobind::handle get = nanobind::getattr(torch_api.c, "_cuda_getCurrentRawStream").release();
        portable::current_stream = reinterpret_cast<cudaStream_t>(ask_cuda<uintptr_t>(get, follow_torch()));
    }
    return *portable::current_stream;
}

cudaStream_t getStreamFromPool(bool has_high_priority)
{
    constexpr int highest = -100;  // torch takes the nearest that the GPU has.
    follow_torch();
    portable::InTorch entered;
    auto stream = portable::call(torch_api.c, "_CudaStreamBase", has_high_priority ? highest : 0);
    return reinterpret_cast<cudaStream_t>(nanobind::cast<uintptr_t>(stream.attr("cuda_stream")));
}

cudaDeviceProp* getCurrentDeviceProperties()
{
    static auto& known = *new std::map<int, cudaDeviceProp>;
    portable::InPython guards_known;
    int device = follow_torch();
    if (!known.contains(device)) {
        cudaDeviceProp found;
        portable::check_cuda(cudaGetDeviceProperties(&found, device));
        known[device] = found;
    }
    return &known[device];
}

OptionalCUDAGuard::OptionalCUDAGuard(Device device)
    : before_(ask<int>(torch_api.c, "_cuda_exchangeDevice", device.index()))
{
    portable::forget_stream();
}

OptionalCUDAGuard::~OptionalCUDAGuard()
{
    portable::forget_stream();
    try {
        ask<int>(torch_api.c, "_cuda_maybeExchangeDevice", before_);
    } catch (const std::exception&) {
        // As in torch's own guard, a device that has failed is left for the next call to report.
    }
}

}  // namespace at::cuda

// In older releases, several ops keep their seed or their streams in an object that also makes a
// cuRAND generator. No portable op uses that, so the wheel can do without the library.
extern "C" int curandCreateGenerator(void** generator, int) { return *generator = nullptr, 0; }
extern "C" int curandSetPseudoRandomGeneratorSeed(void*, unsigned long long) { return 0; }
