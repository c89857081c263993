// Stands in for torch's ATen.h, without its thousands of operators. A file is given the headers of
// those that it names.
#pragma once
#include <ATen/DeviceGuard.h>
#include <ATen/Dispatch.h>
#include <ATen/core/Tensor.h>

namespace at {
// torch defines this one only in the header of all operators.
inline int64_t numel(const Tensor& tensor) { return tensor.numel(); }
}
