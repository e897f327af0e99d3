#include "common/base/name_index.h"

#include "common/base/hash.h"

#include <stdlib.h>

static uint64_t hash_exactly(struct bytes name)
{
    return hash_bytes(name.data, name.size, 0);
}

const struct name_rule exact_names = {hash_exactly, bytes_equal};

enum status name_index_init(struct name_index *index, const struct name_rule *rule, size_t capacity,
                            struct error *err)
{
    size_t size = 1;
    while (size / 2 < capacity) {
        size *= 2;
    }
    *index = (struct name_index){rule, calloc(size, sizeof *index->entries), size - 1};
    return index->entries == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

void name_index_fini(struct name_index *index)
{
    free(index->entries);
    *index = (struct name_index){0};
}

/* The entry that has the name, or the empty one where it belongs. */
static struct name_entry *entry_for(const struct name_index *index, struct bytes name)
{
    struct name_entry *entry;
    size_t at = index->rule->hash(name);
    do {
        entry = &index->entries[at++ & index->mask];
    } while (entry->count > 0 && !index->rule->match(entry->name, name));
    return entry;
}

size_t name_index_add(struct name_index *index, struct bytes name, size_t place)
{
    struct name_entry *entry = entry_for(index, name);
    if (entry->count == 0) {
        *entry = (struct name_entry){.name = name, .first = place};
    } else if (entry->count == 1) {
        entry->second = place;
    }
    entry->count++;
    return entry->first;
}

struct name_entry name_index_find(const struct name_index *index, struct bytes name)
{
    return *entry_for(index, name);
}
