#include "gpu.h"

namespace portable {

void check_cuda(cudaError_t status)
{
    if (status == cudaSuccess) return;
    cudaGetLastError();  // Or the next call would get it again.
    if (status == cudaErrorInsufficientDriver) call<void>("refuse_driver", CUDART_VERSION / 1000);
    TORCH_CHECK(false, "CUDA error: ", cudaGetErrorString(status));
}

// The quantizer leaves that to torch's next kernel, which would not see this runtime's error.
void check_launches() { check_cuda(cudaGetLastError()); }

}  // namespace portable

namespace at::cuda {

cudaStream_t getCurrentCUDAStream()
{
    int torchs = portable::call<int>("current_device"), own;
    portable::check_cuda(cudaGetDevice(&own));
    // Setting it would also displace a context that the user has made current.
    if (own != torchs) portable::check_cuda(cudaSetDevice(torchs));
    return reinterpret_cast<cudaStream_t>(portable::call<uintptr_t>("current_stream", torchs));
}

OptionalCUDAGuard::OptionalCUDAGuard(Device device)
    : before_(portable::call<int>("enter_device", device.index()))
{
}

OptionalCUDAGuard::~OptionalCUDAGuard()
{
    try {
        portable::call<void>("leave_device", before_);
    } catch (const std::exception&) {
        // As in torch's own guard, a device that has failed is left for the next call to report.
    }
}

}  // namespace at::cuda

// Before DeepSpeed 0.19.8, the quantizer keeps its seed in an object that also makes a cuRAND
// generator, for other ops. It never uses that, so the wheel can do without the library.
extern "C" int curandCreateGenerator(void** generator, int) { return *generator = nullptr, 0; }
extern "C" int curandSetPseudoRandomGeneratorSeed(void*, unsigned long long) { return 0; }
