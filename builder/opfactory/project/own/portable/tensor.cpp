// Reads tensors through DLPack, and leaves all else to bridge.py.
#include "tensor.h"

#include <ATen/dlpack.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <string>

#include "arguments.h"
#include "gil.h"

namespace nb = nanobind;
using portable::call;

namespace at {
inline namespace without_libtorch {
namespace {

struct Dtype {
    ScalarType type;
    const char* name;
    int code;
    int bits;
};

constexpr Dtype dtypes[] = {
    {ScalarType::Float, "float32", kDLFloat, 32},
    {ScalarType::BFloat16, "bfloat16", kDLBfloat, 16},
    {ScalarType::Half, "float16", kDLFloat, 16},
    {ScalarType::Double, "float64", kDLFloat, 64},
    {ScalarType::Char, "int8", kDLInt, 8},
    {ScalarType::Short, "int16", kDLInt, 16},
    {ScalarType::Int, "int32", kDLInt, 32},
    {ScalarType::Long, "int64", kDLInt, 64},
    {ScalarType::Byte, "uint8", kDLUInt, 8},
    {ScalarType::UInt16, "uint16", kDLUInt, 16},
    {ScalarType::UInt32, "uint32", kDLUInt, 32},
    {ScalarType::UInt64, "uint64", kDLUInt, 64},
    {ScalarType::Bool, "bool", kDLBool, 8},
    {ScalarType::ComplexFloat, "complex64", kDLComplex, 64},
    {ScalarType::ComplexDouble, "complex128", kDLComplex, 128},
    {ScalarType::Float8_e4m3fn, "float8_e4m3fn", kDLFloat8_e4m3fn, 8},
    {ScalarType::Float8_e5m2, "float8_e5m2", kDLFloat8_e5m2, 8},
};

struct Place {
    DeviceType type;
    const char* name;
};

constexpr Place places[] = {{kCPU, "cpu"}, {kCUDA, "cuda"}, {kXPU, "xpu"}, {kMeta, "meta"}};

template <class Row, size_t N, class Test>
const Row& find(const Row (&rows)[N], Test test)
{
    const Row* found = std::find_if(rows, rows + N, test);
    TORCH_CHECK(found != rows + N, "a portable op does not know this dtype or device");
    return *found;
}

const Dtype& about(ScalarType type)
{
    return find(dtypes, [&](auto& row) { return row.type == type; });
}

std::string name_of(Device device)
{
    std::string name = find(places, [&](auto& row) { return row.type == device.type(); }).name;
    return device.index() < 0 ? name : name + ":" + std::to_string(device.index());
}

// Newer torch has a table of C functions that read a tensor without running any Python.
const DLPackExchangeAPI* exchange_table()
{
    static const DLPackExchangeAPI* table = []() -> const DLPackExchangeAPI* {
        const char* name = "dlpack_exchange_api";
        nb::object capsule = portable::bridge().attr("EXCHANGE_TABLE");
        if (!PyCapsule_IsValid(capsule.ptr(), name)) return nullptr;
        auto* found = static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), name));
        bool fits = found->header.version.major == DLPACK_MAJOR_VERSION;
        return fits && found->dltensor_from_py_object_no_sync ? found : nullptr;
    }();
    return table;
}

bool is_read_by_table(PyObject* tensor, DLTensor& view)
{
    const DLPackExchangeAPI* table = exchange_table();
    if (!table) return false;
    if (table->dltensor_from_py_object_no_sync(tensor, &view)) {
        PyErr_Clear();
        return false;
    }
    DLDeviceType place = view.device.device_type;
    return (place == kDLCPU || place == kDLCUDA) && view.dtype.lanes == 1;
}

// What torch.from_dlpack takes. The bytes stay the op's own.
nb::capsule bytes_at(void* data, int64_t count, Device device)
{
    TORCH_CHECK(device.type() == kCPU || device.type() == kCUDA, "no such memory here");
    struct Blob : DLManagedTensor {
        int64_t count;
        int64_t stride;
    };
    auto* blob = new Blob{{}, count, 1};
    DLDevice place{device.type() == kCPU ? kDLCPU : kDLCUDA, std::max(device.index(), 0)};
    blob->dl_tensor = {data, place, 1, {kDLUInt, 8, 1}, &blob->count, &blob->stride, 0};
    blob->deleter = [](DLManagedTensor* self) { delete static_cast<Blob*>(self); };
    // torch renames a capsule when it takes the blob over.
    auto unless_taken = [](PyObject* capsule) {
        if (PyCapsule_IsValid(capsule, "dltensor"))
            delete static_cast<Blob*>(PyCapsule_GetPointer(capsule, "dltensor"));
    };
    return nb::steal<nb::capsule>(PyCapsule_New(blob, "dltensor", unless_taken));
}

}  // namespace

