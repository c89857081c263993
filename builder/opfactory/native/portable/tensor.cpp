#include "tensor.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "dtypes.h"
#include "reader.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace portable;

namespace at {
inline namespace without_libtorch {
namespace {

std::string name_of(Device device)
{
    DeviceType type = device.type();
    std::string name = type == kCPU ? "cpu" : type == kCUDA ? "cuda" : type == kXPU ? "xpu" : "meta";
    return device.index() < 0 ? name : name + ":" + std::to_string(device.index());
}

}  // namespace

// Never freed, as a daemon thread may still use it at exit.
std::vector<std::shared_ptr<Tensor::Shared>>& Tensor::spare_ = *new std::vector<std::shared_ptr<Shared>>;

Tensor Tensor::from_python(PyObject* object, Origin origin)
{
    Tensor tensor;
    if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(torch_api.tensor.ptr()))) {
        if (spare_.empty()) spare_.push_back(std::make_shared<Shared>());
        tensor.shared_ = std::move(spare_.back());
        spare_.pop_back();
        tensor.shared_->object.hold(object, origin);
    }
    return tensor;
}

void Tensor::note_facts(Reader& reader)
{
    shared_->facts = reader.read(to_python());
    shared_->is_noted = true;
}

Facts Tensor::facts_now() const
{
    if (!is_python_thread()) return shared_->facts;
    InTorch entered;
    return Reader().read(to_python());
}

void Tensor::end_call()
{
    if (shared_.use_count() == 1) {
        shared_->object.drop_now();
        shared_->sizes.reset();
        shared_->is_noted = false;
        spare_.push_back(std::move(shared_));
    } else if (shared_ && shared_->facts.data) {
        InTorch entered;
        shared_->storage.hold(call(torch_api.methods, "untyped_storage", *this).ptr(), Origin::given);
        shared_->is_kept = true;
    }
    shared_.reset();
}

// Callers take `begin` and `end` from two calls of this, so it cannot give a copy.
IntArrayRef Tensor::sizes() const
{
    std::optional<Shape>& noted = shared().sizes;
    if (noted && !shared_->is_kept) return *noted;
    Shape now = ask<Shape>(torch_api.methods, "size", *this);
    if (noted != now) noted = now;
    return *noted;
}

int64_t Tensor::size(int64_t axis) const
{
    IntArrayRef all = sizes();
    return all.at(axis < 0 ? axis + all.size() : axis);
}

bool Tensor::is_contiguous(MemoryFormat format) const
{
    TORCH_CHECK(format == MemoryFormat::ChannelsLast, "a portable op knows no such memory format");
    InTorch entered;
    nb::object wanted = nb::getattr(torch_api.module, "channels_last");
    return call(torch_api.methods, "is_contiguous", *this, "memory_format"_a = wanted).is(Py_True);
}

Layout Tensor::layout() const
{
    TORCH_CHECK(read(&Facts::is_strided), "a portable op takes only strided tensors");
    return kStrided;
}

void* Tensor::data_ptr() const
{
    Facts facts = shared().is_kept ? facts_now() : shared_->facts;
    if (facts.is_strided && facts.numel == 0) return nullptr;
    TORCH_CHECK(facts.data, "this tensor has no memory of its own: it is sparse, meta or a wrapper");
    return facts.data;
}

bool Tensor::is_pinned() const { return ask<bool>(torch_api.methods, "is_pinned", *this); }

Tensor Tensor::pin_memory() const { return ask<Tensor>(torch_api.methods, "pin_memory", *this); }

Tensor Tensor::contiguous() const
{
    return is_contiguous() ? *this : ask<Tensor>(torch_api.methods, "contiguous", *this);
}

Tensor Tensor::clone() const { return ask<Tensor>(torch_api.methods, "clone", *this); }

Tensor Tensor::view(IntArrayRef sizes) const
{
    return ask<Tensor>(torch_api.methods, "view", *this, sizes.vec());
}

Tensor Tensor::to(Device device, bool non_blocking) const
{
    return ask<Tensor>(torch_api.methods, "to", *this, name_of(device), nb::handle(Py_None), non_blocking);
}

const Tensor& Tensor::copy_(const Tensor& source) const
{
    ask<void>(torch_api.methods, "copy_", *this, source);
    return *this;
}

Tensor empty(IntArrayRef sizes, TensorOptions options)
{
    InTorch entered;
    return made(call(torch_api.functions,
                     "empty",
                     sizes.vec(),
                     "dtype"_a = dtype_of(options.dtype()).object,
                     "device"_a = name_of(options.device())));
}

Tensor empty_like(const Tensor& example)
{
    return ask<Tensor>(torch_api.functions, "empty_like", example);
}

}  // namespace without_libtorch
}  // namespace at
