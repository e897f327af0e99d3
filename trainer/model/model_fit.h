/* model_fit.h: refuses the changes to a model that would give its stored weights another meaning.
 * In each call, `places` has the old place of each of the job's fields, and then of each dense
 * column. A refusal is STATUS_INVALID, and names the cause. */
#pragma once

#include "trainer/model/model_change.h"

#define MISFIT "the checkpoint's weights do not fit"

/* Checks the labels, and the settings that turn a row into the model's inputs. */
MUST_USE enum status model_fit_check_settings(const struct model_change *change,
                                              const size_t *places, struct error *err);
/* Checks the tables' rows. It needs both sides' `columns`. */
MUST_USE enum status model_fit_check_rows(const struct model_change *change, const size_t *places,
                                          struct error *err);
