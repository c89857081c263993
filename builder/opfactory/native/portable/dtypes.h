// torch's dtypes, as C++, Python and DLPack name them. Only `elementSize` does without the GIL.
#pragma once

#include <ATen/dlpack.h>
#include <nanobind/nanobind.h>

#include "tensor.h"

namespace portable {

struct Dtype {
    c10::ScalarType type;
    nanobind::handle object;
    size_t bytes;
    std::optional<DLDataTypeCode> code;  // If every torch's DLPack has it.
};

// An op's module calls this when it is imported.
void find_dtypes();

const Dtype& dtype_of(c10::ScalarType type);
const Dtype& dtype_of(nanobind::handle object);
const Dtype* dtype_of(DLDataType type);

}  // namespace portable
