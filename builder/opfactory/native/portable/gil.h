// How an op takes the GIL, and gives it up.
//
// DeepSpeed's code was written for tensors that need no GIL. It drops them in its own threads, and
// copies them while it holds its own locks. Here both need the GIL, and torch gives that up while it
// copies. Three rules keep the code working as it was meant to:
//   1. Dropping a reference never waits for the GIL. See Reference.
//   2. No thread holds the GIL while it waits for the lock of an op's object. Methods give it up.
//   3. Where DeepSpeed's own build would hold the GIL, a thread holds a mutex, the turn. So such
//      calls still run one at a time, and never beside a fork.
#pragma once

#include <nanobind/nanobind.h>

#include <type_traits>

#include "reference.h"

namespace portable {

struct Locks {
    bool gil;
    bool turn;
};

constexpr Locks of_function{.gil = true, .turn = true};
constexpr Locks of_method{.gil = false, .turn = true};
constexpr Locks no_locks{.gil = false, .turn = false};

// What this thread holds, if it is one of Python's.
inline thread_local Locks held{.gil = true, .turn = false};

inline bool is_python_thread() { return PyGILState_GetThisThreadState() != nullptr; }

// An op's module calls this first.
void prepare_threads();

// Lives from the start of an op's function to its end. Python waits for it before it shuts down.
class Call {
public:
    Call();
    Call(const Call&) = delete;
    ~Call();

private:
    Locks before_;
};

// Holds just these locks. Only Python's threads may use it.
class Holding {
public:
    explicit Holding(Locks wanted);
    Holding(const Holding&) = delete;
    ~Holding();

private:
    Locks before_;
};

// Lets other threads run.
struct Released : Holding {
    Released() : Holding(no_locks) {}
};

// Holds the GIL. Any thread may use it, and so may a library that another op's has called.
class InPython {
public:
    InPython();
    InPython(const InPython&) = delete;
    ~InPython();

private:
    PyGILState_STATE state_;
    bool had_gil_;
};

}  // namespace portable

// async_io calls this, and the stable ABI lacks it.
inline int PyGILState_Check() { return portable::is_python_thread() && portable::held.gil; }
