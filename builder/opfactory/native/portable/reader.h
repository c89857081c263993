// Reads what Python and torch's functions hand to an op.
#pragma once

#include "tensor.h"
#include "torch_calls.h"

namespace at {
inline namespace without_libtorch {

// With the GIL. One serves all the tensors of a call.
class Reader {
public:
    // An op's module calls this when it is imported.
    static void prepare();

    Facts read(PyObject* tensor);
    // It leaves `sizes` alone where they are right, as another thread may be reading them.
    void read_sizes(PyObject* tensor, Shape& sizes);

private:
    std::optional<portable::WithoutBytecode> quiet_;
};

// What one of torch's functions has returned.
Tensor made(nanobind::handle result);

// Calls a C function of torch's from any thread, and converts its result.
template <class Result, class... Arguments>
Result ask(nanobind::handle owner, const char* name, const Arguments&... arguments)
{
    portable::InTorch entered;
    nanobind::object result = portable::call(owner, name, arguments...);
    if constexpr (std::is_same_v<Result, Tensor>) {
        return made(result);
    } else if constexpr (!std::is_void_v<Result>) {
        return nanobind::cast<Result>(result);
    }
}

}  // namespace without_libtorch
}  // namespace at
