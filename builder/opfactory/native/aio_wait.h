// DeepSpeed aborts unless its wait for the kernel gives all the events that it asked for. That
// happens where io_pgetevents is refused, as by Podman's default seccomp profile, and when a signal
// ends the wait early. The older io_getevents does the same for a call with no timeout and no signal
// mask. Any other call does not match this overload.
#pragma once
#include <errno.h>
#include <libaio.h>

static inline int io_pgetevents(io_context_t context, long least, long most, io_event* events,
                                decltype(nullptr), decltype(nullptr))
{
    int count = 0;
    do {
        int more = io_getevents(context, least - count, most - count, events + count, nullptr);
        if (more < 0 && more != -EINTR) return more;
        if (more > 0) count += more;
    } while (count < least);
    return count;
}
