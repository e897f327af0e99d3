#include "trainer/data/window.h"

#include "common/base/hash.h"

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
