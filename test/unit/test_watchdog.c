#include "common/base/systemd.h"
#include "test/unit/unit.h"
#include "trainer/cli/watchdog.h"

#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

/* ThreadSanitizer has a thread of its own, which is never idle. */
#ifdef __SANITIZE_THREAD__
#define HAS_BUSY_RUNTIME true
#else
#define HAS_BUSY_RUNTIME false
#endif

enum {
    /* A hundred of the watchdog's looks. */
    SILENCE_MS = 100
};

static int open_manager(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/notify", unit_scratch_dir());
    int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
    ck_assert_int_eq(bind(fd, (struct sockaddr *)&address, sizeof address), 0);
    setenv("NOTIFY_SOCKET", address.sun_path, 1);
    setenv("WATCHDOG_USEC", "4000", 1);
    unsetenv("WATCHDOG_PID");
    systemd_open();
    return fd;
}

static bool hears(int fd, int timeout_ms)
{
    char text[32];
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout_ms) == 1 &&
           recv(fd, text, sizeof text, 0) > 0;
}

/* The manager is another process, since a thread that listened would be a sign of life. It wakes
 * the main thread once the pings have ended. */
START_TEST(a_stuck_main_thread_silences_the_watchdog_until_it_wakes)
{
    int manager = open_manager();
    sem_t *woken =
        mmap(NULL, sizeof *woken, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ck_assert_int_eq(sem_init(woken, 1, 0), 0);
    pid_t listener = fork();
    if (listener == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        bool has_heard = hears(manager, -1);
        while (hears(manager, SILENCE_MS)) {
        }
        sem_post(woken);
        _exit(has_heard && hears(manager, -1) ? 0 : 1);
    }
    struct error err;
    struct watchdog watchdog;
    ASSERT_OK(watchdog_start(&watchdog, &err));
    ck_assert_int_eq(sem_wait(woken), 0);
    int status;
    ck_assert_int_eq(waitpid(listener, &status, 0), listener);
    ck_assert_int_eq(status, 0);
    watchdog_stop(&watchdog);
}
END_TEST

START_TEST(no_child_inherits_the_managers_variables)
{
    int manager = open_manager();
    pid_t child = fork();
    if (child == 0) {
        _exit(getenv("NOTIFY_SOCKET") != NULL || getenv("WATCHDOG_USEC") != NULL);
    }
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
    systemd_say_ready();
    ck_assert(hears(manager, 0));
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_test(tests, no_child_inherits_the_managers_variables);
    if (!HAS_BUSY_RUNTIME && access("/proc/self/syscall", R_OK) == 0) {
        tcase_add_test(tests, a_stuck_main_thread_silences_the_watchdog_until_it_wakes);
    }
}
