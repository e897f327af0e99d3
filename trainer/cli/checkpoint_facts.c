#include "trainer/cli/checkpoint_facts.h"

#include <time.h>

struct short_text facts_time(const struct manifest *manifest)
{
    struct short_text text = {"unknown"};
    time_t seconds = (time_t)(manifest->saved_at_us / 1000000);
    struct tm parts;
    if (gmtime_r(&seconds, &parts) != NULL) {
        strftime(text.text, sizeof text.text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    }
    return text;
}

json_t *facts_json(const struct manifest *manifest)
{
    json_t *tables = json_array();
    for (size_t t = 0; t < manifest->schema.count; t++) {
        const struct table_spec *spec = &manifest->schema.tables[t];
        struct file_entry total = manifest_table_total(manifest, t);
        json_push(&tables,
                  JSON_MEMBERS({"name", json_text(spec->name)}, {"dim", json_count(spec->dim)},
                               {"optimizer", json_text(optimizer_name(&spec->optimizer))},
                               {"rows", json_count(total.rows)},
                               {"bytes", json_count(total.bytes)}));
    }
    return JSON_MEMBERS(
        {"version", json_count(manifest->version)},
        {"saved_at", json_text(facts_time(manifest).text)},
        {"finished", json_boolean(manifest->finished != 0)},
        {"incremental", json_boolean(manifest_base_count(manifest) > 0)},
        {"full_step", json_count(manifest_full_step(manifest))},
        {"bytes", json_count(manifest_own_bytes(manifest))},
        {"chain_bytes", json_count(manifest_chain_bytes(manifest))},
        {"shards", json_count(manifest->shards)}, {"trainers", json_count(manifest->trainers)},
        {"table_rows", json_count(manifest_lookup_rows(manifest))}, {"tables", tables});
}
