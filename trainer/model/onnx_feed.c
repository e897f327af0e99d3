#include "trainer/model/onnx_feed.h"

#include "trainer/model/onnx_signature.h"

#include <stdio.h>
#include <stdlib.h>

/* One field's entries, row after row. */
struct field_entries {
    struct buffer ids, values;
    struct buffer counts; /* A uint32_t for each row. */
    size_t longest;
};

struct collector {
    const struct features *features;
    struct model_output output;
    struct builder builder;
    struct batch *batch;
    struct buffer record;
    size_t rows;
    struct buffer dense;
    struct field_entries *fields; /* [field_count] */
    struct buffer *tensors;
};

static void keep_entries(struct field_entries *kept, const struct batch *batch,
                         const struct batch_field *field, const uint64_t *ids)
{
    for (uint32_t row = 0, at = 0; row < batch->rows; row++) {
        uint32_t count = field->offsets == NULL ? 1 : field->offsets[row + 1] - at;
        buffer_append(&kept->counts, &count, sizeof count);
        kept->longest = MAX_OF(kept->longest, count);
        for (uint32_t end = at + count; at < end; at++) {
            float value = field->values == NULL ? 1 : field->values[at];
            buffer_append(&kept->ids, &ids[field->slots[at]], sizeof *ids);
            buffer_append(&kept->values, &value, sizeof value);
        }
    }
}

