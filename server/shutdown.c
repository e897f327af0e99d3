#include "server/shutdown.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/systemd.h"
#include "common/base/text.h"
#include "common/shard/job_report.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

enum {
    EXTEND_EVERY_MS = 1000,
    EXTEND_BY_MS = 60000
};

struct tally {
    bool is_final;
    size_t waiting, failed;
};

static _Atomic bool is_stopping, is_hurried;

/* Supervisors repeat SIGTERM freely: timeout(1) sends two. A person who presses Ctrl-C means it. */
static void on_signal(int number)
{
    if (number == SIGALRM) {
        _exit(0);
    }
    if (atomic_exchange(&is_stopping, true) && number == SIGINT &&
        !atomic_exchange(&is_hurried, true)) {
        alarm(1);
    }
}

void shutdown_catch_signals(void)
{
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP, SIGALRM};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigemptyset(&action.sa_mask);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction inherited;
        sigaction(numbers[i], NULL, &inherited);
        if (numbers[i] == SIGHUP && inherited.sa_handler == SIG_IGN) {
            continue; /* Under nohup. */
        }
        sigaddset(&action.sa_mask, numbers[i]);
        sigaction(numbers[i], &action, NULL);
    }
    pthread_sigmask(SIG_UNBLOCK, &action.sa_mask, NULL);
}

static void stop_job(void *context, const char *name, struct shard *shard)
{
    static const char *const causes[] = {
        [PARTING_WAIT] = "its checkpoint was not done in time",
        [PARTING_SAVE_FAILED] = "its checkpoint failed; the log of its rank 0 says why",
        [PARTING_NO_DIR] = "it has no checkpoint.dir",
        [PARTING_NO_LEADER] = "its rank 0, which saves, is gone",
        [PARTING_UNSUPERVISED] = "a libsherd client saves only when its program says so",
    };
    struct tally *tally = context;
    uint64_t unsaved_steps;
    enum parting parting = shard_stop(shard, &unsaved_steps);
    tally->waiting += parting == PARTING_WAIT;
    if (tally->is_final && parting != PARTING_CLEAN && unsaved_steps > 0) {
        tally->failed += parting == PARTING_WAIT || parting == PARTING_SAVE_FAILED;
        log_warning("job '%s' loses its last %" PRIu64 " steps: %s", name, unsaved_steps,
                    causes[parting]);
    }
}

bool shutdown_tick(struct shutdown *shutdown, const struct service *service, enum status *outcome,
                   struct error *err)
{
    if (!is_stopping) {
        return false;
    }
    uint64_t now_ms = clock_ms();
    if (shutdown->begun_ms == 0) {
        shutdown->begun_ms = now_ms;
        systemd_say_stopping();
    }
    struct tally tally = {0};
    jobs_visit(service->jobs, stop_job, &tally);
    if (tally.waiting > 0 && !is_hurried &&
        now_ms - shutdown->begun_ms < service->settings->stop_timeout) {
        if (shutdown->extended_ms == 0) {
            log_info("waiting for %zu %s to save (Ctrl-C or SIGINT now stops at once)",
                     tally.waiting, tally.waiting == 1 ? "job" : "jobs");
        }
        if (now_ms - shutdown->extended_ms >= EXTEND_EVERY_MS) {
            shutdown->extended_ms = now_ms;
            systemd_ask_for_time(EXTEND_BY_MS);
        }
        return false;
    }
    tally = (struct tally){.is_final = true};
    jobs_visit(service->jobs, stop_job, &tally);
    log_info("stopping");
    *outcome = tally.failed == 0 || is_hurried
                   ? STATUS_OK
                   : FAIL(err, STATUS_IO, "stopped with unsaved work; its jobs will roll back");
    return true;
}
