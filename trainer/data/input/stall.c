#include "trainer/data/input/stall.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"

#include <errno.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum {
    ABANDON_MS = 1000, /* A file system that answers at all takes less for one call. */
    NOTICE_GAP_MS_MAX = 600000,
    THREADS_MAX = 32,
    TEXT_BYTES = 1024
};

struct wait {
    const char *path;
    enum stall_cause cause;
    uint64_t since_ms;
    uint64_t notice_ms; /* How long it will have lasted at the next warning. */
    pthread_t thread;
    bool is_abandoned;
    struct wait *next;
};

static struct {
    const atomic_bool *stop; /* NULL before stall_init. */
    uint64_t limit_ms;
    pthread_mutex_t lock;
    struct wait *waits; /* Under the lock; newest first. */
} stalls = {.lock = PTHREAD_MUTEX_INITIALIZER, .limit_ms = UINT64_MAX};

static _Thread_local struct wait own_wait;

static void describe(const struct wait *wait, char *text, size_t capacity)
{
    static const char *const causes[] = {
        [STALL_FILE_SYSTEM] = "its file system does not answer",
        [STALL_COMMAND] = "data.pipe_command neither prints nor ends",
        [STALL_STREAM] = "its writer neither writes nor closes it"};
    uint64_t waited_ms = clock_ms() - wait->since_ms;
    waited_ms -= waited_ms >= 1000 ? waited_ms % 1000 : 0;
    snprintf(text, capacity, "waiting for data from %s for %s: %s", wait->path,
             text_duration(waited_ms).text, causes[wait->cause]);
}

void stall_init(uint64_t deadline_ms, const atomic_bool *stop)
{
    stalls.limit_ms = deadline_ms / 2;
    stalls.stop = stop;
}

bool stall_is_signalled(void)
{
    return stalls.stop != NULL && atomic_load(stalls.stop);
}

void stall_begin(const char *path, enum stall_cause cause)
{
    pthread_mutex_lock(&stalls.lock);
    own_wait = (struct wait){.path = path,
                             .cause = cause,
                             .since_ms = clock_ms(),
                             .notice_ms = stalls.limit_ms,
                             .thread = pthread_self(),
                             .next = stalls.waits};
    stalls.waits = &own_wait;
    pthread_mutex_unlock(&stalls.lock);
}

/* Needs the lock. What points to the thread's wait, or to NULL if it has none. */
static struct wait **find(pthread_t thread)
{
    struct wait **link = &stalls.waits;
    while (*link != NULL && !pthread_equal((*link)->thread, thread)) {
        link = &(*link)->next;
    }
    return link;
}

void stall_end(void)
{
    int number = errno;
    pthread_mutex_lock(&stalls.lock);
    bool is_abandoned = own_wait.is_abandoned;
    if (!is_abandoned) {
        *find(pthread_self()) = own_wait.next;
    }
    pthread_mutex_unlock(&stalls.lock);
    if (is_abandoned) {
        for (;;) {
            pause();
        }
    }
    errno = number;
}

int stall_stat(const char *path, struct stat *info)
{
    stall_begin(path, STALL_FILE_SYSTEM);
    int result = stat(path, info);
    stall_end();
    return result;
}

bool stall_is_folder(const char *path)
{
    struct stat info;
    return stall_stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

/* Warnings of one wait come ever less often. */
void stall_warn(void)
{
    char text[TEXT_BYTES] = "";
    pthread_mutex_lock(&stalls.lock);
    for (struct wait *wait = stalls.waits; wait != NULL && text[0] == '\0'; wait = wait->next) {
        uint64_t waited_ms = clock_ms() - wait->since_ms;
        if (waited_ms >= wait->notice_ms) {
            wait->notice_ms = waited_ms + MIN_OF(waited_ms, NOTICE_GAP_MS_MAX);
            describe(wait, text, sizeof text);
        }
    }
    pthread_mutex_unlock(&stalls.lock);
    if (text[0] != '\0') {
        log_warning("%s", text);
    }
}

bool stall_describe(char *text, size_t capacity)
{
    bool has_stalled = false;
    pthread_mutex_lock(&stalls.lock);
    for (const struct wait *wait = stalls.waits; wait != NULL; wait = wait->next) {
        if (clock_ms() - wait->since_ms >= stalls.limit_ms) {
            describe(wait, text, capacity);
            has_stalled = true;
        }
    }
    pthread_mutex_unlock(&stalls.lock);
    return has_stalled;
}

/* If it does abandon the thread, `err` says what that waited for. */
static bool abandon_if_held(struct thread *thread, struct error *err)
{
    pthread_mutex_lock(&stalls.lock);
    struct wait **link = find(thread->handle);
    struct wait *wait = *link;
    bool is_held = wait != NULL && wait->cause == STALL_FILE_SYSTEM &&
                   clock_ms() - wait->since_ms >= ABANDON_MS;
    if (is_held) {
        describe(wait, err->message, sizeof err->message);
        wait->is_abandoned = true;
        *link = wait->next;
        pthread_detach(thread->handle);
        thread->running = false;
    }
    pthread_mutex_unlock(&stalls.lock);
    return is_held;
}

bool stall_join(struct thread *thread)
{
    struct error unused;
    while (!thread_join_within(thread, STALL_LOOK_MS)) {
        if (abandon_if_held(thread, &unused)) {
            return false;
        }
    }
    return true;
}

enum status stall_run_threads(size_t count, void *(*work)(void *context), void *context,
                              const atomic_bool *stop, struct error *err)
{
    struct thread threads[THREADS_MAX] = {0};
    enum status status = STATUS_OK;
    for (size_t i = 0; i < count && i < THREADS_MAX && status == STATUS_OK; i++) {
        status = thread_start(&threads[i], "sherd-files", work, context, err);
    }
    for (size_t i = 0; i < THREADS_MAX; i++) {
        while (!*stop && !thread_join_within(&threads[i], STALL_LOOK_MS)) {
            stall_warn();
        }
        if (!stall_join(&threads[i])) {
            status = FAIL(err, STATUS_CANCELLED, "interrupted while waiting for a file system");
        }
    }
    return status;
}

struct task {
    enum status (*work)(void *context, struct error *err);
    void *context;
    struct error *err;
    enum status status;
};

static void *run_task(void *argument)
{
    struct task *task = argument;
    task->status = task->work(task->context, task->err);
    return NULL;
}

enum status stall_run(enum status (*work)(void *context, struct error *err), void *context,
                      struct error *err)
{
    if (stalls.stop == NULL) {
        return work(context, err);
    }
    struct task task = {.work = work, .context = context, .err = err};
    struct thread thread = {0};
    TRY(thread_start(&thread, "sherd-files", run_task, &task, err));
    while (!thread_join_within(&thread, STALL_LOOK_MS)) {
        stall_warn();
        struct error cause;
        if (stall_is_signalled() && abandon_if_held(&thread, &cause)) {
            return FAIL(err, STATUS_CANCELLED, "interrupted after %.900s", cause.message);
        }
    }
    return task.status;
}
