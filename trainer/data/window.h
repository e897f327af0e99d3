/* window.h: unparsed rows, held to be shuffled and cut into batches. One thread writes it, and then
 * any may read it. */
#pragma once

#include "trainer/data/input/record_reader.h"
#include "trainer/data/parse/cells.h"

#include <string.h>

struct window_row {
    size_t offset; /* In the window's text. */
    uint64_t line;
    uint32_t size;
    uint32_t file; /* Index into the dataset's. */
};

/* A run of a lane's whole turns; only an epoch's last window may end with a short one, or be empty.
 * Starts as {0}, and keeps its memory when it is filled again. */
struct window {
    struct buffer text; /* With CELLS_PADDING_BYTES to spare. */
    struct buffer rows; /* Of struct window_row, in the order to train in. */
    size_t row_count;
    uint64_t plain_bytes; /* The sum of record_plain_size. */
    uint64_t epoch;
    uint64_t first_row; /* How many of the lane's rows came before in the epoch. */
    bool ends_epoch;
    double read_before, read_after; /* The share of the epoch's input, from 0 to 1. */
};

void window_start(struct window *window, uint64_t epoch, uint64_t first_row, double read_before);
void window_fini(struct window *window);
/* Makes room for about so much text. */
MUST_USE enum status window_expect(struct window *window, size_t bytes, struct error *err);

static inline MUST_USE enum status window_add(struct window *window, const struct record *record,
                                              uint32_t file, struct error *err)
{
    struct buffer *text = &window->text;
    size_t needed = text->size + record->size + CELLS_PADDING_BYTES;
    struct window_row *row = buffer_extend(&window->rows, sizeof *row);
    if (row == NULL || (needed > text->capacity && !buffer_reserve(text, needed))) {
        return FAIL_NO_MEMORY(err);
    }
    *row = (struct window_row){text->size, record->line, (uint32_t)record->size, file};
    memcpy(text->data + text->size, record->text, record->size);
    text->size += record->size;
    window->plain_bytes += record_plain_size(record);
    window->row_count++;
    return STATUS_OK;
}

/* Shuffles each run of `run_rows`, which is below 2^32, by itself. */
void window_shuffle(struct window *window, size_t run_rows, uint64_t key);
