#include "trainer/data/infer/item_id.h"

#include "common/base/hash.h"
#include "common/conf/format.h"
#include "trainer/data/infer/preview.h"
#include "trainer/data/parse/id_set.h"
#include "trainer/data/parse/towers.h"
#include "trainer/job/stored.h"

#include <stdlib.h>

enum {
    ROWS_MAX = 10000
};

struct contender {
    size_t field;
    struct id_set set;
    uint64_t ids[ROWS_MAX];
};

struct contest {
    struct contender *contenders;
    size_t count;
};

static enum status add_row(void *context, const struct preview_row *row, struct error *err)
{
    const struct contest *contest = context;
    for (size_t i = 0; i < contest->count; i++) {
        struct contender *contender = &contest->contenders[i];
        uint64_t id = 0;
        for (size_t j = 0; j < row->value_count; j++) {
            id = row->values[j].field == contender->field ? hash_draw(id, row->values[j].id) : id;
        }
        if (!id_set_add(&contender->set, &id, 1, &(uint32_t){0})) {
            return FAIL_NO_MEMORY(err);
        }
    }
    return STATUS_OK;
}

static enum status count_values(struct contest *contest, const struct features *features,
                                struct error *err)
{
    struct job quiet = *recipe_of(features)->job;
    quiet.data.is_sampled = true;
    /* As rows to score, which may lack the field that stands in for the id so far. */
    struct dataset_options options = {.paths = &quiet.data.train, .origin = "data.train"};
    struct dataset *dataset;
    TRY(dataset_open(&quiet, &options, &dataset, err));
    enum status status = preview_visit(dataset, features, ROWS_MAX, add_row, contest, err);
    dataset_close(dataset);
    return status;
}

static enum status choose(const struct recipe *recipe, bool may_read, size_t *chosen,
                          struct error *err)
{
    const struct conf_strings *names = &recipe->job->model.item;
    struct contest contest = {.contenders = calloc(names->count, sizeof(struct contender))};
    if (contest.contenders == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    for (size_t i = 0; i < names->count; i++) {
        struct contender *next = &contest.contenders[contest.count];
        next->field = recipe_find_field(recipe, names->items[i]);
        id_set_start(&next->set, next->ids, 0);
        contest.count += towers_field_has_column(recipe, next->field);
    }
    enum status status = STATUS_OK;
    if (may_read && contest.count > 1) {
        status = count_values(&contest, &recipe->features, err);
    }
    for (size_t i = 0, most = 0; i < contest.count; i++) {
        struct contender *contender = &contest.contenders[i];
        *chosen = contender->set.count > most ? contender->field : *chosen;
        most = MAX_OF(most, contender->set.count);
        id_set_fini(&contender->set);
    }
    free(contest.contenders);
    return status;
}

enum status item_id_decide(struct job *job, bool may_read, struct error *err)
{
    static const struct conf_key name_key = {.type = CONF_STRING};
    if (job->model.item_id != NULL) {
        return STATUS_OK;
    }
    struct features *features;
    TRY(features_create(job, &features, err));
    size_t field = recipe_of(features)->item_id;
    struct buffer name = {0};
    enum status status = choose(recipe_of(features), may_read, &field, err);
    conf_format_value(&name_key, (const void *)&features->fields[field].name, &name);
    features_destroy(features);
    if (status == STATUS_OK) {
        status = name.failed ? FAIL_NO_MEMORY(err)
                             : job_decide(job, "model.item_id", err, "%s", buffer_text(&name));
    }
    buffer_fini(&name);
    return status;
}
