#include "trainer/model/onnx_signature.h"

#include "trainer/data/parse/recipe.h"

/* The scores take every input, even one that no layer reads. */
bool onnx_takes_dense(const struct model_output *output)
{
    bool takes = false;
    for (size_t column = 0; !takes && column < output->graph->features->dense_count; column++) {
        takes = output->value == NO_VALUE || model_output_reads_dense(output, column);
    }
    return takes;
}

bool onnx_takes_field(const struct model_output *output, size_t field)
{
    return output->value == NO_VALUE || model_output_reads_field(output, field);
}

/* Padding cannot be told from an entry whose value is 0, which counts. */
bool onnx_field_has_count(const struct model_output *output, size_t field)
{
    const struct features *features = output->graph->features;
    return recipe_of(features)->rules[field].pooling == POOLING_MEAN ||
           features->fields[field].max_length > 0 || model_output_reads_entries(output, field);
}
