#include "test/unit/gpus.h"

#include "test/unit/sample.h"
#include "test/unit/unit.h"
#include "trainer/graph/core/graph.h"

#include <libgen.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static uint64_t ordinals[] = {0, 1, 2, 3};

bool gpus_are_emulated(void)
{
    return getenv("SHERD_TEST_GPUS") == NULL;
}

size_t gpus_count(void)
{
    const char *real = getenv("SHERD_TEST_GPUS");
    size_t count = real == NULL ? SIZE_MAX : strtoul(real, NULL, 10);
    return MIN_OF(count, COUNT_OF(ordinals));
}

void gpus_choose_library(void)
{
    char self[PATH_MAX] = "";
    char library[PATH_MAX + 64];
    ASSERT(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
    snprintf(library, sizeof library, "%s/../%slibsherd_cuda.so", dirname(self),
             gpus_are_emulated() ? "emulation/" : "");
    setenv("SHERD_CUDA_LIBRARY", library, 1);
}

void gpus_assign(struct job *job, size_t first, size_t count)
{
    ASSERT(first + count <= COUNT_OF(ordinals));
    job->train.device = DEVICE_CUDA;
    job->train.devices = (struct conf_integers){ordinals + first, count};
}

enum status gpus_stage(struct staged_step *step, const struct model *model,
                       const float *const *rows, struct error *err)
{
    size_t tables = step->count == 0 ? 0 : model_graph(model)->features->table_count;
    size_t distinct[SAMPLE_TABLES_MAX];
    for (size_t t = 0; t < tables; t++) {
        distinct[t] = step->slices[0]->tables[t].count;
    }
    if (!staged_step_lay_out(step, distinct, 1)) {
        TRY(staged_step_reserve(step, err));
    }
    for (size_t i = 0; i < step->count; i++) {
        TRY(staged_step_pack(step, i, err));
    }
    for (size_t t = 0; t < tables; t++) {
        struct staged_table table = staged_step_table(step, t);
        size_t copies = step->count * distinct[t];
        for (size_t i = 0; i < copies; i++) {
            table.first_copies[i % distinct[t]] = i % distinct[t];
            table.copies[i] =
                (struct id_copy){i, i + distinct[t] < copies ? i + distinct[t] : NO_COPY};
        }
        memcpy(table.rows, rows[t],
               distinct[t] * model_parameters(model)->tables[t].width * sizeof(float));
    }
    return staged_step_upload(step, err);
}

void assert_close(const float *values, const float *expected, size_t count, double tolerance)
{
    for (size_t i = 0; i < count; i++) {
        if (!(fabsf(values[i] - expected[i]) <= tolerance * (1 + fabsf(expected[i])))) {
            ck_abort_msg("value %zu of %zu is %.9g, not %.9g", i, count, values[i], expected[i]);
        }
    }
}
