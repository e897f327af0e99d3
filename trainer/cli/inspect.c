#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/checkpoint/chain.h"
#include "common/checkpoint/directory.h"
#include "trainer/cli/checkpoint_facts.h"
#include "trainer/cli/subcommands.h"
#include "trainer/model/setup.h"

#include <stdio.h>

struct inspection {
    const struct invocation *invocation;
    struct folder dir;
    size_t damaged;
    struct error first_damage;
};

static void print_manifest(const struct manifest *manifest, bool with_settings)
{
    printf("  saved %s by %" PRIu64 " trainers on %" PRIu64 " shards, format %" PRIu64 ", %s\n",
           facts_time(manifest).text, manifest->trainers, manifest->shards, manifest->version,
           manifest->finished ? "finished" : "not finished");
    if (manifest_base_count(manifest) > 0) {
        printf("  incremental: it wrote %s, and builds on step-%" PRIu64 "\n",
               text_size(manifest_own_bytes(manifest)).text, manifest_full_step(manifest));
    }
    for (size_t t = 0; t < manifest->schema.count; t++) {
        const struct table_spec *spec = &manifest->schema.tables[t];
        struct file_entry total = manifest_table_total(manifest, t);
        printf("  %s: %" PRIu64 " %s of %" PRIu64 " weights, %s, %s\n", spec->name, total.rows,
               spec->dense                  ? "blocks"
               : table_spec_is_lookup(spec) ? "rows"
                                            : "counts",
               spec->dim, optimizer_name(&spec->optimizer), text_size(total.bytes).text);
    }
    struct setting setting;
    for (struct bytes left = manifest->settings; with_settings && settings_next(&left, &setting);) {
        char value[200];
        snprintf(value, sizeof value, "%.*s", (int)MIN_OF(setting.value.size, sizeof value),
                 (const char *)setting.value.data);
        text_make_printable(value);
        text_make_printable(setting.key);
        if (strncmp(setting.key, VARIABLE_KEY_PREFIX, strlen(VARIABLE_KEY_PREFIX)) != 0) {
            printf("    %s: %s\n", setting.key, value);
        }
    }
}

/* Goes on past a damaged file, so that all of them are named. */
static enum status verify(struct inspection *inspection, const struct manifest *manifest,
                          struct error *first)
{
    struct buffer damage = {0};
    enum status status = STATUS_OK;
    size_t tables = manifest->schema.count;
    for (size_t share = 0; status == STATUS_OK && share < manifest->shards * tables; share++) {
        status = chain_verify(&inspection->dir, manifest, share % tables, share / tables,
                              inspection->invocation->stop, &damage, first);
    }
    for (const char *cause = NULL; (cause = names_next(&damage, cause)) != NULL;) {
        if (status == STATUS_OK) {
            status = FAIL(first, STATUS_CORRUPT, "%s", cause);
        } else {
            log_error("%s", cause);
        }
    }
    buffer_fini(&damage);
    return status;
}

static enum status inspect_step(struct inspection *inspection, uint64_t step, bool is_last,
                                struct error *err)
{
    struct manifest manifest;
    enum status status = directory_read_manifest(&inspection->dir, step, &manifest, err);
    bool has_manifest = status == STATUS_OK;
    status = has_manifest ? verify(inspection, &manifest, err) : status;
    if (status != STATUS_CANCELLED && inspection->invocation->json) {
        json_t *event = JSON_MEMBERS({"event", json_text("checkpoint")}, {"step", json_count(step)},
                                     {"ok", json_boolean(status == STATUS_OK)});
        if (status != STATUS_OK) {
            json_put(&event, "error", json_text(err->message));
        }
        if (has_manifest) {
            json_merge(&event, facts_json(&manifest));
        }
        json_print(event);
    } else if (status != STATUS_CANCELLED) {
        printf("%s/%s: %s\n", inspection->dir.path, step_name(step).text,
               status == STATUS_OK ? "whole; all checksums match" : err->message);
        if (has_manifest) {
            print_manifest(&manifest, is_last);
        }
    }
    manifest_fini(&manifest);
    if (status != STATUS_OK && inspection->damaged++ == 0) {
        inspection->first_damage = *err;
    }
    return status == STATUS_CANCELLED ? status : STATUS_OK;
}

/* The path names a directory of checkpoints, or one step in it. */
static enum status find_steps(struct inspection *inspection, struct buffer *steps,
                              struct error *err)
{
    char path[PATH_MAX];
    TRY(folder_resolve(NULL, inspection->invocation->operand, path, err));
    if (folder_open(&inspection->dir, NULL, path, false, err) != STATUS_OK) {
        return STATUS_INVALID;
    }
    TRY(directory_steps(&inspection->dir, steps, err));
    char *slash = strrchr(path, '/');
    uint64_t step;
    if (steps->size == 0 && is_step_name(slash + 1, &step)) {
        slash[1] = '\0';
        folder_close(&inspection->dir);
        TRY(folder_open(&inspection->dir, NULL, path, false, err));
        buffer_append(steps, &step, sizeof step);
    }
    return steps->size > 0 ? STATUS_OK
                           : FAIL(err, STATUS_INVALID, "there is no checkpoint in %s", path);
}

enum status command_inspect(struct invocation *invocation, struct error *err)
{
    if (invocation->operand == NULL) {
        return FAIL(err, STATUS_INVALID, "name a checkpoint directory: trainer inspect DIR");
    }
    struct inspection inspection = {.invocation = invocation, .dir.fd = -1};
    struct buffer steps = {0};
    enum status status = find_steps(&inspection, &steps, err);
    size_t count = steps.size / sizeof(uint64_t);
    for (size_t i = 0; status == STATUS_OK && i < count; i++) {
        status = inspect_step(&inspection, ((const uint64_t *)steps.data)[i], i + 1 == count, err);
    }
    if (status == STATUS_OK && inspection.damaged > 0) {
        status = FAIL(err, STATUS_CORRUPT, "%zu of %zu checkpoints cannot be used: %.900s",
                      inspection.damaged, count, inspection.first_damage.message);
    }
    folder_close(&inspection.dir);
    buffer_fini(&steps);
    return status;
}
