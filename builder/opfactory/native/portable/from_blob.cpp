// Makes a tensor of memory that stays the op's own, through DLPack.
#include <dlfcn.h>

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
    nb::object hip = nb::getattr(nb::getattr(torch_api.module, "version"), "hip", nb::none());
    const Vendor& vendor = hip.is_none() ? nvidia : amd;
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

nb::object dlpack_of(void* data, DLDevice place, int64_t count, const Dtype& dtype)
{
    struct Blob : DLManagedTensor {
        int64_t count;
        int64_t stride;
    };
    auto* blob = new Blob{{}, count, 1};
    DLDataType type{uint8_t(*dtype.code), uint8_t(dtype.bytes * 8), 1};
    blob->dl_tensor = {data, place, 1, type, &blob->count, &blob->stride, 0};
    blob->deleter = [](DLManagedTensor* self) { delete static_cast<Blob*>(self); };
    // torch renames a capsule when it takes the blob over.
    auto unless_taken = [](PyObject* capsule) {
        if (PyCapsule_IsValid(capsule, "dltensor"))
            delete static_cast<Blob*>(PyCapsule_GetPointer(capsule, "dltensor"));
    };
    return nb::steal(PyCapsule_New(blob, "dltensor", unless_taken));
}

}  // namespace

Tensor from_blob(void* data, int64_t size, TensorOptions options)
{
    if (size <= 0) return empty(size, options);
    InTorch entered;
    const Dtype& wanted = dtype_of(options.dtype());
    const Dtype& packed = wanted.code ? wanted : dtype_of(kUInt8);
    int64_t count = size * wanted.bytes / packed.bytes;
    nb::object capsule = dlpack_of(data, place_of(data, options.device()), count, packed);
    nb::object tensor = call(torch_api.c, "_from_dlpack", capsule);
    return made(wanted.code ? tensor : call(torch_api.methods, "view", tensor, wanted.object));
}

}  // namespace without_libtorch
}  // namespace at
