/* Lets a check say in which library it crashed. Python cannot do that: its signal handlers need the
 * GIL, which another thread may hold. Only the selftest's child processes install this. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

static int destination;
static char is_reported;

static void report(int number, siginfo_t *details, void *context)
{
    mcontext_t *registers = &((ucontext_t *)context)->uc_mcontext;
#if defined(__x86_64__)
    void *instruction = (void *)registers->gregs[REG_RIP];
#else
    void *instruction = (void *)registers->pc;
#endif
    /* Several threads may crash at once. The first ends the process. */
    while (__atomic_test_and_set(&is_reported, __ATOMIC_SEQ_CST)) sleep(1);
    Dl_info place;
    if (dladdr(instruction, &place)) write(destination, place.dli_fname, strlen(place.dli_fname));
    signal(number, SIG_DFL);
    raise(number);
}

void ds_prebuilt_ops_report_crashes(int descriptor)
{
    static const int numbers[] = {SIGILL, SIGSEGV, SIGBUS, SIGFPE};
    struct sigaction action = {.sa_sigaction = report, .sa_flags = SA_SIGINFO};
    destination = descriptor;
    for (size_t at = 0; at < sizeof numbers / sizeof *numbers; at++)
        sigaction(numbers[at], &action, NULL);
}
