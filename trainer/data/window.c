#include "trainer/data/window.h"

#include "common/base/hash.h"

#include <sys/mman.h>

enum {
    HUGE_PAGE_BYTES = 2 << 20
};

void window_start(struct window *window, uint64_t epoch, uint64_t first_row, double read_before)
{
    buffer_clear(&window->text);
    buffer_clear(&window->rows);
    *window = (struct window){.text = window->text,
                              .rows = window->rows,
                              .epoch = epoch,
                              .first_row = first_row,
                              .read_before = read_before,
                              .read_after = read_before};
}

void window_fini(struct window *window)
{
    buffer_fini(&window->text);
    buffer_fini(&window->rows);
}

/* Shuffled rows are read from all over the text, so with small pages nearly each misses the TLB. */
enum status window_expect(struct window *window, size_t bytes, struct error *err)
{
    struct buffer *text = &window->text;
    if (bytes <= text->capacity) {
        return STATUS_OK;
    }
    if (!buffer_reserve(text, bytes)) {
        return FAIL_NO_MEMORY(err);
    }
    size_t start = round_up((uintptr_t)text->data, HUGE_PAGE_BYTES) - (uintptr_t)text->data;
    if (start + HUGE_PAGE_BYTES <= text->capacity) {
        madvise(text->data + start, (text->capacity - start) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES,
                MADV_HUGEPAGE);
    }
    return STATUS_OK;
}

void window_shuffle(struct window *window, size_t run_rows, uint64_t key)
{
    for (size_t first = 0; first < window->row_count; first += run_rows) {
        struct window_row *rows = (struct window_row *)(void *)window->rows.data + first;
        size_t count = MIN_OF(run_rows, window->row_count - first);
        for (size_t i = 1; i < count; i++) {
            size_t other = (hash_draw(key, window->first_row + first + i) >> 32) * (i + 1) >> 32;
            struct window_row row = rows[i];
            rows[i] = rows[other];
            rows[other] = row;
        }
    }
}
