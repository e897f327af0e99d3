/* named_output.h: a value of a model that users ask for by name: a tower, a layer or a field. A
 * program computes it if program_options.output has that name. Any thread. */
#pragma once

#include "trainer/model/setup.h"

struct named_output {
    size_t columns;
    bool *unread; /* For job_data: the inputs that the value does not depend on. */
};

/* STATUS_INVALID, with the names that there are, if the model has no such value. After a failure
 * there is nothing to release. */
MUST_USE enum status named_output_init(struct named_output *output, const struct setup *setup,
                                       const char *name, struct error *err);
void named_output_fini(struct named_output *output);
