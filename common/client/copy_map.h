/* copy_map.h: which server has which share of one checkpoint, and where further copies belong. No
 * I/O; any thread. */
#pragma once

#include "common/checkpoint/share_copy.h"
#include "common/wire/message.h"

enum {
    COPIES_DEFAULT = 2
};

struct copy_holder {
    /* Servers that agree in either are likely to be lost together. */
    uint64_t machine, host;
    bool has_failed; /* It is given no more copies. */
};

/* The manifest counts as share number `shares`. */
struct copy_map {
    size_t shares;
    /* The job's servers come first. Any others are those that it has left, whose copies may be read
     * but do not count. */
    size_t job_servers, servers;
    struct copy_holder *holders; /* [servers] */
    struct share_copy *copies;   /* [servers][shares + 1] */
};

/* With no copies yet, and room for `servers`. Call copy_map_fini, whatever the result. */
MUST_USE enum status copy_map_init(struct copy_map *map, size_t shares, size_t job_servers,
                                   size_t servers, struct error *err);
void copy_map_fini(struct copy_map *map);

static inline struct share_copy *copy_map_at(const struct copy_map *map, size_t server,
                                             size_t share)
{
    return &map->copies[server * (map->shares + 1) + share];
}

/* The job's server that is likeliest to have saved the share. */
size_t copy_map_home(const struct copy_map *map, size_t share);
/* Appends a copy_source for each copy of the share, the best first, and returns how many. Of the
 * servers that share a disk, it names one. */
size_t copy_map_sources(const struct copy_map *map, size_t share, struct buffer *sources);
/* Whether some copy is whole, or there are several that may be so together. */
bool copy_map_may_read(const struct copy_map *map, size_t share);
/* The disks of the job's servers that have it whole. */
size_t copy_map_count(const struct copy_map *map, size_t share);
/* How many it lacks of `wanted`, as far as there are servers to take them. */
size_t copy_map_missing(const struct copy_map *map, size_t share, size_t wanted);
/* That of all shares together, and of the manifest if `with_manifest`. */
size_t copy_map_all_missing(const struct copy_map *map, size_t wanted, bool with_manifest);
/* Whether all of the job's servers see the same files. */
bool copy_map_is_one_disk(const struct copy_map *map);

/* Appends a copy_task for each damaged copy, or else for one more copy of each share that lacks
 * any. Only once that is made does it show which servers share its disk. */
void copy_map_plan(const struct copy_map *map, size_t wanted, struct buffer *tasks);
