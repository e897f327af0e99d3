#include "common/checkpoint/migration.h"

#include "common/base/text.h"

/* One "key=value\n" for each job key that version 1 lacks, spelled as job_describe spells it. */
static const char *const version_1_settings[] = {
    "data.ids=literal\n",
    "data.lists=[]\n",
    "data.numbers={}\n",
    "data.value_transform=none\n",
    "data.pooling=sum\n",
    "model.output_bias=0\n",
    "model.label_center=0\n",
    "model.label_scale=1\n",
    "model.tasks={}\n",
    "data.keep_negatives=1\n",
    NULL,
};

void migrate_settings(struct bytes settings, struct buffer *out)
{
    buffer_append(out, settings.data, settings.size);
    if (!settings_find(settings, "data.sparse", &(struct bytes){0})) {
        return;
    }
    for (const char *const *line = version_1_settings; *line != NULL; line++) {
        buffer_printf(out, "%s", *line);
    }
}
