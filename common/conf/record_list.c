#include "common/conf/record_list.h"

#include "common/conf/spelling.h"

#include <string.h>

enum {
    SHAPE_KEYS_MAX = 32,
    /* In all records together, since aliases and ranges multiply them. */
    RECORD_NAMES_MAX = 1 << 16
};

static enum status find_member(const struct conf_shape *shape, const char *name, size_t *index,
                               struct error *err)
{
    const char *names[SHAPE_KEYS_MAX];
    for (*index = 0; *index < shape->key_count; ++*index) {
        names[*index] = shape->keys[*index].path;
        if (strcmp(names[*index], name) == 0) {
            return STATUS_OK;
        }
    }
    return FAIL(err, STATUS_INVALID, "unknown key '%.64s'; %s", name,
                spelling_advise(name, names, shape->key_count).text);
}

/* Fills `record.field`, and adds the length of its lists to `*names`. */
static enum status store_record(const struct value_target *record, const struct node *mapping,
                                size_t *names, size_t *line, struct error *err)
{
    const struct conf_shape *shape = record->key->shape;
    bool is_given[SHAPE_KEYS_MAX] = {false};
    for (const struct node *name = mapping->first_child; name != NULL; name = name->next->next) {
        size_t index;
        *line = name->line;
        TRY(find_member(shape, name->text, &index, err));
        if (is_given[index]) {
            return FAIL(err, STATUS_INVALID, "duplicate key '%s'", name->text);
        }
        is_given[index] = true;
        struct value_target member = *record;
        member.key = &shape->keys[index];
        member.field = (char *)record->field + member.key->offset;
        enum status status = value_store(&member, name->next, line, err);
        if (status != STATUS_OK) {
            return FAIL_WRAP(err, status, "%s", name->text);
        }
        *names += member.key->type == CONF_NAMES ? ((struct conf_strings *)member.field)->count : 0;
    }
    *line = mapping->line;
    for (size_t index = 0; index < shape->required; index++) {
        if (!is_given[index]) {
            return FAIL(err, STATUS_INVALID, "this item has no '%s'", shape->keys[index].path);
        }
    }
    if (*names > RECORD_NAMES_MAX) {
        return FAIL(err, STATUS_INVALID, "more than %d names in all", RECORD_NAMES_MAX);
    }
    return STATUS_OK;
}

enum status record_list_store(const struct value_target *target, const struct node *node,
                              size_t *line, struct error *err)
{
    const struct conf_key *key = target->key;
    ASSERT(key->shape->key_count <= SHAPE_KEYS_MAX);
    const char *example = key->shape->keys[0].path;
    *line = node->line;
    if (node->kind != NODE_LIST) {
        return FAIL(err, STATUS_INVALID, "needs a list, with items such as '- {%s: ...}'", example);
    }
    struct conf_records list = {arena_alloc(target->arena, key->max * sizeof *list.items), 0};
    size_t names = 0;
    for (const struct node *item = node->first_child; item != NULL; item = item->next) {
        *line = item->line;
        if (list.count == key->max) {
            return FAIL(err, STATUS_INVALID, "more than %zu items", list.count);
        }
        if (item->kind != NODE_MAPPING) {
            return FAIL(err, STATUS_INVALID, "an item must be a mapping, such as {%s: ...}",
                        example);
        }
        struct value_target record = *target;
        record.field = arena_alloc(target->arena, key->shape->bytes);
        if (list.items == NULL || record.field == NULL) {
            return FAIL_NO_MEMORY(err);
        }
        TRY(store_record(&record, item, &names, line, err));
        list.items[list.count++] = (struct conf_record){record.field, item->line};
    }
    *(struct conf_records *)target->field = list;
    return STATUS_OK;
}
