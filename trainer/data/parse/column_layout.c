#include "trainer/data/parse/column_layout.h"

#include "common/conf/spelling.h"
#include "trainer/data/parse/folder_columns.h"
#include "trainer/data/parse/label_evidence.h"
#include "trainer/data/parse/line.h"
#include "trainer/data/parse/slot_routes.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

enum {
    COLUMNS_MAX = 65536,
    FIRST_FOLDER_PLACE = 1 << 30 /* Until the file's own columns are counted. */
};

/* The work of layout_place. */
struct placing {
    const struct layout_request *request;
    struct layout *layout;
    struct bytes row;
    const struct cells *cells;            /* Of `row`. */
    struct buffer names;                  /* Of struct bytes: the file's columns. */
    struct name_index exact, loose, bare; /* Of `names`. */
};

/* With no delimiter, unless the job names one. */
static struct dialect dialect_of(const struct job_data *data)
{
    return (struct dialect){.delimiter = text_bytes(data->delimiter == NULL ? "" : data->delimiter),
                            .has_backslashes = data->escape == ESCAPE_BACKSLASH};
}

struct layout *layout_create(const struct layout_request *request)
{
    size_t inputs = request->features->dense_count + request->features->field_count;
    size_t kept = request->kept == NULL ? 0 : request->kept->count;
    size_t labels = request->job->data.labels.count;
    struct layout *layout =
        calloc(1, sizeof *layout + (inputs + kept + labels) * sizeof layout->inputs[0]);
    if (layout != NULL) {
        const struct job_data *data = &request->job->data;
        layout->has_header = data->columns.count == 0 && line_format_of(data->format) == NULL;
        layout->has_unread_inputs = data->unread != NULL;
        layout->needs_weights = request->needs_weights;
        layout->dialect = dialect_of(data);
        layout->first_line = 1;
        layout->block_count = 1;
        layout->with_labels = request->with_labels;
        layout->dense_count = request->features->dense_count;
        layout->input_count = inputs;
        layout->kept_count = kept;
        layout->kept = layout->inputs + inputs;
        layout->label_count = labels;
        layout->labels = layout->kept + kept;
        for (size_t i = 0; i <= labels; i++) {
            *layout_place_at(layout, i) = LAYOUT_ABSENT;
        }
    }
    return layout;
}

uint32_t *layout_place_at(struct layout *layout, size_t index)
{
    size_t labels = layout->label_count;
    if (index <= labels) {
        return index < labels ? &layout->labels[index] : &layout->weight;
    }
    size_t first_input = layout_first_input(layout);
    return index < first_input ? &layout->kept[index - labels - 1]
                               : &layout->inputs[index - first_input];
}

bool layout_is_label(const struct layout *layout, size_t place)
{
    for (size_t i = 0; i < layout->label_count; i++) {
        if (layout->labels[i] == place) {
            return place != LAYOUT_ABSENT;
        }
    }
    return false;
}

void layout_finish(struct layout *layout)
{
    for (size_t i = 0; i < layout_place_count(layout); i++) {
        uint32_t *place = layout_place_at(layout, i);
        if (*place >= FIRST_FOLDER_PLACE && *place != LAYOUT_ABSENT) {
            *place = layout->column_count + *place - FIRST_FOLDER_PLACE;
        }
    }
    layout->path = NULL;
}

void layout_destroy(struct layout *layout)
{
    if (layout != NULL) {
        free(layout->named);
        name_index_fini(&layout->index);
        buffer_fini(&layout->folder_cells);
        arena_fini(&layout->arena);
        free(layout);
    }
}

const char *layout_kept_role(const struct layout_request *request, size_t index)
{
    if (!request->with_labels) {
        return "--keep";
    }
    return index == 0 && request->job->train.eval_group != NULL ? "train.eval_group" : "--by";
}

