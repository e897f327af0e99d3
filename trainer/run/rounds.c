#include "trainer/run/rounds.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/client/session_save.h"
#include "common/client/session_synchronize.h"
#include "trainer/data/input/stall.h"
#include "trainer/job/workers.h"
#include "trainer/run/save.h"
#include "trainer/run/validation.h"

#include <stdio.h>

enum {
    LOSSES_LOGGED = 5
};

#define NAME_OF(file) (int)(file).name.size, (const char *)(file).name.data

static const char *root_of(const struct trainer *trainer)
{
    return buffer_text(&trainer->rounds.watcher.root);
}

void rounds_fini(struct rounds *rounds)
{
    watcher_fini(&rounds->watcher);
    round_fini(&rounds->current);
}

/* The epochs from this one on have had no batch applied. */
static uint64_t first_untouched_epoch(struct bytes marks)
{
    uint64_t highest = 0;
    for (size_t i = 0; i < marks.size / sizeof highest; i++) {
        highest = MAX_OF(highest, integer_at(marks, i));
    }
    return highest == 0 ? 0 : position_epoch(highest) + 1;
}

struct restoration {
    struct trainer *trainer;
    const struct manifest *manifest;
};

static enum status restore(void *context, struct error *err)
{
    const struct restoration *restoration = context;
    struct trainer *trainer = restoration->trainer;
    const struct manifest *manifest = restoration->manifest;
    struct session *session = &trainer->store.session;
    struct round *round = &trainer->rounds.current;
    TRY(round_decode(round, manifest->round, err));
    buffer_clear(&session->taken);
    buffer_append(&session->taken, manifest->taken.data, manifest->taken.size);
    round_encode_head(round->first, &session->round);
    uint64_t untouched = first_untouched_epoch(manifest->marks);
    size_t losses = 0;
    for (size_t i = 0; i < round->count; i++) {
        struct round_file file = round->files[i];
        if (!file.left_out && !round_file_is_there(root_of(trainer), &file)) {
            file.left_out = true;
            bool is_untouched = round_first_epoch(round) + i >= untouched;
            if (is_untouched) {
                watcher_forget(&session->taken, file.name); /* It may have been mended. */
            }
            if (++losses <= LOSSES_LOGGED) {
                log_warning(
                    "%s%.*s was in training at this checkpoint, and has gone or changed; %s",
                    root_of(trainer), NAME_OF(file),
                    is_untouched ? "if it is there, it counts as new"
                                 : "going on without the rest of it");
            }
        }
        round_encode_file(&file, &session->round);
    }
    if (losses > LOSSES_LOGGED) {
        log_warning("so have %zu more files", losses - LOSSES_LOGGED);
    }
    return session->round.failed || session->taken.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

enum status rounds_restore(struct trainer *trainer, const struct manifest *manifest,
                           struct error *err)
{
    return stall_run(restore, &(struct restoration){trainer, manifest}, err);
}

static enum status try_to_open(struct trainer *trainer, struct error *err)
{
    const struct session *session = &trainer->store.session;
    struct round_place place = {UINT64_MAX,
                                session->link->generation == trainer->rounds.first_generation};
    /* A sync rank need not use all of its marks, and one with no virtual worker uses none. */
    size_t marks =
        trainer->job->train.mode != TRAIN_SYNC
            ? session->join.workers
            : MIN_OF(workers_of(trainer->job, session->join.rank, trainer->threads).count, 1);
    for (size_t i = 0; i < marks; i++) {
        place.position = MIN_OF(place.position, session->marks[i]);
    }
    dataset_close(trainer->train);
    return round_open(&trainer->rounds.current, trainer->job, root_of(trainer), place,
                      &trainer->train, err);
}

/* A network file system may show a file here later than to rank 0. STATUS_AGAIN if it never did. */
static enum status open_in_time(struct trainer *trainer, struct error *err)
{
    struct session *session = &trainer->store.session;
    uint64_t start_ms = clock_ms();
    struct job_state state = {0};
    enum status status;
    for (bool has_said = false; (status = try_to_open(trainer, err)) == STATUS_AGAIN;) {
        uint64_t waited_ms = clock_ms() - start_ms;
        if (session->join.rank == 0 || waited_ms > trainer->job->cluster.rpc_deadline_ms) {
            break;
        }
        if (!has_said) {
            log_info("%s; waiting for it", err->message);
            has_said = true;
        }
        TRY(session_check_stop(session, err));
        TRY(session_watch(session, &state, err));
    }
    return status;
}

static void announce(const struct trainer *trainer)
{
    const struct round *round = &trainer->rounds.current;
    if (round->count == 0) {
        char strays[40] = "";
        if (trainer->rounds.watcher.strays > 0) {
            snprintf(strays, sizeof strays, " (%" PRIu64 " left aside)",
                     trainer->rounds.watcher.strays);
        }
        log_info("%" PRIu64 " file%s so far; waiting for more in %s%s", round->first,
                 round->first == 1 ? "" : "s", trainer->job->data.train.items[0], strays);
    } else if (round->count == 1) {
        log_info("training on %.*s", NAME_OF(round->files[0]));
    } else {
        log_info("training on %zu files, %.*s to %.*s", round->count, NAME_OF(round->files[0]),
                 NAME_OF(round->files[round->count - 1]));
    }
}

enum status rounds_open(struct trainer *trainer, struct error *err)
{
    struct session *session = &trainer->store.session;
    TRY(session_synchronize(session, err));
    if (trainer->rounds.first_generation == 0) {
        trainer->rounds.first_generation = session->link->generation;
        trainer->rounds.watcher.knows_inputs = true;
        trainer->rounds.watcher.prints_json = trainer->options->json;
    }
    TRY(session_read_round(session, err));
    TRY(round_decode(&trainer->rounds.current, buffer_bytes(&session->round), err));
    enum status status = open_in_time(trainer, err);
    if (status == STATUS_OK && session->join.rank == 0) {
        announce(trainer);
    }
    if (status != STATUS_AGAIN) {
        return status;
    }
    /* This rank's last process may have left a batch of that file on only some servers. Nobody can
     * send it again, so they would never agree; a load makes them, and leaves the file out. */
    struct error cause = *err;
    TRY(session_roll_back(session, err));
    return session->join.rank == 0
               ? FAIL(err, STATUS_STALE, "%s", cause.message)
               : FAIL(err, STATUS_IO,
                      "%s. All trainers must see the same files; if it was removed, start this one "
                      "again",
                      cause.message);
}

enum status rounds_note_start(struct trainer *trainer, enum status status, struct error *err)
{
    bool saves = status == STATUS_CANCELLED && trainer->rounds.is_between;
    trainer->rounds.is_between = false;
    if (!saves) {
        return status;
    }
    return save_fail_interrupted(save_now(trainer, REASON_INTERRUPTED, err) == STATUS_OK, err);
}

/* The job has no end to evaluate at, so by default each checkpoint stands for one. */
static enum status evaluate(struct trainer *trainer, uint64_t saved_step, struct error *err)
{
    const struct job_train *train = &trainer->job->train;
    uint64_t step = trainer->summary->steps;
    uint64_t evaluated_step = trainer->store.session.validation.evaluated_step;
    bool is_due = train->eval_each_epoch ? step > evaluated_step
                                         : train->eval_steps == 0 && saved_step > evaluated_step;
    return is_due && trainer->eval != NULL ? validation_run(trainer, step, err) : STATUS_OK;
}

/* Once the session has the next round, no signal may keep it from the servers: a save follows. */
static enum status begin(struct trainer *trainer, struct error *err)
{
    struct session *session = &trainer->store.session;
    const _Atomic bool *stop = session->stop;
    session->stop = NULL;
    enum status status = session_advance(session, session->epochs + 1, err);
    session->stop = stop;
    trainer->rounds.is_between = status == STATUS_OK;
    return status;
}

enum status rounds_advance(struct trainer *trainer, uint64_t saved_step, struct error *err)
{
    struct rounds *rounds = &trainer->rounds;
    struct session *session = &trainer->store.session;
    TRY(evaluate(trainer, saved_step, err));
    bool is_resting = rounds->current.count == 0;
    uint64_t start_ms = clock_ms();
    if (is_resting && start_ms < rounds->scan_due_ms) {
        return STATUS_OK;
    }
    round_encode_head(rounds->current.first + rounds->current.count, &session->round);
    enum status status = watcher_scan(&rounds->watcher, start_ms, clock_wall_us() / 1000000,
                                      &session->taken, &session->round, err);
    if (status == STATUS_CANCELLED) {
        /* A save follows, and the marks are still those of this round. */
        struct bytes current = buffer_bytes(&rounds->current.encoded);
        buffer_clear(&session->round);
        buffer_append(&session->round, current.data, current.size);
    }
    if (status == STATUS_AGAIN) {
        rounds->scan_due_ms =
            clock_ms() + watcher_plan_pause(&rounds->watcher, clock_ms() - start_ms);
        /* A round ends even with none to follow, so that its files are not needed again. */
        return is_resting ? STATUS_OK : begin(trainer, err);
    }
    return status == STATUS_OK ? begin(trainer, err) : status;
}
