#include "trainer/cli/watchdog.h"

#include "common/base/file.h"
#include "common/base/systemd.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_idle(const char *task)
{
    /* The file starts with the system call that the thread is in, or with "running". */
    int64_t number = file_read_number(0, "/proc/self/task/%s/syscall", task);
#ifdef SYS_epoll_wait
    if (number == SYS_epoll_wait) {
        return true;
    }
#endif
    return number == SYS_futex || number == SYS_epoll_pwait;
}

/* Where /proc does not tell, the trainer has the benefit of the doubt. */
static bool are_other_threads_idle(void)
{
    DIR *tasks = opendir("/proc/self/task");
    if (tasks == NULL) {
        return false;
    }
    bool all_idle = true;
    for (const struct dirent *task; all_idle && (task = readdir(tasks)) != NULL;) {
        all_idle = task->d_name[0] == '.' || strtol(task->d_name, NULL, 10) == gettid() ||
                   is_idle(task->d_name);
    }
    closedir(tasks);
    return all_idle;
}

static void look(void *context)
{
    struct watchdog *watchdog = context;
    struct timespec before = watchdog->main_time;
    struct timespec *used = &watchdog->main_time;
    clock_gettime(watchdog->main_clock, used);
    bool has_run = used->tv_sec != before.tv_sec || used->tv_nsec != before.tv_nsec;
    if (has_run || !are_other_threads_idle()) {
        systemd_say_alive();
    }
}

enum status watchdog_start(struct watchdog *watchdog, struct error *err)
{
    *watchdog =
        (struct watchdog){.ticker = {look, watchdog, .pause_ms = systemd_alive_interval_ms()}};
    if (systemd_alive_interval_ms() == 0) {
        return STATUS_OK;
    }
    errno = pthread_getcpuclockid(pthread_self(), &watchdog->main_clock);
    if (errno != 0) {
        return FAIL_ERRNO(err, STATUS_IO, "cannot watch the main thread");
    }
    return ticker_start(&watchdog->ticker, "sherd-watchdog", err);
}

void watchdog_stop(struct watchdog *watchdog)
{
    ticker_stop(&watchdog->ticker);
}
