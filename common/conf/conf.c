/* Walks a YAML tree along the table of keys. Only known keys are entered, each once, and lists are
 * bounded, so aliases cannot blow the walk up. */
#include "common/conf/conf.h"

#include "common/conf/options.h"
#include "common/conf/record_list.h"
#include "common/conf/spelling.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    KEY_PATH_BYTES = 160
};

struct key_state {
    const char *origin;
    uint64_t source_number; /* Of the last source that named the key. */
};

struct conf {
    const struct conf_key *keys;
    size_t key_count;
    void *settings;
    struct arena arena;
    uint64_t source_count;
    struct key_state states[];
};

/* A file, one --set or one flag. */
struct source {
    const char *name;
    bool is_file;
    const char *folder;
    uint64_t number;
};

/* Puts "file:line" or the flag before the message. */
static enum status fail_at(const struct source *source, size_t line, enum status status,
                           struct error *err)
{
    return source->is_file ? FAIL_WRAP(err, status, "%s:%zu", source->name, line)
                           : FAIL_WRAP(err, status, "%s", source->name);
}

const struct conf_key *conf_find_key(const struct conf_key *keys, size_t key_count,
                                     const char *path)
{
    for (size_t i = 0; i < key_count; i++) {
        if (strcmp(keys[i].path, path) == 0) {
            return &keys[i];
        }
    }
    return NULL;
}

static bool in_section(const struct conf_key *key, const char *section)
{
    size_t size = strlen(section);
    return size == 0 || (strncmp(key->path, section, size) == 0 && key->path[size] == '.');
}

static const struct conf_key *first_in_section(const struct conf *conf, const char *section)
{
    for (size_t i = 0; i < conf->key_count; i++) {
        if (in_section(&conf->keys[i], section)) {
            return &conf->keys[i];
        }
    }
    return NULL;
}

static struct bytes last_word(const char *path, size_t size)
{
    const char *dot = memrchr(path, '.', size);
    const char *word = dot == NULL ? path : dot + 1;
    return (struct bytes){word, (size_t)(path + size - word)};
}

/* `optimizer` is near `dense_optimizer`, however many letters it lacks. */
static size_t word_distance(struct bytes word, struct bytes other)
{
    const char *tail = (const char *)other.data + other.size - MIN_OF(word.size, other.size);
    if (word.size < other.size && tail[-1] == '_' && memcmp(tail, word.data, word.size) == 0) {
        return 1;
    }
    return spelling_distance(word.data, word.size, other.data, other.size);
}

/* Lists the keys and sections that lie where `path` does. */
static enum status fail_with_choices(const struct conf *conf, const char *path, struct error *err)
{
    size_t section_size = strlen(path) - last_word(path, strlen(path)).size;
    struct buffer list = {0};
    struct bytes last = {"", 0};
    for (size_t i = 0; i < conf->key_count; i++) {
        const char *valid = conf->keys[i].path;
        if (strncmp(valid, path, section_size) != 0) {
            continue;
        }
        struct bytes word = {valid + section_size, strcspn(valid + section_size, ".")};
        if (!bytes_equal(word, last)) {
            buffer_printf(&list, "%s%.*s", list.size == 0 ? "; the choices are: " : ", ",
                          (int)word.size, (const char *)word.data);
        }
        last = word;
    }
    error_set(err, "unknown key '%s'%s", path, buffer_text(&list));
    buffer_fini(&list);
    return STATUS_INVALID;
}

