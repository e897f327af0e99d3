#include "trainer/data/parse/slot_routes.h"

#include "common/base/hash.h"

#include <stdlib.h>

enum {
    QUALIFIED_BYTES_MAX = 512
};

struct bytes routes_slot_of(const char *input)
{
    const char *dot = strrchr(input, '.');
    bool is_placed = dot != NULL && dot > input && dot[1] >= '1' && dot[1] <= '9' &&
                     dot[1 + strspn(dot + 1, "0123456789")] == '\0';
    return (struct bytes){input, is_placed ? (size_t)(dot - input) : strlen(input)};
}

bool routes_is_named(const char *input, const char *name)
{
    return strcmp(input, name) == 0 || bytes_equal(routes_slot_of(input), text_bytes(name));
}

size_t routes_count_parts(const char *const *inputs, size_t count)
{
    struct bytes slot = routes_slot_of(inputs[0]);
    size_t parts = 0;
    while (parts < count && bytes_equal(routes_slot_of(inputs[parts]), slot) &&
           inputs[parts][slot.size] == '.' &&
           strtoull(inputs[parts] + slot.size + 1, NULL, 10) == parts + 1) {
        parts++;
    }
    return parts;
}

/* The place in the index that has the name, or would. */
static uint32_t *find_place(const struct routes *routes, struct bytes name)
{
    for (size_t at = hash_bytes(name.data, name.size, 0);; at++) {
        uint32_t *place = &routes->index[at & routes->mask];
        if (*place == 0 || bytes_equal(routes->items[*place - 1].name, name)) {
            return place;
        }
    }
}

const struct slot_route *routes_find(const struct routes *routes, struct bytes name)
{
    uint32_t number = *find_place(routes, name);
    return number == 0 ? NULL : &routes->items[number - 1];
}

static const struct slot_route *find_number(const struct routes *routes, struct bytes slot,
                                            struct bytes name)
{
    const struct slot_route *route = NULL;
    char qualified[QUALIFIED_BYTES_MAX];
    if (routes->has_qualified_names && slot.size + 1 + name.size <= sizeof qualified) {
        memcpy(qualified, slot.data, slot.size);
        qualified[slot.size] = '^';
        memcpy(qualified + slot.size + 1, name.data, name.size);
        route = routes_find(routes, (struct bytes){qualified, slot.size + 1 + name.size});
    }
    route = route != NULL ? route : routes_find(routes, name);
    return route != NULL && route->is_number ? route : NULL;
}

const struct slot_route *routes_find_item(const struct recipe *recipe, const struct line_item *item)
{
    const struct slot_route *route = NULL;
    if (recipe->format->names_numbers_by_text && recipe->routes->has_numbers) {
        struct bytes name = {item->text.data, item->text.size - item->word_bytes};
        route = find_number(recipe->routes, item->slot, name);
    }
    return route != NULL ? route : routes_find(recipe->routes, item->slot);
}

static struct slot_route *find_or_add(struct routes *routes, struct bytes name)
{
    uint32_t *place = find_place(routes, name);
    if (*place == 0) {
        routes->has_qualified_names |= text_has(name, '^');
        routes->items[routes->count].name = name;
        *place = (uint32_t)++routes->count;
    }
    return &routes->items[*place - 1];
}

static enum status extend_run(struct route_run *run, const char *input, size_t index,
                              struct error *err)
{
    struct bytes slot = routes_slot_of(input);
    size_t place = input[slot.size] == '\0' ? 1 : strtoull(input + slot.size + 1, NULL, 10);
    if (place != run->count + 1 || (run->count > 0 && index != run->first + run->count)) {
        return FAIL(err, STATUS_INVALID,
                    "'%.200s' is out of place; list a slot's parts together and in order, as in "
                    "s.1..s.9",
                    input);
    }
    run->first = index - run->count++;
    return STATUS_OK;
}

static enum status add_inputs(const struct recipe *recipe, struct routes *routes, struct error *err)
{
    const struct features *features = &recipe->features;
    for (size_t i = 0; i < features->dense_count; i++) {
        struct slot_route *route = find_or_add(routes, routes_slot_of(features->dense_names[i]));
        route->is_number = routes->has_numbers = true;
        TRY(extend_run(&route->dense, features->dense_names[i], i, err));
    }
    for (size_t i = 0; i < features->field_count; i++) {
        if (recipe->rules[i].crossed_count == 0) {
            struct slot_route *route =
                find_or_add(routes, routes_slot_of(features->fields[i].name));
            route->is_number |= recipe->rules[i].has_buckets;
            routes->has_numbers |= route->is_number;
            TRY(extend_run(&route->fields, features->fields[i].name, i, err));
        }
    }
    return STATUS_OK;
}

enum status routes_create(struct recipe *recipe, struct error *err)
{
    const struct job *job = recipe->job;
    size_t most = recipe->features.dense_count + recipe->features.field_count +
                  recipe->features.label_count + 1;
    size_t places = 1;
    while (places < 4 * most) {
        places *= 2;
    }
    struct routes *routes = recipe->routes = arena_alloc(&recipe->arena, sizeof *routes);
    struct slot_route *items = arena_alloc(&recipe->arena, most * sizeof *items);
    uint32_t *index = arena_alloc(&recipe->arena, places * sizeof *index);
    if (routes == NULL || items == NULL || index == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    *routes = (struct routes){.items = items, .index = index, .mask = places - 1};
    if (recipe->format->has_values && job->data.labels.count > 1) {
        return FAIL(err, STATUS_INVALID,
                    "%s: data.label: a row of libsvm, libfm, libffm or vw has one label; for "
                    "several, use a format whose columns or slots have names",
                    job_origin(job, "data.label"));
    }
    for (size_t i = 0; !recipe->format->has_values && i < job->data.labels.count; i++) {
        struct slot_route *route = find_or_add(routes, text_bytes(job->data.labels.items[i]));
        route->is_label = true;
        route->label = i;
    }
    if (job->data.weight != NULL) {
        if (recipe->format->has_values) {
            return FAIL(err, STATUS_INVALID, "%s: data.weight: this format has no column to name",
                        job_origin(job, "data.weight"));
        }
        find_or_add(routes, text_bytes(job->data.weight))->is_weight = true;
    }
    enum status status = add_inputs(recipe, routes, err);
    return status == STATUS_OK ? status : FAIL_WRAP(err, status, "%s", job->path);
}
