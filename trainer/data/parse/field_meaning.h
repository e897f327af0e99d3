/* field_meaning.h: what decides the ids and the pooling of a field, for comparing two jobs. Any
 * thread. */
#pragma once

#include "common/base/memory.h"
#include "trainer/job/features.h"

/* Appends lines of "option=value", in one spelling and with the defaults. */
void field_describe(const struct features *features, size_t field, struct buffer *out);
/* Fields with one seed give the same value the same id. */
uint64_t field_seed(const struct features *features, size_t field);

/* Whether two dense columns under one transform give the same inputs for any number. */
bool dense_columns_agree(const struct features *one, size_t column, const struct features *other,
                         size_t other_column);
