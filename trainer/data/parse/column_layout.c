#include "trainer/data/parse/column_layout.h"

#include "common/conf/spelling.h"
#include "trainer/data/parse/line.h"
#include "trainer/data/parse/recipe.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

enum {
    COLUMNS_MAX = 65536,
    NAMES_COMPARED_MAX = 64 /* Enough to tell a header from a title. */
};

/* The work of layout_place. */
struct placing {
    const struct layout_request *request;
    struct layout *layout;
    struct bytes row;
    const struct cells *cells;      /* Of `row`. */
    struct buffer names;            /* Of struct bytes: the file's columns. */
    struct name_index exact, loose; /* Of `names`. */
};

struct layout *layout_create(const struct layout_request *request)
{
    size_t inputs = request->features->dense_count + request->features->field_count;
    struct layout *layout = calloc(1, sizeof *layout + inputs * sizeof layout->inputs[0]);
    if (layout != NULL) {
        const struct job_data *data = &request->job->data;
        layout->has_header = data->columns.count == 0 && line_format_of(data->format) == NULL;
        layout->needs_weights = request->needs_weights;
        layout->first_line = 1;
        layout->label = layout->weight = layout->kept = LAYOUT_ABSENT;
    }
    return layout;
}

static bool has_cell(const struct cells *cells, const char *name)
{
    for (size_t i = 0; i < MIN_OF(cells->count, COLUMNS_MAX); i++) {
        if (value_names_match(cells_at(cells, i), text_bytes(name))) {
            return true;
        }
    }
    return false;
}

static size_t count_job_names(const struct layout_request *request, const struct cells *cells)
{
    const struct features *features = request->features;
    size_t count = has_cell(cells, request->job->data.label);
    for (size_t i = 0; i < MIN_OF(features->dense_count, NAMES_COMPARED_MAX); i++) {
        count += has_cell(cells, features->dense_names[i]);
    }
    for (size_t i = 0; i < MIN_OF(features->field_count, NAMES_COMPARED_MAX); i++) {
        count += has_cell(cells, features->fields[i].name);
    }
    return count;
}

static size_t measure_fit(const struct layout_request *request, const struct cells *cells)
{
    size_t columns = request->job->data.columns.count;
    if (columns == 0) {
        return count_job_names(request, cells);
    }
    /* Rows to predict may lack the label, and some writers end each row with a delimiter. */
    bool is_near = cells->count > 1 && cells->count + 1 >= columns && cells->count <= columns + 1;
    return cells->count == columns ? 2 : is_near;
}

size_t layout_guess_delimiter(const struct layout_request *request, struct bytes row,
                              struct cells *cells, char *delimiter)
{
    uint64_t format = request->job->data.format;
    bool prefers_tabs = format == FORMAT_AUTO && text_has(row, '\t');
    const char *choices = format == FORMAT_TSV ? "\t" : prefers_tabs ? "\t,;|" : ",;\t|";
    *delimiter = choices[0];
    size_t best = 0;
    for (; *choices != '\0'; choices++) {
        struct error ignored;
        if (cells_split(cells, row.data, row.size, *choices, &ignored) == STATUS_OK) {
            size_t fit = measure_fit(request, cells);
            if (fit > best) {
                best = fit;
                *delimiter = *choices;
            }
        }
    }
    return best;
}

/* Advice for a row that has another delimiter more often than the expected one, or NULL. */
static const char *delimiter_advice(struct bytes row, char delimiter)
{
    size_t counts[UINT8_MAX + 1] = {0};
    for (size_t i = 0; i < row.size; i++) {
        counts[((const uint8_t *)row.data)[i]]++;
    }
    size_t expected = counts[(uint8_t)delimiter];
    bool is_prose = row.size > 0 && memmem(row.data, row.size, ": ", 2) != NULL;
    if (expected == 0 && counts[':'] > 0 && counts[' '] > 0 && !is_prose) {
        return "if the lines are libsvm, libffm, slot or vw, say so in data.format";
    }
    if (delimiter == '\t' && MAX_OF(counts[','], counts[';']) > expected) {
        return "the cells seem to be separated by commas or semicolons: set data.format to csv";
    }
    return NULL;
}

