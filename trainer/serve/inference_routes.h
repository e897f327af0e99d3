/* inference_routes.h: the Open Inference Protocol's routes that need the model. One thread for each
 * call. Each fills the reply; a wrong request is STATUS_INVALID or STATUS_PROTOCOL. */
#pragma once

#include "trainer/serve/request_scorer.h"

MUST_USE enum status inference_describe(const struct scoring_call *call, struct error *err);
MUST_USE enum status inference_say_ready(const struct scoring_call *call, struct error *err);
/* Triton's index of its repository, by which a client can find the model's name. */
MUST_USE enum status inference_list(const struct scoring_call *call, struct error *err);
MUST_USE enum status inference_infer(const struct scoring_call *call, struct error *err);
