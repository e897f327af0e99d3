#include "common/table/tree_sum.h"

enum {
    SLOTS_MIN = 64,
    SLOTS_PER_ROW = 3
};

/* An id's terms, by index. Each but the last names the next. */
struct chain {
    uint32_t first, last;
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
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        *(float4 *)(sum + i) = *(const float4 *)(a + i) + *(const float4 *)(b + i);
    }
    for (; i < count; i++) {
        sum[i] = a[i] + b[i];
    }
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
    return a == b ? 0 : 32 - (unsigned)__builtin_clz(a ^ b);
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

/* Where `id` is, or the empty slot where it belongs. A slot holds 1 + an id's number. */
static inline uint32_t *find_slot(uint32_t *slots, size_t count, const uint64_t *ids, uint64_t id)
{
    size_t at = (size_t)(id * UINT64_C(0x9e3779b97f4a7c15) >> __builtin_clzll(count - 1));
    while (slots[at] != 0 && ids[slots[at] - 1] != id) {
        at = (at + 1) & (count - 1);
    }
    return &slots[at];
}

/* For `rows` more. Only `terms` and `slots` keep their sizes up to date. */
static bool reserve(struct tree_sum *sum, size_t rows)
{
    size_t terms = sum->terms.size / sizeof(struct tree_term) + rows;
    size_t ids = sum->count + rows + 1;
    sum->ids.size = sum->count * sizeof(uint64_t);
    sum->chains.size = sum->count * sizeof(struct chain);
    if (terms >= UINT32_MAX || !buffer_reserve(&sum->ids, ids * sizeof(uint64_t)) ||
        !buffer_reserve(&sum->chains, ids * sizeof(struct chain)) ||
        !buffer_reserve(&sum->terms, terms * sizeof(struct tree_term)) ||
        !buffer_reserve(&sum->repeated, ids * sizeof(uint32_t))) {
        return false;
    }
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
    for (size_t i = 0; i < sum->count; i++) {
        *find_slot(slots, count, tree_sum_ids(sum), tree_sum_ids(sum)[i]) = (uint32_t)i + 1;
    }
    return true;
}

enum status tree_sum_reset(struct tree_sum *sum, size_t width, size_t rows, struct error *err)
{
    sum->width = width;
    sum->count = 0;
    buffer_clear(&sum->terms);
    buffer_clear(&sum->repeated);
    buffer_clear(&sum->slots);
    bool has_room =
        reserve(sum, rows) && buffer_reserve(&sum->scratch, TREE_DEPTH_MAX * width * sizeof(float));
    return has_room ? STATUS_OK : FAIL_NO_MEMORY(err);
}

enum status tree_sum_add(struct tree_sum *sum, uint32_t leaf, const struct rows *rows,
                         uint32_t *numbers, struct error *err)
{
    if (!reserve(sum, rows->count)) {
        return FAIL_NO_MEMORY(err);
    }
    uint64_t *ids = (uint64_t *)sum->ids.data;
    struct chain *chains = (struct chain *)sum->chains.data;
    struct tree_term *terms = (struct tree_term *)sum->terms.data;
    uint32_t *slots = (uint32_t *)sum->slots.data;
    uint32_t *repeated = (uint32_t *)(sum->repeated.data + sum->repeated.size);
    const size_t slot_count = sum->slots.size / sizeof *slots;
    const size_t width = sum->width;
    uint32_t term = (uint32_t)(sum->terms.size / sizeof *terms);
    uint32_t count = (uint32_t)sum->count;
    for (size_t i = 0; i < rows->count; i++) {
        if (sum->parts > 1 && shard_of_id(rows->ids[i], sum->parts) != sum->part) {
            continue;
        }
        uint32_t *slot = find_slot(slots, slot_count, ids, rows->ids[i]);
        terms[term] = (struct tree_term){width == 0 ? NULL : rows->values + i * width, leaf, 0};
        if (*slot == 0) {
            ids[count] = rows->ids[i];
            chains[count] = (struct chain){term, term};
            *slot = ++count;
        } else {
            struct chain *chain = &chains[*slot - 1];
            *repeated = *slot - 1;
            repeated += chain->first == chain->last;
            terms[chain->last].next = term;
            chain->last = term;
        }
        if (numbers != NULL) {
            numbers[i] = *slot - 1;
        }
        term++;
    }
    sum->count = count;
    sum->terms.size = term * sizeof *terms;
    sum->repeated.size = (size_t)((uint8_t *)repeated - sum->repeated.data);
    return STATUS_OK;
}

/* Most ids have one term. So all are copied with no branch, and the others are then summed. */
void tree_sum_write(struct tree_sum *sum, float *values)
{
    const struct chain *chains = (const struct chain *)sum->chains.data;
    const struct tree_term *terms = (const struct tree_term *)sum->terms.data;
    const uint32_t *repeated = (const uint32_t *)sum->repeated.data;
    const size_t width = sum->width;
    for (size_t i = 0; i < sum->count; i++) {
        copy_floats(values + i * width, terms[chains[i].first].values, width);
    }
    struct partial_sums sums;
    sums.width = width, sums.leaf = 0, sums.scratch = (float *)sum->scratch.data;
    for (size_t i = 0; i < sum->repeated.size / sizeof *repeated; i++) {
        struct chain chain = chains[repeated[i]];
        sums.sum = values + repeated[i] * width;
        if (terms[chain.first].next == chain.last) {
            add_floats(sums.sum, terms[chain.first].values, terms[chain.last].values, width);
            continue;
        }
        sums.depth = 0;
        for (uint32_t term = chain.first; term != chain.last; term = terms[term].next) {
            push(&sums, &terms[term]);
        }
        push(&sums, &terms[chain.last]);
        join_up_to(&sums, UINT32_MAX);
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

void tree_sum_fini(struct tree_sum *sum)
{
    struct buffer *buffers[] = {&sum->ids,   &sum->chains,  &sum->terms, &sum->repeated,
                                &sum->slots, &sum->scratch, &sum->values};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        buffer_fini(buffers[i]);
    }
    sum->count = 0;
}
