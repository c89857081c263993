#include "tensor.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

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
        shared_->has_sizes = false;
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
    Shared& noted = shared();
    if (!noted.has_sizes || noted.is_kept) {
        InPython entered;
        Reader().read_sizes(to_python(), noted.sizes);
        noted.has_sizes = true;
    }
    return noted.sizes;
}

int64_t Tensor::size(int64_t axis) const
{
    IntArrayRef all = sizes();
    size_t index = axis < 0 ? axis + all.size() : axis;
    if (index >= all.size()) throw std::out_of_range("Dimension out of range: " + std::to_string(axis));
    return all[index];
}

// Not from DLPack, in which some torches give an axis of size 1 another stride.
int64_t Tensor::stride(int64_t axis) const
{
    return ask<int64_t>(torch_api.methods, "stride", *this, axis);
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

Tensor Tensor::detach() const { return ask<Tensor>(torch_api.methods, "detach", *this); }

Tensor Tensor::select(int64_t axis, int64_t index) const
{
    return ask<Tensor>(torch_api.methods, "select", *this, axis, index);
}

Tensor Tensor::narrow(int64_t axis, int64_t start, int64_t length) const
{
    return ask<Tensor>(torch_api.methods, "narrow", *this, axis, start, length);
}

Tensor Tensor::slice(int64_t axis, int64_t start, int64_t end) const
{
    int64_t length = size(axis);
    auto within = [&](int64_t at) { return std::clamp<int64_t>(at < 0 ? at + length : at, 0, length); };
    return narrow(axis, within(start), std::max<int64_t>(within(end) - within(start), 0));
}

Tensor Tensor::view(IntArrayRef sizes) const
{
    return ask<Tensor>(torch_api.methods, "view", *this, sizes.vec());
}

Tensor Tensor::to(Device device, bool non_blocking) const
{
    return ask<Tensor>(torch_api.methods, "to", *this, name_of(device), nb::handle(Py_None), non_blocking);
}

const Tensor& Tensor::copy_(const Tensor& source, bool non_blocking) const
{
    ask<void>(torch_api.methods, "copy_", *this, source, non_blocking);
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
