/* plan.h: a graph lowered to flat lists of kernel calls, with its gradients derived. Read-only
 * once made; any thread. */
#pragma once

#include "trainer/device/kernel_call.h"
#include "trainer/graph/graph.h"
#include "trainer/job/job.h"

struct plan {
    struct buffer predict; /* Of struct kernel_call: the forward pass and the scores. */
    struct buffer
        train; /* Of struct kernel_call: the forward pass, the loss and the backward pass. */
    size_t scope_floats; /* Of one place's values and gradients; SIZE_MAX if they overflow. */
    size_t columns_max;
    bool adjusts_gradient; /* L2 or clipping changes the dense gradient after the backward pass. */
};

/* For `places` workers, with batches of up to `rows` rows. plan_fini is safe after a failure too.
 */
MUST_USE enum status plan_init(struct plan *plan, const struct graph *graph, const struct job *job,
                               size_t places, size_t rows, struct error *err);
void plan_fini(struct plan *plan);

static inline size_t plan_call_count(const struct buffer *calls)
{
    return calls->size / sizeof(struct kernel_call);
}
