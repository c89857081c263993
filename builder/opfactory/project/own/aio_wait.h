// Podman's default seccomp profile refuses io_pgetevents, and DeepSpeed then aborts. Without a
// signal mask, the older io_getevents does the same. A call with a mask does not match this overload.
#pragma once
#include <libaio.h>

static inline int io_pgetevents(io_context_t context, long least, long most, io_event* events,
                                timespec* timeout, decltype(nullptr))
{
    return io_getevents(context, least, most, events, timeout);
}
