/* The sample is shuffled, so the next row in it is a random one. Rows are mixed as they are parsed,
 * which lets crosses and pooling see the values that the row ends up with. */
#include "trainer/data/permuted_rows.h"

#include "trainer/data/dataset_files.h"
#include "trainer/data/parse/builder.h"
#include "trainer/data/row_sample.h"

#include <stdlib.h>

struct mixer {
    struct builder builder, donor;
    struct batch *donor_batch;
    size_t turn;
};

struct permuted_rows {
    const struct dataset *dataset;
    struct window window;
    const bool *is_permuted;
    size_t threads, batch_size;
    struct mixer mixers[];
};

static struct window_row *row_at(const struct permuted_rows *rows, size_t index)
{
    return (struct window_row *)(void *)rows->window.rows.data + index;
}

static struct bytes text_of(const struct permuted_rows *rows, const struct window_row *row)
{
    return (struct bytes){rows->window.text.data + row->offset, row->size};
}

static enum status hold(const struct permuted_rows *rows, struct mixer *mixer, size_t index,
                        struct error *err)
{
    const struct window_row *row = row_at(rows, index);
    builder_start(&mixer->donor, mixer->donor_batch);
    return builder_hold(&mixer->donor, rows->dataset->files[row->file].layout, text_of(rows, row),
                        err);
}

static enum status drop_wrong_rows(struct permuted_rows *rows, struct error *err)
{
    size_t count = 0;
    for (size_t i = 0; i < rows->window.row_count; i++) {
        enum status status = hold(rows, rows->mixers, i, err);
        if (status != STATUS_INVALID) {
            TRY(status);
            *row_at(rows, count++) = *row_at(rows, i);
        }
    }
    rows->window.row_count = count;
    return STATUS_OK;
}

static enum status prepare(struct permuted_rows *rows, const struct features *features,
                           const atomic_bool *stop, struct error *err)
{
    struct layout_request request = {rows->dataset->job, features, .with_labels = true};
    for (struct mixer *mixer = rows->mixers; mixer < rows->mixers + rows->threads; mixer++) {
        TRY(builder_init(&mixer->builder, &request, rows->batch_size, err));
        TRY(builder_init(&mixer->donor, &request, 1, err));
        if ((mixer->donor_batch = batch_create(features, 1)) == NULL) {
            return FAIL_NO_MEMORY(err);
        }
    }
    TRY(row_sample_take(rows->dataset, PERMUTED_ROWS_MAX, PERMUTED_BYTES_MAX, stop, &rows->window,
                        err));
    return drop_wrong_rows(rows, err);
}

enum status permuted_rows_create(const struct dataset *dataset, const struct features *features,
                                 size_t threads, size_t batch_size, const atomic_bool *stop,
                                 struct permuted_rows **out, struct error *err)
{
    *out = NULL;
    struct permuted_rows *rows = calloc(1, sizeof *rows + threads * sizeof rows->mixers[0]);
    if (rows == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    *rows =
        (struct permuted_rows){.dataset = dataset, .threads = threads, .batch_size = batch_size};
    enum status status = prepare(rows, features, stop, err);
    if (status != STATUS_OK) {
        permuted_rows_destroy(rows);
        return status;
    }
    *out = rows;
    return STATUS_OK;
}

void permuted_rows_destroy(struct permuted_rows *rows)
{
    if (rows == NULL) {
        return;
    }
    for (size_t i = 0; i < rows->threads; i++) {
        builder_fini(&rows->mixers[i].builder);
        builder_fini(&rows->mixers[i].donor);
        batch_destroy(rows->mixers[i].donor_batch);
    }
    window_fini(&rows->window);
    free(rows);
}

size_t permuted_rows_count(const struct permuted_rows *rows)
{
    return rows->window.row_count;
}

void permuted_rows_start(struct permuted_rows *rows, const bool *is_permuted)
{
    rows->is_permuted = is_permuted;
    for (size_t i = 0; i < rows->threads; i++) {
        rows->mixers[i].turn = 0;
    }
}

enum status permuted_rows_next(struct permuted_rows *rows, size_t thread, struct batch *batch,
                               struct error *err)
{
    struct mixer *mixer = &rows->mixers[thread];
    struct builder *builder = &mixer->builder;
    size_t count = rows->window.row_count;
    size_t first = mixer->turn++ * rows->threads * rows->batch_size;
    if (first >= count) {
        return STATUS_END;
    }
    first += thread * rows->batch_size;
    builder_start(builder, batch);
    for (size_t i = first; i < MIN_OF(first + rows->batch_size, count); i++) {
        const struct window_row *row = row_at(rows, i);
        float *labels = builder_labels(builder);
        TRY(hold(rows, mixer, (i + 1) % count, err));
        TRY(builder_add_mixed(builder, rows->dataset->files[row->file].layout, text_of(rows, row),
                              &mixer->donor, rows->is_permuted, err));
        for (size_t label = 0; label < builder->recipe->features.label_count; label++) {
            labels[label] = label_resolve(&builder->recipe->labels[label], labels[label]);
        }
    }
    return builder_finish(builder, err);
}
