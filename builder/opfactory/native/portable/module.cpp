// What happens when an op is imported.
#include "bindings.h"
#include "dtypes.h"

namespace nb = nanobind;

namespace portable {

nb::object as_builtin(nb::handle function)
{
    auto forward = +[](PyObject* inner, PyObject* const* arguments, Py_ssize_t count, PyObject* names) {
        // torch's dispatcher passes an empty tuple, which nanobind would take for keywords.
        return nb::detail::vectorcall(inner, arguments, count, names && Py_SIZE(names) ? names : nullptr);
    };
    auto text = [&](const char* name) { return strdup(nb::str(function.attr(name)).c_str()); };
    auto* definition = new PyMethodDef{text("__name__"),
                                       reinterpret_cast<PyCFunction>(forward),
                                       METH_FASTCALL | METH_KEYWORDS,
                                       text("__doc__")};
    return nb::steal(PyCFunction_NewEx(definition, function.ptr(), function.attr("__module__").ptr()));
}

void make_module(nb::module_ module, void (*define)(pybind11::module_&))
{
    prepare_threads();
    find_collector();
    find_torch();
    find_dtypes();
    at::Reader::prepare();
    nb::set_leak_warnings(false);  // Jobs end with their handles alive.
    for (auto block : std::exchange(registrations, {})) block();
    pybind11::module_ scope{module};
    define(scope);
    for (auto [name, value] : nb::borrow<nb::dict>(module.attr("__dict__"))) {
        if (PyCallable_Check(value.ptr()) && !value.is_type())
            nb::setattr(module, name, as_builtin(value));
    }
}

}  // namespace portable
