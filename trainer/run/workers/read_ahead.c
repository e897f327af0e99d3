#include "trainer/run/workers/read_ahead.h"

#include <stdlib.h>

enum status read_ahead_init(struct read_ahead *ahead, const struct features *features,
                            size_t slice_rows, struct error *err)
{
    ahead->last_free = READ_AHEAD_STEPS - 1;
    ahead->first_void = ahead->count == 0 ? 1 : UINT64_MAX;
    ahead->taken = ahead->done = ahead->count;
    ahead->slices = calloc(READ_AHEAD_STEPS * ahead->count + 1, sizeof *ahead->slices);
    if (ahead->slices == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < READ_AHEAD_STEPS * ahead->count; i++) {
        if ((ahead->slices[i].batch = batch_create(features, slice_rows)) == NULL) {
            return FAIL_NO_MEMORY(err);
        }
    }
    return STATUS_OK;
}

void read_ahead_fini(struct read_ahead *ahead)
{
    for (size_t i = 0; ahead->slices != NULL && i < READ_AHEAD_STEPS * ahead->count; i++) {
        slice_fini(&ahead->slices[i], ahead->parameters);
    }
    free(ahead->slices);
}

/* The data ends for all of a trainer's workers on the same step. */
static void read_slice(struct read_ahead *ahead, struct feed *feed, uint64_t number)
{
    struct slice *slice = &ahead->slices[number % (READ_AHEAD_STEPS * ahead->count)];
    struct error err;
    enum status status = feed_next(feed, number % ahead->count, slice->batch, &err);
    if (status == STATUS_OK) {
        status = slice_sort(slice, ahead->parameters, ahead->division, &err);
    }
    if (status == STATUS_END) {
        ahead->first_void = MIN_OF(ahead->first_void, number / ahead->count);
    } else if (status != STATUS_OK && !atomic_flag_test_and_set(&ahead->has_failed)) {
        ahead->cause = err;
        ahead->failure = status;
    }
    ahead->done++;
}

enum status read_ahead_finish(struct read_ahead *ahead, struct feed *feed, struct error *err)
{
    uint64_t end = (ahead->step + 2) * ahead->count;
    for (uint64_t number = ahead->taken; number < end && ahead->failure == STATUS_OK;) {
        if (atomic_compare_exchange_weak(&ahead->taken, &number, number + 1)) {
            read_slice(ahead, feed, number++);
        }
    }
    enum status status = ahead->failure;
    if (status != STATUS_OK) {
        *err = ahead->cause;
    }
    return status;
}

/* A step begins once the one before is whole, so no two threads read for one worker. */
bool read_ahead_try(struct read_ahead *ahead, struct feed *feed)
{
    uint64_t number = ahead->taken;
    if (number >= (ahead->last_free + 1) * ahead->count || ahead->first_void != UINT64_MAX ||
        ahead->done < number / ahead->count * ahead->count || ahead->failure != STATUS_OK ||
        !feed_is_ready(feed, number % ahead->count) ||
        !atomic_compare_exchange_strong(&ahead->taken, &number, number + 1)) {
        return false;
    }
    read_slice(ahead, feed, number);
    return true;
}

struct slice *read_ahead_turn(struct read_ahead *ahead)
{
    uint64_t step = ++ahead->step;
    return step < ahead->first_void ? ahead->slices + step % READ_AHEAD_STEPS * ahead->count : NULL;
}

void read_ahead_release(struct read_ahead *ahead)
{
    ahead->last_free = ahead->step + READ_AHEAD_STEPS - 1;
}
