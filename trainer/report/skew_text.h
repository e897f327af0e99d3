/* skew_text.h: shows a skew report. The main thread only. */
#pragma once

#include "common/base/json.h"
#include "trainer/data/infer/skew.h"

/* Each field's share, for the member `unseen`. */
json_t *report_unseen_json(const struct skew_report *skew);
/* Logs the highest shares, if any is above 0. */
void report_unseen(const struct skew_report *skew);
void report_skew_warnings(const struct skew_report *skew);
