/* folder_columns.h: the columns that a file's `key=value` folders give all its rows, as Hive and
 * Spark write partitions. Any thread. */
#pragma once

#include "common/base/memory.h"
#include "common/conf/arena.h"

struct folder_cell {
    struct bytes key, value; /* A NUL follows each. */
};

/* Looks for the innermost folder of `path` whose key matches `name`, and appends a struct
 * folder_cell to `cells`, with its texts in `arena`. False if there is none. */
bool folder_column_add(const char *path, struct bytes name, struct arena *arena,
                       struct buffer *cells);

static inline size_t folder_cell_count(const struct buffer *cells)
{
    return cells->size / sizeof(struct folder_cell);
}

static inline const struct folder_cell *folder_cell_at(const struct buffer *cells, size_t index)
{
    return (const struct folder_cell *)(const void *)cells->data + index;
}
