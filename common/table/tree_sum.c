#include "common/table/tree_sum.h"

enum {
    SLOTS_MIN = 64,
    SLOTS_PER_ROW = 2,
    LOOKAHEAD = 16
};

/* Stands for the level of an id's first row, which joins nothing. */
#define NO_JOIN (TREE_DEPTH_MAX - 1)

/* An id's first and last row so far, and the leaf of the last. */
struct chain {
    uint32_t first, last, leaf;
};

/* A row. An id's rows are joined into ever longer runs. The two ends of a run name each other, and
 * its first holds its sum. */
struct row_link {
    const float *values;
    uint32_t previous, other_end;
};

/* Sums of subtrees that wait for their right sibling. */
struct partial_sums {
    size_t width, depth;
    uint32_t leaf;
    float *scratch, *sum;
    const float *values[TREE_DEPTH_MAX + 1];
    unsigned levels[TREE_DEPTH_MAX + 1]; /* At which each joins the one before it. */
};

typedef float float4 __attribute__((vector_size(16), aligned(4)));

/* `sum` may be `a`. */
static inline void add_floats(float *sum, const float *a, const float *b, size_t count)
{
    if (count < 4) {
        for (size_t i = 0; i < count; i++) {
            sum[i] = a[i] + b[i];
        }
        return;
    }
    float4 last = *(const float4 *)(a + count - 4) + *(const float4 *)(b + count - 4);
    for (size_t i = 0; i + 4 < count; i += 4) {
        *(float4 *)(sum + i) = *(const float4 *)(a + i) + *(const float4 *)(b + i);
    }
    *(float4 *)(sum + count - 4) = last;
}

static inline void join_up_to(struct partial_sums *sums, unsigned level)
{
    while (sums->depth > 1 && sums->levels[sums->depth - 1] <= level) {
        size_t left = --sums->depth - 1;
        float *target = left == 0 ? sums->sum : sums->scratch + (left - 1) * sums->width;
        add_floats(target, sums->values[left], sums->values[left + 1], sums->width);
        sums->values[left] = target;
    }
}

/* The height of the lowest node above both leaves. */
static inline unsigned level_of(uint32_t a, uint32_t b)
{
    return 63 - (unsigned)__builtin_clzll((uint64_t)(a ^ b) * 2 + 1);
}

static inline void push(struct partial_sums *sums, const struct tree_term *term)
{
    unsigned level = level_of(sums->leaf, term->leaf);
    join_up_to(sums, level);
    sums->leaf = term->leaf;
    sums->levels[sums->depth] = level;
    sums->values[sums->depth++] = term->values;
}

void tree_add_vectors(const struct tree_term *terms, size_t count, size_t width, float *scratch,
                      float *sum)
{
    if (count == 1) {
        copy_floats(sum, terms->values, width);
        return;
    }
    struct partial_sums sums;
    sums.width = width, sums.depth = 0, sums.leaf = 0, sums.scratch = scratch, sums.sum = sum;
    for (size_t i = 0; i < count; i++) {
        push(&sums, &terms[i]);
    }
    join_up_to(&sums, UINT32_MAX);
}

static void join_weights_up_to(struct weight_sum *sum, unsigned level)
{
    for (; sum->depth > 1 && sum->levels[sum->depth - 1] <= level; sum->depth--) {
        sum->values[sum->depth - 2] += sum->values[sum->depth - 1];
    }
}

void weight_sum_add(struct weight_sum *sum, uint32_t leaf, double weight)
{
    unsigned level = level_of(sum->leaf, leaf);
    join_weights_up_to(sum, level);
    sum->leaf = leaf;
    sum->levels[sum->depth] = level;
    sum->values[sum->depth++] = weight;
}

double weight_sum_total(struct weight_sum *sum)
{
    join_weights_up_to(sum, UINT32_MAX);
    return sum->values[0];
}

size_t tree_span(size_t first, size_t end, size_t leaves)
{
    size_t span = 1;
    while (first % (2 * span) == 0 && first + span < end &&
           MIN_OF(first + 2 * span, leaves) <= end) {
        span *= 2;
    }
    return MIN_OF(span, end - first);
}

static inline size_t home_of(uint64_t id, size_t slot_count)
{
    return (size_t)(id * UINT64_C(0x9e3779b97f4a7c15) >> __builtin_clzll(slot_count - 1));
}

/* Where `id` is, or the empty slot where it belongs. A slot holds 1 + an id's number. Only a
 * collision takes a branch, so ids[0] must be set even if there is no id yet. */
static inline uint32_t *find_slot(uint32_t *slots, size_t slot_count, const uint64_t *ids,
                                  uint64_t id)
{
    for (size_t at = home_of(id, slot_count);; at = (at + 1) & (slot_count - 1)) {
        uint64_t is_used = slots[at] != 0;
        if (((ids[slots[at] - is_used] ^ id) & -is_used) == 0) {
            return &slots[at];
        }
    }
}

