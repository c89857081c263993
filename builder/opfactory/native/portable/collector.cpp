#include "collector.h"

#include <nanobind/nanobind.h>
#include <pthread.h>

#include <algorithm>

namespace nb = nanobind;

namespace portable {
namespace {

// As Python 3.10 and 3.11 have them, in all their releases. No API sets the count.
struct Link {
    Link* next;
    Link* previous;
};
struct Generation : Link {
    int threshold;
    int count;
};

constexpr int headroom = 1 << 22;
Generation* youngest;

}  // namespace

void find_collector()
{
    if (nb::cast<long>(nb::handle(PySys_GetObject("hexversion"))) >= 0x030C0000) return;
    // An object's link lies before it, and the newest object's leads to the head of the list.
    nb::list newest;
    youngest = static_cast<Generation*>(reinterpret_cast<Link*>(newest.ptr())[-1].next);
    int threshold = nb::cast<int>(nb::module_::import_("gc").attr("get_threshold")()[0]);
    if (youngest->threshold != threshold) throw nb::import_error("this Python is no ordinary CPython");
    // A child lacks the threads that would raise the count again.
    pthread_atfork(nullptr, nullptr, [] { youngest->count = std::max(youngest->count, 0); });
}

WithoutCollections::WithoutCollections()
{
    if (youngest) youngest->count -= headroom;
}

WithoutCollections::~WithoutCollections()
{
    // Another thread's gc.collect() has otherwise set it to zero.
    if (youngest && youngest->count < -headroom / 2) youngest->count += headroom;
}

}  // namespace portable
