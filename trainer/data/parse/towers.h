/* towers.h: what retrieval adds to a recipe: which field identifies the item, and the hidden field
 * by which items are counted. */
#pragma once

#include "trainer/data/parse/recipe.h"

/* Once the fields have their options, and before they join their spaces. Sets `item_id`. */
void towers_resolve(struct recipe *recipe, struct feature_field *fields);
/* Once the fields have their tables. Both arrays need room for one more. */
void towers_add_counts(struct recipe *recipe, struct feature_field *fields,
                       struct feature_table *tables);
/* Last of all. Checks the names in model.query, model.item and model.item_id. */
MUST_USE enum status towers_check(const struct recipe *recipe, struct error *err);

/* Whether model.item_id may name this field. */
static inline bool towers_field_has_column(const struct recipe *recipe, size_t field)
{
    return field < recipe->features.field_count && recipe->rules[field].crossed_count == 0;
}

/* Whether the field's values are items that the query has met. */
static inline bool towers_field_is_history(const struct recipe *recipe, size_t field)
{
    return recipe->rules[field].leader == recipe->rules[recipe->item_id].leader &&
           field != recipe->item_id && !recipe->rules[field].describes_item;
}
