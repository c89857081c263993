// What shm_comm needs to define torch.ops. It all goes through torch.library, in Python.
#pragma once

#include <string>

#include "bindings.h"

namespace torch {

class Library {
public:
    Library(const char* space, const char* key) : space_(space), key_(key) {}

    void def(const char* schema) { portable::call<void>("define", space_, schema); }

    // As under torch's own dispatcher, a kernel runs without the GIL.
    template <class Kernel>
    void impl(const char* name, Kernel kernel)
    {
        auto adapted = nanobind::cpp_function(portable::adapt<portable::Released>(kernel));
        portable::call<void>("implement", space_, name, key_, adapted);
    }

private:
    const char* space_;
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
            return portable::call<at::Tensor>("operate", name, overload, tensor);
        }

        std::string name;
        std::string overload;
    };

    static Dispatcher singleton() { return {}; }
    Operator findSchemaOrThrow(const char* name, const char* overload) { return {name, overload}; }
};

}  // namespace c10

namespace at {

class AutoDispatchSkipFunctionalize {
public:
    AutoDispatchSkipFunctionalize() : before_(portable::call<bool>("skip_functionalize", true)) {}
    ~AutoDispatchSkipFunctionalize() { portable::call<bool>("skip_functionalize", before_); }

private:
    bool before_;
};

namespace functionalization::impl {

inline bool isFunctionalTensor(const Tensor& tensor)
{
    return portable::call<bool>("function", "_is_functional_tensor", tensor);
}
inline Tensor from_functional_tensor(const Tensor& tensor)
{
    return portable::call<Tensor>("function", "_from_functional_tensor", tensor);
}
inline void sync(const Tensor& tensor) { portable::call<void>("function", "_sync", tensor); }
inline void replace_(const Tensor& tensor, const Tensor& value)
{
    portable::call<void>("function", "_functionalize_replace", tensor, value);
}
inline void commit_update(const Tensor& tensor)
{
    portable::call<void>("function", "_functionalize_commit_update", tensor);
}

}  // namespace functionalization::impl
}  // namespace at
