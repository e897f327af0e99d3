/* census_text.h: shows what `trainer check` has counted in a dataset, on stdout. */
#pragma once

#include "trainer/data/infer/census.h"

/* `name` is the dataset's. It also warns of labels that never vary and fields that are empty. */
void report_census(bool json, const char *name, const struct census *census,
                   const struct features *features);
