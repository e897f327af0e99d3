/* A row has expired once its age reaches the ttl; the sweep only takes back its memory. After each
 * write, a partition keeps its warmest rows_max rows. Expired rows are the coldest, so they go
 * first, and neither rule depends on how far the sweep has come. */
#include "common/table/eviction.h"

#include "common/table/table_private.h"

#include <stdlib.h>

enum {
    /* The sweep goes round this often in a ttl, within these bounds for each row written. */
    SWEEPS_PER_TTL = 8,
    SWEPT_PER_WRITTEN = 8,
    REMOVED_PER_WRITTEN = 2,
    SWEPT_MIN = 1024,
    SWEEP_ROWS = 128,
    /* One look at a partition queues from 1/32 to 1/16 of it. */
    QUEUE_SHARE = 32,
    QUEUE_MIN = 8,
    /* The first looks are spread over the last 1/16 of the table's growth, so that they come no
     * closer together than the later ones. */
    APPROACH_SHARE = 16,
    SLIGHT_GROWTH_SHARE = 64,
    VICTIM_LOOKAHEAD = 2
};

static uint32_t allowed_rows(const struct table *table, size_t partition)
{
    uint64_t all = table->spec.max_rows;
    uint64_t rows = all / PARTITION_COUNT + (partition < all % PARTITION_COUNT);
    return all == 0 ? UINT32_MAX : (uint32_t)MIN_OF(rows, UINT32_MAX);
}

/* Needs the lock. */
static void set_limit(struct table *table, size_t partition, uint32_t rows_max)
{
    size_t room = rows_max - MIN_OF(table->store.partitions[partition].rows, rows_max);
    size_t lead = stagger(partition, MIN_OF(rows_max / APPROACH_SHARE, room));
    table->evictions[partition].rows_max = rows_max;
    table->evictions[partition].first_look_rows = rows_max - (uint32_t)lead;
}

bool eviction_init(struct table *table)
{
    if (!table_spec_loses_rows(&table->spec)) {
        return true;
    }
    table->evictions = calloc(PARTITION_COUNT, sizeof *table->evictions);
    for (size_t p = 0; table->evictions != NULL && p < PARTITION_COUNT; p++) {
        set_limit(table, p, allowed_rows(table, p));
    }
    return table->evictions != NULL;
}

void eviction_fini(struct table *table)
{
    for (size_t p = 0; table->evictions != NULL && p < PARTITION_COUNT; p++) {
        free(table->evictions[p].queue);
    }
    free(table->evictions);
}

/* Needs the lock. */
static void remove_row(struct table *table, uint32_t number, struct table_losses *losses)
{
    bool expired = has_expired(table, table->step, row_store_at(&table->store, number)->step);
    losses->expired += expired;
    losses->evicted += !expired;
    row_will_change(table, number);
    row_store_remove(&table->store, number);
}

static void count_losses(struct table *table, struct table_losses losses)
{
    if (losses.expired + losses.evicted > 0) {
        table->expired += losses.expired;
        table->evicted += losses.evicted;
    }
}

/* Needs the lock. The queues differ in length, so that the partitions do not all run out in one
 * request. */
static bool fill_queue(struct table *table, size_t partition, size_t excess)
{
    struct eviction *eviction = &table->evictions[partition];
    size_t rows = table->store.partitions[partition].rows;
    size_t share = rows / QUEUE_SHARE;
    size_t count = MIN_OF(excess + QUEUE_MIN + share + stagger(partition, share), rows);
    ASSERT(count > 0);
    if (eviction->queue == NULL || count > eviction->capacity || count < eviction->capacity / 2) {
        size_t capacity = count + count / 8;
        struct row_key *queue = realloc(eviction->queue, capacity * sizeof *queue);
        if (queue == NULL) {
            return false;
        }
        eviction->queue = queue;
        eviction->capacity = (uint32_t)MIN_OF(capacity, UINT32_MAX);
    }
    uint64_t step = table->step;
    eviction->next = eviction->end = 0;
    if (!coldest_find(&table->store, partition, step, eviction->queue, count)) {
        return false;
    }
    /* A row that is written later has at least this step, so only older ones can wait in line. */
    while (count > excess && row_age(step, eviction->queue[count - 1].step) <= 0) {
        count--;
    }
    eviction->end = (uint32_t)count;
    return true;
}

static void prefetch_victims(const struct row_store *store, const struct eviction *eviction)
{
    size_t left = eviction->end - eviction->next;
    const struct row_key *queue = eviction->queue + eviction->next;
    if (left > 2 * (size_t)VICTIM_LOOKAHEAD) {
        __builtin_prefetch(row_store_home(store, hash_mix(queue[2 * (size_t)VICTIM_LOOKAHEAD].id)));
        uint32_t number = row_store_guess(store, hash_mix(queue[VICTIM_LOOKAHEAD].id));
        __builtin_prefetch(row_store_at(store, number == ROW_NONE ? 0 : number), 1);
    }
}

static void raise_threshold(struct eviction *eviction, struct row_key key, uint64_t step)
{
    int64_t row_step = (int64_t)step - row_age(step, key.step);
    if (!eviction->has_evicted || row_step > eviction->threshold_step ||
        (row_step == eviction->threshold_step && key.id > eviction->threshold_id)) {
        eviction->has_evicted = true;
        eviction->threshold_step = row_step;
        eviction->threshold_id = key.id;
    }
}