static bool reserve_slots(struct tree_sum *sum, size_t ids)
{
    size_t count = MAX_OF(sum->slots.size / sizeof(uint32_t), SLOTS_MIN);
    while (count < SLOTS_PER_ROW * ids) {
        count *= 2;
    }
    if (count * sizeof(uint32_t) == sum->slots.size) {
        return true;
    }
    buffer_clear(&sum->slots);
    uint32_t *slots = buffer_extend(&sum->slots, count * sizeof *slots);
    if (slots == NULL) {
        return false;
    }
    memset(slots, 0, sum->slots.size);
    for (uint32_t i = 0; i < sum->count; i++) {
        *find_slot(slots, count, tree_sum_ids(sum), tree_sum_ids(sum)[i]) = i + 1;
    }
    return true;
}

/* For `rows` more. Only `levels` and `slots` keep their sizes up to date. */
static bool reserve(struct tree_sum *sum, size_t rows)
{
    size_t links = sum->levels.size + rows + 1;
    size_t ids = sum->count + rows + 1;
    return links < UINT32_MAX && buffer_reserve(&sum->ids, ids * sizeof(uint64_t)) &&
           buffer_reserve(&sum->chains, ids * sizeof(struct chain)) &&
           buffer_reserve(&sum->links, links * sizeof(struct row_link)) &&
           buffer_reserve(&sum->levels, links) &&
           buffer_reserve(&sum->order, 2 * links * sizeof(uint32_t)) && reserve_slots(sum, ids);
}

enum status tree_sum_reset(struct tree_sum *sum, size_t width, size_t rows, struct error *err)
{
    sum->width = width;
    sum->count = 0;
    buffer_clear(&sum->levels);
    buffer_clear(&sum->slots);
    return reserve(sum, rows) ? STATUS_OK : FAIL_NO_MEMORY(err);
}

/* Lists the places of the ids that belong to this part, and returns how many there are. */
static size_t select_part(const struct tree_sum *sum, const struct rows *rows, uint32_t *places)
{
    const struct division parts = sum->parts;
    const size_t part = sum->part;
    size_t count = 0;
    for (size_t i = 0, end = rows->count; i < end; i++) {
        places[count] = (uint32_t)i;
        count += parts.count <= 1 || part_of_id(rows->ids[i], parts) == part;
    }
    return count;
}

/* Whether an id is new cannot be predicted, so no branch here or in link_rows depends on it. */
static void number_ids(struct tree_sum *sum, const uint64_t *given, const uint32_t *places,
                       size_t count, uint32_t *numbers)
{
    uint64_t *ids = (uint64_t *)sum->ids.data;
    uint32_t *slots = (uint32_t *)sum->slots.data;
    const size_t slot_count = sum->slots.size / sizeof *slots;
    uint32_t next = (uint32_t)sum->count;
    for (size_t i = 0; i < count; i++) {
        if (i + LOOKAHEAD < count) {
            __builtin_prefetch(&slots[home_of(given[places[i + LOOKAHEAD]], slot_count)]);
        }
        uint64_t id = ids[next] = given[places[i]];
        uint32_t *slot = find_slot(slots, slot_count, ids, id);
        uint32_t known = *slot;
        numbers[i] = MIN_OF(known - 1, next);
        *slot = MIN_OF(known - 1, next) + 1;
        next += known == 0;
    }
    sum->count = next;
}

/* The numbers from `first_new` on came with these rows, in order. */
static void link_rows(struct tree_sum *sum, uint32_t leaf, const float *values,
                      const uint32_t *places, const uint32_t *numbers, size_t count,
                      uint32_t first_new)
{
    struct chain *chains = (struct chain *)sum->chains.data;
    struct row_link *links = (struct row_link *)sum->links.data;
    uint8_t *levels = sum->levels.data;
    const size_t width = sum->width;
    uint32_t row = (uint32_t)sum->levels.size;
    for (size_t i = 0; i < count; i++, row++) {
        struct chain *chain = &chains[numbers[i]];
        uint32_t if_new = -(uint32_t)(numbers[i] == first_new);
        first_new -= if_new;
        links[row] = (struct row_link){width == 0 ? NULL : values + places[i] * width,
                                       (chain->last & ~if_new) | (row & if_new), row};
        levels[row] = (uint8_t)((level_of(chain->leaf, leaf) & ~if_new) | (NO_JOIN & if_new));
        *chain = (struct chain){(chain->first & ~if_new) | (row & if_new), row, leaf};
    }
    sum->levels.size = row;
}

