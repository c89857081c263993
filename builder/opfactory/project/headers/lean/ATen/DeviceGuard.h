// Stands in for torch's, without its overloads for lists of tensors. Those need torch's IValue,
// which takes twice as long to read as tensors do.
#pragma once
#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include <optional>

namespace at {
inline std::optional<Device> device_of(const Tensor& tensor)
{
    if (!tensor.defined()) return {};
    return tensor.device();
}
}
