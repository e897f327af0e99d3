#include "trainer/data/parser.h"

#include "common/base/log.h"
#include "trainer/data/format/file_format.h"
#include "trainer/data/parse/delimited_row.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Inputs above this swamp the first weights and saturate the loss. */
#define DENSE_SCALE_MAX 1000.0F

enum {
    SKIPS_LOGGED = 5,
    PREFETCH_ROWS = 4,
    PREFETCH_BYTES_MAX = 1024,
    NEGATIVES_STREAM = 0x6e6567, /* Sets these draws apart from the others of the seed. */
    SAW_ZERO = 1,
    SAW_MINUS_ONE = 2
};

enum status parser_shared_init(struct parser_shared *shared, const struct dataset *dataset,
                               const struct features *features, bool training, struct error *err)
{
    *shared = (struct parser_shared){
        .dataset = dataset,
        .features = features,
        .training = training,
        .scale_warned = memory_aligned(features->dense_count, sizeof(atomic_bool)),
        .negative_labels =
            memory_aligned(dataset->file_count * features->label_count, sizeof(_Atomic(uint8_t))),
    };
    if (shared->scale_warned == NULL || shared->negative_labels == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    return STATUS_OK;
}

void parser_shared_fini(struct parser_shared *shared)
{
    free((void *)shared->scale_warned);
    free((void *)shared->negative_labels);
}

enum status parser_init(struct parser *parser, struct parser_shared *shared, size_t batch_size,
                        struct error *err)
{
    const struct dataset *dataset = shared->dataset;
    struct layout_request request = {dataset->job, shared->features, dataset->with_labels,
                                     .kept = &dataset->kept};
    *parser = (struct parser){.shared = shared};
    TRY(builder_init(&parser->builder, &request, batch_size, err));
    if (dataset->candidates != NULL && dataset->candidates->count > 0) {
        parser->builder.candidates = &dataset->candidates->set;
    }
    return STATUS_OK;
}

void parser_fini(struct parser *parser)
{
    builder_fini(&parser->builder);
}

/* Turns -1 into 0. A file with both has three classes, and no one row of it is the wrong one, so
 * this failure is never skipped. */
static enum status resolve_label(struct parser_shared *shared, uint32_t file, size_t index,
                                 float *label, struct error *err)
{
    uint8_t sighting = (uint8_t)((*label == 0) * SAW_ZERO | (*label < 0) * SAW_MINUS_ONE);
    *label += (float)(*label < 0);
    _Atomic(uint8_t) *seen = &shared->negative_labels[file * shared->features->label_count + index];
    if ((sighting & ~atomic_load_explicit(seen, memory_order_relaxed)) != 0 &&
        (atomic_fetch_or(seen, sighting) & ~sighting) != 0) {
        if (shared->features->label_count > 1) {
            return FAIL(err, STATUS_INVALID,
                        "the file has both 0 and -1 as the label '%.200s'; use 0 and 1, or -1 and "
                        "+1, and leave the cell empty where the label is unknown",
                        shared->features->labels[index].name);
        }
        return FAIL(err, STATUS_INVALID,
                    "the file has both 0 and -1 as labels; use 0 and 1, or -1 and +1, or list the "
                    "positive labels in data.positive");
    }
    return STATUS_OK;
}

/* Of the row that was added last. */
static enum status resolve_labels(struct parser *parser, uint32_t file, struct error *err)
{
    const struct recipe *recipe = parser->builder.recipe;
    size_t count = recipe->features.label_count;
    float *values = builder_labels(&parser->builder) - count;
    for (size_t i = 0; i < count; i++) {
        if (!label_is_real(&recipe->labels[i])) {
            TRY(resolve_label(parser->shared, file, i, &values[i], err));
        }
    }
    return STATUS_OK;
}

static void count_skip(struct parser *parser, size_t lines, const struct error *reason)
{
    parser->last_skipped = *reason;
    uint64_t count = atomic_fetch_add(&parser->shared->skipped_rows, lines) + 1;
    if (count <= SKIPS_LOGGED && !parser->shared->dataset->job->data.is_sampled) {
        log_warning("skipped %s%s", reason->message,
                    count + lines > SKIPS_LOGGED ? " (further skipped rows are only counted)" : "");
    }
}

/* STATUS_END if data.keep_negatives leaves the row out. */
static enum status add_row(struct parser *parser, const struct window *window,
                           const struct window_row *row, struct error *err)
{
    const struct dataset *dataset = parser->shared->dataset;
    const struct data_file *file = &dataset->files[row->file];
    struct bytes text = {window->text.data + row->offset, row->size};
    enum status status = builder_add(&parser->builder, file->layout, text, err);
    bool skip = status == STATUS_INVALID && dataset->job->data.on_error == ON_ERROR_SKIP;
    if (status == STATUS_END) {
        return status;
    }
    if (status == STATUS_OK && dataset->with_labels) {
        status = resolve_labels(parser, row->file, err);
    }
    bool is_delimited = file->layout->delimiter != 0;
    if (status == STATUS_OK) {
        if (!dataset->with_labels && is_delimited && delimited_row_is_empty(file->layout, text) &&
            !atomic_exchange(&parser->shared->empty_row_warned, true)) {
            log_warning("%s:%" PRIu64 ": the row has nothing but delimiters; training ignores such "
                        "rows, but each gets a score here, so that scores stay in line with rows",
                        file->path, row->line);
        }
        return STATUS_OK;
    }
    size_t lines = skip && is_delimited
                       ? delimited_row_lines_to_skip(parser->builder.recipe, file->layout, text,
                                                     &parser->builder.cells)
                       : 1;
    row_file_blame(file->path, file->layout, row->line, err);
    if (!skip || lines == 0) {
        return status;
    }
    count_skip(parser, lines, err);
    return dataset->with_labels ? STATUS_OK : builder_add_skipped(&parser->builder, err);
}

/* Shuffled rows lie all over the window, which is too large for the core's own cache. */
static void prefetch_row(const struct window *window, const struct window_row *row)
{
    size_t size = MIN_OF(row->size, PREFETCH_BYTES_MAX) + CACHE_LINE_BYTES;
    for (size_t offset = 0; offset < size; offset += CACHE_LINE_BYTES) {
        __builtin_prefetch(window->text.data + row->offset + offset);
    }
}

static void warn_of_wild_scales(struct parser_shared *shared, const float *dense, size_t rows)
{
    size_t columns = shared->features->dense_count;
    int any_wild = 0;
    for (size_t i = 0; i < rows * columns; i++) {
        any_wild |= fabsf(dense[i]) > DENSE_SCALE_MAX;
    }
    for (size_t column = 0; any_wild && column < columns; column++) {
        atomic_bool *warned = &shared->scale_warned[column];
        for (size_t row = 0; row < rows && !atomic_load(warned); row++) {
            float value = dense[row * columns + column];
            if (fabsf(value) > DENSE_SCALE_MAX && !atomic_exchange(warned, true)) {
                log_warning(
                    "dense column '%s' has values on a wild scale, such as %g, which can "
                    "stall training; rescale it, or set data.dense_transform to quantile or log1p",
                    shared->features->dense_names[column], (double)value);
            }
        }
    }
}

/* Negatives can pass their weight on only if one is kept, so the last comes back if none was. */
static enum status reweigh_negatives(struct parser *parser, const struct window *window,
                                     const struct window_row *last_dropped, struct error *err)
{
    struct builder *builder = &parser->builder;
    const struct features *features = parser->shared->features;
    if (!negative_sampler_reweigh(&builder->negatives, features, builder->storage)) {
        builder->negatives = (struct negative_sampler){.dropped = builder->negatives.dropped - 1};
        TRY(add_row(parser, window, last_dropped, err));
        negative_sampler_reweigh(&builder->negatives, features, builder->storage);
    }
    return STATUS_OK;
}

enum status parser_fill(struct parser *parser, const struct window *window, size_t first,
                        size_t count, struct batch *batch, struct error *err)
{
    struct parser_shared *shared = parser->shared;
    const struct job *job = shared->dataset->job;
    builder_start(&parser->builder, batch);
    if (shared->training && shared->dataset->with_labels) {
        uint64_t key = hash_draw(hash_draw(job->seed, NEGATIVES_STREAM), batch->worker);
        parser->builder.negatives =
            negative_sampler_start(job->data.keep_negatives, hash_draw(key, batch->position));
    }
    const struct window_row *rows = (const void *)window->rows.data;
    const struct window_row *last_dropped = NULL;
    for (size_t i = first; i < first + count; i++) {
        if (i + PREFETCH_ROWS < first + count) {
            prefetch_row(window, &rows[i + PREFETCH_ROWS]);
        }
        enum status status = add_row(parser, window, &rows[i], err);
        if (status == STATUS_END) {
            last_dropped = &rows[i];
        } else {
            TRY(status);
        }
    }
    if (last_dropped != NULL) {
        TRY(reweigh_negatives(parser, window, last_dropped, err));
    }
    TRY(builder_finish(&parser->builder, err));
    /* After log1p no float is above 89, so only raw values can be wild. */
    if (shared->training && job->data.dense_transform == TRANSFORM_NONE) {
        warn_of_wild_scales(shared, batch->dense, batch->rows);
    }
    return STATUS_OK;
}