/* In passes, since a loop that did it all would wait for its own stores. */
enum status tree_sum_add(struct tree_sum *sum, uint32_t leaf, const struct rows *rows,
                         uint32_t *numbers, struct error *err)
{
    if (!reserve(sum, rows->count)) {
        return FAIL_NO_MEMORY(err);
    }
    uint32_t *places = (uint32_t *)sum->order.data;
    uint32_t first_new = (uint32_t)sum->count;
    size_t count = select_part(sum, rows, places);
    numbers = numbers != NULL ? numbers : places + count;
    number_ids(sum, rows->ids, places, count, numbers);
    link_rows(sum, leaf, rows->values, places, numbers, count, first_new);
    size_t floats = (sum->levels.size - sum->count) * sum->width;
    return buffer_reserve(&sum->scratch, floats * sizeof(float)) ? STATUS_OK : FAIL_NO_MEMORY(err);
}

/* Lists the rows that join an earlier one, by level, and within a level as they came. */
static const uint32_t *sort_joins(struct tree_sum *sum)
{
    const uint8_t *levels = sum->levels.data;
    uint32_t *order = (uint32_t *)sum->order.data;
    size_t joins = 0;
    for (uint32_t row = 0, rows = (uint32_t)sum->levels.size; row < rows; row++) {
        order[joins] = row;
        joins += levels[row] != NO_JOIN;
    }
    uint32_t starts[NO_JOIN + 1] = {0};
    for (size_t i = 0; i < joins; i++) {
        starts[levels[order[i]] + 1]++;
    }
    for (size_t level = 1; level < NO_JOIN; level++) {
        starts[level] += starts[level - 1];
    }
    uint32_t *sorted = order + joins;
    for (size_t i = 0; i < joins; i++) {
        sorted[starts[levels[order[i]]]++] = order[i];
    }
    return sorted;
}

/* Most rows were written on other cores. */
static inline void prefetch_row(const float *values, size_t width)
{
    __builtin_prefetch(values);
    __builtin_prefetch(values + width - 1);
}

void tree_sum_write(struct tree_sum *sum, float *values)
{
    const struct chain *chains = (const struct chain *)sum->chains.data;
    struct row_link *links = (struct row_link *)sum->links.data;
    const uint32_t *joins = sort_joins(sum);
    const size_t width = sum->width;
    float *spare = (float *)sum->scratch.data;
    for (size_t i = 0, count = sum->levels.size - sum->count; i < count; i++, spare += width) {
        if (i + LOOKAHEAD < count) {
            const struct row_link *ahead = &links[joins[i + LOOKAHEAD]];
            prefetch_row(ahead->values, width);
            prefetch_row(links[ahead->previous].values, width);
        }
        const struct row_link *right = &links[joins[i]];
        uint32_t first = links[right->previous].other_end;
        uint32_t last = right->other_end;
        add_floats(spare, links[first].values, right->values, width);
        links[first].values = spare;
        links[first].other_end = last;
        links[last].other_end = first;
    }
    for (size_t i = 0, count = sum->count; i < count; i++) {
        if (i + LOOKAHEAD < count) {
            prefetch_row(links[chains[i + LOOKAHEAD].first].values, width);
        }
        copy_floats(values + i * width, links[chains[i].first].values, width);
    }
}

enum status tree_sum_result(struct tree_sum *sum, struct rows *result, struct error *err)
{
    if (!buffer_reserve(&sum->values, sum->count * sum->width * sizeof(float))) {
        return FAIL_NO_MEMORY(err);
    }
    *result = (struct rows){tree_sum_ids(sum), (float *)sum->values.data, sum->count};
    tree_sum_write(sum, result->values);
    return STATUS_OK;
}

enum status tree_sum_select(struct tree_sum *sum, size_t width, const struct rows *all,
                            struct rows *own, struct error *err)
{
    if (!buffer_reserve(&sum->ids, (all->count + 1) * sizeof(uint64_t)) ||
        !buffer_reserve(&sum->values, (all->count + 1) * width * sizeof(float)) ||
        !buffer_reserve(&sum->order, (all->count + 1) * sizeof(uint32_t))) {
        return FAIL_NO_MEMORY(err);
    }
    uint64_t *ids = (uint64_t *)sum->ids.data;
    uint32_t *places = (uint32_t *)sum->order.data;
    size_t count = 0;
    for (size_t i = 0; i < all->count; i++) {
        ids[count] = all->ids[i];
        places[count] = (uint32_t)i;
        count += part_of_id(all->ids[i], sum->parts) == sum->part;
    }
    *own = (struct rows){ids, (float *)sum->values.data, count};
    for (size_t i = 0; i < count; i++) {
        copy_floats(own->values + i * width, all->values + places[i] * width, width);
    }
    return STATUS_OK;
}

void tree_sum_fini(struct tree_sum *sum)
{
    struct buffer *buffers[] = {&sum->ids,   &sum->chains, &sum->links,   &sum->levels,
                                &sum->slots, &sum->order,  &sum->scratch, &sum->values};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        buffer_fini(buffers[i]);
    }
    sum->count = 0;
}
