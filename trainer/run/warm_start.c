/* A new input must add nothing, and still get a gradient. So of the two factors on its way to the
 * score exactly one starts at 0: a field's rows where they can, and otherwise the weights that
 * read it. */
#include "trainer/run/warm_start.h"

#include "common/client/session_catalog.h"

#include <stdlib.h>

enum status warm_start_check(const struct job *job, const struct manifest *manifest,
                             struct error *err)
{
    struct setup setup;
    struct model_change change = {0};
    enum status status = setup_init(&setup, job, err);
    if (status == STATUS_OK) {
        status = model_change_init(&change, &setup, manifest->settings, err);
    }
    if (status == STATUS_OK) {
        model_change_log(&change);
    }
    model_change_fini(&change);
    setup_fini(&setup);
    return status;
}

struct preparation {
    struct setup *setup;
    struct buffer *settings;
    bool is_own;
};

/* A table cannot tell its fields apart, so all its new rows start at 0. A job keeps to that when it
 * resumes, unless it has fields that could not learn so. */
static void choose_first_rows(const struct preparation *preparation,
                              const struct model_change *change, const struct manifest *manifest)
{
    const struct parameters *parameters = &preparation->setup->parameters;
    const struct features *features = preparation->setup->features;
    struct table_spec *specs = parameters->schema.tables;
    bool is_changed = change->now.inputs != NULL;
    for (size_t i = 0; is_changed && i < features->field_count; i++) {
        if (change->now.inputs[i].state == INPUT_NONZERO) {
            return;
        }
        if (change->now.inputs[i].state == INPUT_ZERO) {
            specs[features->fields[i].table].init_range = 0;
        }
    }
    for (size_t t = 0; preparation->is_own && t < parameters->sparse_tables; t++) {
        const struct table_spec *stored = schema_find(&manifest->schema, specs[t].name);
        if (stored != NULL && stored->init_range == 0) {
            specs[t].init_range = 0;
        }
    }
}

static enum status prepare(void *context, const struct manifest *manifest, struct error *err)
{
    const struct preparation *preparation = context;
    struct model_change change;
    enum status status = model_change_init(&change, preparation->setup, manifest->settings, err);
    if (status == STATUS_OK) {
        choose_first_rows(preparation, &change, manifest);
        model_change_describe(&change, preparation->settings);
    }
    model_change_fini(&change);
    return preparation->settings->failed ? FAIL_NO_MEMORY(err) : status;
}

enum status warm_start_prepare(struct setup *setup, struct store *store, const char *own_dir,
                               struct buffer *settings, struct error *err)
{
    const char *dirs[] = {own_dir, store_path(store, &setup->job->checkpoint.init_from)};
    enum status status = STATUS_END;
    for (size_t i = 0; status == STATUS_END && i < COUNT_OF(dirs); i++) {
        struct preparation preparation = {setup, settings, .is_own = i == 0};
        if (dirs[i] != NULL) {
            status = session_try_checkpoints(&store->session, dirs[i], NULL, false, prepare,
                                             &preparation, err);
        }
    }
    /* The load reports what is missing or damaged, to all ranks. */
    return status == STATUS_END || status == STATUS_CORRUPT ? STATUS_OK : status;
}

/* The blocks of one table that are read, and those that are written. */
struct rewrite {
    const struct model_change *change;
    const struct table_spec *spec;
    const float *first;
    struct dense_layout old, now;
    float *old_blocks, *blocks;
};

static size_t block_count(const struct model_variable *variable)
{
    return round_up(variable->rows * variable->columns, DENSE_BLOCK_FLOATS) / DENSE_BLOCK_FLOATS;
}

/* Where an element's weight is. Its state follows, DENSE_BLOCK_FLOATS apart. */
static size_t place_of(size_t element, size_t width)
{
    return element / DENSE_BLOCK_FLOATS * width + element % DENSE_BLOCK_FLOATS;
}

/* Whether a new weight in this row would otherwise add something to an old sum. */
static bool starts_at_zero(const struct variable_move *move, const struct axes *axes, size_t row)
{
    return axes->rows != NULL && !axes->rows[row].is_zero &&
           (move->is_in_old_layer || axes->rows[row].unmatched != NULL);
}

