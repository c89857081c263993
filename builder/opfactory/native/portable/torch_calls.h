// Calls torch's C functions, in such a way that Python runs no bytecode.
//
// Python runs a signal's handler between bytecodes, and Dynamo traces them. So an op that runs none
// cannot be interrupted or traced, as DeepSpeed's own build cannot. Three things would bring some
// in: a __torch_function__, the cycle collector, and str() or repr(), which look for signals.
#pragma once

#include <utility>

#include "collector.h"
#include "gil.h"

namespace portable {

// What an op's module looks up when it is imported.
struct Torch {
    nanobind::handle module;
    nanobind::handle c;          // torch._C
    nanobind::handle functions;  // What torch.empty is, even where zero.Init has replaced that.
    nanobind::handle tensor;     // torch.Tensor
    nanobind::handle methods;    // Its base in C.
    nanobind::handle from_dlpack;
    bool is_for_rocm;
};

inline Torch torch_api;

void find_torch();

// With the GIL.
class WithoutBytecode {
public:
    WithoutBytecode();
    ~WithoutBytecode();

private:
    WithoutCollections uncollected_;
    nanobind::object without_torch_function_;
};

// An op calls torch only while one of these lives.
class InTorch {
public:
    // An op's temporary tensors go before it makes the next, so they do not add up on a GPU.
    InTorch() { release_dropped(Origin::made); }

private:
    InPython gil_;
    WithoutBytecode quiet_;
};

// Throws the exception again, with a text that needs no Python. nanobind would make its own with
// the traceback module, and cpu_adam asks for that text.
[[noreturn]] void rethrow(nanobind::python_error&& error);

template <class... Arguments>
nanobind::object invoke(nanobind::handle function, Arguments&&... arguments)
{
    try {
        return function(std::forward<Arguments>(arguments)...);
    } catch (nanobind::python_error& error) {
        rethrow(std::move(error));
    }
}

template <class... Arguments>
nanobind::object call(nanobind::handle owner, const char* name, Arguments&&... arguments)
{
    return portable::invoke(nanobind::getattr(owner, name), std::forward<Arguments>(arguments)...);
}

}  // namespace portable
