// What the stand-ins for torch/extension.h offer: tensors, and torch's short names for their types.
#pragma once
#include <ATen/ATen.h>

namespace torch {
using namespace at;
constexpr ScalarType kUInt8 = kByte, kInt8 = kChar, kInt32 = kInt, kInt64 = kLong;
constexpr ScalarType kFloat16 = kHalf, kFloat32 = kFloat, kFloat64 = kDouble;
}
