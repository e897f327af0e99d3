#include "trainer/data/parse/field_options.h"

#include "common/conf/scalar.h"
#include "common/conf/spelling.h"
#include "trainer/data/parse/number.h"

enum option {
    OPTION_SPLIT,
    OPTION_VALUED,
    OPTION_POOLING,
    OPTION_BUCKETS,
    OPTION_CROSS,
    OPTION_SPACE,
    OPTION_DIM,
    OPTION_QUERY,
    OPTION_MAX_LENGTH,
    OPTION_COUNT
};

enum {
    LENGTH_MAX = 1 << 16,
    SASREC_LENGTH = 50
};

static const char *const option_names[OPTION_COUNT] = {
    "split", "valued", "pooling", "buckets", "cross", "space", "dim", "query", "max_length"};

static enum status read_buckets(struct recipe *recipe, const struct conf_option *option,
                                struct field_rule *rule, struct error *err)
{
    const struct conf_strings *values = &option->values;
    rule->has_buckets = true;
    if (!option->is_list && strcmp(values->items[0], "log") == 0) {
        return STATUS_OK;
    }
    rule->bounds = arena_alloc(&recipe->arena, values->count * sizeof(float));
    if (rule->bounds == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    rule->bound_count = values->count;
    bool valid = option->is_list && values->count > 0;
    for (size_t i = 0; valid && i < values->count; i++) {
        valid = number_parse(values->items[i], strlen(values->items[i]), &rule->bounds[i]) &&
                (i == 0 || rule->bounds[i] > rule->bounds[i - 1]);
    }
    return valid ? STATUS_OK
                 : FAIL(err, STATUS_INVALID, "must be log, or rising bounds such as [18, 30, 65]");
}

static enum status read_cross(struct recipe *recipe, const struct conf_strings *names,
                              struct field_rule *rule, struct error *err)
{
    if (names->count < 2) {
        return FAIL(err, STATUS_INVALID, "needs two fields or more, such as [user, genres]");
    }
    rule->crossed = arena_alloc(&recipe->arena, names->count * sizeof(size_t));
    if (rule->crossed == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    rule->crossed_count = names->count;
    for (size_t i = 0; i < names->count; i++) {
        rule->crossed[i] = recipe_find_field(recipe, names->items[i]);
        if (rule->crossed[i] == recipe->features.field_count) {
            return FAIL(err, STATUS_INVALID, "'%.200s' is not a field; list it in data.sparse",
                        names->items[i]);
        }
    }
    return STATUS_OK;
}

static enum status read_pooling(const char *text, struct field_rule *rule, struct error *err)
{
    /* Attention is for the embeddings. The linear weights are averaged. */
    rule->has_attention = strcmp(text, "attention") == 0;
    text = rule->has_attention ? "mean" : text;
    for (size_t i = 0; i < POOLING_COUNT; i++) {
        if (strcmp(text, pooling_name((enum pooling)i)) == 0) {
            rule->pooling = (enum pooling)i;
            return STATUS_OK;
        }
    }
    return FAIL(err, STATUS_INVALID, "must be sum, mean, sqrt or attention, not '%.64s'", text);
}

static enum status read_query(const struct recipe *recipe, const char *name,
                              struct feature_field *field, struct error *err)
{
    size_t query = recipe_find_field(recipe, name);
    if (query == recipe->features.field_count) {
        return FAIL(err, STATUS_INVALID, "'%.200s' is not a field; list it in data.sparse", name);
    }
    field->query = &recipe->features.fields[query];
    return STATUS_OK;
}

static enum status read_scalar(struct recipe *recipe, enum option kind, const char *text,
                               struct feature_field *field, struct error *err)
{
    struct field_rule *rule = &recipe->rules[field - recipe->features.fields];
    uint64_t number;
    switch (kind) {
    case OPTION_SPLIT:
        rule->split = text[0];
        return text[1] == '\0' ? STATUS_OK
                               : FAIL(err, STATUS_INVALID, "must be one character, such as \"|\"");
    case OPTION_VALUED:
        return scalar_bool(text, &rule->is_valued, err);
    case OPTION_POOLING:
        return read_pooling(text, rule, err);
    case OPTION_DIM:
        TRY(scalar_integer(text, 1, JOB_DIM_MAX, &number, err));
        rule->dim = number;
        return STATUS_OK;
    case OPTION_QUERY:
        return read_query(recipe, text, field, err);
    case OPTION_MAX_LENGTH:
        TRY(scalar_integer(text, 1, LENGTH_MAX, &number, err));
        field->max_length = number;
        return STATUS_OK;
    default:
        rule->space = text;
        return STATUS_OK;
    }
}

static enum status read_option(struct recipe *recipe, const struct conf_option *option,
                               struct feature_field *fields, struct error *err)
{
    size_t field = recipe_find_field(recipe, option->owner);
    struct field_rule *rule = &recipe->rules[field];
    unsigned kind = 0;
    while (kind < OPTION_COUNT && strcmp(option->name, option_names[kind]) != 0) {
        kind++;
    }
    if (kind == OPTION_COUNT) {
        return FAIL(err, STATUS_INVALID, "unknown option; %s",
                    spelling_advise(option->name, option_names, OPTION_COUNT).text);
    }
    if ((rule->options_given >> kind & 1) != 0) {
        return FAIL(err, STATUS_INVALID, "given twice");
    }
    rule->options_given |= 1U << kind;
    if (kind == OPTION_BUCKETS) {
        return read_buckets(recipe, option, rule, err);
    }
    if (kind == OPTION_CROSS) {
        return read_cross(recipe, &option->values, rule, err);
    }
    return option->is_list ? FAIL(err, STATUS_INVALID, "needs one value, not a list")
                           : read_scalar(recipe, (enum option)kind, option->values.items[0],
                                         &fields[field], err);
}

/* Why the options do not go together, or NULL. */
static const char *find_conflict(const struct recipe *recipe, size_t field)
{
    const struct field_rule *rule = &recipe->rules[field];
    const struct feature_field *query = recipe->features.fields[field].query;
    if (rule->has_attention != (query != NULL)) {
        return query == NULL ? "pooling: attention needs a query, such as the field of the item"
                             : "a query needs pooling: attention";
    }
    if (query != NULL && query->query != NULL) {
        return "its query cannot be a field that is pooled by attention";
    }
    if (rule->has_attention && rule->is_valued) {
        return "attention learns the weights of the entries, so they cannot be valued";
    }
    if (rule->crossed_count > 0 && (rule->split != 0 || rule->is_valued || rule->has_buckets)) {
        return "a cross has no column, so give split, valued or buckets to the fields that it "
               "crosses";
    }
    if (rule->is_valued && rule->split == ':') {
        return "':' cannot both split the values and mark their weights";
    }
    for (size_t i = 0; i < rule->crossed_count; i++) {
        if (recipe->rules[rule->crossed[i]].crossed_count > 0) {
            return "a cross cannot hold a cross; list all of the fields in one";
        }
    }
    return NULL;
}

/* A name that is no field may be one that the job had before a warm start. */
static void read_lists(struct recipe *recipe)
{
    const struct job_data *data = &recipe->job->data;
    for (size_t i = 0; i < recipe->features.field_count; i++) {
        recipe->rules[i].has_brackets = recipe->rules[i].split != 0 && data->ids == IDS_CANONICAL;
    }
    for (size_t i = 0; i < data->lists.count; i++) {
        size_t field = recipe_find_field(recipe, data->lists.items[i]);
        if (field < recipe->features.field_count && recipe->rules[field].crossed_count == 0) {
            struct field_rule *rule = &recipe->rules[field];
            rule->split = (char)(rule->split == 0 ? ',' : rule->split);
            rule->has_brackets = true;
        }
    }
}

/* Positions need a bound. */
static void bound_sequence(const struct recipe *recipe, struct feature_field *fields)
{
    const struct job_model *model = &recipe->job->model;
    if (model->type == MODEL_SASREC && model->query.count > 0) {
        size_t field = recipe_find_field(recipe, model->query.items[0]);
        if (field < recipe->features.field_count && fields[field].max_length == 0) {
            fields[field].max_length = SASREC_LENGTH;
        }
    }
}

enum status field_options_read(struct recipe *recipe, struct feature_field *fields,
                               struct error *err)
{
    const struct conf_options *options = &recipe->job->data.fields;
    for (size_t i = 0; i < options->count; i++) {
        const struct conf_option *option = &options->items[i];
        enum status status = read_option(recipe, option, fields, err);
        if (status != STATUS_OK) {
            return FAIL_WRAP(err, status, "%.200s.%.64s", option->owner, option->name);
        }
    }
    read_lists(recipe);
    bound_sequence(recipe, fields);
    for (size_t i = 0; i < recipe->features.field_count; i++) {
        const char *conflict = find_conflict(recipe, i);
        if (conflict != NULL) {
            return FAIL(err, STATUS_INVALID, "%.200s: %s", recipe->features.fields[i].name,
                        conflict);
        }
        if ((recipe->rules[i].options_given >> OPTION_POOLING & 1) == 0 &&
            recipe_field_is_list(recipe, i)) {
            recipe->rules[i].pooling = (enum pooling)recipe->job->data.pooling;
        }
    }
    return STATUS_OK;
}

enum status field_options_check_histories(const struct recipe *recipe, struct error *err)
{
    const struct features *features = &recipe->features;
    const char *origin = job_origin(recipe->job, "data.fields");
    for (size_t i = 0; i < features->field_count; i++) {
        const struct feature_field *field = &features->fields[i];
        if ((field->query != NULL || field->max_length > 0) && !recipe_field_is_list(recipe, i)) {
            return FAIL(err, STATUS_INVALID,
                        "%s: data.fields: %.200s: it is no list, so it has no entries to attend to "
                        "or to cut. Give it a split, such as \" \", or name it in data.lists",
                        origin, field->name);
        }
        size_t dim = features->tables[field->table].dim;
        if (field->query != NULL && features->tables[field->query->table].dim != dim) {
            return FAIL(err, STATUS_INVALID,
                        "%s: data.fields: %.200s has dim %zu, but its query %.200s has %zu; give "
                        "them one dim",
                        origin, field->name, dim, field->query->name,
                        features->tables[field->query->table].dim);
        }
    }
    return STATUS_OK;
}