/* Needs the lock. False if out of memory. */
static bool evict_from(struct table *table, size_t partition, struct table_losses *losses)
{
    struct eviction *eviction = &table->evictions[partition];
    const uint32_t *rows = &table->store.partitions[partition].rows;
    while (*rows > eviction->rows_max) {
        if (eviction->next == eviction->end &&
            !fill_queue(table, partition, *rows - eviction->rows_max)) {
            return false;
        }
        prefetch_victims(&table->store, eviction);
        struct row_key key = eviction->queue[eviction->next++];
        uint32_t number = row_store_find(&table->store, key.id, hash_mix(key.id));
        if (number != ROW_NONE && row_store_at(&table->store, number)->step == key.step) {
            raise_threshold(eviction, key, table->step);
            remove_row(table, number, losses);
        }
    }
    return eviction->queue != NULL || *rows <= eviction->first_look_rows ||
           fill_queue(table, partition, 0);
}

enum status eviction_evict(struct table *table, const struct partition_set *partitions,
                           struct error *err)
{
    struct table_losses losses = {0};
    bool has_memory = true;
    for (size_t word = 0; table->evictions != NULL && word < COUNT_OF(partitions->bits); word++) {
        for (uint64_t left = partitions->bits[word]; left != 0; left &= left - 1) {
            size_t partition = word * 64 + (size_t)__builtin_ctzll(left);
            struct row_lock *lock = row_store_lock(&table->store, partition);
            has_memory &= evict_from(table, partition, &losses);
            row_unlock(lock);
        }
    }
    count_losses(table, losses);
    return has_memory ? STATUS_OK : FAIL_NO_MEMORY(err);
}

/* Looks at the rows numbered from `first` to before `end`, which streams. Returns how many went. */
static size_t sweep(struct table *table, uint64_t step, uint64_t first, uint64_t end)
{
    struct row_store *store = &table->store;
    uint64_t ids[SWEEP_ROWS];
    size_t count = 0;
    for (uint64_t number = first; number < end; number++) {
        struct row_glimpse seen = row_store_glimpse(store, (uint32_t)number);
        if (!seen.is_free && has_expired(table, step, seen.step)) {
            ids[count++] = seen.id;
            __builtin_prefetch(row_store_home(store, hash_mix(seen.id)));
        }
    }
    struct table_losses losses = {0};
    for (size_t i = 0; i < count; i++) {
        uint64_t hash = hash_mix(ids[i]);
        struct row_lock *lock = row_store_lock(store, partition_of_hash(hash));
        uint32_t number = row_store_find(store, ids[i], hash);
        if (number != ROW_NONE && has_expired(table, step, row_store_at(store, number)->step)) {
            remove_row(table, number, &losses);
        }
        row_unlock(lock);
    }
    count_losses(table, losses);
    return count;
}

/* Goes on from where the last sweep stopped, until it has done either amount. */
static void sweep_on(struct table *table, uint64_t step, uint64_t looks, uint64_t removals)
{
    looks = MIN_OF(looks, table->store.count);
    for (uint64_t looked = 0, removed = 0; looked < looks && removed < removals;) {
        uint64_t place = table->sweep_place;
        uint64_t numbers = table->store.count;
        uint64_t first = place < numbers ? place : 0;
        uint64_t end = MIN_OF(first + MIN_OF(looks - looked, SWEEP_ROWS), numbers);
        if (atomic_compare_exchange_weak(&table->sweep_place, &place, end)) {
            removed += sweep(table, step, first, end);
            looked += end - first;
        }
    }
}

void table_advance(struct table *table, uint64_t step, size_t rows_written)
{
    uint64_t before = table->step;
    while (before < step && !atomic_compare_exchange_weak(&table->step, &before, step)) {
    }
    uint64_t ttl = table->spec.ttl;
    if (ttl != 0) {
        uint64_t steps = before < step ? MIN_OF(step - before, ttl) : 1;
        uint64_t due = (table->store.count * SWEEPS_PER_TTL / ttl + 1) * steps;
        sweep_on(table, step, MIN_OF(due, SWEPT_MIN + SWEPT_PER_WRITTEN * rows_written),
                 SWEPT_MIN + REMOVED_PER_WRITTEN * rows_written);
    }
}

enum status table_apply_limits(struct table *table, uint64_t step, struct error *err)
{
    table->step = step;
    if (table->spec.ttl != 0) {
        sweep_on(table, step, UINT64_MAX, UINT64_MAX);
    }
    struct partition_set all;
    memset(&all, 0xff, sizeof all);
    return eviction_evict(table, &all, err);
}

void table_limit_growth(struct table *table, enum table_growth growth)
{
    if (table->evictions == NULL) {
        return;
    }
    table->store.is_frugal = growth != GROWTH_FREE;
    for (size_t p = 0; p < PARTITION_COUNT; p++) {
        struct partition *partition = &table->store.partitions[p];
        struct row_lock *lock = row_store_lock(&table->store, p);
        uint64_t held = (uint64_t)partition->rows + partition->free_rows;
        held += growth == GROWTH_SLIGHT ? held / SLIGHT_GROWTH_SHARE : 0;
        uint64_t rows = growth == GROWTH_FREE ? UINT32_MAX : MAX_OF(held, PARTITION_ROWS_LEFT_MIN);
        set_limit(table, p, (uint32_t)MIN_OF(rows, allowed_rows(table, p)));
        row_unlock(lock);
    }
}

struct table_losses table_losses(const struct table *table)
{
    return (struct table_losses){table->expired, table->evicted};
}
