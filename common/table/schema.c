#include "common/table/schema.h"

#include "common/base/record.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define INIT_RANGE_MAX 1e6

static const struct record_field spec_fields[] = {
    RECORD_FIELD(struct table_spec, name, RECORD_TEXT),
    RECORD_FIELD(struct table_spec, dim, RECORD_INTEGER),
    RECORD_FIELD(struct table_spec, random_dim, RECORD_INTEGER),
    RECORD_FIELD(struct table_spec, init_range, RECORD_FLOAT),
    RECORD_FIELD(struct table_spec, seed, RECORD_INTEGER),
    RECORD_FIELD(struct table_spec, dense, RECORD_INTEGER),
    RECORD_FIELD(struct table_spec, averaged, RECORD_INTEGER),
    RECORD_FIELD(struct table_spec, fade_steps, RECORD_INTEGER),
    RECORD_FIELD(struct table_spec, optimizer.type, RECORD_INTEGER),
    RECORD_FIELD(struct table_spec, optimizer.lr, RECORD_FLOAT),
    RECORD_FIELD(struct table_spec, optimizer.epsilon, RECORD_FLOAT),
    RECORD_FIELD(struct table_spec, optimizer.beta1, RECORD_FLOAT),
    RECORD_FIELD(struct table_spec, optimizer.beta2, RECORD_FLOAT),
    RECORD_FIELD(struct table_spec, optimizer.initial_accumulator, RECORD_FLOAT),
    RECORD_FIELD(struct table_spec, optimizer.l1, RECORD_FLOAT),
    RECORD_FIELD(struct table_spec, optimizer.l2, RECORD_FLOAT),
    RECORD_FIELD(struct table_spec, optimizer.warmup_steps, RECORD_INTEGER),
    RECORD_FIELD(struct table_spec, optimizer.decay_steps, RECORD_INTEGER),
    RECORD_FIELD(struct table_spec, optimizer.decay, RECORD_INTEGER),
    RECORD_FIELD(struct table_spec, optimizer.final_lr, RECORD_FLOAT),
    RECORD_FIELD(struct table_spec, precision, RECORD_INTEGER),
    RECORD_FIELD(struct table_spec, ttl, RECORD_INTEGER),
    RECORD_FIELD(struct table_spec, max_rows, RECORD_INTEGER),
    RECORD_FIELD(struct table_spec, admit_after, RECORD_INTEGER),
    RECORD_FIELD(struct table_spec, counts_for, RECORD_INTEGER),
    {0},
};

void schema_add_counts(struct schema *schema, size_t table, uint64_t ids_max)
{
    const struct table_spec *owner = &schema->tables[table];
    if (owner->admit_after > 1) {
        struct table_spec counts = {.dim = 1,
                                    .optimizer = {.type = OPTIMIZER_SGD, .lr = 1},
                                    .ttl = owner->ttl,
                                    .max_rows = ids_max == 0 ? ADMIT_IDS : ids_max,
                                    .counts_for = 1 + table};
        snprintf(counts.name, sizeof counts.name, "%.56s_counts", owner->name);
        schema->tables[schema->count++] = counts;
    }
}

size_t schema_counts_of(const struct schema *schema, size_t table)
{
    size_t t = 0;
    while (t < schema->count && schema->tables[t].counts_for != 1 + table) {
        t++;
    }
    return t;
}

