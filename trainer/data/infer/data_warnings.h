/* data_warnings.h: warns of what the first training rows suggest is a mistake, though no row is
 * wrong: a slot that none has, a thousands separator, or a positive label that never comes. One
 * thread. */
#pragma once

#include "trainer/data/dataset.h"

/* Before the dataset is read. Wrong data is left for the real read to report. */
MUST_USE enum status data_warnings_log(const struct dataset *dataset,
                                       const struct features *features, struct error *err);
