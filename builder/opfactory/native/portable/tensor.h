// The part of ATen that DeepSpeed's ops use, with no libtorch. Anything else fails to compile.
// A Tensor is a Python tensor, with a note of its pointer, size and type that needs no GIL.
#pragma once

#include <torch/headeronly/core/DeviceType.h>
#include <torch/headeronly/core/Layout.h>
#include <torch/headeronly/core/MemoryFormat.h>
#include <torch/headeronly/core/ScalarType.h>
#include <torch/headeronly/util/Exception.h>
#include <torch/headeronly/util/HeaderOnlyArrayRef.h>

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "reference.h"

#define TORCH_CHECK STD_TORCH_CHECK
#define TORCH_INTERNAL_ASSERT STD_TORCH_CHECK
#define AT_ASSERTM STD_TORCH_CHECK
#define AT_ERROR(...) STD_TORCH_CHECK(false, __VA_ARGS__)

namespace c10 {
constexpr auto kFloat32 = ScalarType::Float, kFloat = kFloat32;
constexpr auto kFloat16 = ScalarType::Half, kHalf = kFloat16;
constexpr auto kInt8 = ScalarType::Char, kChar = kInt8;
constexpr auto kBFloat16 = ScalarType::BFloat16;
constexpr auto kUInt8 = ScalarType::Byte;

size_t elementSize(ScalarType type);
inline ScalarType typeMetaToScalarType(ScalarType type) { return type; }
}  // namespace c10

namespace at {
using namespace c10;

// async_io calls pin_memory's library. The tag keeps it from calling one that has torch's own types.
inline namespace [[gnu::abi_tag]] without_libtorch {

using Shape = std::vector<int64_t>;
using IntArrayRef = HeaderOnlyArrayRef<int64_t>;

class Device {
public:
    Device(DeviceType type = kCPU, int index = -1) : type_(type), index_(index) {}
    DeviceType type() const { return type_; }
    int index() const { return index_; }
    bool is_cpu() const { return type_ == kCPU; }
    bool operator==(const Device&) const = default;

private:
    DeviceType type_;
    int index_;
};

class TensorOptions {
public:
    TensorOptions() = default;
    TensorOptions(ScalarType dtype, Device device) : dtype_(dtype), device_(device) {}
    ScalarType dtype() const { return dtype_; }
    Device device() const { return device_; }
    TensorOptions dtype(ScalarType other) const { return {other, device_}; }
    TensorOptions device(Device other) const { return {dtype_, other}; }
    TensorOptions layout(Layout layout) const
    {
        TORCH_CHECK(layout == kStrided, "a portable op makes only strided tensors");
        return *this;
    }
    TensorOptions requires_grad(bool wanted) const
    {
        TORCH_CHECK(!wanted, "a portable op makes no tensor that requires a gradient");
        return *this;
    }

private:
    ScalarType dtype_ = kFloat32;
    Device device_;
};

// What an op may ask of a tensor in any thread.
struct Facts {
    void* data = nullptr;
    int64_t numel = 1;
    TensorOptions options;
    bool is_contiguous = true;
    bool is_strided = true;
};

class Reader;

class Tensor {
public:
    Tensor() = default;

    // With the GIL. It gives an undefined Tensor for an object of another kind.
    static Tensor from_python(PyObject* object, portable::Origin origin);
    // With the GIL, before any other use. nanobind's conversions could not pass its errors on.
    void note_facts(Reader& reader);
    PyObject* to_python() const { return shared().object.get(); }

    bool defined() const { return bool(shared_); }
    bool is_same(const Tensor& other) const { return to_python() == other.to_python(); }
    int64_t numel() const { return read(&Facts::numel); }
    IntArrayRef sizes() const;
    int64_t dim() const { return sizes().size(); }
    int64_t size(int64_t axis) const;
    bool is_contiguous() const { return read(&Facts::is_contiguous); }
    bool is_contiguous(MemoryFormat format) const;
    Layout layout() const;
    TensorOptions options() const { return read(&Facts::options); }
    ScalarType scalar_type() const { return options().dtype(); }
    ScalarType dtype() const { return scalar_type(); }
    const Tensor& type() const { return *this; }
    ScalarType scalarType() const { return scalar_type(); }
    int64_t element_size() const { return elementSize(scalar_type()); }
    size_t nbytes() const { return numel() * element_size(); }
    Device device() const { return options().device(); }
    int get_device() const { return device().index(); }
    bool is_cpu() const { return device().is_cpu(); }
    bool is_cuda() const { return device().type() == kCUDA; }
    bool is_xpu() const { return device().type() == kXPU; }

    void* data_ptr() const;
    template <class T>
    T* data_ptr() const
    {
        constexpr ScalarType wanted = CppTypeToScalarType<T>::value;
        TORCH_CHECK(scalar_type() == wanted, "expected ", wanted, " but found ", scalar_type());
        return static_cast<T*>(data_ptr());
    }
    template <class T>
    T* data() const
    {
        return data_ptr<T>();
    }

    // These call torch, and take the GIL for that.
    int64_t stride(int64_t axis) const;
    bool is_pinned() const;
    Tensor pin_memory() const;
    Tensor contiguous() const;
    Tensor clone() const;
    Tensor detach() const;
    Tensor view(IntArrayRef sizes) const;
    Tensor select(int64_t axis, int64_t index) const;
    Tensor narrow(int64_t axis, int64_t start, int64_t length) const;
    Tensor slice(int64_t axis, int64_t start, int64_t end) const;
    Tensor to(Device device, bool non_blocking = false) const;
    const Tensor& copy_(const Tensor& source, bool non_blocking = false) const;

    // For an argument, with the GIL, once the op has returned.
    void end_call();

private:
    struct Shared {
        ~Shared()
        {
            // Its call was refused for another argument, so this thread still has the GIL.
            if (!is_noted) object.drop_now();
        }

        portable::Reference object;
        portable::Reference storage;  // So that `data` stays valid for the op's own threads.
        Facts facts;
        Shape sizes;
        bool has_sizes = false;  // Few ops ask for them.
        bool is_noted = false;
        std::atomic<bool> is_kept = false;
    };

    // Python may have assigned `tensor.data` since the call that brought a tensor which the op kept.
    Facts facts_now() const;

    Shared& shared() const
    {
        TORCH_CHECK(defined(), "the tensor is undefined");
        return *shared_;
    }

    template <class T>
    T read(T Facts::*fact) const
    {
        return shared().is_kept ? facts_now().*fact : shared_->facts.*fact;
    }

    std::shared_ptr<Shared> shared_;
    // Those of earlier calls' arguments, which the GIL guards. A call may bring thousands of tensors.
    static std::vector<std::shared_ptr<Shared>>& spare_;
};

inline int64_t numel(const Tensor& tensor) { return tensor.numel(); }
inline Device device_of(const Tensor& tensor) { return tensor.device(); }

Tensor empty(IntArrayRef sizes, TensorOptions options);
Tensor empty_like(const Tensor& example);
Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, TensorOptions options);
Tensor from_blob(void* data, IntArrayRef sizes, TensorOptions options);

}  // namespace without_libtorch
}  // namespace at

namespace torch {
using namespace at;
}
