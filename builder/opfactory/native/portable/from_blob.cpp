// Makes a tensor of memory that stays the op's own.
#include <dlfcn.h>

#include <algorithm>

#include "dtypes.h"
#include "reader.h"

namespace nb = nanobind;
using namespace portable;

namespace at {
inline namespace without_libtorch {
namespace {

// A torch for ROCm calls its GPUs "cuda" too, but not in DLPack.
struct Vendor {
    DLDeviceType place;
    const char* library;
    const char* function;
};

constexpr Vendor nvidia{kDLCUDA, "libcuda.so.1", "cuPointerGetAttribute"};
constexpr Vendor amd{kDLROCM, "libtorch_hip.so", "hipPointerGetAttribute"};

// As in torch, the pointer decides which GPU a tensor is on.
DLDevice place_of(void* data, Device wanted)
{
    if (wanted.type() == kCPU) return {kDLCPU, 0};
    TORCH_CHECK(wanted.type() == kCUDA, "a portable op has no memory on such a device");
    const Vendor& vendor = torch_api.is_for_rocm ? amd : nvidia;
    static int (*ask)(int* answer, int attribute, void* pointer);
    if (void* library = ask ? nullptr : dlopen(vendor.library, RTLD_LAZY | RTLD_NOLOAD))
        ask = reinterpret_cast<decltype(ask)>(dlsym(library, vendor.function));
    constexpr int device_ordinal = 9;  // For both vendors.
    int index = -1;
    TORCH_CHECK(ask && ask(&index, device_ordinal, data) == 0 && index >= 0,
                "a tensor on a GPU cannot be made of the host's memory");
    TORCH_CHECK(wanted.index() < 0 || wanted.index() == index,
                "a tensor on GPU ", wanted.index(), " cannot be made of the memory of GPU ", index);
    return {vendor.place, index};
}

struct Blob : DLManagedTensor {
    Shape sizes;
    Shape strides;
};

nb::object tensor_of(void* data, DLDevice place, Shape sizes, Shape strides, const Dtype& dtype)
{
    auto* blob = new Blob{{}, std::move(sizes), std::move(strides)};
    DLDataType type{uint8_t(*dtype.code), uint8_t(dtype.bytes * 8), 1};
    int axes = blob->sizes.size();
    blob->dl_tensor = {data, place, axes, type, blob->sizes.data(), blob->strides.data(), 0};
    blob->deleter = [](DLManagedTensor* self) { delete static_cast<Blob*>(self); };
    // torch renames a capsule when it takes the blob over.
    auto unless_taken = [](PyObject* capsule) {
        if (PyCapsule_IsValid(capsule, "dltensor"))
            delete static_cast<Blob*>(PyCapsule_GetPointer(capsule, "dltensor"));
    };
    return portable::invoke(torch_api.from_dlpack, nb::steal(PyCapsule_New(blob, "dltensor", unless_taken)));
}

// For a GPU's memory, an older torch's _from_dlpack calls torch.cuda.init, which is bytecode.
Tensor through_a_storage(void* data, int gpu, IntArrayRef sizes, IntArrayRef strides, const Dtype& dtype)
{
    WithoutBytecode quiet;
    int64_t last = 0;
    for (size_t axis = 0; axis < sizes.size(); ++axis) last += (sizes[axis] - 1) * strides[axis];
    nb::object device = call(torch_api.c, "device", "cuda", gpu);
    nb::object storage = call(
        torch_api.c, "_construct_storage_from_data_pointer", intptr_t(data), device, (last + 1) * dtype.bytes);
    nb::object tensor =
        call(torch_api.functions, "empty", 0, nb::arg("dtype") = dtype.object, nb::arg("device") = device);
    return made(call(torch_api.methods, "set_", tensor, storage, 0, sizes.vec(), strides.vec()));
}

}  // namespace

Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, TensorOptions options)
{
    if (std::ranges::any_of(sizes, [](int64_t size) { return size <= 0; })) return empty(sizes, options);
    InPython entered;
    WithoutCollections uncollected;
    DLDevice place = place_of(data, options.device());
    const Dtype& wanted = dtype_of(options.dtype());
    static const bool is_older = !nb::hasattr(torch_api.tensor, "__dlpack_c_exchange_api__");
    if (place.device_type != kDLCPU && is_older)
        return through_a_storage(data, place.device_id, sizes, strides, wanted);
    if (wanted.code) return made(tensor_of(data, place, sizes.vec(), strides.vec(), wanted));
    TORCH_CHECK(strides.size() == 1 && strides[0] == 1, "a portable op makes only rows of such a dtype");
    WithoutBytecode quiet;
    nb::object bytes = tensor_of(data, place, {int64_t(sizes[0] * wanted.bytes)}, {1}, dtype_of(kUInt8));
    return made(call(torch_api.methods, "view", bytes, wanted.object));
}

Tensor from_blob(void* data, IntArrayRef sizes, TensorOptions options)
{
    Shape strides(sizes.size(), 1);
    for (int axis = int(sizes.size()) - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * sizes[axis];
    return from_blob(data, sizes, strides, options);
}

}  // namespace without_libtorch
}  // namespace at
