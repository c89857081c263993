#include "gpu.h"

#include <nanobind/stl/pair.h>

namespace nb = nanobind;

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
    auto [device, stream] = portable::call<std::pair<int, uintptr_t>>("current_stream");
    portable::check_cuda(cudaSetDevice(device));
    return reinterpret_cast<cudaStream_t>(stream);
}

OptionalCUDAGuard::OptionalCUDAGuard(Device device)
{
    portable::InPython entered;
    context_.hold(portable::call<nb::object>("enter_device", device.index()).ptr());
}

OptionalCUDAGuard::~OptionalCUDAGuard()
{
    portable::InPython entered;
    try {
        portable::call<void>("leave_device", nb::handle(context_.get()));
    } catch (nb::python_error& error) {
        error.discard_as_unraisable("going back to the earlier GPU");
    }
    context_.drop_now();
}

}  // namespace at::cuda

// Before DeepSpeed 0.19.8, the quantizer keeps its seed in an object that also makes a cuRAND
// generator, for other ops. It never uses that, so the wheel can do without the library.
extern "C" int curandCreateGenerator(void** generator, int) { return *generator = nullptr, 0; }
extern "C" int curandSetPseudoRandomGeneratorSeed(void*, unsigned long long) { return 0; }
