// What shm_comm needs to define torch.ops. They are registered through torch.library.
#pragma once

#include "bindings.h"

namespace torch {

class Library {
public:
    Library(const char* space, const char* key) : key_(key)
    {
        // torch forgets an operator when its library is collected.
        nanobind::object type = portable::torch_api.module.attr("library").attr("Library");
        library_ = type(space, *key ? "IMPL" : "DEF").release();
    }

    void def(const char* schema) { library_.attr("define")(schema); }

    // As under torch's own dispatcher, a kernel runs without the GIL.
    template <class Kernel>
    void impl(const char* name, Kernel kernel)
    {
        auto adapted = nanobind::cpp_function(portable::adapt<portable::no_locks>(kernel));
        library_.attr("impl")(name, portable::as_builtin(adapted), key_);
    }

private:
    nanobind::handle library_;
    const char* key_;
};

}  // namespace torch

#define TORCH_LIBRARY(SPACE, VARIABLE) TORCH_LIBRARY_IMPL(SPACE, , VARIABLE)
#define TORCH_LIBRARY_IMPL(SPACE, KEY, VARIABLE)                           \
    static void library_##SPACE##_##KEY(torch::Library&&);                 \
    [[maybe_unused]] static auto queued_##SPACE##_##KEY =                  \
        portable::registrations.emplace_back(                              \
            [] { library_##SPACE##_##KEY(torch::Library(#SPACE, #KEY)); }); \
    static void library_##SPACE##_##KEY(torch::Library&& VARIABLE)

namespace c10 {

struct Dispatcher {
    struct Operator {
        template <class Signature>
        Operator typed() const
        {
            static_assert(std::is_same_v<Signature, at::Tensor(const at::Tensor&)>);
            return *this;
        }
        at::Tensor call(const at::Tensor& tensor) const
        {
            using namespace portable;
            InTorch entered;
            auto found = portable::call(torch_api.c, "_get_operation_overload", name, overload);
            return at::ask<at::Tensor>(nanobind::object(found[0]), "__call__", tensor);
        }

        const char* name;
        const char* overload;
    };

    static Dispatcher singleton() { return {}; }
    Operator findSchemaOrThrow(const char* name, const char* overload) { return {name, overload}; }
};

}  // namespace c10

namespace at {

class AutoDispatchSkipFunctionalize {
public:
    AutoDispatchSkipFunctionalize() : before_(skip(true)) {}
    ~AutoDispatchSkipFunctionalize() { skip(before_); }

private:
    // Returns whether this thread did so before.
    static bool skip(bool wanted)
    {
        portable::InTorch entered;
        nanobind::handle c = portable::torch_api.c;
        nanobind::object key = c.attr("DispatchKey").attr("Functionalize");
        bool before = nanobind::cast<bool>(c.attr("_dispatch_tls_is_dispatch_key_excluded")(key));
        c.attr("_dispatch_tls_set_dispatch_key_excluded")(key, wanted);
        return before;
    }

    bool before_;
};

namespace functionalization::impl {

using portable::torch_api;

// torch 2.1 lacks three functions. Where torch has them, its `_sync` is written in Python.
inline bool has(const char* name)
{
    portable::InPython entered;
    return PyDict_GetItemString(PyModule_GetDict(torch_api.module.ptr()), name);
}

inline bool isFunctionalTensor(const Tensor& tensor)
{
    return ask<bool>(torch_api.module, "_is_functional_tensor", tensor);
}

inline Tensor from_functional_tensor(const Tensor& tensor)
{
    return ask<Tensor>(torch_api.module, "_from_functional_tensor", tensor);
}

inline void sync(const Tensor& tensor)
{
    ask<void>(torch_api.module, has("_functionalize_sync") ? "_functionalize_sync" : "_sync", tensor);
}

inline void replace_(const Tensor& tensor, const Tensor& value)
{
    if (has("_functionalize_replace")) {
        ask<void>(torch_api.module, "_functionalize_replace", tensor, value);
    } else {
        tensor.copy_(value);  // That commits the update too.
    }
}

inline void commit_update(const Tensor& tensor)
{
    if (has("_functionalize_commit_update"))
        ask<void>(torch_api.module, "_functionalize_commit_update", tensor);
}

}  // namespace functionalization::impl
}  // namespace at
