// What the reflow ops need to copy on one of torch's streams, from their own threads.
#pragma once

#include <nanobind/stl/function.h>
#include <nanobind/stl/shared_ptr.h>

#include "extension.h"

namespace c10 {

struct Stream {
    at::Device device() const { return {DeviceType(device_type), device_index}; }
    bool operator==(const Stream&) const = default;

    int64_t id;
    int device_index;
    int device_type;
};

// torch keeps the current device and its stream for each thread, be it Python's or not.
class OptionalStreamGuard {
public:
    OptionalStreamGuard() = default;
    OptionalStreamGuard(const OptionalStreamGuard&) = delete;

    ~OptionalStreamGuard()
    {
        try {
            restore();
        } catch (const std::exception&) {
            // As in torch's own guard, a device that has failed is left for the next call to report.
        }
    }

    std::optional<Stream> current_stream() const { return current_; }

    void reset_stream(Stream stream)
    {
        restore();
        current_ = stream;
        if (stream.device().is_cpu()) return;
        TORCH_CHECK(stream.device().type() == kCUDA, "a portable op knows no stream of such a device");
        portable::InTorch entered;
        nanobind::handle c = portable::torch_api.c;
        nanobind::object id = portable::call(c, "_cuda_getCurrentStream", stream.device_index)[0];
        before_ = {{nanobind::cast<int64_t>(id), stream.device_index, stream.device_type},
                   at::ask<int>(c, "_cuda_exchangeDevice", stream.device_index)};
        make_current(stream);
    }

private:
    static void make_current(Stream stream)
    {
        at::ask<void>(portable::torch_api.c, "_cuda_setStream", stream.id, stream.device_index, stream.device_type);
    }

    void restore()
    {
        if (auto before = std::exchange(before_, {})) {
            make_current(before->first);
            at::ask<int>(portable::torch_api.c, "_cuda_maybeExchangeDevice", before->second);
        }
    }

    std::optional<Stream> current_;
    std::optional<std::pair<Stream, int>> before_;  // That device's stream, and the current device.
};

}  // namespace c10

template <>
struct nanobind::detail::type_caster<c10::Stream> {
    NB_TYPE_CASTER(c10::Stream, const_name("torch.Stream"))

    bool from_python(handle object, uint32_t, cleanup_list*) noexcept
    {
        nanobind::object type = getattr(portable::torch_api.module, "Stream", none());
        return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) &&
               try_cast(getattr(object, "stream_id", none()), value.id) &&
               try_cast(getattr(object, "device_index", none()), value.device_index) &&
               try_cast(getattr(object, "device_type", none()), value.device_type);
    }
};