static enum status keep_batch(struct collector *collector, struct error *err)
{
    const struct features *features = collector->features;
    const struct batch *batch = collector->batch;
    /* Finishing the batch transforms these in place. */
    buffer_append(&collector->dense, collector->builder.storage->dense,
                  batch->rows * features->dense_count * sizeof(float));
    TRY(builder_finish(&collector->builder, err));
    bool failed = collector->dense.failed;
    for (size_t i = 0; i < features->field_count; i++) {
        struct field_entries *kept = &collector->fields[i];
        keep_entries(kept, batch, &batch->fields[i], batch->tables[features->fields[i].table].ids);
        failed |= kept->ids.failed || kept->values.failed || kept->counts.failed;
    }
    return failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static bool takes_one_id(const struct collector *collector, size_t field)
{
    return onnx_takes_field(&collector->output, field) &&
           !recipe_field_is_list(recipe_of(collector->features), field);
}

/* A typed column may hold lists where training saw none, and the export has no room for them. */
static enum status check_single_fields(const struct collector *collector, struct error *err)
{
    for (size_t i = 0; i < collector->features->field_count; i++) {
        const struct field_entries *kept = &collector->fields[i];
        if (takes_one_id(collector, i) &&
            (kept->longest > 1 || kept->ids.size != collector->rows * sizeof(uint64_t))) {
            return FAIL(err, STATUS_INVALID,
                        "'%.200s' holds lists, but the export takes one value for it in each row",
                        collector->features->fields[i].name);
        }
    }
    return STATUS_OK;
}

static enum status read_rows(struct collector *collector, struct row_source source,
                             struct error *err)
{
    enum status status = STATUS_OK;
    while (status == STATUS_OK) {
        builder_start(&collector->builder, collector->batch);
        while (status == STATUS_OK && collector->batch->rows < ROW_SCORER_BATCH_ROWS) {
            status = row_source_add(source, &collector->builder, &collector->record, err);
            collector->rows += status == STATUS_OK;
        }
        if (status != STATUS_OK && status != STATUS_END) {
            return FAIL_WRAP(err, status, "rows[%zu]", collector->rows);
        }
        if (collector->batch->rows > 0) {
            TRY(keep_batch(collector, err));
        }
    }
    return check_single_fields(collector, err);
}

/* Returns the tensor's data, which is zeros. NULL if out of memory. */
static void *add_tensor(struct collector *collector, const char *name, const char *suffix,
                        enum sherd_element element, size_t columns)
{
    struct sherd_tensor *tensor = buffer_extend(collector->tensors, sizeof *tensor);
    if (tensor == NULL) {
        return NULL;
    }
    size_t bytes = element == SHERD_INT64 ? sizeof(int64_t) : sizeof(float);
    *tensor =
        (struct sherd_tensor){.element = element, .rows = collector->rows, .columns = columns};
    if (asprintf(&tensor->name, "%s%s", name, suffix) < 0) {
        return tensor->name = NULL;
    }
    return tensor->data = calloc(collector->rows + 1, MAX_OF(columns, 1) * bytes);
}

/* These three are false if out of memory. */
static bool add_dense(struct collector *collector)
{
    if (!onnx_takes_dense(&collector->output)) {
        return true;
    }
    void *dense = add_tensor(collector, "dense", "", SHERD_FLOAT, collector->features->dense_count);
    if (dense != NULL && collector->rows > 0) {
        memcpy(dense, collector->dense.data, collector->dense.size);
    }
    return dense != NULL;
}

static bool add_single_fields(struct collector *collector)
{
    size_t columns = 0;
    for (size_t i = 0; i < collector->features->field_count; i++) {
        columns += takes_one_id(collector, i);
    }
    if (columns == 0) {
        return true;
    }
    uint64_t *ids = add_tensor(collector, "ids", "", SHERD_INT64, columns);
    for (size_t i = 0, column = 0; ids != NULL && column < columns; i++) {
        if (!takes_one_id(collector, i)) {
            continue;
        }
        const uint64_t *kept = (const void *)collector->fields[i].ids.data;
        for (size_t row = 0; row < collector->rows; row++) {
            ids[row * columns + column] = kept[row];
        }
        column++;
    }
    return ids != NULL;
}

static bool add_list(struct collector *collector, size_t field)
{
    const struct field_entries *kept = &collector->fields[field];
    const char *name = collector->features->fields[field].name;
    size_t width = MAX_OF(kept->longest, 1);
    uint64_t *ids = add_tensor(collector, name, ".ids", SHERD_INT64, width);
    float *values = add_tensor(collector, name, ".values", SHERD_FLOAT, width);
    bool has_count = onnx_field_has_count(&collector->output, field);
    float *counts = has_count ? add_tensor(collector, name, ".count", SHERD_FLOAT, 0) : NULL;
    if (ids == NULL || values == NULL || (has_count && counts == NULL)) {
        return false;
    }
    for (size_t row = 0, at = 0; row < collector->rows; row++) {
        uint32_t count = ((const uint32_t *)(void *)kept->counts.data)[row];
        for (size_t i = 0; i < count; i++, at++) {
            ids[row * width + i] = ((const uint64_t *)(void *)kept->ids.data)[at];
            values[row * width + i] = ((const float *)(void *)kept->values.data)[at];
        }
        if (has_count) {
            counts[row] = (float)count;
        }
    }
    return true;
}

static enum status make(struct collector *collector, const struct job *job,
                        struct row_source source, struct error *err)
{
    const struct features *features = collector->features;
    collector->batch = batch_create(features, ROW_SCORER_BATCH_ROWS);
    collector->fields = memory_aligned(features->field_count, sizeof *collector->fields);
    if (collector->batch == NULL || collector->fields == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    struct layout_request request = {.job = job, .features = features};
    TRY(builder_init(&collector->builder, &request, ROW_SCORER_BATCH_ROWS, err));
    collector->builder.entries.keeps_raw_values = true;
    TRY(read_rows(collector, source, err));
    bool is_made = add_dense(collector) && add_single_fields(collector);
    for (size_t i = 0; is_made && i < features->field_count; i++) {
        if (onnx_takes_field(&collector->output, i) && !takes_one_id(collector, i)) {
            is_made = add_list(collector, i);
        }
    }
    return is_made ? STATUS_OK : FAIL_NO_MEMORY(err);
}

enum status onnx_feed_make(const struct setup *setup, const char *layer, struct row_source source,
                           struct buffer *tensors, struct error *err)
{
    const struct features *features = setup->features;
    struct collector collector = {.features = features, .tensors = tensors};
    enum status status = model_output_init(&collector.output, setup->model, layer, err);
    if (status == STATUS_OK) {
        status = make(&collector, setup->job, source, err);
    }
    for (size_t i = 0; collector.fields != NULL && i < features->field_count; i++) {
        buffer_fini(&collector.fields[i].ids);
        buffer_fini(&collector.fields[i].values);
        buffer_fini(&collector.fields[i].counts);
    }
    free(collector.fields);
    buffer_fini(&collector.dense);
    buffer_fini(&collector.record);
    builder_fini(&collector.builder);
    batch_destroy(collector.batch);
    model_output_fini(&collector.output);
    return status;
}
