#include "gpu.h"

namespace portable {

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

cudaStream_t getCurrentCUDAStream()
{
    int torchs = ask<int>(torch_api.c, "_cuda_getDevice"), own;
    portable::check_cuda(cudaGetDevice(&own));
    // Setting it would also displace a context that the user has made current.
    if (own != torchs) portable::check_cuda(cudaSetDevice(torchs));
    auto stream = ask<uintptr_t>(torch_api.c, "_cuda_getCurrentRawStream", torchs);
    return reinterpret_cast<cudaStream_t>(stream);
}

OptionalCUDAGuard::OptionalCUDAGuard(Device device)
    : before_(ask<int>(torch_api.c, "_cuda_exchangeDevice", device.index()))
{
}

OptionalCUDAGuard::~OptionalCUDAGuard()
{
    try {
        ask<int>(torch_api.c, "_cuda_maybeExchangeDevice", before_);
    } catch (const std::exception&) {
        // As in torch's own guard, a device that has failed is left for the next call to report.
    }
}

}  // namespace at::cuda

// Before DeepSpeed 0.19.8, the quantizer keeps its seed in an object that also makes a cuRAND
// generator, for other ops. It never uses that, so the wheel can do without the library.
extern "C" int curandCreateGenerator(void** generator, int) { return *generator = nullptr, 0; }
extern "C" int curandSetPseudoRandomGeneratorSeed(void*, unsigned long long) { return 0; }
