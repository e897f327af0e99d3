#include "trainer/cli/restarts.h"

#include "common/base/file.h"
#include "common/base/log.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum {
    RUNS_MAX = 10,
    PATIENCE_HOURS = 24,
    /* A full server may take a few more steps after each load, which is no progress. */
    PROGRESS_STEPS = 100
};

static void write_record(struct restarts *restarts)
{
    int fd = open(restarts->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0 || !file_write_all(fd, &restarts->record, sizeof restarts->record)) {
        struct error err;
        error_set_errno(&err, "cannot count restarts in %s", restarts->path);
        log_warning("%s", err.message);
        restarts->path[0] = '\0';
    }
    if (fd >= 0) {
        close(fd);
    }
}

enum status restarts_begin(struct restarts *restarts, const char *folder, uint64_t deadline_ms,
                           struct error *err)
{
    struct restart_record *record = &restarts->record;
    snprintf(restarts->path, sizeof restarts->path, "%s/restarts", folder);
    restarts->deadline_ms = deadline_ms;
    size_t got;
    if (!file_read_start(restarts->path, record, sizeof *record, &got) || got != sizeof *record) {
        *record = (struct restart_record){0};
    }
    record->cause.message[ERROR_MESSAGE_BYTES - 1] = '\0';
    if (record->runs >= RUNS_MAX) {
        return FAIL(err, STATUS_INVALID, "giving up after %d failures with no progress: %s",
                    RUNS_MAX, record->cause.message);
    }
    if (record->waited_ms >= (uint64_t)PATIENCE_HOURS * 3600 * 1000) {
        return FAIL(err, STATUS_INVALID, "giving up after %d hours without a peer: %s",
                    PATIENCE_HOURS, record->cause.message);
    }
    record->runs++;
    error_set(&record->cause, "the trainer was killed");
    write_record(restarts);
    return STATUS_OK;
}

void restarts_note_step(struct restarts *restarts, uint64_t step)
{
    struct restart_record *record = &restarts->record;
    if (restarts->path[0] != '\0' && step >= record->step + PROGRESS_STEPS) {
        *record = (struct restart_record){.step = step, .runs = 1, .cause = record->cause};
        write_record(restarts);
    }
}

void restarts_end(struct restarts *restarts, enum status status, const struct error *cause)
{
    if (restarts->path[0] == '\0') {
        return;
    }
    if (status_exit_code(status) != 1 || status == STATUS_CANCELLED) {
        unlink(restarts->path);
        return;
    }
    struct restart_record *record = &restarts->record;
    if (status == STATUS_UNAVAILABLE) {
        record->runs--;
        record->waited_ms += restarts->deadline_ms;
    }
    record->cause = *cause;
    write_record(restarts);
}
