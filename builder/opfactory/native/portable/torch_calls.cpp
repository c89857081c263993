#include "torch_calls.h"

#include <nanobind/stl/string.h>

namespace nb = nanobind;

namespace portable {
namespace {

nb::handle disable_torch_function, enter, leave;

struct Raised : nb::python_error {
    explicit Raised(python_error&& error) : python_error(std::move(error)) {}
    const char* what() const noexcept override { return text.c_str(); }
    std::string text;
};

}  // namespace

void find_torch()
{
    auto kept = [](nb::object found) { return found.release(); };
    nb::handle torch = kept(nb::module_::import_("torch")), c = kept(torch.attr("_C"));
    nb::handle tensor = kept(torch.attr("Tensor"));
    torch_api = {torch, c, kept(c.attr("_VariableFunctions")), tensor, kept(tensor.attr("__base__"))};
    torch_api.from_dlpack = kept(c.attr("_from_dlpack"));
    torch_api.is_for_rocm = !nb::getattr(torch.attr("version"), "hip", nb::none()).is_none();
    disable_torch_function = kept(c.attr("DisableTorchFunction"));
    enter = kept(disable_torch_function.attr("__enter__"));
    leave = kept(disable_torch_function.attr("__exit__"));
}

WithoutBytecode::WithoutBytecode() : without_torch_function_(disable_torch_function())
{
    enter(without_torch_function_);
}

WithoutBytecode::~WithoutBytecode() { leave(without_torch_function_); }

void rethrow(nb::python_error&& error)
{
    Raised raised(std::move(error));
    nb::tuple arguments = nb::borrow<nb::tuple>(raised.value().attr("args"));
    if (arguments.size()) nb::try_cast(arguments[0], raised.text);
    throw raised;
}

}  // namespace portable