/* A `column_count` of 0 means that it is not yet known. */
static enum status split(struct dialect dialect, char delimiter, size_t column_count,
                         struct bytes row, struct cells *cells, struct error *err)
{
    if (dialect.delimiter.size == 0) {
        dialect.delimiter = (struct bytes){&delimiter, 1};
    }
    TRY(cells_split_dialect(cells, row, &dialect, err));
    /* Two spaces may enclose an empty cell, or line the columns up. */
    if (delimiter == ' ' && dialect.delimiter.size == 1 && cells->count != column_count) {
        dialect.joins_spaces = true;
        return cells_split_dialect(cells, row, &dialect, err);
    }
    return STATUS_OK;
}

enum status layout_split_dialect(const struct layout *layout, struct bytes row, struct cells *cells,
                                 struct error *err)
{
    return split(layout->dialect, layout->delimiter, layout->column_count, row, cells, err);
}

char layout_quoted_delimiter(const struct layout *layout)
{
    struct dialect dialect = {.delimiter = {&layout->delimiter, 1}};
    bool is_quoted = layout->dialect.delimiter.size <= 1 && dialect_quotes_delimiters(&dialect);
    return (char)(is_quoted ? layout->delimiter : 0);
}

size_t layout_vector_size(const struct layout *layout, size_t first, size_t count)
{
    size_t end = first + 1;
    while (layout->has_vectors && end < count && layout->inputs[end] == layout->inputs[first]) {
        end++;
    }
    return end - first;
}

/* How many of data.columns the cells name, if they can be names at all. */
static size_t count_listed_names(const struct layout_request *request, const struct cells *cells)
{
    const struct conf_strings *columns = &request->job->data.columns;
    size_t count = 0;
    if (header_is_plausible(request->features, cells)) {
        for (size_t i = 0; i < MIN_OF(columns->count, HEADER_NAMES_COMPARED_MAX); i++) {
            count += header_has(cells, columns->items[i]);
        }
    }
    return count;
}

/* Whether the first row of a file under data.columns is a header that has all that the job needs.
 */
static bool is_usable_header(const struct layout_request *request, const struct cells *cells)
{
    const struct features *features = request->features;
    if (features->dense_count + features->field_count == 0) {
        return count_listed_names(request, cells) ==
               MIN_OF(request->job->data.columns.count, HEADER_NAMES_COMPARED_MAX);
    }
    if (!header_is_plausible(features, cells)) {
        return false;
    }
    struct header_fit fit = header_fit(request->job, features, cells);
    return fit.has_inputs && (fit.has_labels || !request->with_labels);
}

static size_t measure_fit(const struct layout_request *request, const struct cells *cells)
{
    size_t columns = request->job->data.columns.count;
    if (columns == 0) {
        return header_fit(request->job, request->features, cells).named;
    }
    if (is_usable_header(request, cells)) {
        return 3;
    }
    /* Rows to predict may lack the label, and some writers end each row with a delimiter. */
    size_t spare = MAX_OF(request->job->data.labels.count, 1);
    bool is_near =
        cells->count > 1 && cells->count + spare >= columns && cells->count <= columns + 1;
    return cells->count == columns ? 2 : is_near;
}

/* In the order of preference. */
static const char *list_delimiters(const struct job_data *data, struct bytes row)
{
    if (data->format == FORMAT_TSV) {
        return "\t";
    }
    if (text_has(row, '\001')) {
        return "\001\t,;|";
    }
    return data->format == FORMAT_AUTO && text_has(row, '\t') ? "\t,;|" : ",;\t|";
}

