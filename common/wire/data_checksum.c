#include "common/wire/data_checksum.h"

#include <string.h>

enum {
    FILES_MAX = 1 << 22
};

size_t data_checksum_count(struct bytes list)
{
    return list.size / sizeof(struct data_checksum);
}

struct data_checksum data_checksum_at(struct bytes list, size_t index)
{
    struct data_checksum checksum;
    memcpy(&checksum, (const uint8_t *)list.data + index * sizeof checksum, sizeof checksum);
    return checksum;
}

/* The file's entry, which is empty if it is new. NULL if out of memory. */
static struct data_checksum *find_or_insert(struct buffer *list, uint64_t file)
{
    struct data_checksum *entries = (void *)list->data;
    size_t count = list->size / sizeof *entries;
    size_t place = 0;
    for (size_t end = count; place < end;) {
        size_t middle = (place + end) / 2;
        if (entries[middle].file < file) {
            place = middle + 1;
        } else {
            end = middle;
        }
    }
    if (place < count && entries[place].file == file) {
        return &entries[place];
    }
    if (buffer_extend(list, sizeof *entries) == NULL) {
        return NULL;
    }
    entries = (void *)list->data;
    memmove(&entries[place + 1], &entries[place], (count - place) * sizeof *entries);
    entries[place] = (struct data_checksum){.file = file};
    return &entries[place];
}

enum status data_checksum_merge(struct buffer *list, struct bytes news, struct error *err)
{
    for (size_t i = 0; i < data_checksum_count(news); i++) {
        struct data_checksum checksum = data_checksum_at(news, i);
        if (checksum.file >= FILES_MAX) {
            return FAIL(err, STATUS_INVALID, "a job has at most %d data files; join some of them",
                        FILES_MAX);
        }
        struct data_checksum *entry = find_or_insert(list, checksum.file);
        if (entry == NULL) {
            return FAIL_NO_MEMORY(err);
        }
        if (checksum.bytes >= entry->bytes) {
            *entry = checksum;
        }
    }
    return STATUS_OK;
}
