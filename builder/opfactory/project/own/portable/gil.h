// How an op enters and leaves Python.
//
// DeepSpeed's code was written for tensors that need no GIL. It drops them in its own threads, and
// copies them while it holds its own locks. Here both mean calling Python, so two rules keep it
// from deadlocking:
//   1. Dropping a reference never waits for the GIL. See Reference.
//   2. No thread holds the GIL while it waits for an op's lock. See Turn.
#pragma once

#include <nanobind/nanobind.h>

#include <mutex>
#include <type_traits>

#include "reference.h"

namespace portable {

enum class Holding { gil, turn, nothing };

// What this thread holds, if it is one of Python's.
inline thread_local Holding holding = Holding::gil;

inline bool is_python_thread() { return PyGILState_GetThisThreadState() != nullptr; }

// Imports bridge.py. An op's module calls it first.
void start();
nanobind::handle bridge();

// Releases what threads without the GIL have dropped.
void collect();

// Holds the GIL.
class InPython {
public:
    InPython();
    InPython(const InPython&) = delete;
    ~InPython();

private:
    nanobind::gil_scoped_acquire gil_;
    Holding before_;
    bool was_collecting_;
};

// Lets other threads run: gives up the GIL, or the Turn that stands in for it.
class Released {
public:
    Released();
    Released(const Released&) = delete;
    ~Released();

private:
    Holding before_;
    PyThreadState* thread_ = nullptr;
};

// For methods, whose objects have locks. It swaps the GIL for a mutex, so that they still run one
// at a time, as their code expects.
class Turn {
public:
    Turn();
    ~Turn();

private:
    Released gil_;
};

// With the GIL. Within torch.compile, Dynamo would trace bridge.py and keep its answers.
class WithoutDynamo {
public:
    WithoutDynamo() : before_(set_hook(nanobind::none())) {}
    ~WithoutDynamo() { set_hook(before_); }

private:
    static nanobind::object set_hook(nanobind::handle hook);
    nanobind::object before_;
};

// Calls a function of bridge.py.
template <class Result, class... Arguments>
Result call(const char* name, const Arguments&... arguments)
{
    InPython entered;
    WithoutDynamo untraced;
    nanobind::object result = bridge().attr(name)(arguments...);
    if constexpr (!std::is_void_v<Result>) {
        Result value = nanobind::cast<Result>(result);
        if constexpr (requires { value.note_facts(); }) value.note_facts();
        return value;
    }
}

}  // namespace portable

// async_io calls this, and the stable ABI lacks it.
inline int PyGILState_Check()
{
    return portable::is_python_thread() && portable::holding == portable::Holding::gil;
}
