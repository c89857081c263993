#include "reader.h"

#include <nanobind/stl/vector.h>

#include <algorithm>

#include "dtypes.h"

namespace nb = nanobind;
using portable::torch_api;

namespace at {
inline namespace without_libtorch {
namespace {

// A property or a method of torch's tensors. A subclass cannot override it, as it cannot for C++.
class Getter {
public:
    void find(const char* name)
    {
        descriptor_ = nb::getattr(torch_api.methods, name).release().ptr();
        if (!PyCallable_Check(descriptor_))
            get_ = reinterpret_cast<descrgetfunc>(PyType_GetSlot(Py_TYPE(descriptor_), Py_tp_descr_get));
    }

    PyObject* try_on(PyObject* tensor) const
    {
        return get_ ? get_(descriptor_, tensor, nullptr)
                    : nb::detail::vectorcall(descriptor_, &tensor, 1, nullptr);
    }

    nb::object operator()(PyObject* tensor) const
    {
        if (PyObject* result = try_on(tensor)) return nb::steal(result);
        portable::rethrow(nb::python_error());
    }

    bool is_true_of(PyObject* tensor) const { return (*this)(tensor).is(Py_True); }

private:
    PyObject* descriptor_;
    descrgetfunc get_;
};

Getter data_ptr, dtype, get_device, is_contiguous, is_cpu, is_cuda, is_meta, is_xpu, layout, count, size;
// Newer torch has this table of C functions, which read most tensors in one step.
const DLPackExchangeAPI* table;

Device device_by_getters(PyObject* tensor)
{
    if (is_cpu.is_true_of(tensor)) return kCPU;
    if (is_cuda.is_true_of(tensor)) return {kCUDA, nb::cast<int>(get_device(tensor))};
    if (is_meta.is_true_of(tensor)) return kMeta;
    TORCH_CHECK(is_xpu.is_true_of(tensor), "a portable op does not know this tensor's device");
    return {kXPU, nb::cast<int>(get_device(tensor))};
}

Facts by_getters(PyObject* tensor)
{
    Facts facts;
    facts.options = {portable::dtype_of(dtype(tensor)).type, device_by_getters(tensor)};
    // Under torch.compile a size may be a symbol, which asking for its value would fix.
    if (!nb::try_cast(count(tensor), facts.numel, false)) return {nullptr, -1, facts.options, false};
    if (facts.options.device().type() != kMeta) {
        nb::object address = nb::steal(data_ptr.try_on(tensor));
        address.is_valid() ? void(facts.data = PyLong_AsVoidPtr(address.ptr())) : PyErr_Clear();
    }
    facts.is_strided = facts.data || layout(tensor).is(nb::getattr(torch_api.module, "strided"));
    facts.is_contiguous = facts.is_strided && is_contiguous.is_true_of(tensor);
    return facts;
}

std::optional<Facts> by_table(PyObject* tensor)
{
    DLTensor view;
    if (table->dltensor_from_py_object_no_sync(tensor, &view)) {
        PyErr_Clear();
        return {};
    }
    auto [place, index] = view.device;
    const portable::Dtype* type = portable::dtype_of(view.dtype);
    if (!type || (place != kDLCPU && place != kDLCUDA)) return {};
    Facts facts{static_cast<char*>(view.data) + view.byte_offset};
    facts.options = {type->type, place == kDLCPU ? kCPU : Device(kCUDA, index)};
    for (int axis = view.ndim - 1; axis >= 0; facts.numel *= view.shape[axis--]) {
        if (view.strides && view.shape[axis] != 1 && view.strides[axis] != facts.numel)
            facts.is_contiguous = false;
    }
    facts.is_contiguous |= facts.numel == 0;
    return facts;
}

const DLPackExchangeAPI* find_table()
{
    const char* name = "dlpack_exchange_api";
    nb::object capsule = nb::getattr(torch_api.tensor, "__dlpack_c_exchange_api__", nb::none());
    if (!PyCapsule_IsValid(capsule.ptr(), name)) return nullptr;
    auto* found = static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), name));
    bool fits = found->header.version.major == DLPACK_MAJOR_VERSION;
    return fits && found->dltensor_from_py_object_no_sync ? found : nullptr;
}

}  // namespace

void Reader::prepare()
{
    count.find("numel");
    data_ptr.find("data_ptr");
    dtype.find("dtype");
    get_device.find("get_device");
    is_contiguous.find("is_contiguous");
    is_cpu.find("is_cpu");
    is_cuda.find("is_cuda");
    is_meta.find("is_meta");
    is_xpu.find("is_xpu");
    layout.find("layout");
    size.find("size");
    table = find_table();
}

Facts Reader::read(PyObject* tensor)
{
    if (std::optional<Facts> facts = table ? by_table(tensor) : std::nullopt) return *facts;
    if (!quiet_) quiet_.emplace();
    return by_getters(tensor);
}

void Reader::read_sizes(PyObject* tensor, Shape& sizes)
{
    auto note = [&](IntArrayRef now) {
        if (!std::ranges::equal(sizes, now)) sizes.assign(now.begin(), now.end());
    };
    DLTensor view;
    portable::WithoutCollections uncollected;  // torch makes an object to check a subclass.
    if (table && !table->dltensor_from_py_object_no_sync(tensor, &view))
        return note({view.shape, size_t(view.ndim)});
    PyErr_Clear();
    if (!quiet_) quiet_.emplace();
    note(nb::cast<Shape>(size(tensor)));
}

Tensor made(nb::handle result)
{
    Reader reader;
    Tensor tensor = Tensor::from_python(result.ptr(), portable::Origin::made);
    TORCH_CHECK(tensor.defined(), "torch has returned no tensor");
    tensor.note_facts(reader);
    return tensor;
}

}  // namespace without_libtorch
}  // namespace at
