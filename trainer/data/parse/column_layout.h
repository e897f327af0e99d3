/* column_layout.h: where one TSV or CSV file keeps the job's columns, by its header or
 * `data.columns`. */
#pragma once

#include "trainer/data/parse/cell_value.h"
#include "trainer/data/parse/cells.h"
#include "trainer/data/parse/header.h"
#include "trainer/job/features.h"

#define LAYOUT_ABSENT UINT32_MAX

/* Read-only once made; any thread. The places count columns from 0. */
struct layout {
    char delimiter; /* 0 for a line format, whose rows say where everything is. */
    /* From the job. Its delimiter is empty unless the job names one, which starts with the above.
     */
    struct dialect dialect;
    struct header_summary header;
    enum decimal_mark decimal_mark;
    bool has_vectors;       /* Some dense inputs in a run share one column. */
    bool has_label_weights; /* libsvm rows may start with `label:weight`. */
    bool has_header;
    bool needs_weights;
    bool lacks_label_slot; /* MultiSlot rows to predict may. */
    bool has_rows;         /* If false, the rest may be unset. */
    uint64_t first_line;   /* Of the header, or else of the rows. */
    uint32_t column_count;
    uint32_t label, weight, kept; /* LAYOUT_ABSENT unless they are wanted. */
    uint32_t inputs[];            /* The dense columns, then the fields. A cross is absent. */
};

/* What a layout is made for. */
struct layout_request {
    const struct job *job;
    const struct features *features; /* With no inputs, only the label is placed. */
    bool with_labels;
    const char *keep_column;
    bool needs_weights; /* If false, data.weight is read only where the file has it. */
};

/* With nothing placed yet. Release it with free(). NULL if out of memory. */
struct layout *layout_create(const struct layout_request *request);

/* Sets the delimiter that best fits `row`, which is padded as cells need, and returns how well it
 * fits: for a header, the count of the job's columns that it names. */
size_t layout_guess_delimiter(const struct layout_request *request, struct bytes row,
                              struct cells *cells, char *delimiter);
/* Places the columns, given the header or else the first row. Under data.columns a first row
 * that names the job's columns is a header too. A row that does not fit the job is
 * STATUS_INVALID, with the likely reason. */
MUST_USE enum status layout_place(const struct layout_request *request, struct bytes row,
                                  struct cells *cells, struct layout *layout, struct error *err);

/* The same for a line format, given its first row. */
void layout_place_slots(const struct layout_request *request, struct bytes row,
                        struct layout *layout);

/* Both split a line of the file, which is padded as cells need; the second is sooner done. */
MUST_USE enum status layout_split_dialect(const struct layout *layout, struct bytes row,
                                          struct cells *cells, struct error *err);

static inline MUST_USE enum status layout_split(const struct layout *layout, struct bytes row,
                                                struct cells *cells, struct error *err)
{
    if (layout->dialect.delimiter.size == 0 && !layout->dialect.has_backslashes) {
        return cells_split(cells, row.data, row.size, layout->delimiter, err);
    }
    return layout_split_dialect(layout, row, cells, err);
}

/* For `records.csv_delimiter`. */
char layout_quoted_delimiter(const struct layout *layout);

/* How many of the `count` dense inputs, from `first` on, are the parts of one cell. */
size_t layout_vector_size(const struct layout *layout, size_t first, size_t count);

/* Sets the message for a row with `cell_count` cells, which is not the layout's count. */
void layout_explain_count(const struct layout *layout, size_t cell_count, struct bytes row,
                          struct error *err);