Tensor::Facts Tensor::describe(PyObject* tensor)
{
    Facts facts;
    DLTensor view;
    if (is_read_by_table(tensor, view)) {
        auto is_it = [&](auto& row) {
            return row.code == view.dtype.code && row.bits == view.dtype.bits;
        };
        facts.data = static_cast<char*>(view.data) + view.byte_offset;
        facts.sizes.assign(view.shape, view.shape + view.ndim);
        auto [place, index] = view.device;
        facts.options = {find(dtypes, is_it).type, place == kDLCPU ? kCPU : Device(kCUDA, index)};
        for (int axis = view.ndim - 1; axis >= 0; facts.numel *= view.shape[axis--]) {
            if (view.strides && view.shape[axis] != 1 && view.strides[axis] != facts.numel)
                facts.is_contiguous = false;
        }
        facts.is_contiguous |= facts.numel == 0;
        return facts;
    }
    using Answer = std::tuple<uintptr_t, Shape, int64_t, bool, bool, std::string, std::string, int>;
    auto [data, sizes, numel, is_contiguous, is_strided, dtype, place, index] =
        call<Answer>("describe", nb::handle(tensor));
    ScalarType type = find(dtypes, [&](auto& row) { return row.name == dtype; }).type;
    Device device(find(places, [&](auto& row) { return row.name == place; }).type, index);
    return {reinterpret_cast<void*>(data), numel, sizes, {type, device}, is_contiguous, is_strided};
}

Tensor Tensor::from_python(PyObject* object)
{
    static nb::handle type = nb::object(portable::bridge().attr("Tensor")).release();
    Tensor tensor;
    if (PyType_IsSubtype(Py_TYPE(object), reinterpret_cast<PyTypeObject*>(type.ptr()))) {
        tensor.shared_ = std::make_shared<Shared>();
        tensor.shared_->object.hold(object);
    }
    return tensor;
}

Tensor::Facts Tensor::facts_now() const
{
    if (!portable::is_python_thread()) return shared_->facts;
    portable::InPython entered;
    return describe(to_python());
}

void Tensor::end_call()
{
    if (shared_.use_count() == 1) {
        shared_->object.drop_now();
    } else if (shared_ && shared_->facts.data) {
        shared_->storage.hold(call<nb::object>("storage", *this).ptr());
        shared_->is_kept = true;
    }
    shared_.reset();
}

// Callers take `begin` and `end` from two calls of this, so it cannot give a copy.
IntArrayRef Tensor::sizes() const
{
    const Shape& noted = shared().facts.sizes;
    TORCH_CHECK(read(&Facts::sizes) == noted, "a tensor changed its shape while the op kept it");
    return noted;
}

int64_t Tensor::size(int64_t axis) const
{
    Shape all = read(&Facts::sizes);
    return all.at(axis < 0 ? axis + all.size() : axis);
}

bool Tensor::is_contiguous(MemoryFormat format) const
{
    TORCH_CHECK(format == MemoryFormat::ChannelsLast, "a portable op knows no such memory format");
    return call<bool>("is_channels_last", *this);
}

Layout Tensor::layout() const
{
    TORCH_CHECK(read(&Facts::is_strided), "a portable op takes only strided tensors");
    return kStrided;
}

void* Tensor::data_ptr() const
{
    void* data = read(&Facts::data);
    if (read(&Facts::is_strided) && numel() == 0) return nullptr;
    TORCH_CHECK(data, "this tensor has no memory of its own: it is sparse, meta or a wrapper");
    return data;
}

bool Tensor::is_pinned() const { return call<bool>("method", *this, "is_pinned"); }

Tensor Tensor::pin_memory() const { return call<Tensor>("method", *this, "pin_memory"); }

Tensor Tensor::contiguous() const
{
    return is_contiguous() ? *this : call<Tensor>("method", *this, "contiguous");
}

Tensor Tensor::clone() const { return call<Tensor>("method", *this, "clone"); }

Tensor Tensor::view(IntArrayRef sizes) const
{
    return call<Tensor>("method", *this, "view", sizes.vec());
}

Tensor Tensor::to(Device device, bool non_blocking) const
{
    return call<Tensor>("to", *this, name_of(device), non_blocking);
}

const Tensor& Tensor::copy_(const Tensor& source) const
{
    call<void>("method", *this, "copy_", source);
    return *this;
}

Tensor empty(IntArrayRef sizes, TensorOptions options)
{
    const char* dtype = about(options.dtype()).name;
    return call<Tensor>("empty", sizes.vec(), dtype, name_of(options.device()));
}

Tensor empty_like(const Tensor& example) { return call<Tensor>("function", "empty_like", example); }

Tensor from_blob(void* data, int64_t size, TensorOptions options)
{
    if (size <= 0) return empty(size, options);
    portable::InPython entered;
    nb::capsule bytes = bytes_at(data, size * elementSize(options.dtype()), options.device());
    return call<Tensor>("from_bytes", bytes, about(options.dtype()).name);
}

}  // namespace without_libtorch
}  // namespace at

size_t c10::elementSize(ScalarType type) { return at::about(type).bits / 8; }
