// Stands in for torch's global settings, which most of its headers include and no training op uses.
// They take as long to read as tensors do.
#pragma once
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
