/* field_options.h: reads data.fields and data.lists into the fields and their rules. */
#pragma once

#include "trainer/data/parse/recipe.h"

MUST_USE enum status field_options_read(struct recipe *recipe, struct feature_field *fields,
                                        struct error *err);
