/* measure_text.h: what evaluations find, as JSON and as text. */
#pragma once

#include "common/base/json.h"
#include "trainer/eval/breakdown.h"
#include "trainer/eval/importance.h"

/* `rows`, and then one head's measures, or several under `labels`. */
json_t *measures_json(uint64_t rows, const struct head_measures *heads, size_t count);
/* Appends the same. `separator` goes before each of several heads. */
void measures_describe(uint64_t rows, const struct head_measures *heads, size_t count,
                       const char *separator, struct buffer *text);

/* The second of each pair appends whole lines. */
json_t *breakdown_json(const struct breakdown *breakdown);
void breakdown_describe(const struct breakdown *breakdown, struct buffer *text);
json_t *importance_json(const struct importance *importance);
void importance_describe(const struct importance *importance, struct buffer *text);
