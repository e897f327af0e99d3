/* The search for a partition's coldest rows, against the C library's sort. */
#include "common/table/coldest.h"
#include "test/unit/unit.h"

#include <stdlib.h>

enum {
    ROWS = 3000,
    NOW = 5 /* The rows' steps lie on both sides of it, and wrap around at 0. */
};

static int compare_keys(const void *left, const void *right)
{
    const struct row_key *a = left;
    const struct row_key *b = right;
    return a->step != b->step ? (int32_t)(a->step - b->step) : (a->id > b->id) - (a->id < b->id);
}

static const size_t step_counts[] = {1, 40, 100000};

START_TEST(the_coldest_rows_come_in_order)
{
    static struct row_key all[ROWS];
    static struct row_key found[ROWS];
    struct row_store *store = memory_aligned(1, sizeof *store);
    ck_assert(row_store_init(store, sizeof(struct row) + sizeof(float)));
    for (uint64_t draw = 0, count = 0; count < ROWS; draw++) {
        uint64_t id = hash_draw(1, draw);
        if (partition_of_hash(hash_mix(id)) == 7) {
            struct row *row = row_store_at(store, row_store_add(store, id, hash_mix(id), ROW_NONE));
            row->step = (uint32_t)(NOW + 3 - hash_draw(2, draw) % step_counts[_i]);
            all[count++] = (struct row_key){id, row->step};
        }
    }
    qsort(all, ROWS, sizeof *all, compare_keys);
    static const size_t counts[] = {1, 2, 100, ROWS / 2 - 1, ROWS / 2, ROWS};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        ck_assert(coldest_find(store, 7, NOW, found, counts[i]));
        ck_assert_mem_eq(found, all, counts[i] * sizeof *all);
    }
    row_store_fini(store);
    free(store);
}
END_TEST

void unit_register(TCase *tests)
{
    tcase_add_loop_test(tests, the_coldest_rows_come_in_order, 0, COUNT_OF(step_counts));
}
