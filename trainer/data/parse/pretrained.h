/* pretrained.h: what table.init_from asks for. No I/O; read-only once made. */
#pragma once

#include "common/conf/arena.h"
#include "trainer/job/features.h"
#include "trainer/job/job.h"

struct pretrained_field {
    const char *file;   /* Ready to open; NULL if the field has none. */
    const char *tensor; /* NULL if not given, as is the next. */
    const char *values; /* Ready to open. */
    bool is_frozen;     /* Also if it shares its space with a frozen field. */
};

struct pretrained {
    struct pretrained_field *fields; /* [field_count]; NULL if the job has no table.init_from. */
    struct arena arena;
};

/* `job` must outlive it. pretrained_fini is safe after a failure, and on zeroed memory. */
MUST_USE enum status pretrained_init(struct pretrained *pretrained, const struct job *job,
                                     const struct features *features, struct error *err);
void pretrained_fini(struct pretrained *pretrained);
