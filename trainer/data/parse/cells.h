/* cells.h: splits one record into cells. One thread at a time.
 *
 * Spaces around a cell are dropped. In CSV a quoted cell follows RFC 4180. A tab, Hive's \001
 * and a delimiter of several bytes always end a cell, and then quotes are plain text unless they
 * wrap a whole cell in the RFC's way. */
#pragma once

#include "common/base/memory.h"

enum {
    /* This many bytes after a record must be readable, and then they are after each cell too. */
    CELLS_PADDING_BYTES = 64
};

/* Starts as {0}, and grows until it is warm. */
struct cells {
    size_t count;
    const char *text;       /* The record itself, or `cleaned`. */
    const uint32_t *starts; /* [count + 1]; one byte lies between a cell and the next. */
    bool is_ascii;          /* If false, it may still be. */
    struct buffer start_storage, cleaned;
    struct buffer scratch; /* For whoever appends cells. */
};

struct dialect {
    struct bytes delimiter;
    bool has_backslashes; /* In quotes, \" is a quote and \\ a backslash. */
    bool joins_spaces;    /* With a space as the delimiter: a run of them is one. */
};

/* Whether a quoted cell may hold the delimiter, and line breaks. */
bool dialect_quotes_delimiters(const struct dialect *dialect);

/* `delimiter` is not a space. The cells are valid while `text` is, until the next call.
 * Text after a closing quote is STATUS_INVALID; the message does not say which file or line. */
MUST_USE enum status cells_split(struct cells *cells, const char *text, size_t size, char delimiter,
                                 struct error *err);
/* The same result, one cell at a time. cells_split uses it where there is something to clean. */
MUST_USE enum status cells_split_portable(struct cells *cells, const char *text, size_t size,
                                          char delimiter, struct error *err);
/* The same for any dialect. */
MUST_USE enum status cells_split_dialect(struct cells *cells, struct bytes text,
                                         const struct dialect *dialect, struct error *err);
void cells_fini(struct cells *cells);

/* Makes cells from texts, after the first `kept` of those that a split has given. They can be read
 * once the appending has ended. */
void cells_start_appending(struct cells *cells, size_t kept);
void cells_append(struct cells *cells, struct bytes text);
MUST_USE enum status cells_end_appending(struct cells *cells, struct error *err);

/* Makes `copy` a copy of `text` that is padded as cells need. */
MUST_USE enum status cells_copy_padded(struct buffer *copy, struct bytes text, struct error *err);

static inline struct bytes cells_at(const struct cells *cells, size_t index)
{
    uint32_t start = cells->starts[index];
    return (struct bytes){cells->text + start, cells->starts[index + 1] - start - 1};
}
