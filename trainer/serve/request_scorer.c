#include "trainer/serve/request_scorer.h"

#include "common/base/decimal.h"
#include "common/base/json.h"
#include "common/base/log.h"

#include <math.h>
#include <stdlib.h>

void request_scorer_destroy(void *scratch)
{
    for (struct request_scorer *scorer = scratch, *next; scorer != NULL; scorer = next) {
        next = scorer->next;
        row_scorer_fini(&scorer->core);
        request_columns_fini(&scorer->columns);
        buffer_fini(&scorer->values);
        buffer_fini(&scorer->errors);
        free((void *)scorer->counts);
        free(scorer);
    }
}

/* Under the metrics' lock. */
static enum status find_counts(struct request_scorer *scorer, struct error *err)
{
    const struct features *features = scorer->view->setup->features;
    size_t fields = features->field_count;
    for (size_t i = 0; i < fields + scorer->columns.count; i++) {
        const struct request_column *column =
            i < fields ? NULL : &scorer->columns.items[i - fields];
        struct input_counts *counts = scorer->counts[i] = serve_metrics_input(
            scorer->metrics, column == NULL ? features->fields[i].name : column->name);
        if (counts == NULL) {
            return FAIL_NO_MEMORY(err);
        }
        counts->is_field |= column == NULL;
        counts->is_column |= column != NULL && column->vector == NULL;
    }
    return STATUS_OK;
}

static enum status prepare(struct request_scorer *scorer, const char *layer, struct error *err)
{
    const struct setup *setup = scorer->view->setup;
    TRY(row_scorer_init(&scorer->core, setup, layer, err));
    scorer->width = program_columns(scorer->core.program);
    TRY(request_columns_init(&scorer->columns, setup, scorer->core.output.unread, err));
    scorer->counts = (struct input_counts **)calloc(
        setup->features->field_count + scorer->columns.count, sizeof(struct input_counts *));
    if (scorer->counts == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    monitor_lock(&scorer->metrics->monitor);
    enum status status = find_counts(scorer, err);
    monitor_unlock(&scorer->metrics->monitor);
    return status;
}

static bool is_for(const struct request_scorer *scorer, const char *layer)
{
    const char *own = scorer->core.layer;
    return own == NULL || layer == NULL ? own == layer : strcmp(own, layer) == 0;
}

enum status request_scorer_of(struct model_view *view, struct serve_metrics *metrics,
                              const char *layer, struct request_scorer **out, struct error *err)
{
    struct request_scorer *scorer = view->scratch;
    while (scorer != NULL && !is_for(scorer, layer)) {
        scorer = scorer->next;
    }
    if (scorer == NULL) {
        if ((scorer = malloc(sizeof *scorer)) == NULL) {
            return FAIL_NO_MEMORY(err);
        }
        *scorer = (struct request_scorer){.view = view, .metrics = metrics};
        enum status status = prepare(scorer, layer, err);
        if (status != STATUS_OK) {
            request_scorer_destroy(scorer);
            return status;
        }
        scorer->next = view->scratch;
        view->scratch = scorer;
    }
    scorer->view = view;
    *out = scorer;
    return STATUS_OK;
}

static void reject(void *context, size_t row, const struct error *cause)
{
    struct request_scorer *scorer = context;
    buffer_append(&scorer->errors, ",", scorer->bad_rows++ > 0);
    json_write(JSON_MEMBERS({"row", json_count(row)}, {"message", json_text(cause->message)}),
               &scorer->errors);
}

static enum status take(void *context, size_t first_row, const struct batch *batch,
                        const struct program_output *output, struct error *err)
{
    static const struct error overflow = {"the result is not finite: a number is too large"};
    struct request_scorer *scorer = context;
    size_t width = scorer->width;
    float *values = buffer_extend(&scorer->values, batch->rows * width * sizeof *values);
    if (values == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    memcpy(values, scorer->core.layer != NULL ? output->vectors : output->scores,
           batch->rows * width * sizeof *values);
    for (size_t row = 0; row < batch->rows; row++, values += width) {
        bool is_skipped = batch_row_is_skipped(batch, row);
        bool is_finite = true;
        for (size_t i = 0; i < width; i++) {
            is_finite &= isfinite(values[i]) != 0;
        }
        if (!is_finite && !is_skipped) {
            reject(scorer, first_row + row, &overflow);
        }
        for (size_t i = 0; (is_skipped || !is_finite) && i < width; i++) {
            values[i] = NAN;
        }
    }
    scorer->rows += batch->rows;
    return scorer->errors.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static enum status read_rows(void *view, const struct rows *rows, struct error *err)
{
    return live_model_read(view, rows, err);
}

static void publish_counts(const struct request_scorer *scorer)
{
    const struct features *features = scorer->view->setup->features;
    size_t fields = features->field_count;
    struct buffer newly_absent = {0};
    monitor_lock(&scorer->metrics->monitor);
    scorer->metrics->rows += scorer->rows;
    scorer->metrics->bad_rows += scorer->bad_rows;
    for (size_t i = 0; i < fields; i++) {
        const struct unseen_field *field = &scorer->core.unseen.fields[i];
        if (request_columns_read(&scorer->columns, features->dense_count + i)) {
            scorer->counts[i]->values += field->values + field->missing;
            scorer->counts[i]->unseen += field->values_unseen + field->missing_unseen;
        }
    }
    for (size_t i = 0; i < scorer->columns.count; i++) {
        struct input_counts *counts = scorer->counts[fields + i];
        uint64_t absences = scorer->columns.items[i].absences;
        if (absences > 0 && counts->absences == 0) {
            buffer_printf(&newly_absent, "%s'%s'", newly_absent.size > 0 ? ", " : "", counts->name);
        }
        counts->absences += absences;
    }
    monitor_unlock(&scorer->metrics->monitor);
    if (newly_absent.size > 0) {
        log_warning("a row has no key %.1000s; such values count as missing, and show in "
                    "sherd_serve_column_absent_rows_total",
                    buffer_text(&newly_absent));
    }
    buffer_fini(&newly_absent);
}

enum status request_scorer_run(struct request_scorer *scorer, struct row_source source,
                               struct error *err)
{
    scorer->rows = scorer->bad_rows = 0;
    buffer_clear(&scorer->values);
    buffer_clear(&scorer->errors);
    for (size_t i = 0; i < scorer->columns.count; i++) {
        scorer->columns.items[i].absences = 0;
    }
    struct model_weights weights = {scorer->view->dense, scorer->view, read_rows};
    TRY(row_scorer_run(&scorer->core, &weights, source, (struct row_sink){scorer, take, reject},
                       err));
    publish_counts(scorer);
    return STATUS_OK;
}

void request_scorer_write(float value, struct buffer *out)
{
    char text[DECIMAL_BYTES_MAX] = "null";
    char *end = isnan(value) ? text + strlen(text) : decimal_with_nine_digits(text, value);
    buffer_append(out, text, (size_t)(end - text));
}

enum status scoring_call_check_rows(const struct scoring_call *call, uint64_t rows,
                                    struct error *err)
{
    if (rows <= call->rows_max) {
        return STATUS_OK;
    }
    call->reply->code = HTTP_TOO_LARGE;
    return FAIL(err, STATUS_PROTOCOL, "the request has more than the limit of %zu rows",
                call->rows_max);
}
