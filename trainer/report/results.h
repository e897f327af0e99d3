/* results.h: results, on stdout: as sentences, or as one JSON event a line. */
#pragma once

#include "common/client/session_save.h"
#include "trainer/eval/evaluation.h"
#include "trainer/eval/importance.h"

struct summary {
    uint64_t rows;  /* Trained by this process, in this run. */
    uint64_t steps; /* Of the whole job, so far. */
    double seconds;
    double loss; /* NAN if nothing was trained. */
    uint64_t table_rows;
    struct evaluation evaluation; /* For the owner to release. */
};

void report_training(bool json, const struct summary *summary);
/* The end of `trainer eval`: the summary has only `table_rows` and the evaluation. The last two may
 * be NULL. */
void report_evaluation(bool json, const struct summary *summary, const struct breakdown *breakdown,
                       const struct importance *importance);
/* Events on the way. They are logged, and with `json` printed too. */
void report_checkpoint(bool json, const char *dir, const struct saved *saved, double seconds);
void report_evaluation_event(bool json, const struct evaluation *evaluation);
void report_error(bool json, enum status status, const struct error *cause);
