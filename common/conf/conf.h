/* conf.h: YAML to typed settings, driven by a table of keys.
 *
 * A program describes its settings struct once, as an array of conf_key. That table gives the
 * defaults, reads the file and takes overrides from the command line.
 * Wrong input is STATUS_INVALID, with its origin and cause. One thread at a time. */
#pragma once

#include "common/base/error.h"
#include "common/base/memory.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    CONF_FILE_BYTES_MAX = 1 << 20,
    CONF_DEPTH_MAX = 32,
    CONF_ANCHORS_MAX = 1024,
    CONF_LIST_ITEMS_MAX = 16384 /* After ranges are expanded. */
};

struct conf;

struct conf_strings {
    const char **items;
    size_t count;
};

struct conf_integers {
    uint64_t *items;
    size_t count;
};

/* One option of a named thing: `owner: {name: value}`. */
struct conf_option {
    const char *owner, *name;
    struct conf_strings values;
    bool is_list;
    const char *folder; /* What goes before a value that is a relative path. */
};

struct conf_options {
    struct conf_option *items;
    size_t count;
    struct conf_strings removed; /* The owners that were set to null. */
};

/* One mapping of a list. */
struct conf_record {
    const void *values; /* The struct that the key's `shape` describes. */
    size_t line;        /* Where it starts, in whatever gave the list. */
};

struct conf_records {
    struct conf_record *items;
    size_t count;
};

struct conf_path {
    const char *local;   /* Ready to open from the working directory. */
    const char *written; /* As given. */
};

/* A duration or a number of steps; the other is 0. */
struct conf_interval {
    uint64_t duration_ms;
    uint64_t steps;
};

/* Each names the C type that it fills. For a list, a scalar is a list of one. */
enum conf_type {
    CONF_INTEGER,  /* uint64_t */
    CONF_FLOAT,    /* double */
    CONF_BOOL,     /* bool */
    CONF_STRING,   /* const char *, never empty */
    CONF_CHOICE,   /* uint64_t: an index into `choices` */
    CONF_PATH,     /* struct conf_path */
    CONF_STRINGS,  /* struct conf_strings */
    CONF_NAMES,    /* struct conf_strings, where A1..A9 is a range */
    CONF_PATHS,    /* struct conf_strings, each ready to open */
    CONF_INTEGERS, /* struct conf_integers */
    CONF_OPTIONS,  /* struct conf_options, where an owner A1..A9 is a range */
    CONF_RECORDS,  /* struct conf_records; `max` bounds their count */
    CONF_DURATION, /* uint64_t, in milliseconds */
    CONF_SIZE,     /* uint64_t, in bytes */
    CONF_INTERVAL, /* struct conf_interval */
};

/* The keys of a record. They have plain names and no `fallback`: one that is left out is zero. */
struct conf_shape {
    const struct conf_key *keys;
    size_t key_count;
    size_t required; /* The first so many keys must be given. */
    size_t bytes;    /* Of the struct. */
};

struct conf_key {
    const char *path; /* "train.batch_size" */
    enum conf_type type;
    int tag; /* The caller's own. */
    size_t offset;
    const char *fallback; /* The default, in YAML. NULL leaves zero, NULL or an empty list. */
    /* Inclusive bounds of integers, durations and sizes. A `max` of 0 means none. */
    uint64_t min, max;
    bool takes_auto; /* `auto` leaves the key unset, as null does. */
    /* Bounds of a float, inclusive unless open. */
    double low, high;
    bool low_open, high_open;
    const char *const *choices;     /* Ends with NULL. */
    const struct conf_shape *shape; /* Of records. */
    const char *help;
    const char *fallback_help; /* For the reference page, where the caller works out the default. */
};

/* Sets each key's part of `settings` to its default. `keys` must outlive the conf, and `settings`
 * must stay in place while values are set. The conf owns the strings and lists that it stores. */
MUST_USE enum status conf_create(const struct conf_key *keys, size_t key_count, void *settings,
                                 struct conf **out, struct error *err);
void conf_destroy(struct conf *conf);

/* Reads a YAML file, whose paths are relative to the file. */
MUST_USE enum status conf_load_file(struct conf *conf, const char *path, struct error *err);
/* Applies "key.path=value", as --set gives it. The value is YAML: a mapping changes the keys that
 * it names, and `null` restores a key's or a whole section's defaults. The path may lead into
 * options by name, where `null` removes an owner or an option. */
MUST_USE enum status conf_set(struct conf *conf, const char *assignment, struct error *err);
/* As conf_set, for a value that conf_format_value wrote. Errors and conf_origin name `origin`. */
MUST_USE enum status conf_set_stored(struct conf *conf, const char *key, struct bytes value,
                                     const char *origin, struct error *err);
/* Sets `key` from the literal text of a flag, such as "--listen", which errors name. */
MUST_USE enum status conf_set_flag(struct conf *conf, const char *key, const char *flag,
                                   const char *text, struct error *err);

/* Where `key` got its value: "job.yaml:12", "--set" or a flag. NULL if it has its default. */
const char *conf_origin(const struct conf *conf, const char *key);
/* A copy of `size` bytes and a NUL, which the conf owns. NULL if out of memory. */
char *conf_copy(struct conf *conf, const char *text, size_t size);

/* NULL if there is none. */
const struct conf_key *conf_find_key(const struct conf_key *keys, size_t key_count,
                                     const char *path);
