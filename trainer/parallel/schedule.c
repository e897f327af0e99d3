#include "trainer/parallel/schedule.h"

struct span schedule_share(size_t dense_floats, size_t ranks, size_t rank)
{
    size_t floats = (dense_floats + ranks - 1) / ranks;
    size_t first = MIN_OF(rank * floats, dense_floats);
    return (struct span){ARRAY_MODEL, first, MIN_OF(floats, dense_floats - first)};
}

static void add(struct buffer *list, enum collective_kind kind, struct span span, size_t root)
{
    struct collective collective = {kind, span, root};
    if (span.count > 0) {
        buffer_append(list, &collective, sizeof collective);
    }
}

/* Sums the gradient from `first` to `end`. Parameters that the shards hold have one owner, rank 0.
 */
static void add_sum(struct buffer *list, enum collective_kind kind, size_t first, size_t end,
                    size_t dense_floats, size_t owners)
{
    if (kind == COLLECTIVE_ALL_REDUCE) {
        add(list, kind, (struct span){ARRAY_GRADIENT, first, end - first}, 0);
        return;
    }
    for (size_t owner = 0; owner < owners; owner++) {
        struct span share = schedule_share(dense_floats, owners, owner);
        size_t from = MAX_OF(first, share.offset);
        size_t to = MIN_OF(end, share.offset + share.count);
        add(list, kind, (struct span){ARRAY_GRADIENT, from, to > from ? to - from : 0}, owner);
    }
}

enum status schedule_init(struct schedule *schedule, const struct job_train *train,
                          const struct model_parameters *parameters, size_t ranks, bool resident,
                          struct error *err)
{
    *schedule = (struct schedule){0};
    const struct job_build_strategy *strategy = &train->build_strategy;
    size_t floats = parameters->dense_floats;
    size_t owners = resident ? ranks : 1;
    enum collective_kind kind =
        strategy->reduce == REDUCE_ALL ? COLLECTIVE_ALL_REDUCE : COLLECTIVE_REDUCE;

    size_t rest = floats; /* Where the last all-reduce starts, which ends with the tail. */
    if (!strategy->fuse_all_reduce) {
        for (size_t i = 0; i < parameters->variable_count; i++) {
            const struct model_variable *variable = &parameters->variables[i];
            add_sum(&schedule->sum, kind, variable->offset,
                    variable->offset + variable->rows * variable->columns, floats, owners);
        }
    } else if (kind == COLLECTIVE_REDUCE) {
        add_sum(&schedule->sum, kind, 0, floats, floats, owners);
    } else {
        rest = 0;
    }
    add_sum(&schedule->sum, COLLECTIVE_ALL_REDUCE, rest, floats + DEVICE_TAIL_FLOATS, floats, 1);

    /* Each parameter has this many floats of state; Adam's count of steps is the same everywhere.
     */
    size_t states = optimizer_state_floats(&train->dense_optimizer, 1) -
                    optimizer_state_floats(&train->dense_optimizer, 0);
    for (size_t owner = 0; resident && kind == COLLECTIVE_REDUCE && owner < ranks; owner++) {
        struct span share = schedule_share(floats, ranks, owner);
        add(&schedule->share_parameters, COLLECTIVE_BROADCAST, share, owner);
        for (size_t i = 0; i < states; i++) {
            share.offset += floats;
            add(&schedule->share_state, COLLECTIVE_BROADCAST, share, owner);
        }
    }
    bool failed =
        schedule->sum.failed || schedule->share_parameters.failed || schedule->share_state.failed;
    return failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

void schedule_fini(struct schedule *schedule)
{
    buffer_fini(&schedule->sum);
    buffer_fini(&schedule->share_parameters);
    buffer_fini(&schedule->share_state);
}
