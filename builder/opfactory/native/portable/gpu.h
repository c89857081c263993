// The part of ATen's CUDA support that DeepSpeed's GPU ops use.
//
// Each op has a CUDA runtime of its own. That shares the driver's contexts and streams with torch's,
// but not its errors. So torch is asked for the device and the stream, and errors are checked here.
#pragma once

#include <cuda_runtime_api.h>
#include <torch/headeronly/core/Dispatch.h>

#include <limits>

#include "extension.h"

#define AT_CUDA_CHECK portable::check_cuda
#define C10_CUDA_CHECK portable::check_cuda

#define PORTABLE_CASE(TYPE, ...) THO_DISPATCH_CASE(at::ScalarType::TYPE, __VA_ARGS__)
#define PORTABLE_FLOATS(...) PORTABLE_CASE(Double, __VA_ARGS__) PORTABLE_CASE(Float, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES(TYPE, NAME, ...) \
    THO_DISPATCH_SWITCH(TYPE, NAME, PORTABLE_FLOATS(__VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(TYPE, NAME, ...) \
    THO_DISPATCH_SWITCH(TYPE, NAME, PORTABLE_FLOATS(__VA_ARGS__) PORTABLE_CASE(Half, __VA_ARGS__))

namespace portable {
void check_cuda(cudaError_t status);
}

namespace at {

template <class T, bool on_gpu>
    requires on_gpu && (std::is_floating_point_v<T> || std::is_same_v<T, Half>)
using acc_type = std::conditional_t<std::is_same_v<T, Half>, float, T>;

namespace cuda {

// These also put this runtime on torch's current device.
cudaStream_t getCurrentCUDAStream();
cudaStream_t getStreamFromPool(bool has_high_priority = false);
cudaDeviceProp* getCurrentDeviceProperties();

class OptionalCUDAGuard {
public:
    explicit OptionalCUDAGuard(Device device);
    ~OptionalCUDAGuard();

private:
    int before_;
};

namespace detail {

inline bool canUse32BitIndexMath(const Tensor& tensor)
{
    TORCH_CHECK(tensor.is_contiguous(), "a portable op does not know this tensor's strides");
    return tensor.numel() < std::numeric_limits<int32_t>::max();
}

}  // namespace detail
}  // namespace cuda
}  // namespace at

namespace c10::cuda {
using at::cuda::getCurrentCUDAStream;
}
