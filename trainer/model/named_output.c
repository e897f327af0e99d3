#include "trainer/model/named_output.h"

#include "trainer/graph/model_output.h"

#include <stdlib.h>

static void mark_unread(const struct model_output *value, const struct features *features,
                        bool *unread)
{
    for (size_t column = 0; column < features->dense_count; column++) {
        unread[column] = !model_output_reads_dense(value, column);
    }
    bool *fields = unread + features->dense_count;
    for (size_t field = 0; field < features->field_count; field++) {
        fields[field] = !model_output_reads_field(value, field);
    }
    for (size_t field = 0; field < features->field_count; field++) {
        const struct field_rule *rule = &recipe_of(features)->rules[field];
        for (size_t i = 0; !fields[field] && i < rule->crossed_count; i++) {
            fields[rule->crossed[i]] = false;
        }
    }
}

enum status named_output_init(struct named_output *output, const struct setup *setup,
                              const char *name, struct error *err)
{
    const struct features *features = setup->features;
    *output = (struct named_output){0};
    struct model_output value;
    enum status status = model_output_init(&value, setup->model, name, err);
    if (status == STATUS_OK) {
        output->columns = value.columns;
        output->unread =
            memory_aligned(features->dense_count + features->field_count, sizeof(bool));
        status = output->unread == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
    }
    if (status == STATUS_OK) {
        mark_unread(&value, features, output->unread);
    }
    model_output_fini(&value);
    return status;
}

void named_output_fini(struct named_output *output)
{
    free(output->unread);
    output->unread = NULL;
}