size_t layout_guess_delimiter(const struct layout_request *request, struct bytes row,
                              struct cells *cells, char *delimiter)
{
    const struct job_data *data = &request->job->data;
    char given[2] = {(char)(data->delimiter == NULL ? 0 : *data->delimiter)};
    const char *choices = data->delimiter == NULL ? list_delimiters(data, row) : given;
    *delimiter = choices[0];
    size_t best = 0;
    for (; *choices != '\0'; choices++) {
        struct error ignored;
        if (split(dialect_of(data), *choices, data->columns.count, row, cells, &ignored) ==
            STATUS_OK) {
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
    if (advice == NULL && cell_count == 1) {
        advice = "give every row all its cells, and remove titles, notes and code fences; if "
                 "something else separates the cells, name it in data.delimiter";
    } else if (advice == NULL && cell_count < layout->column_count) {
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
    header_note_line(&placing->layout->header, placing->row, placing->cells->count);
    return placing->names.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

/* Whether the row has a label's name where that label belongs; or, with no label to go by, every
 * column's name. Other cells may well equal their column's name by chance. */
static bool repeats_names(const struct placing *placing)
{
    const struct bytes *names = (const void *)placing->names.data;
    const struct job_data *data = &placing->request->job->data;
    size_t repeats = 0;
    for (size_t i = 0; i < MIN_OF(placing->cells->count, placing->layout->column_count); i++) {
        bool same = value_names_match(cells_at(placing->cells, i), names[i]);
        const char *name = names[i].data;
        if (labels_find(data, name) < data->labels.count) {
            return same && !isdigit((unsigned char)name[0]);
        }
        repeats += same;
    }
    return repeats > 0 && repeats == placing->layout->column_count;
}

static enum status names_from_job(struct placing *placing, struct error *err)
{
    const struct job_data *data = &placing->request->job->data;
    size_t cell_count = placing->cells->count;
    /* Rows to predict may leave the labels out. */
    bool unlabelled =
        !placing->request->with_labels && cell_count + data->labels.count == data->columns.count;
    for (size_t i = 0; i < data->columns.count; i++) {
        struct bytes name = text_bytes(data->columns.items[i]);
        if (!unlabelled || labels_find(data, name.data) == data->labels.count) {
            buffer_append(&placing->names, &name, sizeof name);
        }
    }
    placing->layout->column_count = (uint32_t)(placing->names.size / sizeof(struct bytes));
    if (placing->names.failed) {
        return FAIL_NO_MEMORY(err);
    }
    if (repeats_names(placing) || count_listed_names(placing->request, placing->cells) > 1) {
        return FAIL(err, STATUS_INVALID,
                    "this line is a header, but not with the names in data.columns; remove the "
                    "line, or remove "
                    "data.columns from the job");
    }
    return STATUS_OK;
}

/* As `label` is in `logs.label`, `label:float` and `Label (0/1)`. */
static bool holds_as_word(struct bytes text, const char *word)
{
    const uint8_t *start = text.data;
    size_t size = strlen(word);
    for (size_t at = 0; at + size <= text.size; at++) {
        if ((at == 0 || !isalnum(start[at - 1])) &&
            (at + size == text.size || !isalnum(start[at + size])) &&
            value_names_match((struct bytes){start + at, size}, text_bytes(word))) {
            return true;
        }
    }
    return false;
}

static enum status fail_missing(const struct placing *placing, const char *name, const char *role,
                                struct error *err)
{
    const struct layout *layout = placing->layout;
    const struct layout_request *request = placing->request;
    const struct bytes *names = (const void *)placing->names.data;
    struct bytes nearest = {"", 0};
    size_t best = SIZE_MAX;
    for (size_t i = 0; i < layout->column_count; i++) {
        size_t distance = holds_as_word(names[i], name)
                              ? 1
                              : spelling_distance(name, strlen(name), names[i].data, names[i].size);
        if (distance < best) {
            best = distance;
            nearest = names[i];
        }
    }
    if (layout->split != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "the file has no column '%.200s' (%s); the nearest is '%.*s'", name, role,
                    QUOTED(nearest));
    }
    if (layout->has_header &&
        value_check_encoding(&request->job->data, nearest, err) != STATUS_OK) {
        return FAIL_WRAP(err, STATUS_INVALID, "the header has no column '%.200s' (%s)", name, role);
    }
    bool is_near = best <= strlen(name) / 3 || holds_as_word(nearest, name);
    if (layout->has_header && !(is_near && layout->column_count > 1) &&
        header_fit(request->job, request->features, placing->cells).named == 0) {
        const char *advice = delimiter_advice(placing->row, layout->delimiter);
        if (advice == NULL && layout->column_count == 1) {
            advice = "if something else separates the cells, name it in data.delimiter; if the "
                     "file has no header, name its columns in data.columns";
        }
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
    ASSERT(names != NULL || count == 0);
    TRY(name_index_init(&placing->exact, &exact_names, count, err));
    TRY(name_index_init(&placing->loose, &value_loose_names, count, err));
    TRY(name_index_init(&placing->bare, &value_loose_names, count, err));
    for (size_t i = 0; i < count; i++) {
        name_index_add(&placing->exact, names[i], i);
        name_index_add(&placing->loose, names[i], i);
        name_index_add(&placing->bare, header_bare_name(names[i]), i);
        header_note_name(&placing->layout->header, names[i]);
        header_note_name(&placing->layout->header, header_bare_name(names[i]));
    }
    return STATUS_OK;
}

/* The exact spelling wins, so that a file may have both `id` and `ID`. */
static struct name_entry find(const struct placing *placing, struct bytes name)
{
    struct name_entry found = name_index_find(&placing->exact, name);
    found = found.count > 0 ? found : name_index_find(&placing->loose, name);
    return found.count > 0 ? found : name_index_find(&placing->bare, name);
}

/* False unless one of the file's folders is `name=...`. */
static bool place_in_folder(struct layout *layout, struct bytes name, uint32_t *out)
{
    const struct buffer *cells = &layout->folder_cells;
    uint32_t index = 0;
    while (index < folder_cell_count(cells) &&
           !bytes_equal(folder_cell_at(cells, index)->key, name)) {
        index++;
    }
    *out = FIRST_FOLDER_PLACE + index;
    return index < folder_cell_count(cells) ||
           (layout->path != NULL &&
            folder_column_add(layout->path, name, &layout->arena, &layout->folder_cells));
}

/* For a column that the file lacks. Among named columns, whoever made the list decides whether it
 * may. */
static enum status place_elsewhere(const struct placing *placing, const char *name,
                                   const char *role, uint32_t *out, struct error *err)
{
    struct layout *layout = placing->layout;
    if (place_in_folder(layout, text_bytes(name), out)) {
        return layout->folder_cells.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
    }
    enum status status = fail_missing(placing, name, role, err);
    if (layout->split == NULL) {
        return status;
    }
    for (*out = layout->column_count; *out < layout->named_count; ++*out) {
        if (strcmp(layout->named[*out].name, name) == 0) {
            return STATUS_OK;
        }
    }
    const char *flaw = arena_printf(&layout->arena, "%s", err->message);
    layout->named[layout->named_count++] =
        (struct named_column){.name = name, .flaw = flaw, .is_absent = true};
    return flaw == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static enum status place(const struct placing *placing, const char *name, const char *role,
                         uint32_t *out, struct error *err)
{
    struct name_entry found = find(placing, text_bytes(name));
    if (found.count == 0) {
        return place_elsewhere(placing, name, role, out, err);
    }
    if (found.count > 1) {
        return FAIL(err, STATUS_INVALID, "columns %zu and %zu are both named '%.200s'; rename one",
                    found.first + 1, found.second + 1, name);
    }
    *out = (uint32_t)found.first;
    return STATUS_OK;
}

/* A vector is one cell, so it is read whole if any part of it is wanted. */
static bool reads_dense(const struct layout_request *request, size_t first)
{
    const struct features *features = request->features;
    size_t parts = routes_count_parts(features->dense_names + first, features->dense_count - first);
    bool reads = false;
    for (size_t i = first; i < first + MAX_OF(parts, 1); i++) {
        reads |= job_reads_input(&request->job->data, i);
    }
    return reads;
}

/* Places the dense input `first`, or all of the vector that it starts, and sets their count. */
static enum status place_dense(const struct placing *placing, size_t first, size_t *size,
                               struct error *err)
{
    const struct features *features = placing->request->features;
    const char *name = features->dense_names[first];
    uint32_t *inputs = placing->layout->inputs + first;
    if (!reads_dense(placing->request, first)) {
        *size = 1;
        *inputs = LAYOUT_ABSENT;
        return STATUS_OK;
    }
    struct name_entry vector = find(placing, routes_slot_of(name));
    *size = routes_count_parts(features->dense_names + first, features->dense_count - first);
    if (*size < 2 || vector.count != 1 || find(placing, text_bytes(name)).count > 0) {
        *size = 1;
        return place(placing, name, "data.dense", inputs, err);
    }
    placing->layout->has_vectors = true;
    for (size_t i = 0; i < *size; i++) {
        inputs[i] = (uint32_t)vector.first;
    }
    return STATUS_OK;
}

static enum status place_labels(const struct placing *placing, struct error *err)
{
    const struct conf_strings *names = &placing->request->job->data.labels;
    struct layout *layout = placing->layout;
    for (size_t i = 0; i < names->count; i++) {
        layout->labels[i] = LAYOUT_ABSENT;
    }
    for (size_t i = 0; i < names->count; i++) {
        uint32_t column;
        TRY(place(placing, names->items[i], "data.label", &column, err));
        if (layout_is_label(layout, column)) {
            return FAIL(err, STATUS_INVALID, "data.label names the column '%.200s' twice",
                        names->items[i]);
        }
        layout->labels[i] = column;
    }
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
        TRY(place_labels(placing, err));
    }
    if (request->with_labels && data->weight != NULL &&
        (request->needs_weights || !layout->has_header ||
         header_has(placing->cells, data->weight))) {
        TRY(place(placing, data->weight, "data.weight", &layout->weight, err));
    }
    uint32_t *input = layout->inputs;
    for (size_t i = 0, size; i < features->dense_count; i += size, input += size) {
        TRY(place_dense(placing, i, &size, err));
    }
    for (size_t i = 0; i < features->field_count; i++, input++) {
        *input = LAYOUT_ABSENT;
        if (recipe_of(features)->rules[i].crossed_count == 0 &&
            job_reads_input(data, features->dense_count + i)) {
            TRY(place(placing, features->fields[i].name,
                      i < data->sparse.count ? "data.sparse" : "data.fields", input, err));
        }
    }
    for (const uint32_t *at = layout->inputs; request->with_labels && at < input; at++) {
        if (layout_is_label(layout, *at)) {
            return FAIL(err, STATUS_INVALID,
                        "column %" PRIu32 " is the label, so it cannot be an input too", *at + 1);
        }
    }

    for (size_t i = 0; i < layout->kept_count; i++) {
        TRY(place(placing, request->kept->items[i], layout_kept_role(request, i), &layout->kept[i],
                  err));
    }
    return STATUS_OK;
}

enum status layout_place(const struct layout_request *request, struct bytes row,
                         struct cells *cells, struct layout *layout, struct error *err)
{
    TRY(split(layout->dialect, layout->delimiter, request->job->data.columns.count, row, cells,
              err));
    layout->has_header |= request->job->data.columns.count > 0 && is_usable_header(request, cells);
    layout->decimal_mark = layout->delimiter == ';' ? DECIMAL_EITHER : DECIMAL_POINT;
    return layout_place_cells(request, row, cells, layout, err);
}

enum status layout_place_cells(const struct layout_request *request, struct bytes row,
                               const struct cells *cells, struct layout *layout, struct error *err)
{
    struct placing placing = {.request = request, .layout = layout, .row = row, .cells = cells};
    enum status status = place_columns(&placing, err);
    buffer_fini(&placing.names);
    name_index_fini(&placing.exact);
    name_index_fini(&placing.loose);
    name_index_fini(&placing.bare);
    return status;
}

/* One choice for all rows, so that a row which has lost another slot is still an error. */
void layout_place_slots(const struct layout_request *request, struct bytes row,
                        struct layout *layout)
{
    const struct job_data *data = &request->job->data;
    const struct line_format *format = line_format_of(data->format);
    if (format != NULL && format->has_label_weights) {
        struct label_evidence evidence = {0};
        label_evidence_add(&evidence, request->job, row);
        layout->has_label_weights = label_evidence_is_proof(&evidence);
    }
    if (data->format == FORMAT_MULTISLOT && !request->with_labels) {
        struct line line = {.lacks_label_slots = true};
        struct error ignored;
        layout->lacks_label_slots = line_split(&line, data, row, &ignored) == STATUS_OK;
        line_fini(&line);
    }
}
