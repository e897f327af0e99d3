#include "trainer/data/infer/survey.h"

#include "trainer/data/input/stall.h"
#include "trainer/data/parse/line.h"
#include "trainer/data/parse/list_text.h"
#include "trainer/data/parse/number.h"
#include "trainer/data/parse/row_cells.h"
#include "trainer/data/probe.h"
#include "trainer/data/strays.h"

#include <ctype.h>
#include <math.h>
#include <unistd.h>

enum {
    SURVEY_BYTES_MAX = 16 << 20,
    /* A column that is always empty costs the reading of so many rows. */
    LATE_ROWS_MAX = 1 << 20,
    LATE_BYTES_MAX = 256 << 20,
    LATE_VALUES = 1000, /* Enough to tell what a column holds. */
    SURVEY_SLOTS_MAX = 1024,
    LIST_TRIALS_MAX = 50, /* A column that starts with so many other values holds no lists. */
    UNIT_BYTES_MAX = 6    /* Around and among a number's digits. */
};

struct surveyor {
    struct survey *survey;
    const struct job *job;
    struct job_label labels[JOB_LABELS_MAX];
    const struct survey_request *request;
    bool is_reading_on;
    struct probe probe;
    struct line line;
    struct name_index dense, qualified; /* The names in data.dense, and those of the survey. */
    struct error first_error;           /* Why the first wrong row was passed over. */
};

static enum status add_column(struct survey *survey, struct bytes name, struct error *err)
{
    struct survey_column column = {
        .name = arena_printf(&survey->arena, "%.*s", (int)name.size, (const char *)name.data)};
    buffer_append(&survey->storage, &column, sizeof column);
    if (column.name == NULL || survey->storage.failed) {
        return FAIL_NO_MEMORY(err);
    }
    survey->columns = (void *)survey->storage.data;
    survey->count++;
    return STATUS_OK;
}

static enum status name_columns(struct surveyor *surveyor, struct error *err)
{
    struct survey *survey = surveyor->survey;
    const struct layout *layout = surveyor->probe.layout;
    size_t count = layout->named_count;
    if (count > CONF_LIST_ITEMS_MAX) {
        return FAIL(err, STATUS_INVALID,
                    "over %d columns are too many to infer; list the wanted "
                    "ones in data.sparse and data.dense",
                    CONF_LIST_ITEMS_MAX);
    }
    for (size_t i = 0; i < count; i++) {
        TRY(add_column(survey, text_bytes(layout->named[i].name), err));
        survey->columns[i].is_target =
            layout_is_label(layout, i) || i == layout->weight || layout->named[i].is_unread;
        survey->columns[i].is_list = layout->named[i].is_list;
    }
    return STATUS_OK;
}

/* As 4.5, "4,5" and "$4.50" do, and "1.2.3" does not. */
static bool resembles_fraction(struct bytes cell)
{
    const uint8_t *text = cell.data;
    size_t points = 0;
    size_t commas = 0;
    size_t others = 0;
    for (size_t i = 0; i < cell.size && others <= UNIT_BYTES_MAX; i++) {
        bool is_inner = i > 0 && i + 1 < cell.size && isdigit(text[i - 1]) && isdigit(text[i + 1]);
        points += is_inner && text[i] == '.';
        commas += is_inner && text[i] == ',';
        others += !isdigit(text[i]);
    }
    return MAX_OF(points, commas) == 1 && others <= UNIT_BYTES_MAX;
}

