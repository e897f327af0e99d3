/* request_columns.h: the columns that a request's rows may have, and the row that is being gathered
 * from them. Values mean what they do in JSON Lines. One thread at a time. */
#pragma once

#include "trainer/data/format/json_scan.h"
#include "trainer/model/setup.h"

/* The one column of a model whose rows are lines, as of libsvm. */
#define LINE_COLUMN "line"

struct request_column {
    const char *name;
    bool is_number, is_list;
    /* A vector stands for the columns NAME.1 to NAME.N, which are its parts. */
    size_t part_count, first_input;
    struct request_column *vector; /* Of a part. */
    uint64_t absences;             /* Rows without its key. The owner may take the count. */
};

struct request_columns {
    const struct setup *setup;
    const bool *unread;
    struct request_column *items;
    size_t count;
    /* The row. One whose name is not set is absent, and its value is missing. */
    struct json_entry *values;
    bool are_lines;
    uint32_t *dense_columns; /* [dense_count]: the column that has each one's own name. */

    struct layout *layout;
    struct name_index loose;
    size_t
        *successors; /* [count + 1]: whose key came after each one's in the last row, or first. */
    size_t last;
    char unknown_key[64]; /* The row's first, for a message. */
    struct buffer text, line;
};

/* `unread` is as in job_data: those inputs get no column. request_columns_fini is safe after a
 * failure, and on zeroed memory. */
MUST_USE enum status request_columns_init(struct request_columns *columns,
                                          const struct setup *setup, const bool *unread,
                                          struct error *err);
void request_columns_fini(struct request_columns *columns);

/* As in a file's header, letter case, '_' and '-' do not matter. `count` if there is none. */
size_t request_columns_find(const struct request_columns *columns, struct bytes name);

static inline bool request_columns_read(const struct request_columns *columns, size_t input)
{
    return columns->unread == NULL || !columns->unread[input];
}

void request_columns_start_row(struct request_columns *columns);
/* A json_visitor, whose context is the columns. It never fails. */
enum status request_columns_take(void *context, const struct json_entry *member, struct error *err);
void request_columns_set(struct request_columns *columns, size_t column, struct json_entry value);
/* For a row source's `next`. */
MUST_USE enum status request_columns_end_row(struct request_columns *columns,
                                             const struct layout **layout, struct bytes *record,
                                             struct error *err);
