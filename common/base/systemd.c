#include "common/base/systemd.h"

#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/text.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>

static uint64_t interval_ms;

static void forget_manager(void)
{
    unsetenv("NOTIFY_SOCKET");
}

void systemd_open(void)
{
    uint64_t timeout_us;
    if (sd_watchdog_enabled(true, &timeout_us) > 0) {
        interval_ms = MAX_OF(timeout_us / 4000, 1);
    }
    pthread_atfork(NULL, NULL, forget_manager);
}

bool systemd_is_listening(void)
{
    return getenv("NOTIFY_SOCKET") != NULL;
}

static void say(const char *state)
{
    static _Atomic bool has_warned;
    int result = sd_notify(false, state);
    if (result < 0 && !atomic_exchange(&has_warned, true)) {
        log_warning("NOTIFY_SOCKET: cannot reach the service manager: %s", strerror(-result));
    }
}

void systemd_say_ready(void)
{
    static _Atomic bool is_said;
    if (!atomic_exchange(&is_said, true)) {
        say("READY=1");
    }
}

void systemd_say_stopping(void)
{
    say("STOPPING=1");
}

void systemd_say_alive(void)
{
    say("WATCHDOG=1");
}

void systemd_say_status(const char *text)
{
    char state[2 * ERROR_MESSAGE_BYTES];
    snprintf(state, sizeof state, "STATUS=%s", text);
    /* A line break would begin another assignment. */
    text_make_printable(state);
    say(state);
}

void systemd_ask_for_time(uint64_t duration_ms)
{
    char state[48];
    snprintf(state, sizeof state, "EXTEND_TIMEOUT_USEC=%ju", (uintmax_t)duration_ms * 1000);
    say(state);
}

uint64_t systemd_alive_interval_ms(void)
{
    return interval_ms;
}
