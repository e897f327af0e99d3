/* arrow_plugin.h: what libsherd_arrow.so offers, the only code that links Apache Arrow's library.
 * Each file or writer is for one thread at a time, and all work is done on the calling thread. A
 * failure's message is Arrow's, and does not name the file. */
#pragma once

#ifdef __cplusplus
#define _Noreturn [[noreturn]]
extern "C" {
#endif

#include "common/base/error.h"
#include "trainer/data/arrow/c_interface.h"

#include <stdbool.h>
#include <stddef.h>

enum {
    ARROW_INTERFACE = 1 /* Raise it with any change to this file. */
};

enum arrow_container {
    CONTAINER_PARQUET,   /* A block is a row group. */
    CONTAINER_IPC_FILE,  /* A block is a record batch. */
    CONTAINER_IPC_STREAM /* All of it is one block. */
};

struct arrow_input {
    enum arrow_container container;
    uint64_t size;
    /* Reads exactly `size` bytes, or returns false. */
    bool (*read_at)(void *context, uint64_t offset, void *data, size_t size);
    void *context;
};

/* A column to read: its top-level field, and its place among all the schema's leaves. */
struct arrow_leaf {
    int field, leaf;
};

struct arrow_selection {
    size_t block;
    const struct arrow_leaf *leaves; /* Rising. */
    size_t count;
};

struct arrow_file;
struct arrow_writer;

struct arrow_ops {
    int interface;

    enum status (*open)(const struct arrow_input *input, struct arrow_file **out,
                        struct ArrowSchema *schema, size_t *block_count, struct error *err);
    /* After its streams are released. */
    void (*close)(struct arrow_file *file);
    /* Not for CONTAINER_IPC_STREAM. */
    enum status (*count_rows)(struct arrow_file *file, size_t block, uint64_t *rows,
                              struct error *err);
    /* The batches have at least the selected columns. Their offsets lie within their buffers, but
     * their indexes into dictionaries are unchecked. */
    enum status (*read)(struct arrow_file *file, const struct arrow_selection *selection,
                        struct ArrowArrayStream *out, struct error *err);
    /* Shows all stored bytes that the selection's values depend on. */
    enum status (*visit_bytes)(struct arrow_file *file, const struct arrow_selection *selection,
                               void (*visit)(void *context, const void *data, size_t size),
                               void *context, struct error *err);

    /* Writes Parquet to `fd`, which stays the caller's. Each call releases the structs given. */
    enum status (*writer_open)(int fd, struct ArrowSchema *schema, struct arrow_writer **out,
                               struct error *err);
    /* Adds a row group. A binary column is text, and is parsed as the writer's type for it. */
    enum status (*writer_add)(struct arrow_writer *writer, struct ArrowSchema *schema,
                              struct ArrowArray *batch, struct error *err);
    /* Ends the file, and frees the writer whatever the result. */
    enum status (*writer_close)(struct arrow_writer *writer, struct error *err);
};

__attribute__((visibility("default"))) extern const struct arrow_ops sherd_arrow_ops;

#ifdef __cplusplus
}
#endif