void layout_explain_count(const struct layout *layout, size_t cell_count, struct bytes row,
                          struct error *err)
{
    const char *advice = delimiter_advice(row, layout->delimiter);
    if (advice == NULL && cell_count < layout->column_count) {
        advice = "give every row all its cells, even empty ones, and remove titles, notes and code "
                 "fences";
    } else if (advice == NULL) {
        advice = layout->delimiter == '\t'
                     ? "name every column, and remove tabs inside cells"
                     : "name every column, and quote a cell that holds the delimiter";
    }
    error_set(err, "the row has %zu cell%s, but %s names %" PRIu32 " columns; %s", cell_count,
              cell_count == 1 ? "" : "s", layout->has_header ? "the header" : "data.columns",
              layout->column_count, advice);
}

static enum status names_from_header(struct placing *placing, struct error *err)
{
    if (placing->cells->count > COLUMNS_MAX) {
        return FAIL(err, STATUS_INVALID, "more than %d columns", COLUMNS_MAX);
    }
    for (size_t i = 0; i < placing->cells->count; i++) {
        struct bytes name = cells_at(placing->cells, i);
        buffer_append(&placing->names, &name, sizeof name);
    }
    placing->layout->column_count = (uint32_t)placing->cells->count;
    return placing->names.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

/* Whether the row has the label's name where the label belongs; or, with no label to go by, every
 * column's name. Other cells may well equal their column's name by chance. */
static bool repeats_names(const struct placing *placing)
{
    const struct bytes *names = (const void *)placing->names.data;
    const char *label = placing->request->job->data.label;
    size_t repeats = 0;
    for (size_t i = 0; i < MIN_OF(placing->cells->count, placing->layout->column_count); i++) {
        bool same = value_names_match(cells_at(placing->cells, i), names[i]);
        if (bytes_equal(names[i], text_bytes(label))) {
            return same && !isdigit((unsigned char)label[0]);
        }
        repeats += same;
    }
    return repeats > 0 && repeats == placing->layout->column_count;
}

static enum status names_from_job(struct placing *placing, struct error *err)
{
    const struct job_data *data = &placing->request->job->data;
    size_t cell_count = placing->cells->count;
    /* Rows to predict may leave the label out. */
    bool unlabelled = !placing->request->with_labels && cell_count + 1 == data->columns.count;
    for (size_t i = 0; i < data->columns.count; i++) {
        struct bytes name = text_bytes(data->columns.items[i]);
        if (!unlabelled || strcmp(name.data, data->label) != 0) {
            buffer_append(&placing->names, &name, sizeof name);
        }
    }
    placing->layout->column_count = (uint32_t)(placing->names.size / sizeof(struct bytes));
    if (placing->names.failed) {
        return FAIL_NO_MEMORY(err);
    }
    if (repeats_names(placing)) {
        return FAIL(err, STATUS_INVALID,
                    "this line is a header, but data.columns is for files without one; remove "
                    "data.columns from the job");
    }
    return STATUS_OK;
}

static enum status fail_missing(const struct placing *placing, const char *name, const char *role,
                                struct error *err)
{
    const struct layout *layout = placing->layout;
    const char *advice = delimiter_advice(placing->row, layout->delimiter);
    const struct bytes *names = (const void *)placing->names.data;
    struct bytes nearest = {"", 0};
    size_t best = SIZE_MAX;
    for (size_t i = 0; i < layout->column_count; i++) {
        size_t distance = spelling_distance(name, strlen(name), names[i].data, names[i].size);
        if (distance < best) {
            best = distance;
            nearest = names[i];
        }
    }
    if (layout->has_header && count_job_names(placing->request, placing->cells) == 0) {
        return FAIL(err, STATUS_INVALID,
                    "the header, '%.*s', has no column '%.200s' (%s), nor any other of the job's; "
                    "%s",
                    QUOTED(placing->row), name, role,
                    advice != NULL ? advice
                                   : "if the file has no header, name its columns in data.columns");
    }
    return FAIL(err, STATUS_INVALID, "%s has no column '%.200s' (%s); the nearest is '%.*s'",
                layout->has_header ? "the header" : "data.columns", name, role, QUOTED(nearest));
}

static enum status index_names(struct placing *placing, struct error *err)
{
    const struct bytes *names = (const void *)placing->names.data;
    size_t count = placing->layout->column_count;
    TRY(name_index_init(&placing->exact, &exact_names, count, err));
    TRY(name_index_init(&placing->loose, &value_loose_names, count, err));
    for (size_t i = 0; i < count; i++) {
        name_index_add(&placing->exact, names[i], i);
        name_index_add(&placing->loose, names[i], i);
    }
    return STATUS_OK;
}

/* The exact spelling wins, so that a file may have both `id` and `ID`. */
static enum status place(const struct placing *placing, const char *name, const char *role,
                         uint32_t *out, struct error *err)
{
    struct name_entry found = name_index_find(&placing->exact, text_bytes(name));
    if (found.count == 0) {
        found = name_index_find(&placing->loose, text_bytes(name));
    }
    if (found.count == 0) {
        return fail_missing(placing, name, role, err);
    }
    if (found.count > 1) {
        return FAIL(err, STATUS_INVALID, "columns %zu and %zu are both named '%.200s'; rename one",
                    found.first + 1, found.second + 1, name);
    }
    *out = (uint32_t)found.first;
    return STATUS_OK;
}

static enum status place_columns(struct placing *placing, struct error *err)
{
    const struct layout_request *request = placing->request;
    const struct job_data *data = &request->job->data;
    const struct features *features = request->features;
    struct layout *layout = placing->layout;
    TRY(layout->has_header ? names_from_header(placing, err) : names_from_job(placing, err));
    TRY(index_names(placing, err));
    if (request->with_labels) {
        TRY(place(placing, data->label, "data.label", &layout->label, err));
    }
    if (request->with_labels && data->weight != NULL &&
        (request->needs_weights || !layout->has_header || has_cell(placing->cells, data->weight))) {
        TRY(place(placing, data->weight, "data.weight", &layout->weight, err));
    }
    uint32_t *input = layout->inputs;
    for (size_t i = 0; i < features->dense_count; i++) {
        TRY(place(placing, features->dense_names[i], "data.dense", input++, err));
    }
    for (size_t i = 0; i < features->field_count; i++, input++) {
        *input = LAYOUT_ABSENT;
        if (recipe_of(features)->rules[i].crossed_count == 0) {
            TRY(place(placing, features->fields[i].name,
                      i < data->sparse.count ? "data.sparse" : "data.fields", input, err));
        }
    }
    for (const uint32_t *at = layout->inputs; request->with_labels && at < input; at++) {
        if (*at == layout->label) {
            return FAIL(err, STATUS_INVALID,
                        "column %" PRIu32 " is the label, so it cannot be an input too", *at + 1);
        }
    }
    const char *kept = request->keep_column;
    const char *role = request->with_labels ? "train.eval_group" : "--keep";
    return kept == NULL ? STATUS_OK : place(placing, kept, role, &layout->kept, err);
}

enum status layout_place(const struct layout_request *request, struct bytes row,
                         struct cells *cells, struct layout *layout, struct error *err)
{
    TRY(cells_split(cells, row.data, row.size, layout->delimiter, err));
    layout->decimal_mark = layout->delimiter == ';' ? DECIMAL_EITHER : DECIMAL_POINT;
    struct placing placing = {.request = request, .layout = layout, .row = row, .cells = cells};
    enum status status = place_columns(&placing, err);
    buffer_fini(&placing.names);
    name_index_fini(&placing.exact);
    name_index_fini(&placing.loose);
    return status;
}

/* One choice for all rows, so that a row which has lost another slot is still an error. */
void layout_place_slots(const struct layout_request *request, struct bytes row,
                        struct layout *layout)
{
    const struct job_data *data = &request->job->data;
    if (data->format == FORMAT_MULTISLOT && !request->with_labels) {
        struct line line = {.absent_slot = data->label};
        struct error ignored;
        layout->lacks_label_slot = line_split(&line, data, row, &ignored) == STATUS_OK;
        line_fini(&line);
    }
}
