/* predict_route.h: POST /predict and /embed, from rows as JSON objects to their scores or vectors.
 * One thread for each call. */
#pragma once

#include "trainer/serve/request_scorer.h"

/* Fills the reply. A wrong request is STATUS_INVALID or STATUS_PROTOCOL. */
MUST_USE enum status predict_route_answer(const struct scoring_call *call, struct error *err);
