// gcc generates a class's implicit constructors and destructor only where they are used. This uses
// them, so that the object with pybind11's own code has them for the ops. The linker drops it.
#pragma once

namespace pybind11 {
struct opfactory_example {
    int method(int number) { return number; }
};

void opfactory_use(module_& module)
{
    class_<opfactory_example>(module, "", "")
        .def(init<>())
        .def("", &opfactory_example::method, "", arg("") = 0, call_guard<gil_scoped_release>());
    try {
        gil_scoped_acquire held;
        module_::import("").attr("")(bool_(true), str(""), none());
    } catch (error_already_set& error) {
        error.discard_as_unraisable("");
    }
}
}