static void fill_variable(const struct rewrite *rewrite, const struct variable_move *move,
                          const float *old_blocks, float *blocks)
{
    const struct model_side *side = &rewrite->change->now;
    const struct model_variable *now = &model_parameters(side->model)->variables[move->variable];
    const struct axes *axes = &side->columns.variables[move->variable];
    size_t width = table_spec_floats(rewrite->spec);
    size_t arrays = width / DENSE_BLOCK_FLOATS; /* The weights, and each kind of state. */
    for (size_t i = 0; i < block_count(now); i++) {
        float *block = blocks + i * width;
        optimizer_first_state(&rewrite->spec->optimizer, DENSE_BLOCK_FLOATS,
                              block + DENSE_BLOCK_FLOATS);
        /* Adam's count of steps, which all blocks of a variable have alike. */
        if (move->old != NULL && width % DENSE_BLOCK_FLOATS != 0) {
            block[width - 1] = old_blocks[width - 1];
        }
    }
    for (size_t i = 0; i < now->rows * now->columns; i++) {
        size_t row = i / now->columns;
        size_t column = i % now->columns;
        float *target = blocks + place_of(i, width);
        if (move->old == NULL || move->rows[row] == SIZE_MAX || move->columns[column] == SIZE_MAX) {
            *target = starts_at_zero(move, axes, row) ? 0 : rewrite->first[now->offset + i];
            continue;
        }
        size_t element = move->rows[row] * move->old->columns + move->columns[column];
        const float *source = old_blocks + place_of(element, width);
        for (size_t array = 0; array < arrays; array++) {
            target[array * DENSE_BLOCK_FLOATS] = source[array * DENSE_BLOCK_FLOATS];
        }
    }
}

static enum status exchange(struct transfer *transfer, size_t table, struct rows rows,
                            struct message message, struct error *err)
{
    TRY(transfer_prepare(transfer, NULL, false, READ_WHOLE, err));
    transfer->rows[table] = rows;
    call_start(transfer->call, &message, transfer->rows);
    return transfer_wait(transfer, err);
}

/* A new variable is written too, since an earlier model may have left one of its name. */
static enum status rewrite_table(struct rewrite *rewrite, struct transfer *transfer, size_t table,
                                 struct error *err)
{
    const struct model_change *change = rewrite->change;
    const struct model_variable *variables = model_parameters(change->now.model)->variables;
    const struct variable_move *moves = (const void *)change->moves.data;
    size_t count = change->moves.size / sizeof *moves;
    bool of_statistics = table > transfer->parameters->sparse_tables;
    for (size_t i = 0; i < count; i++) {
        const struct model_variable *now = &variables[moves[i].variable];
        const struct model_variable *old = moves[i].old;
        if (now->is_statistic == of_statistics) {
            TRY(dense_layout_add(&rewrite->now, now->name, 0, now->rows * now->columns, err));
        }
        if (now->is_statistic == of_statistics && old != NULL) {
            TRY(dense_layout_add(&rewrite->old, old->name, 0, old->rows * old->columns, err));
        }
    }
    size_t width = table_spec_floats(rewrite->spec);
    float *old_blocks = rewrite->old_blocks =
        memory_aligned(rewrite->old.blocks, width * sizeof(float));
    float *blocks = rewrite->blocks = memory_aligned(rewrite->now.blocks, width * sizeof(float));
    if (old_blocks == NULL || blocks == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    TRY(exchange(transfer, table, dense_rows(&rewrite->old, old_blocks),
                 (struct message){.type = MESSAGE_PREFETCH, .prefetch.kind = READ_WHOLE}, err));
    for (size_t i = 0; i < count; i++) {
        const struct model_variable *now = &variables[moves[i].variable];
        if (now->is_statistic == of_statistics) {
            fill_variable(rewrite, &moves[i], old_blocks, blocks);
            blocks += block_count(now) * width;
            old_blocks += moves[i].old == NULL ? 0 : block_count(moves[i].old) * width;
        }
    }
    return exchange(
        transfer, table, dense_rows(&rewrite->now, rewrite->blocks),
        (struct message){.type = MESSAGE_SEND, .send = {.kind = WRITE_WHOLE, .weight = 1}}, err);
}

enum status warm_start_seed(struct model_change *change, struct transfer *transfer,
                            const float *first, struct error *err)
{
    const struct schema *schema = &transfer->parameters->schema;
    enum status status = STATUS_OK;
    model_change_log(change);
    for (size_t t = transfer->parameters->sparse_tables;
         status == STATUS_OK && change->moves.size > 0 && t < schema->count; t++) {
        struct rewrite rewrite = {.change = change, .spec = &schema->tables[t], .first = first};
        status = rewrite_table(&rewrite, transfer, t, err);
        dense_layout_fini(&rewrite.old);
        dense_layout_fini(&rewrite.now);
        free(rewrite.old_blocks);
        free(rewrite.blocks);
    }
    model_change_fini(change);
    return status;
}
