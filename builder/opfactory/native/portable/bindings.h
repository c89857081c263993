// The part of pybind11 that DeepSpeed's ops use, on nanobind, which has a stable ABI.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <functional>
#include <utility>

#include "arguments.h"
#include "reader.h"
#include "torch_calls.h"

namespace portable {

#ifdef PORTABLE_GPU_OP
void forget_stream();
void check_launches();
#else
inline void forget_stream() {}
inline void check_launches() {}
#endif

template <class T, class Step>
void for_each_tensor(T& argument, const Step& step)
{
    if constexpr (std::is_same_v<T, at::Tensor>) {
        step(argument);
    } else if constexpr (std::is_same_v<T, std::optional<at::Tensor>>) {
        if (argument) step(*argument);
    } else if constexpr (requires { argument.capacity(); }) {
        for (auto& item : argument) for_each_tensor(item, step);
    }
}

// Runs an op's function with these locks.
template <Locks locks, class Function, class... Arguments>
nanobind::object run(const Function& function, Arguments&... arguments)
{
    Call call;
    forget_stream();
    auto invoke = [&] {
        {
            at::Reader reader;
            (for_each_tensor(arguments, [&](at::Tensor& one) { one.note_facts(reader); }), ...);
        }
        Holding holding(locks);
        return std::invoke(function, arguments...);
    };
    auto end = [&] { (for_each_tensor(arguments, std::mem_fn(&at::Tensor::end_call)), ...); };
    nanobind::object result = nanobind::none();
    try {
        if constexpr (std::is_void_v<decltype(invoke())>) {
            invoke();
        } else {
            // Converted here, so that the call's end also releases the op's references to it.
            auto value = invoke();
            WithoutCollections uncollected;
            result = nanobind::cast(std::move(value));
        }
    } catch (...) {
        end();
        throw;
    }
    end();
    check_launches();
    return result;
}

template <Locks locks, class Function, class Result, class... Parameters>
auto adapt(Function function, const std::function<Result(Parameters...)>&)
{
    return [function](Argument<Parameters>&... arguments) {
        return run<locks>(function, arguments...);
    };
}

// std::function deduces the parameters, of a function and of a lambda alike.
template <Locks locks, class Function>
auto adapt(Function function)
{
    return adapt<locks>(function, std::function(function));
}

template <class Guard>
struct CallGuard {
    static_assert(std::is_same_v<Guard, Released>);
};

// `run` applies a call's guard itself, so nanobind gets an option that changes nothing.
inline auto option(CallGuard<Released>) { return nanobind::rv_policy::automatic; }
template <class T>
const T& option(const T& other)
{
    return other;
}

template <Locks otherwise, class... Options>
constexpr Locks locks_of =
    (std::is_same_v<Options, CallGuard<Released>> || ...) ? no_locks : otherwise;

}  // namespace portable

namespace pybind11 {

namespace literals = nanobind::literals;
using nanobind::arg;
using nanobind::bool_;
using nanobind::hasattr;
using nanobind::object;
using nanobind::overload_cast;
using error_already_set = nanobind::python_error;
using gil_scoped_acquire = portable::InPython;
using gil_scoped_release = portable::Released;
template <class Guard>
using call_guard = portable::CallGuard<Guard>;

struct int_ {
    explicit int_(object number) : value(nanobind::cast<long>(number)) {}
    operator long() const { return value; }
    long value;
};

template <class... Parameters>
struct init {};

// Every class is. See NB_DOMAIN_STR below.
struct module_local {};

struct module_ {
    static nanobind::module_ import(const char* name) { return nanobind::module_::import_(name); }

    template <class Function, class... Options>
    module_& def(const char* name, Function function, const Options&... options)
    {
        using namespace portable;
        module.def(name, adapt<locks_of<of_function, Options...>>(function), option(options)...);
        return *this;
    }

    nanobind::module_ module;
};

template <class T>
struct enum_ : nanobind::enum_<T> {
    enum_(module_& scope, const char* name) : nanobind::enum_<T>(scope.module, name)
    {
        this->def("__int__", [](T value) { return static_cast<long>(value); });
    }
};

template <class T, class Holder = void>
class class_ {
public:
    class_(module_& scope, const char* name, module_local = {})
        : type_(scope.module, name, nanobind::is_weak_referenceable())
    {
    }

    template <class... Parameters, class... Options>
    class_& def(init<Parameters...>, const Options&... options)
    {
        auto construct = [](T* self, portable::Argument<Parameters>&... arguments) {
            auto make = [self](Parameters... converted) { new (self) T(converted...); };
            portable::run<portable::of_method>(make, arguments...);
        };
        type_.def("__init__", construct, options...);
        return *this;
    }

    template <class Result, class Base, class... Parameters, class... Options>
    class_& def(const char* name, Result (Base::*method)(Parameters...), const Options&... options)
    {
        return def_method<Parameters...>(name, method, options...);
    }

    template <class Result, class Base, class... Parameters, class... Options>
    class_& def(const char* name,
                Result (Base::*method)(Parameters...) const,
                const Options&... options)
    {
        return def_method<Parameters...>(name, method, options...);
    }

    template <class Function, class... Options>
    class_& def(const char* name, Function function, const Options&... options)
    {
        auto define = [&]<class Result, class... Parameters>(
                          std::function<Result(T&, Parameters...)>) {
            this->template def_method<Parameters...>(name, function, options...);
        };
        define(std::function(function));
        return *this;
    }

private:
    template <class... Parameters, class Method, class... Options>
    class_& def_method(const char* name, Method method, const Options&... options)
    {
        using namespace portable;
        auto adapted = [method](T& self, Argument<Parameters>&... arguments) {
            return run<locks_of<of_method, Options...>>(method, self, arguments...);
        };
        type_.def(name, adapted, option(options)...);
        return *this;
    }

    nanobind::class_<T> type_;
};

}  // namespace pybind11

namespace py = pybind11;

// async_io calls this in a method, which lacks the GIL that it needs.
#define discard_as_unraisable(CONTEXT) discard_as_unraisable((portable::InPython(), CONTEXT))

namespace portable {

// What TORCH_LIBRARY blocks would do when their library is opened. They wait for the module.
inline std::vector<void (*)()> registrations;

// Python's own kind of function, as pybind11 makes. copy.deepcopy and Dynamo know that one.
nanobind::object as_builtin(nanobind::handle function);

void make_module(nanobind::module_ module, void (*define)(pybind11::module_&));

}  // namespace portable

// Each op has a registry of classes to itself, as both reflow ops bind one of the same name.
#undef NB_DOMAIN_STR
#define NB_DOMAIN_STR NB_TOSTRING(TORCH_EXTENSION_NAME)

#define PYBIND11_MODULE(NAME, VARIABLE)                                       \
    static void define_module(pybind11::module_&);                            \
    NB_MODULE(NAME, module) { portable::make_module(module, define_module); } \
    static void define_module(pybind11::module_& VARIABLE)
