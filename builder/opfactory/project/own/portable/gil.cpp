#include "gil.h"

#include <atomic>
#include <stdexcept>
#include <utility>
#include <vector>

namespace nb = nanobind;

namespace portable {
namespace {

// One for all ops, since async_io drops tensors that pin_memory's library made.
struct Dropped {
    std::mutex mutex;
    std::vector<PyObject*> objects;
    std::atomic<bool> is_waiting = false;
};

Dropped* dropped;
nb::handle bridge_module;

// A finalizer may call a method while another has the turn.
std::recursive_mutex turn;

// The GIL guards it.
bool has_paused_collector = false;

// Whatever another thread held at that moment, the child has no such thread to give it up.
void after_fork()
{
    new (&turn) std::recursive_mutex;
    new (&dropped->mutex) std::mutex;
    if (std::exchange(has_paused_collector, false)) PyGC_Enable();
}

}  // namespace

void start()
{
    bridge_module = nb::module_::import_("ds_prebuilt_ops_portable.bridge").release();
    if (!nb::hasattr(bridge_module, "dropped"))
        bridge_module.attr("dropped") = nb::capsule(new Dropped);
    dropped = static_cast<Dropped*>(nb::cast<nb::capsule>(bridge_module.attr("dropped")).data());
    nb::object register_at_fork = nb::module_::import_("os").attr("register_at_fork");
    register_at_fork(nb::arg("after_in_child") = nb::cpp_function(after_fork));
    nb::set_leak_warnings(false);  // Jobs end with their handles alive.
}

nb::handle bridge() { return bridge_module; }

nb::object WithoutDynamo::set_hook(nb::handle hook)
{
    nb::object set = bridge_module.attr("set_eval_frame");
    return set.is_none() ? nb::none() : set(hook);
}

void collect()
{
    if (!dropped->is_waiting) return;
    std::vector<PyObject*> objects;
    {
        std::lock_guard lock(dropped->mutex);
        objects.swap(dropped->objects);
        dropped->is_waiting = false;
    }
    for (PyObject* object : objects) Py_DECREF(object);
}

void Reference::hold(PyObject* object) { object_ = Py_NewRef(object); }

void Reference::drop_now() { Py_CLEAR(object_); }

Reference::~Reference()
{
    if (!object_ || !Py_IsInitialized()) return;
    {
        std::lock_guard lock(dropped->mutex);
        dropped->objects.push_back(object_);
        if (dropped->is_waiting.exchange(true)) return;
    }
    // The main thread will collect, unless the end of some op's call comes first.
    Py_AddPendingCall([](void*) { return collect(), 0; }, nullptr);
}

InPython::InPython()
{
    if (!gil_) throw std::runtime_error("Python is shutting down");
    before_ = std::exchange(holding, Holding::gil);
    // The op may hold a lock, which a finalizer that the cycle collector ran could ask for again.
    was_collecting_ = PyGC_Disable();
    has_paused_collector |= was_collecting_;
}

InPython::~InPython()
{
    if (was_collecting_) {
        has_paused_collector = false;
        PyGC_Enable();
    }
    holding = before_;
}

Released::Released() : before_(std::exchange(holding, Holding::nothing))
{
    if (before_ == Holding::gil) thread_ = PyEval_SaveThread();
    if (before_ == Holding::turn) turn.unlock();
}

Released::~Released()
{
    if (before_ == Holding::gil) PyEval_RestoreThread(thread_);
    if (before_ == Holding::turn) turn.lock();
    holding = before_;
}

Turn::Turn()
{
    turn.lock();
    holding = Holding::turn;
}

Turn::~Turn() { turn.unlock(); }

}  // namespace portable