static enum status note_list(struct survey_column *column, struct bytes cell, struct error *err)
{
    if (column->values > LIST_TRIALS_MAX && column->lists == 0 && column->vectors == 0) {
        return STATUS_OK;
    }
    struct list_reader list;
    bool has_brackets = list_open(&list, cell, ',');
    column->lists += has_brackets;
    list_open_numbers(&list, cell);
    size_t size = 0;
    size_t points = 0;
    bool has_numbers = true;
    bool has_fraction = false;
    for (struct bytes item; has_numbers && list_next(&list, &item); size++) {
        float number = 0;
        has_numbers =
            item.size == 0 || number_parse(item.data, item.size, &number) || value_is_boolean(item);
        has_fraction |= number != floorf(number);
        points += text_has(item, '.');
    }
    if (has_numbers && size > 1 && column->vectors == 0) {
        column->vector_size = size;
    }
    if (has_numbers && column->vector_size > 0 && size == column->vector_size) {
        column->vectors++;
        /* 1,234.5 is one number. */
        column->has_vector_fractions |= has_fraction && (has_brackets || points > 1);
    }
    column->empty_lists += has_brackets && size == 0;
    return list_close(&list, STATUS_OK, err);
}

/* Or missing. A boolean is a number only where the job says so. */
static bool is_number(struct bytes text, enum decimal_mark mark, float *number)
{
    struct error ignored;
    return !value_is_boolean(text) && value_number(text, mark, number, &ignored) == STATUS_OK;
}

static enum status note_cells(struct surveyor *surveyor, struct error *err)
{
    struct probe *probe = &surveyor->probe;
    struct recipe no_inputs = {.job = surveyor->job};
    TRY(row_cells_split(&no_inputs, probe->layout, buffer_bytes(&probe->row), &probe->cells, err));
    float number;
    for (size_t i = 0; i < probe->layout->label_count; i++) {
        const struct job_label *label = &surveyor->labels[i];
        enum status status = value_label(&surveyor->job->data, label,
                                         cells_at(&probe->cells, probe->layout->labels[i]),
                                         probe->layout->decimal_mark, &number, err);
        if (status != STATUS_OK) {
            return label->is_one_of_several ? FAIL_WRAP(err, status, "column '%.200s'", label->name)
                                            : status;
        }
    }
    for (size_t i = 0; i < surveyor->survey->count; i++) {
        struct survey_column *column = &surveyor->survey->columns[i];
        if (surveyor->is_reading_on && !column->is_late) {
            continue;
        }
        struct bytes cell = cells_at(&probe->cells, i);
        if (!column->has_text && !is_number(cell, probe->layout->decimal_mark, &number)) {
            column->has_text = true;
            column->first_text = arena_printf(&surveyor->survey->arena, "%.*s", QUOTED(cell));
        }
        if (!value_is_missing(cell)) {
            column->values++;
            TRY(note_list(column, cell, err));
        }
        column->fraction_likes += resembles_fraction(cell);
        column->has_fraction |= !column->has_text && !isnan(number) && number != floorf(number);
    }
    return STATUS_OK;
}

/* Slots mostly come in the same order, so the search starts where the last one ended. */
static enum status find_slot(struct survey *survey, struct bytes name, size_t *at,
                             struct error *err)
{
    for (size_t tried = 0; tried < survey->count; tried++, *at = (*at + 1) % survey->count) {
        if (bytes_equal(text_bytes(survey->columns[*at].name), name)) {
            return STATUS_OK;
        }
    }
    if (survey->count == SURVEY_SLOTS_MAX) {
        return FAIL(err, STATUS_INVALID,
                    "there are over %d slots; check data.format, or list the wanted ones in "
                    "data.sparse",
                    SURVEY_SLOTS_MAX);
    }
    *at = survey->count;
    return add_column(survey, name, err);
}