static enum status fail_unknown(const struct conf *conf, const char *path, struct error *err)
{
    ASSERT(conf->keys != NULL);
    struct bytes word = last_word(path, strlen(path));
    const char *nearest = "";
    size_t nearest_size = 0;
    size_t best = SIZE_MAX;
    for (size_t i = 0; i < conf->key_count; i++) {
        const char *valid = conf->keys[i].path;
        /* The key, and each section that it lies in. */
        for (size_t size = strlen(valid); size > 0; size--) {
            if (valid[size] != '\0' && valid[size] != '.') {
                continue;
            }
            /* The last word weighs most, so that a key in the wrong section is found too. */
            struct bytes other = last_word(valid, size);
            size_t path_edits = spelling_distance(path, strlen(path), valid, size);
            size_t word_edits = word_distance(word, other);
            size_t distance = path_edits + 3 * word_edits;
            bool is_near = path_edits <= 1 || word_edits <= 1 || spelling_is_near(word, other);
            if (is_near && distance < best) {
                best = distance;
                nearest = valid;
                nearest_size = size;
            }
        }
    }
    if (nearest_size == 0) {
        return fail_with_choices(conf, path, err);
    }
    return FAIL(err, STATUS_INVALID, "unknown key '%s'; did you mean '%.*s'?", path,
                (int)nearest_size, nearest);
}

static struct value_target target_of(struct conf *conf, const struct conf_key *key,
                                     const char *folder)
{
    return (struct value_target){key, (char *)conf->settings + key->offset, &conf->arena, folder};
}

static enum status store(const struct value_target *target, const struct node *node, size_t *line,
                         struct error *err)
{
    switch (target->key->type) {
    case CONF_OPTIONS:
        return options_store(target, node, line, err);
    case CONF_RECORDS:
        return record_list_store(target, node, line, err);
    default:
        return value_store(target, node, line, err);
    }
}

static enum status restore_default(struct conf *conf, const struct conf_key *key, struct error *err)
{
    struct value_target target = target_of(conf, key, "");
    conf->states[key - conf->keys].origin = NULL;
    memset(target.field, 0, value_size(key));
    if (key->fallback == NULL) {
        return STATUS_OK;
    }
    const struct node *node;
    size_t line;
    TRY(tree_parse((struct bytes){key->fallback, strlen(key->fallback)}, &conf->arena, &node, &line,
                   err));
    return store(&target, node, &line, err);
}

static enum status restore_section(struct conf *conf, const char *section, struct error *err)
{
    for (size_t i = 0; i < conf->key_count; i++) {
        if (in_section(&conf->keys[i], section)) {
            TRY(restore_default(conf, &conf->keys[i], err));
        }
    }
    return STATUS_OK;
}

/* An override merges into options by name. `below` is the rest of its path, after the key's. */
static enum status change_options(struct conf *conf, const struct source *source,
                                  const struct conf_key *key, const char *below,
                                  const struct node *node, struct error *err)
{
    const char **origin = &conf->states[key - conf->keys].origin;
    if (*origin == NULL || strstr(*origin, source->name) == NULL) {
        *origin = arena_printf(&conf->arena, "%s%s%s", *origin == NULL ? "" : *origin,
                               *origin == NULL ? "" : " and ", source->name);
    }
    struct value_target target = target_of(conf, key, source->folder);
    size_t line = 0;
    enum status status =
        *origin == NULL ? FAIL_NO_MEMORY(err) : options_change(&target, below, node, &line, err);
    if (status != STATUS_OK) {
        return fail_at(source, line, FAIL_WRAP(err, status, "%s", key->path), err);
    }
    return STATUS_OK;
}

/* The key of options by name that `path` leads into, or NULL. */
static const struct conf_key *find_options_above(const struct conf *conf, const char *path)
{
    for (const struct conf_key *key = conf->keys; key < conf->keys + conf->key_count; key++) {
        size_t size = strlen(key->path);
        if (key->type == CONF_OPTIONS && strncmp(path, key->path, size) == 0 && path[size] == '.') {
            return key;
        }
    }
    return NULL;
}

