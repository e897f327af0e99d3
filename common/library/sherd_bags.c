/* libsherd: the arithmetic of bags of ids, for a framework's embedding layer. */
#include "common/library/sherd_status.h"
#include "common/table/tree_sum.h"

/* Short rows take few of these. A plain loop would spend its time choosing among longer vectors. */
typedef float quad __attribute__((vector_size(4 * sizeof(float)), aligned(4), may_alias));

enum sherd_status sherd_distinct_ids(const uint64_t *ids, size_t count, uint64_t *distinct,
                                     size_t *distinct_count, uint32_t *numbers,
                                     struct sherd_error *err)
{
    struct error cause;
    struct tree_sum sum = {0};
    enum status status = tree_sum_reset(&sum, 0, count, &cause);
    if (status == STATUS_OK) {
        status = tree_sum_add(&sum, 0, &(struct rows){.ids = ids, .count = count}, numbers, &cause);
    }
    *distinct_count = status == STATUS_OK ? sum.count : 0;
    if (*distinct_count > 0) {
        memcpy(distinct, tree_sum_ids(&sum), sum.count * sizeof *distinct);
    }
    tree_sum_fini(&sum);
    return sherd_report(status, &cause, err);
}

void sherd_add_bag_gradients(const float *gradients, size_t bag_count, size_t dim,
                             const uint32_t *bounds, const uint32_t *numbers, float *sums)
{
    for (size_t bag = 0; bag < bag_count; bag++) {
        const float *gradient = gradients + bag * dim;
        for (size_t entry = bounds[bag]; entry < bounds[bag + 1]; entry++) {
            float *sum = sums + numbers[entry] * dim;
            size_t i = 0;
            for (; i + 4 <= dim; i += 4) {
                *(quad *)(sum + i) += *(const quad *)(gradient + i);
            }
            for (; i < dim; i++) {
                sum[i] += gradient[i];
            }
        }
    }
}