static enum status note_qualified(struct surveyor *surveyor, const struct line_item *item,
                                  struct error *err)
{
    struct survey *survey = surveyor->survey;
    if (name_index_find(&surveyor->dense, item->text).count == 0) {
        return STATUS_OK;
    }
    const char *name = arena_printf(&survey->arena, "%.*s^%.*s", (int)item->slot.size,
                                    (const char *)item->slot.data, (int)item->text.size,
                                    (const char *)item->text.data);
    if (name == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    size_t count = survey->qualified.size / sizeof name;
    if (count < CONF_LIST_ITEMS_MAX &&
        name_index_add(&surveyor->qualified, text_bytes(name), count) == count) {
        buffer_append(&survey->qualified, &name, sizeof name);
    }
    return survey->qualified.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static enum status note_line(struct surveyor *surveyor, struct error *err)
{
    struct survey *survey = surveyor->survey;
    const struct job_data *data = &surveyor->job->data;
    bool has_values = line_format_of(data->format)->has_values;
    surveyor->line.has_label_weight = surveyor->probe.layout->has_label_weights;
    TRY(line_split(&surveyor->line, data, buffer_bytes(&surveyor->probe.row), err));
    for (size_t i = 0; i < survey->count; i++) {
        survey->columns[i].values_in_row = 0;
    }
    for (size_t i = 0, at = 0; i < surveyor->line.count; i++) {
        const struct line_item *item = &surveyor->line.items[i];
        TRY(find_slot(survey, item->slot, &at, err));
        struct survey_column *column = &survey->columns[at];
        column->values_in_row++;
        column->values_max = MAX_OF(column->values_max, column->values_in_row);
        if (data->format == FORMAT_VW) {
            TRY(note_qualified(surveyor, item, err));
        }
        if (has_values) {
            TRY(valued_features_note(&survey->valued, item, at, survey->rows, err));
            continue;
        }
        uint64_t id;
        float number;
        if (value_id(item->text, &id, err) != STATUS_OK) {
            bool is_fraction = is_number(item->text, DECIMAL_POINT, &number);
            *(is_fraction ? &column->has_fraction : &column->has_text) = true;
        }
        column->is_target = labels_find(data, column->name) < data->labels.count ||
                            (data->weight != NULL && strcmp(column->name, data->weight) == 0);
    }
    return STATUS_OK;
}

bool survey_may_read_on(const struct job *job)
{
    return line_format_of(job->data.format) == NULL && !job->data.watch &&
           job->data.pipe_command == NULL;
}

static bool wants_late_values(const struct survey *survey)
{
    for (size_t i = 0; i < survey->count; i++) {
        if (survey->columns[i].is_late && survey->columns[i].values < LATE_VALUES) {
            return true;
        }
    }
    return false;
}

/* Damage ends it, and is left for the real read to report. */
static enum status read_on(struct surveyor *surveyor, struct error *err)
{
    struct survey *survey = surveyor->survey;
    for (size_t i = 0; i < survey->count; i++) {
        survey->columns[i].is_late = survey_lacks(&survey->columns[i], surveyor->request->inputs);
    }
    surveyor->is_reading_on = true;
    for (size_t rows = 0, bytes = 0;
         rows < LATE_ROWS_MAX && bytes < LATE_BYTES_MAX && wants_late_values(survey); rows++) {
        enum status status = probe_next(&surveyor->probe, err);
        if (status != STATUS_OK) {
            return status == STATUS_INVALID ? STATUS_OK : status;
        }
        bytes += surveyor->probe.row.size;
        status = note_cells(surveyor, err);
        if (status != STATUS_OK && status != STATUS_INVALID) {
            return status;
        }
    }
    return STATUS_OK;
}

/* Wrong rows are passed over: the real read reports them, or skips them. */
static enum status note_rows(struct surveyor *surveyor, const char *path, struct error *err)
{
    struct probe *probe = &surveyor->probe;
    bool has_cells = line_format_of(surveyor->job->data.format) == NULL;
    if (has_cells) {
        TRY(name_columns(surveyor, err));
    }
    for (size_t rows = 0, bytes = 0; rows < surveyor->request->rows_max && bytes < SURVEY_BYTES_MAX;
         rows++) {
        TRY(probe_next(probe, err));
        bytes += probe->row.size;
        enum status status = has_cells ? note_cells(surveyor, err) : note_line(surveyor, err);
        surveyor->survey->rows += status == STATUS_OK;
        if (status != STATUS_OK) {
            row_file_blame(path, probe->layout, probe->line, err);
        }
        bool has_too_many_slots = !has_cells && surveyor->survey->count == SURVEY_SLOTS_MAX;
        if (status != STATUS_OK && (status != STATUS_INVALID || has_too_many_slots)) {
            return status;
        }
        if (status == STATUS_INVALID && surveyor->first_error.message[0] == '\0') {
            surveyor->first_error = *err;
        }
    }
    if (surveyor->request->reads_on && survey_may_read_on(surveyor->job) && source_is_file(path)) {
        TRY(read_on(surveyor, err));
    }
    return STATUS_END;
}

/* STATUS_END once a file has been surveyed. */
static enum status survey_file(void *context, const char *path, struct error *err)
{
    static const struct features no_inputs;
    struct surveyor *surveyor = context;
    uint64_t size = 0;
    if (source_is_file(path)) {
        int fd;
        TRY(source_open_regular(path, &fd, &size, err));
        close(fd);
    }
    probe_fini(&surveyor->probe);
    struct layout_request request = {surveyor->job, &no_inputs, true, .lists_columns = true};
    TRY(probe_open(&surveyor->probe, &request, path, size, err));
    return surveyor->probe.layout->has_rows ? note_rows(surveyor, path, err) : STATUS_OK;
}

static enum status find_namesakes(struct survey *survey, struct error *err)
{
    struct name_index names;
    TRY(name_index_init(&names, &value_loose_names, survey->count, err));
    for (size_t i = 0; i < survey->count; i++) {
        size_t first = name_index_add(&names, text_bytes(survey->columns[i].name), i);
        if (first != i) {
            survey->columns[first].has_namesake = survey->columns[i].has_namesake = true;
        }
    }
    name_index_fini(&names);
    return STATUS_OK;
}

static enum status index_dense(struct surveyor *surveyor, struct error *err)
{
    const struct job_data *data = &surveyor->job->data;
    if (data->format != FORMAT_VW) {
        return STATUS_OK;
    }
    TRY(name_index_init(&surveyor->dense, &exact_names, data->dense.count, err));
    for (size_t i = 0; i < data->dense.count; i++) {
        name_index_add(&surveyor->dense, text_bytes(data->dense.items[i]), i);
    }
    return name_index_init(&surveyor->qualified, &exact_names, CONF_LIST_ITEMS_MAX, err);
}

static enum status read_files(void *context, struct error *err)
{
    struct surveyor surveyor = *(const struct surveyor *)context;
    struct survey *survey = surveyor.survey;
    const struct job *job = surveyor.job;
    for (size_t i = 0; i < job->data.labels.count; i++) {
        surveyor.labels[i] = job_label(job, i);
    }
    enum status status = index_dense(&surveyor, err);
    for (size_t i = 0; i < job->data.train.count && status == STATUS_OK; i++) {
        status = job->data.watch
                     ? strays_visit_data(job, false, false, survey_file, &surveyor, err)
                     : paths_visit(job->data.train.items[i], survey_file, &surveyor, err);
    }
    probe_fini(&surveyor.probe);
    line_fini(&surveyor.line);
    name_index_fini(&surveyor.dense);
    name_index_fini(&surveyor.qualified);
    status = status == STATUS_END ? STATUS_OK : status;
    if (status == STATUS_OK && survey->rows == 0) {
        const char *cause = surveyor.first_error.message;
        status = cause[0] != '\0' ? FAIL(err, STATUS_INVALID, "%s", cause)
                                  : FAIL(err, STATUS_INVALID, "there are no rows in %s",
                                         job->data.train.items[0]);
    }
    return status == STATUS_OK ? find_namesakes(survey, err) : FAIL_WRAP(err, status, "data.train");
}

enum status survey_read(struct survey *survey, const struct survey_request *request,
                        struct error *err)
{
    return stall_run(read_files,
                     &(struct surveyor){.survey = survey, .job = request->job, .request = request},
                     err);
}

void survey_fini(struct survey *survey)
{
    valued_features_fini(&survey->valued);
    buffer_fini(&survey->storage);
    buffer_fini(&survey->qualified);
    arena_fini(&survey->arena);
}
