/* retrieval.h: scores a retrieval model's eval rows by the rank of each row's item among all the
 * candidates. One thread. */
#pragma once

#include "trainer/model/scorer.h"

/* For the start of training: fails if the candidates of `eval` could not be listed. */
MUST_USE enum status retrieval_check(const struct setup *setup, const struct dataset *eval,
                                     struct error *err);
/* Lists them, so that reading `eval` finds the rows whose items are none of them. */
MUST_USE enum status retrieval_list_candidates(const struct setup *setup,
                                               const struct dataset *eval, const _Atomic bool *stop,
                                               struct error *err);

/* As scorer_run, but a row's score is its rank, as search_ranks gives it. */
MUST_USE enum status retrieval_rank(const struct scorer *scorer, const struct dataset *eval,
                                    score_sink sink, void *context, struct skew_report *skew,
                                    struct error *err);
