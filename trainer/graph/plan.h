/* plan.h: a graph lowered to flat lists of kernel calls, with its gradients derived. Read-only
 * once made; any thread. */
#pragma once

#include "trainer/device/kernel_call.h"
#include "trainer/graph/model_output.h"
#include "trainer/job/job.h"

/* A place's scope has the values and gradients of the batch's rows, and then a region for each
 * field's entries, whose size differs from batch to batch. */
struct plan {
    /* Of struct kernel_call. Only a plan for the scores can train. */
    struct buffer predict, train;
    size_t scope_floats;  /* Of the rows' part; SIZE_MAX if they overflow. */
    size_t *entry_floats; /* [field_count]: of its region, for each entry. */
    bool has_entries;
    size_t columns_max;
};

struct plan_size {
    size_t places;
    size_t rows, slices; /* The most in one step. */
};

/* plan_fini is safe after a failure too. */
MUST_USE enum status plan_init(struct plan *plan, const struct model_output *output,
                               const struct job *job, struct plan_size size, struct error *err);
void plan_fini(struct plan *plan);

static inline size_t plan_call_count(const struct buffer *calls)
{
    return calls->size / sizeof(struct kernel_call);
}