static enum status check_limits(const struct table_spec *spec, struct error *err)
{
    if (spec->precision >= PRECISION_COUNT) {
        return FAIL(err, STATUS_INVALID, "unknown precision");
    }
    if (spec->precision != PRECISION_FP32 && spec->dim > NARROW_DIM_MAX) {
        return FAIL(err, STATUS_INVALID, "rows of over %d weights must be fp32", NARROW_DIM_MAX);
    }
    if (spec->ttl > TTL_MAX || spec->admit_after > ADMIT_AFTER_MAX) {
        return FAIL(err, STATUS_INVALID, "ttl may be at most %d, and admit_after at most %d",
                    TTL_MAX, ADMIT_AFTER_MAX);
    }
    if (spec->max_rows != 0 && spec->max_rows < PARTITION_COUNT) {
        return FAIL(err, STATUS_INVALID, "max_rows must be at least %d", PARTITION_COUNT);
    }
    if (spec->dense && table_spec_loses_rows(spec)) {
        return FAIL(err, STATUS_INVALID, "a dense variable cannot lose rows");
    }
    if (!table_spec_is_lookup(spec) &&
        (spec->admit_after > 1 || spec->precision != PRECISION_FP32)) {
        return FAIL(err, STATUS_INVALID, "only a lookup table has admission or 16-bit weights");
    }
    return STATUS_OK;
}

static enum status check_spec(const struct table_spec *spec, struct error *err)
{
    /* The name becomes part of a path in checkpoints. */
    if (spec->name[0] == '\0' || spec->name[strspn(spec->name, NAME_LETTERS)] != '\0') {
        return FAIL(err, STATUS_INVALID, "a name is made of letters, digits and '_'");
    }
    if (spec->dim == 0 || spec->dim > TABLE_DIM_MAX || spec->random_dim > spec->dim) {
        return FAIL(err, STATUS_INVALID, "dim must be from 1 to %d", TABLE_DIM_MAX);
    }
    if (!(spec->init_range >= 0 && spec->init_range <= INIT_RANGE_MAX)) {
        return FAIL(err, STATUS_INVALID, "init_range must be from 0 to %g", INIT_RANGE_MAX);
    }
    TRY(check_limits(spec, err));
    return optimizer_check(&spec->optimizer, err);
}

enum status schema_check(const struct schema *schema, struct error *err)
{
    if (schema->tables == NULL || schema->count == 0 || schema->count > TABLES_MAX) {
        return FAIL(err, STATUS_INVALID, "a job has from 1 to %d tables", TABLES_MAX);
    }
    for (size_t i = 0; i < schema->count; i++) {
        const struct table_spec *spec = &schema->tables[i];
        if (check_spec(spec, err) != STATUS_OK) {
            return FAIL_WRAP(err, STATUS_INVALID, "table '%s'", spec->name);
        }
        if (schema_find(schema, spec->name) != spec) {
            return FAIL(err, STATUS_INVALID, "two tables are named '%s'", spec->name);
        }
        if (spec->counts_for > i) {
            return FAIL(err, STATUS_INVALID, "table '%s' counts for no earlier table", spec->name);
        }
        if (spec->admit_after > 1 && schema_counts_of(schema, i) == schema->count) {
            return FAIL(err, STATUS_INVALID, "table '%s' has admission and no table of counts",
                        spec->name);
        }
    }
    return STATUS_OK;
}

const struct table_spec *schema_find(const struct schema *schema, const char *name)
{
    for (size_t i = 0; i < schema->count; i++) {
        if (strcmp(schema->tables[i].name, name) == 0) {
            return &schema->tables[i];
        }
    }
    return NULL;
}

void schema_encode(const struct schema *schema, struct buffer *out)
{
    for (size_t i = 0; i < schema->count; i++) {
        record_encode(spec_fields, &schema->tables[i], out);
    }
}

enum status schema_decode(struct bytes input, struct schema *schema, struct error *err)
{
    struct buffer specs = {0};
    enum status status = STATUS_OK;
    *schema = (struct schema){0};
    while (status == STATUS_OK && input.size > 0 && schema->count <= TABLES_MAX) {
        struct table_spec spec = {0};
        status = record_decode(spec_fields, &input, &spec, err);
        buffer_append(&specs, &spec, sizeof spec);
        schema->count++;
    }
    schema->tables = (struct table_spec *)specs.data;
    TRY(status);
    return specs.failed ? FAIL_NO_MEMORY(err) : schema_check(schema, err);
}

void schema_fini(struct schema *schema)
{
    free(schema->tables);
    *schema = (struct schema){0};
}
