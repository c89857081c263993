#include "gil.h"

#include <cxxabi.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>
#include <utility>

namespace nb = nanobind;
using namespace std::chrono_literals;

namespace portable {
namespace {

struct Dropped {
    PyObject* object;
    Dropped* next;
};

// One for all ops, as there is one GIL, and as async_io drops tensors that pin_memory made.
struct Process {
    // A tensor subclass may call an op from within another.
    std::recursive_mutex turn;

    // Python takes a lock to make a thread's state, and a child would inherit that.
    std::mutex new_thread;

    // By Origin. They take no lock, so a fork cannot leave them locked.
    std::atomic<Dropped*> dropped[2] = {};
    sem_t dropped_by_worker;
    std::atomic<bool> has_releaser = false;

    // The GIL guards these.
    int calls = 0;
    bool is_exiting = false;

    Process() { sem_init(&dropped_by_worker, 0, 0); }
};

Process* process;
thread_local int calls_of_this_thread;

// Once it shuts down, Python before 3.14 ends a thread that asks for the GIL. The process would
// abort as that thread unwinds. So the thread waits for the end instead, as it does from 3.14 on.
template <class Take>
auto take_gil(Take take)
{
    try {
        return take();
    } catch (abi::__forced_unwind&) {
        for (;;) pause();
    }
}

PyGILState_STATE ensure_gil()
{
    std::unique_lock no_fork(process->new_thread, std::defer_lock);
    if (!is_python_thread()) no_fork.lock();
    return take_gil(PyGILState_Ensure);
}

// The turn comes before the GIL, so no thread waits for the first while it has the second.
void change_to(Locks wanted)
{
    static thread_local PyThreadState* thread;
    Locks now = std::exchange(held, wanted);
    if (now.turn && !wanted.turn) process->turn.unlock();
    bool must_wait = wanted.turn && !now.turn && !process->turn.try_lock();
    if (now.gil && (must_wait || !wanted.gil)) {
        thread = PyEval_SaveThread();
        now.gil = false;
    }
    if (must_wait) process->turn.lock();
    if (wanted.gil && !now.gil) take_gil([] { PyEval_RestoreThread(thread); });
}

void let_others_run()
{
    Released others;
    std::this_thread::sleep_for(1ms);
}

// A daemon thread that is inside one of torch's functions as Python shuts down aborts the process.
// The limit is for the calls that never end by themselves, such as a reduction with a dead peer.
void wait_for_calls()
{
    auto limit = std::chrono::steady_clock::now() + 10s;
    process->is_exiting = true;
    while (process->calls > 0 && std::chrono::steady_clock::now() < limit) let_others_run();
    process->is_exiting = false;
}

// Releases what is dropped outside a call: by an op's object as it ends, or by an op's own threads.
// Those cannot wait for the GIL, as Python may be joining them.
void* releaser(void*)
{
    ensure_gil();
    for (;;) {
        {
            Released idle;
            do {
                sem_wait(&process->dropped_by_worker);
                // The end of the op's next call usually comes first, and spares Python a switch.
                std::this_thread::sleep_for(1ms);
                while (sem_trywait(&process->dropped_by_worker) == 0) {}
            } while (!process->dropped[0] && !process->dropped[1]);
        }
        Call releases_at_its_end;
    }
}

void wake_releaser()
{
    pthread_t thread;
    if (!process->has_releaser.exchange(true))
        process->has_releaser = pthread_create(&thread, nullptr, releaser, nullptr) == 0;
    sem_post(&process->dropped_by_worker);
}

void prepare_for_forks()
{
    nb::module_::import_("os").attr("register_at_fork")(
        nb::arg("before") = nb::cpp_function([] {
            Released others;
            process->turn.lock();
            process->new_thread.lock();
        }),
        nb::arg("after_in_parent") = nb::cpp_function([] {
            process->new_thread.unlock();
            process->turn.unlock();
        }));
    // The child has none of the other threads. This runs before any of Python's hooks can call an op.
    pthread_atfork(nullptr, nullptr, [] {
        new (&process->turn) std::recursive_mutex;
        new (&process->new_thread) std::mutex;
        process->has_releaser = false;
        process->calls = 0;
        process->is_exiting = false;
    });
}

// atexit releases its arguments after the last handler, which may still need other threads' calls.
// From then on, Python keeps the GIL until it has begun to shut down.
void prepare_for_exit()
{
    nb::capsule last(process, [](void*) noexcept { wait_for_calls(); });
    nb::module_::import_("atexit").attr("register")(nb::cpp_function([](nb::handle) {}), last);
}

}  // namespace

void prepare_threads()
{
    nb::module_ package = nb::module_::import_("ds_prebuilt_ops_portable");
    if (nb::hasattr(package, "_process")) {
        process = static_cast<Process*>(nb::cast<nb::capsule>(package.attr("_process")).data());
        return;
    }
    package.attr("_process") = nb::capsule(process = new Process);
    prepare_for_forks();
    prepare_for_exit();
}

void Reference::hold(PyObject* object, Origin origin)
{
    object_ = Py_NewRef(object);
    origin_ = origin;
}

void Reference::drop_now() { Py_CLEAR(object_); }

void Reference::drop_later()
{
    if (!Py_IsInitialized()) return;
    std::atomic<Dropped*>& first = process->dropped[static_cast<int>(origin_)];
    auto* entry = new Dropped{object_, first};
    while (!first.compare_exchange_weak(entry->next, entry)) {}
    if (calls_of_this_thread == 0) wake_releaser();
}

void release_dropped(Origin origin)
{
    std::atomic<Dropped*>& first = process->dropped[static_cast<int>(origin)];
    for (Dropped* entry = first ? first.exchange(nullptr) : nullptr; entry;) {
        Py_DECREF(entry->object);
        delete std::exchange(entry, entry->next);
    }
}

Call::Call() : before_(std::exchange(held, {.gil = true, .turn = false}))
{
    while (process->is_exiting) let_others_run();
    ++process->calls;
    ++calls_of_this_thread;
}

Call::~Call()
{
    release_dropped(Origin::made);
    release_dropped(Origin::given);
    --process->calls;
    --calls_of_this_thread;
    held = before_;
}

Holding::Holding(Locks wanted) : before_(held) { change_to(wanted); }

Holding::~Holding() { change_to(before_); }

InPython::InPython() : state_(ensure_gil()), had_gil_(std::exchange(held.gil, true))
{
}

InPython::~InPython()
{
    held.gil = had_gil_;
    PyGILState_Release(state_);
}

}  // namespace portable
