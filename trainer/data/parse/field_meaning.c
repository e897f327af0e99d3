#include "trainer/data/parse/field_meaning.h"

#include "common/conf/format.h"
#include "trainer/data/parse/recipe.h"

static void describe_name(const char *name, struct buffer *out)
{
    static const struct conf_key key = {.type = CONF_STRING};
    conf_format_value(&key, (const void *)&name, out);
}

void field_describe(const struct features *features, size_t field, struct buffer *out)
{
    const struct field_rule *rule = &recipe_of(features)->rules[field];
    buffer_printf(out, "valued=%s\npooling=%s\nids=%s\nsplit=", rule->is_valued ? "true" : "false",
                  rule->has_attention ? "attention" : pooling_name(rule->pooling),
                  rule->is_numeric ? "numbers" : "hashed");
    describe_name(rule->split == 0 ? "none" : (char[]){rule->split, '\0'}, out);
    buffer_printf(out, "\nspace=");
    describe_name(rule->space, out);
    buffer_printf(out, "\nbuckets=%s",
                  rule->bound_count > 0 ? "["
                  : rule->has_buckets   ? "log"
                                        : "none");
    for (size_t i = 0; i < rule->bound_count; i++) {
        /* The sum turns -0 into 0. */
        buffer_printf(out, "%.9g%s", (double)rule->bounds[i] + 0.0,
                      i + 1 < rule->bound_count ? ", " : "]");
    }
    buffer_printf(out, "\ncross=%s", rule->crossed_count > 0 ? "[" : "none");
    for (size_t i = 0; i < rule->crossed_count; i++) {
        describe_name(features->fields[rule->crossed[i]].name, out);
        buffer_printf(out, "%s", i + 1 < rule->crossed_count ? ", " : "]");
    }
    const struct feature_field *own = &features->fields[field];
    buffer_printf(out, "\nmax_length=%zu\nquery=", own->max_length);
    describe_name(own->query == NULL ? "none" : own->query->name, out);
    buffer_printf(out, "\n");
}

uint64_t field_seed(const struct features *features, size_t field)
{
    return recipe_of(features)->seeds[field];
}

bool dense_columns_agree(const struct features *one, size_t column, const struct features *other,
                         size_t other_column)
{
    const struct number_encoding *a = &recipe_of(one)->numbers;
    const struct number_encoding *b = &recipe_of(other)->numbers;
    size_t count = features_dense_inputs(one, column);
    bool agree = count == features_dense_inputs(other, other_column);
    for (size_t k = 0; agree && one->dense_starts != NULL && k < count; k++) {
        size_t i = one->dense_starts[column] + k;
        size_t j = other->dense_starts[other_column] + k;
        agree = a->low[i] == b->low[j] && a->high[i] == b->high[j] && a->zero[i] == b->zero[j];
    }
    return agree;
}
