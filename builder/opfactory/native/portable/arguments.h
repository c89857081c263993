// Converts arguments as pybind11 does, for which DeepSpeed's callers were written. nanobind takes
// fewer kinds of number, and more kinds of enum.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <type_traits>

#include "tensor.h"

namespace portable {

template <class T>
struct AsInPybind {
    operator T() const { return value; }
    T value;
};

// It has a copy, as another thread may change a bytearray while the op runs.
template <>
struct AsInPybind<const char*> {
    operator const char*() const { return value.c_str(); }
    std::string value;
};

template <class T>
constexpr bool points_to_object = std::is_pointer_v<T> && std::is_class_v<std::remove_pointer_t<T>>;

template <class T, class Plain = std::decay_t<T>>
using Argument = std::conditional_t<
    std::is_integral_v<Plain> || std::is_enum_v<Plain> || std::is_pointer_v<Plain>,
    AsInPybind<Plain>,
    Plain>;

// Nothing but the enum's own values.
template <class Enum>
    requires std::is_enum_v<Enum>
bool convert(nanobind::handle, Enum&)
{
    return false;
}

// None, and any number or tensor.
inline bool convert(nanobind::handle object, bool& value)
{
    if (!PyType_GetSlot(Py_TYPE(object.ptr()), Py_nb_bool) && !object.is_none()) return false;
    int truth = PyObject_IsTrue(object.ptr());
    value = truth > 0;
    return truth >= 0;
}

// bytes, and a bytearray.
inline bool convert(nanobind::handle object, std::string& value)
{
    auto read = PyByteArray_Check(object.ptr()) ? PyByteArray_AsString : PyBytes_AsString;
    const char* text = read(object.ptr());
    if (text) value = text;
    return text;
}

// Any number but a float, such as a step count in a tensor of floats.
template <class Integer>
    requires std::is_integral_v<Integer>
bool convert(nanobind::handle object, Integer& value)
{
    if (PyFloat_Check(object.ptr()) || !PyNumber_Check(object.ptr())) return false;
    nanobind::object whole = nanobind::steal(PyNumber_Long(object.ptr()));
    return whole.is_valid() && nanobind::try_cast(whole, value);
}

}  // namespace portable

// This lets None reach the caster.
template <>
struct nanobind::detail::has_arg_defaults<portable::AsInPybind<bool>> : std::true_type {};

template <class T>
struct nanobind::detail::type_caster<portable::AsInPybind<T>, nanobind::detail::enable_if_t<!portable::points_to_object<T>>> {
    NB_TYPE_CASTER(portable::AsInPybind<T>, make_caster<T>::Name)

    bool from_python(handle object, uint32_t flags, cleanup_list* cleanup) noexcept
    {
        make_caster<T> strict;
        if (strict.from_python(object, std::is_enum_v<T> ? 0 : flags, cleanup)) {
            value.value = strict.value;
            return true;
        }
        if ((flags & cast_flags::convert) && portable::convert(object, value.value)) return true;
        PyErr_Clear();
        return false;
    }
};

// One of the op's own, or None.
template <class T>
struct nanobind::detail::type_caster<portable::AsInPybind<T>, nanobind::detail::enable_if_t<portable::points_to_object<T>>> {
    NB_TYPE_CASTER(portable::AsInPybind<T>, make_caster<T>::Name)

    bool from_python(handle object, uint32_t, cleanup_list*) noexcept
    {
        return try_cast(object, value.value);
    }
};

template <>
struct nanobind::detail::type_caster<at::Tensor> {
    NB_TYPE_CASTER(at::Tensor, const_name("torch.Tensor"))

    bool from_python(handle object, uint32_t, cleanup_list*) noexcept
    {
        value = at::Tensor::from_python(object.ptr(), portable::Origin::given);
        return value.defined();
    }

    static handle from_cpp(const at::Tensor& tensor, rv_policy, cleanup_list*) noexcept
    {
        return tensor.defined() ? handle(tensor.to_python()).inc_ref() : none().release();
    }
};
