// nanobind converts fewer kinds of argument than pybind11, for which DeepSpeed's callers were written.
#pragma once

#include <nanobind/nanobind.h>

#include <type_traits>

namespace portable {

template <class T>
struct Lenient {
    operator T() const { return value; }
    T value;
};

template <class T, class Plain = std::decay_t<T>>
using Argument = std::conditional_t<std::is_integral_v<Plain> || std::is_same_v<Plain, const char*>,
                                    Lenient<Plain>,
                                    Plain>;

// None, and any number or tensor.
inline bool convert(nanobind::handle object, bool& value)
{
    if (!PyType_GetSlot(Py_TYPE(object.ptr()), Py_nb_bool) && !object.is_none()) return false;
    int truth = PyObject_IsTrue(object.ptr());
    value = truth > 0;
    return truth >= 0;
}

// bytes.
inline bool convert(nanobind::handle object, const char*& value)
{
    return (value = PyBytes_AsString(object.ptr()));
}

// Any number but a float, such as a step count in a tensor of floats.
template <class Integer>
bool convert(nanobind::handle object, Integer& value)
{
    if (PyFloat_Check(object.ptr()) || !PyNumber_Check(object.ptr())) return false;
    nanobind::object whole = nanobind::steal(PyNumber_Long(object.ptr()));
    return whole.is_valid() && nanobind::try_cast(whole, value);
}

}  // namespace portable

// This lets None reach the caster.
template <>
struct nanobind::detail::has_arg_defaults<portable::Lenient<bool>> : std::true_type {};

template <class T>
struct nanobind::detail::type_caster<portable::Lenient<T>> {
    NB_TYPE_CASTER(portable::Lenient<T>, make_caster<T>::Name)

    bool from_python(handle object, uint32_t flags, cleanup_list* cleanup) noexcept
    {
        make_caster<T> strict;
        if (strict.from_python(object, flags, cleanup)) {
            value.value = strict.value;
            return true;
        }
        if ((flags & cast_flags::convert) && portable::convert(object, value.value)) return true;
        PyErr_Clear();
        return false;
    }
};
