/* late_columns.h: looks in the last training file for what the first one lacks. Logs gain features
 * over time, and their newest file mostly sorts last. One thread. */
#pragma once

#include "trainer/data/infer/survey.h"

/* Gives the inputs for which `survey` has no value what the last file shows of them. If it is to
 * `warn`, it logs the inputs that only that file has. Whatever is wrong with the file is left for
 * the real read to report. */
void late_columns_survey(struct survey *survey, const struct survey_request *request, bool warns);
/* Logs the inputs that still have no value. */
void late_columns_warn_of_empty(const struct survey *survey, struct survey_filter inputs);
