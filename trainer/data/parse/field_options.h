/* field_options.h: reads data.fields and data.lists into the fields and their rules. */
#pragma once

#include "trainer/data/parse/recipe.h"

MUST_USE enum status field_options_read(struct recipe *recipe, struct feature_field *fields,
                                        struct error *err);
/* Refuses a history that is no list, or has another dim than its query. Call it once the job's
 * lists have been inferred. */
MUST_USE enum status field_options_check_histories(const struct recipe *recipe, struct error *err);
