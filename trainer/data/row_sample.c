/* Each row has a random key, and those whose keys lie under a bound are kept. The bound falls
 * whenever they are too many. */
#include "trainer/data/row_sample.h"

#include "trainer/data/dataset_files.h"
#include "trainer/data/format/file_format.h"
#include "trainer/data/input/stall.h"

enum {
    SAMPLE_SEED = 1 /* data.eval_fraction draws with 0. */
};

struct sampling {
    const struct dataset *dataset;
    size_t rows_max, bytes_max;
    const atomic_bool *stop;
    struct window *window;
    uint64_t key_max;
};

static bool is_kept(const struct sampling *sampling, size_t file, uint64_t row)
{
    return hash_draw(hash_draw(SAMPLE_SEED, file), row) <= sampling->key_max;
}

static void lower_bound(struct sampling *sampling)
{
    struct window *window = sampling->window;
    struct window_row *rows = (void *)window->rows.data;
    size_t count = window->row_count;
    sampling->key_max -= sampling->key_max / 8 + 1;
    window->row_count = window->text.size = 0;
    for (size_t i = 0; i < count; i++) {
        struct window_row row = rows[i];
        if (is_kept(sampling, row.file, row.line)) {
            memmove(window->text.data + window->text.size, window->text.data + row.offset,
                    row.size);
            row.offset = window->text.size;
            window->text.size += row.size;
            rows[window->row_count++] = row;
        }
    }
    window->rows.size = window->row_count * sizeof *rows;
}

/* `*row` counts the file's rows. */
static enum status read_block(struct sampling *sampling, struct row_file *rows, size_t file,
                              uint64_t *row, struct error *err)
{
    struct window *window = sampling->window;
    struct record record;
    enum status status;
    for (; (status = row_file_next(rows, &record, err)) == STATUS_OK; ++*row) {
        if (*sampling->stop) {
            return FAIL(err, STATUS_CANCELLED, "interrupted");
        }
        record.line = *row;
        if (dataset_has_row(sampling->dataset, file, *row) && is_kept(sampling, file, *row)) {
            TRY(window_add(window, &record, (uint32_t)file, err));
        }
        while (window->row_count > sampling->rows_max || window->text.size > sampling->bytes_max) {
            lower_bound(sampling);
        }
    }
    return status == STATUS_END ? STATUS_OK : status;
}

static enum status read_file(struct sampling *sampling, struct row_file *rows, size_t index,
                             struct error *err)
{
    const struct data_file *file = &sampling->dataset->files[index];
    struct source_name name = {sampling->dataset->job, file->path, file->size, sampling->stop,
                               NULL};
    TRY(row_file_open(rows, &name, file->layout, err));
    uint64_t row = 0;
    for (size_t block = 0; block < file->layout->block_count; block++) {
        TRY(row_file_seek(rows, block, err));
        TRY(read_block(sampling, rows, index, &row, err));
    }
    return STATUS_OK;
}

static enum status read_files(void *context, struct error *err)
{
    struct sampling *sampling = context;
    struct row_file rows = {0};
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < sampling->dataset->file_count; i++) {
        status = read_file(sampling, &rows, i, err);
    }
    row_file_fini(&rows);
    return status;
}

enum status row_sample_take(const struct dataset *dataset, size_t rows_max, size_t bytes_max,
                            const atomic_bool *stop, struct window *window, struct error *err)
{
    window_start(window, 0, 0, 0);
    struct sampling sampling = {dataset, rows_max, bytes_max, stop, window, UINT64_MAX};
    TRY(stall_run(read_files, &sampling, err));
    window_shuffle(window, MAX_OF(window->row_count, 1), SAMPLE_SEED);
    return STATUS_OK;
}
