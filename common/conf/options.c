#include "common/conf/options.h"

#include "common/base/name_index.h"

#include <stdlib.h>
#include <string.h>

enum {
    OPTION_VALUES_MAX = 1 << 16
};

struct collection {
    const struct value_target *target;
    struct buffer options; /* Of struct conf_option. */
    size_t budget;         /* Bounds what aliases and ranges can multiply. */
    size_t line;
};

static enum status fail_too_many(struct error *err)
{
    return FAIL(err, STATUS_INVALID, "more than %d options and values", OPTION_VALUES_MAX);
}

static bool is_removal(const struct node *node)
{
    return node->kind == NODE_NULL && node->text[0] != '\0';
}

static enum status read_list(struct collection *collection, enum conf_type type,
                             const struct node *node, struct conf_strings *list, struct error *err)
{
    struct conf_key key = {.type = type};
    return value_store(&(struct value_target){&key, list, collection->target->arena, ""}, node,
                       &collection->line, err);
}

/* Adds `name: value` once for each of the owners. */
static enum status collect_option(struct collection *collection, const struct conf_strings *owners,
                                  const char *name, const struct node *value, struct error *err)
{
    struct conf_option option = {
        .name = name, .is_list = value->kind == NODE_LIST, .folder = collection->target->folder};
    if (!is_removal(value)) {
        TRY(read_list(collection, CONF_STRINGS, value, &option.values, err));
    }
    size_t cost = owners->count * (1 + option.values.count);
    if (cost > collection->budget) {
        return fail_too_many(err);
    }
    collection->budget -= cost;
    for (size_t i = 0; i < owners->count; i++) {
        option.owner = owners->items[i];
        buffer_append(&collection->options, &option, sizeof option);
    }
    return collection->options.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static enum status collect_owner(struct collection *collection, const struct node *owner,
                                 struct error *err)
{
    struct conf_strings owners = {0};
    TRY(read_list(collection, CONF_NAMES, owner, &owners, err));
    const struct node *body = owner->next;
    if (is_removal(body)) {
        return collect_option(collection, &owners, NULL, body, err);
    }
    if (body->kind != NODE_MAPPING || body->first_child == NULL) {
        return FAIL(err, STATUS_INVALID, "'%.64s' needs {option: value}", owner->text);
    }
    for (const struct node *name = body->first_child; name != NULL; name = name->next->next) {
        TRY(collect_option(collection, &owners, name->text, name->next, err));
    }
    return STATUS_OK;
}

/* An option in the merged list, which is sorted by `place`, and then by `number`. */
struct entry {
    struct conf_option option;
    size_t place, number;
    bool is_changed;
};

struct merge {
    struct arena scratch;
    struct entry *entries;
    size_t count;
    /* Of the options from before: each one's number, and the last number of each owner. */
    struct name_index by_option, by_owner;
    struct name_index removed; /* The owners that the changes remove. */
};

static struct bytes owner_of(const struct conf_option *option)
{
    return (struct bytes){option->owner, strlen(option->owner)};
}

static enum status make_full_name(struct merge *merge, const struct conf_option *option,
                                  struct bytes *name, struct error *err)
{
    const char *text = arena_printf(&merge->scratch, "%s\n%s", option->owner, option->name);
    *name = (struct bytes){text, text == NULL ? 0 : strlen(text)};
    return text == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static enum status begin_merge(struct merge *merge, const struct conf_options *options, size_t more,
                               struct error *err)
{
    TRY(name_index_init(&merge->by_option, &exact_names, options->count, err));
    TRY(name_index_init(&merge->by_owner, &exact_names, options->count, err));
    TRY(name_index_init(&merge->removed, &exact_names, more, err));
    merge->entries = arena_alloc(&merge->scratch, (options->count + more) * sizeof(struct entry));
    if (merge->entries == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    merge->count = options->count;
    for (size_t i = options->count; i-- > 0;) {
        struct bytes name;
        TRY(make_full_name(merge, &options->items[i], &name, err));
        name_index_add(&merge->by_option, name, i);
        name_index_add(&merge->by_owner, owner_of(&options->items[i]), i);
        merge->entries[i] = (struct entry){options->items[i], i, i, false};
    }
    return STATUS_OK;
}

/* A change that comes twice stays twice, for the key's reader to refuse. */
static enum status take_change(struct merge *merge, const struct conf_option *change,
                               struct error *err)
{
    struct bytes name;
    TRY(make_full_name(merge, change, &name, err));
    struct name_entry same = name_index_find(&merge->by_option, name);
    if (same.count > 0 && !merge->entries[same.first].is_changed) {
        merge->entries[same.first] = (struct entry){*change, same.first, same.first, true};
        return STATUS_OK;
    }
    size_t number = merge->count++;
    struct name_entry last = name_index_find(&merge->by_owner, owner_of(change));
    merge->entries[number] =
        (struct entry){*change, last.count > 0 ? last.first : number, number, true};
    return STATUS_OK;
}

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left;
    const struct entry *b = right;
    if (a->place != b->place) {
        return a->place < b->place ? -1 : 1;
    }
    return (a->number > b->number) - (a->number < b->number);
}

static enum status run_merge(struct merge *merge, struct arena *arena, struct conf_options *options,
                             struct conf_options changes, struct error *err)
{
    TRY(begin_merge(merge, options, changes.count, err));
    struct conf_options merged = {
        .items = arena_alloc(arena, (options->count + changes.count) * sizeof *merged.items),
        .removed.items =
            arena_alloc(arena, (options->removed.count + changes.count) * sizeof(char *))};
    if (merged.items == NULL || merged.removed.items == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < options->removed.count; i++) {
        merged.removed.items[merged.removed.count++] = options->removed.items[i];
    }
    for (size_t i = 0; i < changes.count; i++) {
        if (changes.items[i].name == NULL) {
            name_index_add(&merge->removed, owner_of(&changes.items[i]), i);
            merged.removed.items[merged.removed.count++] = changes.items[i].owner;
        } else {
            TRY(take_change(merge, &changes.items[i], err));
        }
    }
    qsort(merge->entries, merge->count, sizeof *merge->entries, compare_entries);
    size_t cost = 0;
    for (const struct entry *entry = merge->entries; entry < merge->entries + merge->count;
         entry++) {
        if (entry->option.values.items != NULL &&
            (entry->is_changed ||
             name_index_find(&merge->removed, owner_of(&entry->option)).count == 0)) {
            merged.items[merged.count++] = entry->option;
            cost += 1 + entry->option.values.count;
        }
    }
    *options = merged;
    return cost > OPTION_VALUES_MAX ? fail_too_many(err) : STATUS_OK;
}

/* Puts each change in the place of the same owner's option of that name, or else behind that
 * owner's last, or else at the end. One with no values removes its option, and one with no name
 * its owner. */
static enum status merge_node(const struct value_target *target, const struct node *node,
                              size_t *line, struct error *err)
{
    if (node->kind != NODE_MAPPING) {
        return FAIL(err, STATUS_INVALID, "needs pairs of 'name: {option: value}'");
    }
    struct collection collection = {target, {0}, OPTION_VALUES_MAX, node->line};
    enum status status = STATUS_OK;
    for (const struct node *owner = node->first_child; status == STATUS_OK && owner != NULL;
         owner = owner->next->next) {
        status = collect_owner(&collection, owner, err);
    }
    *line = collection.line;
    struct merge merge = {0};
    if (status == STATUS_OK) {
        struct conf_options changes = {.items = (void *)collection.options.data,
                                       .count = collection.options.size / sizeof *changes.items};
        status = run_merge(&merge, target->arena, target->field, changes, err);
    }
    name_index_fini(&merge.by_option);
    name_index_fini(&merge.by_owner);
    name_index_fini(&merge.removed);
    arena_fini(&merge.scratch);
    buffer_fini(&collection.options);
    return status;
}

enum status options_store(const struct value_target *target, const struct node *node, size_t *line,
                          struct error *err)
{
    *(struct conf_options *)target->field = (struct conf_options){0};
    return merge_node(target, node, line, err);
}

/* The dot before the option's name in `below`, or NULL if all of it is an owner. An owner may have
 * dots itself, as `s.1` and `I1..I9` do; an option has none. */
static const char *find_option_dot(const struct conf_options *options, const char *below,
                                   const struct node *node)
{
    const char *dot = strrchr(below, '.');
    bool is_owner = dot == NULL || dot == below || dot[-1] == '.' || node->kind == NODE_MAPPING ||
                    dot[1 + strspn(dot + 1, "0123456789")] == '\0';
    for (size_t i = 0; !is_owner && i < options->count; i++) {
        is_owner = strcmp(options->items[i].owner, below) == 0;
    }
    return is_owner ? NULL : dot;
}

enum status options_change(const struct value_target *target, const char *below,
                           const struct node *node, size_t *line, struct error *err)
{
    /* The path is spelled out as the mappings that it stands for. */
    struct node value = *node;
    struct node name = {.kind = NODE_SCALAR, .line = node->line, .next = &value};
    struct node body = {.kind = NODE_MAPPING, .line = node->line, .text = "", .first_child = &name};
    struct node owner = name;
    struct node whole = body;
    value.next = NULL;
    whole.first_child = &owner;
    const char *dot = find_option_dot(target->field, below, node);
    int owner_size = (int)(dot == NULL ? strlen(below) : (size_t)(dot - below));
    owner.text = arena_printf(target->arena, "%.*s", owner_size, below);
    owner.next = dot == NULL ? &value : &body;
    name.text = arena_printf(target->arena, "%s", dot == NULL ? "" : dot + 1);
    if (owner.text == NULL || name.text == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    return merge_node(target, below[0] == '\0' ? node : &whole, line, err);
}
