/* breakdown.h: `eval --by`: the measures of the rows that share each value of a column. One thread
 * at a time. */
#pragma once

#include "common/conf/arena.h"
#include "trainer/eval/tally.h"
#include "trainer/model/setup.h"

enum {
    SEGMENTS_MAX = 50000
};

struct segment {
    struct bytes value; /* In its canonical spelling; empty for the rows that lack one. */
    struct tally tally;
    struct head_measures *heads; /* [tally.head_count], once the breakdown is finished. */
};

struct breakdown {
    const struct setup *setup;
    const char *column;
    struct segment *segments; /* Once finished, those with the most rows come first. */
    size_t count;
    struct name_index values;
    struct arena arena;
};

/* The batches keep `column` last, after any train.eval_group. breakdown_fini is safe after a
 * failure, and on {0}. */
MUST_USE enum status breakdown_init(struct breakdown *breakdown, const struct setup *setup,
                                    const char *column, struct error *err);
void breakdown_fini(struct breakdown *breakdown);

/* STATUS_INVALID if the column has too many values. */
MUST_USE enum status breakdown_add(struct breakdown *breakdown, const struct batch *batch,
                                   const struct program_output *output, struct error *err);
void breakdown_finish(struct breakdown *breakdown);
