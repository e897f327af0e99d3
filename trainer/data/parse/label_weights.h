/* label_weights.h: finds whether libsvm rows start with XGBoost's `label:weight`, which looks like
 * a feature. One thread. */
#pragma once

#include "trainer/data/input/record_reader.h"
#include "trainer/data/parse/column_layout.h"

/* Sets `layout->has_label_weights` from the `first` record and those that follow it in `records`.
 * Rows to predict need no label: if they could be read either way, it is STATUS_INVALID. */
MUST_USE enum status label_weights_find(const struct layout_request *request, struct record first,
                                        struct records *records, struct layout *layout,
                                        struct error *err);
