/* column_layout.h: where one file keeps the job's columns: by its header, its schema, its folders
 * or `data.columns`. */
#pragma once

#include "common/conf/arena.h"
#include "trainer/data/parse/cell_value.h"
#include "trainer/data/parse/cells.h"
#include "trainer/data/parse/header.h"
#include "trainer/job/features.h"

#define LAYOUT_ABSENT UINT32_MAX

/* Those from KIND_TEXT on are written in quotes inside a list. */
enum column_kind {
    KIND_ANY, /* Unknown, or nothing but nulls. */
    KIND_BOOLEAN,
    KIND_INTEGER,
    KIND_FLOAT,
    KIND_DECIMAL,
    KIND_TEXT,
    KIND_DATE, /* With or without a time. */
    KIND_TIME
};

/* A column of a file that describes its own. */
struct named_column {
    const char *name;
    const char *type; /* Of its values, in Arrow's notation; "" if it is unknown. */
    const char *flaw; /* Why the job cannot use it, or NULL. */
    enum column_kind kind;
    bool is_list;
    bool refuses_lists; /* The job has one value for it in each row. */
    bool is_absent;     /* The job names it, but the file lacks it. */
    bool is_unread;     /* It is only listed: its cells are empty. */
};

struct prepared_field {
    size_t field;
    uint64_t seed;
};

/* Read-only once made; any thread. The places count a row's cells from 0. */
struct layout {
    const struct file_format *format;
    const char *path; /* Only until layout_finish; may be NULL. */
    /* Cuts a record into `column_count` cells. NULL for delimited text and line formats. */
    enum status (*split)(const struct layout *layout, struct bytes record, struct cells *cells,
                         struct error *err);
    size_t block_count;
    /* [block_count + 1]: how many rows lie before each block. NULL if the file does not say. */
    const uint64_t *block_starts;
    /* With a `split`, or if the request lists columns. Those past `column_count` have no cells. */
    struct named_column *named;
    size_t named_count;
    struct name_index index; /* Of `named`, if `split` needs one. */
    /* A packed row may bring all dense inputs as floats, and some fields as ids: under a plain
     * recipe, all or none. */
    size_t prepared_numbers, prepared_ids;
    const struct prepared_field *prepared_fields; /* [prepared_ids], rising. */
    struct buffer folder_cells; /* Of struct folder_cell: those that follow a row's own. */
    struct arena arena;

    char delimiter; /* 0 for a line format, whose rows say where everything is. */
    /* From the job. Its delimiter is empty unless the job names one, which starts with the above.
     */
    struct dialect dialect;
    struct header_summary header;
    enum decimal_mark decimal_mark;
    bool has_vectors;       /* Some dense inputs in a run share one column. */
    bool has_unread_inputs; /* Those are absent. */
    bool has_label_weights; /* libsvm rows may start with `label:weight`. */
    bool has_header;
    bool with_labels, needs_weights;
    bool lacks_label_slots; /* MultiSlot rows to predict may. */
    bool has_rows;          /* If false, the rest may be unset. */
    uint64_t first_line;    /* Of the header, or else of the rows. */
    uint32_t column_count;
    size_t label_count, dense_count, input_count, kept_count;
    uint32_t *labels, weight; /* LAYOUT_ABSENT unless they are wanted. */
    uint32_t *kept;
    uint32_t inputs[]; /* The dense columns, then the fields. A cross is absent. */
};

/* What a layout is made for. */
struct layout_request {
    const struct job *job;
    const struct features *features; /* With no inputs, only the labels are placed. */
    bool with_labels;
    const struct conf_strings *kept; /* Columns whose text is wanted too, or NULL. */
    bool needs_weights;              /* If false, data.weight is read only where the file has it. */
    bool is_for_feed;   /* Nobody looks at the text of inputs, so they may come prepared. */
    bool lists_columns; /* All the file's columns are wanted in `named`, to infer their roles. */
};

/* For messages: the key or flag that names this kept column. */
const char *layout_kept_role(const struct layout_request *request, size_t index);

/* With nothing placed yet. NULL if out of memory. */
struct layout *layout_create(const struct layout_request *request);
/* Call it once the columns are placed and counted, if the layout has a `path`. */
void layout_finish(struct layout *layout);
void layout_destroy(struct layout *layout);

/* All places as one list: the labels, the weight, the kept columns and the inputs. */
static inline size_t layout_first_input(const struct layout *layout)
{
    return layout->label_count + 1 + layout->kept_count;
}

static inline size_t layout_place_count(const struct layout *layout)
{
    return layout_first_input(layout) + layout->input_count;
}

uint32_t *layout_place_at(struct layout *layout, size_t index);
/* Whether one of the labels has this place. */
bool layout_is_label(const struct layout *layout, size_t place);

/* Sets the delimiter that best fits `row`, which is padded as cells need, and returns how well it
 * fits: for a header, the count of the job's columns that it names. */
size_t layout_guess_delimiter(const struct layout_request *request, struct bytes row,
                              struct cells *cells, char *delimiter);
/* Places the columns, given the header or else the first row. Under data.columns a first row
 * that names the job's columns is a header too. A row that does not fit the job is
 * STATUS_INVALID, with the likely reason. */
MUST_USE enum status layout_place(const struct layout_request *request, struct bytes row,
                                  struct cells *cells, struct layout *layout, struct error *err);

/* The same, given the cells of `row`. */
MUST_USE enum status layout_place_cells(const struct layout_request *request, struct bytes row,
                                        const struct cells *cells, struct layout *layout,
                                        struct error *err);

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
