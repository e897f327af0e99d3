/* line.h: the formats whose rows name their own features, each split to one shape: a label, and
 * items that belong to slots. One thread for each line. */
#pragma once

#include "trainer/data/parse/line_items.h"

/* NULL for TSV and CSV. */
const struct line_format *line_format_of(uint64_t data_format);
/* The data_format that a file's name stands for, or FORMAT_AUTO. */
uint64_t line_format_by_name(const char *path);
/* Ignores letter case, and a last ".gz" or ".zst". */
bool path_has_extension(const char *path, const char *extension);

MUST_USE enum status line_split(struct line *line, const struct job_data *data, struct bytes text,
                                struct error *err);
/* The slot's first value, or for "tag" and "qid" the tag. Empty if there is none. */
struct bytes line_find(const struct line *line, const char *name);
void line_fini(struct line *line);