static enum status apply_key(struct conf *conf, const struct source *source,
                             const struct conf_key *key, size_t line, const struct node *node,
                             struct error *err)
{
    struct key_state *state = &conf->states[key - conf->keys];
    if (state->source_number == source->number) {
        return fail_at(source, line, FAIL(err, STATUS_INVALID, "duplicate key '%s'", key->path),
                       err);
    }
    state->source_number = source->number;
    /* Only a spelled-out null counts: no value at all is more often a slip. */
    if ((node->kind == NODE_NULL && node->text[0] != '\0') ||
        (key->takes_auto && node->kind == NODE_SCALAR && strcmp(node->text, "auto") == 0)) {
        return restore_default(conf, key, err);
    }
    if (key->type == CONF_OPTIONS && !source->is_file) {
        return change_options(conf, source, key, "", node, err);
    }
    state->origin = source->is_file ? arena_printf(&conf->arena, "%s:%zu", source->name, line)
                                    : arena_printf(&conf->arena, "%s", source->name);
    if (state->origin == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    struct value_target target = target_of(conf, key, source->folder);
    enum status status = store(&target, node, &line, err);
    if (status != STATUS_OK) {
        return fail_at(source, line, FAIL_WRAP(err, status, "%s", key->path), err);
    }
    return STATUS_OK;
}

/* Writes the full path of `name`, a key of `mapping`. */
static enum status child_path(const char *section, const struct node *mapping,
                              const struct node *name, char path[KEY_PATH_BYTES], struct error *err)
{
    if (name->text[0] == '\0') {
        return FAIL(err, STATUS_INVALID, "a key must be a plain name");
    }
    if (strcmp(name->text, "<<") == 0) {
        return FAIL(err, STATUS_INVALID, "merge keys ('<<') are not supported; write the keys out");
    }
    snprintf(path, KEY_PATH_BYTES, "%.90s%s%.64s", section, section[0] == '\0' ? "" : ".",
             name->text);
    for (const struct node *other = mapping->first_child; other != name;
         other = other->next->next) {
        if (strcmp(other->text, name->text) == 0) {
            return FAIL(err, STATUS_INVALID, "duplicate key '%s', first on line %zu", path,
                        other->line);
        }
    }
    return STATUS_OK;
}

/* Gives `node` to the key or section at `path`, which was named on `line`. */
static enum status apply(struct conf *conf, const struct source *source, const char *path,
                         size_t line, const struct node *node, struct error *err)
{
    const struct conf_key *key = conf_find_key(conf->keys, conf->key_count, path);
    if (key != NULL) {
        return apply_key(conf, source, key, line, node, err);
    }
    if (!source->is_file && (key = find_options_above(conf, path)) != NULL) {
        return change_options(conf, source, key, path + strlen(key->path) + 1, node, err);
    }
    const struct conf_key *example = first_in_section(conf, path);
    if (example == NULL) {
        return fail_at(source, line, fail_unknown(conf, path, err), err);
    }
    if (node->kind == NODE_NULL) {
        return source->is_file ? STATUS_OK : restore_section(conf, path, err);
    }
    if (node->kind != NODE_MAPPING) {
        error_set(err, "%s must hold 'key: value' pairs, such as '%s'",
                  path[0] == '\0' ? "the file" : path, example->path);
        return fail_at(source, line, STATUS_INVALID, err);
    }
    for (const struct node *name = node->first_child; name != NULL; name = name->next->next) {
        char child[KEY_PATH_BYTES];
        if (child_path(path, node, name, child, err) != STATUS_OK) {
            return fail_at(source, name->line, STATUS_INVALID, err);
        }
        TRY(apply(conf, source, child, name->line, name->next, err));
    }
    return STATUS_OK;
}

static enum status apply_yaml(struct conf *conf, const struct source *source, const char *path,
                              struct bytes yaml, struct error *err)
{
    const struct node *root;
    size_t line;
    enum status status = tree_parse(yaml, &conf->arena, &root, &line, err);
    if (status != STATUS_OK) {
        return fail_at(source, line, source->is_file ? status : FAIL_WRAP(err, status, "%s", path),
                       err);
    }
    return apply(conf, source, path, root->line, root, err);
}

enum status conf_create(const struct conf_key *keys, size_t key_count, void *settings,
                        struct conf **out, struct error *err)
{
    *out = NULL;
    struct conf *conf = calloc(1, sizeof *conf + key_count * sizeof conf->states[0]);
    if (conf == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    conf->keys = keys;
    conf->key_count = key_count;
    conf->settings = settings;
    enum status status = restore_section(conf, "", err);
    if (status != STATUS_OK) {
        conf_destroy(conf);
        return status;
    }
    *out = conf;
    return STATUS_OK;
}

void conf_destroy(struct conf *conf)
{
    if (conf != NULL) {
        arena_fini(&conf->arena);
        free(conf);
    }
}

static enum status read_file(const char *path, struct buffer *text, struct error *err)
{
    if (!buffer_reserve(text, CONF_FILE_BYTES_MAX + 1)) {
        return FAIL_NO_MEMORY(err);
    }
    FILE *file = fopen(path, "rbe");
    if (file == NULL) {
        return FAIL_ERRNO(err, STATUS_INVALID, "cannot open %s", path);
    }
    text->size = fread(text->data, 1, CONF_FILE_BYTES_MAX + 1, file);
    enum status status = STATUS_OK;
    if (ferror(file)) {
        status = FAIL_ERRNO(err, STATUS_INVALID, "cannot read %s", path);
    } else if (text->size > CONF_FILE_BYTES_MAX) {
        status = FAIL(err, STATUS_INVALID, "%s: larger than %d bytes, the limit for settings", path,
                      CONF_FILE_BYTES_MAX);
    }
    fclose(file);
    return status;
}

enum status conf_load_file(struct conf *conf, const char *path, struct error *err)
{
    const char *slash = strrchr(path, '/');
    const char *folder = conf_copy(conf, path, slash == NULL ? 0 : (size_t)(slash + 1 - path));
    if (folder == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    struct source source = {path, true, folder, ++conf->source_count};
    struct buffer text = {0};
    enum status status = read_file(path, &text, err);
    if (status == STATUS_OK) {
        status = apply_yaml(conf, &source, "", buffer_bytes(&text), err);
    }
    buffer_fini(&text);
    return status;
}

enum status conf_set(struct conf *conf, const char *assignment, struct error *err)
{
    const char *equals = strchr(assignment, '=');
    if (equals == NULL || equals == assignment || equals[1] == '\0') {
        return FAIL(err, STATUS_INVALID, "--set: '%.200s' is not key.path=value", assignment);
    }
    char *path = conf_copy(conf, assignment, (size_t)(equals - assignment));
    if (path == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    if (find_options_above(conf, path) == NULL) {
        path[MIN_OF(strlen(path), KEY_PATH_BYTES - 1)] = '\0';
    }
    struct source source = {"--set", false, "", ++conf->source_count};
    /* To YAML a lone dash begins a list; on a command line it means standard input. */
    const char *value = strcmp(equals + 1, "-") == 0 ? "'-'" : equals + 1;
    return apply_yaml(conf, &source, path, (struct bytes){value, strlen(value)}, err);
}

enum status conf_set_stored(struct conf *conf, const char *key, struct bytes value,
                            const char *origin, struct error *err)
{
    struct source source = {origin, false, "", ++conf->source_count};
    return apply_yaml(conf, &source, key, value, err);
}

enum status conf_set_flag(struct conf *conf, const char *key, const char *flag, const char *text,
                          struct error *err)
{
    const struct conf_key *found = conf_find_key(conf->keys, conf->key_count, key);
    ASSERT(found != NULL);
    struct node node = {.kind = NODE_SCALAR, .text = conf_copy(conf, text, strlen(text))};
    const char *origin = conf_copy(conf, flag, strlen(flag));
    if (node.text == NULL || origin == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    conf->states[found - conf->keys].origin = origin;
    struct value_target target = target_of(conf, found, "");
    size_t line;
    enum status status = value_store(&target, &node, &line, err);
    return status == STATUS_OK ? status : FAIL_WRAP(err, status, "%s", flag);
}

const char *conf_origin(const struct conf *conf, const char *key)
{
    const struct conf_key *found = conf_find_key(conf->keys, conf->key_count, key);
    ASSERT(found != NULL);
    return conf->states[found - conf->keys].origin;
}

char *conf_copy(struct conf *conf, const char *text, size_t size)
{
    char *copy = arena_alloc(&conf->arena, size + 1);
    return copy == NULL ? NULL : memcpy(copy, text, size);
}
