#include "trainer/eval/peaks.h"

#include "common/base/log.h"

#include <inttypes.h>
#include <math.h>

/* Lesser changes are the noise of any training. */
#define AUC_FALL_MIN 0.002
#define NDCG_FALL_SHARE_MIN 0.1
#define LOSS_RISE_SHARE_MIN 0.01

static const enum measure watched[] = {MEASURE_AUC, MEASURE_GROUP_AUC, MEASURE_LOGLOSS,
                                       MEASURE_RMSE, MEASURE_NDCG_AT_50};

void peaks_add(struct peaks *peaks, const struct evaluation *evaluation)
{
    for (size_t index = 0; index < evaluation->head_count; index++) {
        const struct head_measures *head = &evaluation->heads[index];
        for (size_t i = 0; i < COUNT_OF(watched); i++) {
            struct peak *peak = &peaks->heads[index][watched[i]];
            double value = head->values[watched[i]];
            if (head->has[watched[i]] && !isnan(value) &&
                (peak->step == 0 || measure_decline(watched[i], peak->value, value) < 0)) {
                *peak = (struct peak){evaluation->step, value};
            }
        }
    }
}

static void warn_of_head(const struct peak *peaks, const struct head_measures *head, uint64_t step)
{
    for (size_t i = 0; i < COUNT_OF(watched); i++) {
        enum measure measure = watched[i];
        struct peak peak = peaks[measure];
        double noise = measure_is_loss(measure)        ? peak.value * LOSS_RISE_SHARE_MIN
                       : measure == MEASURE_NDCG_AT_50 ? peak.value * NDCG_FALL_SHARE_MIN
                                                       : AUC_FALL_MIN;
        if (peak.step > 0 && peak.step < step &&
            measure_decline(measure, peak.value, head->values[measure]) > noise) {
            log_warning("%s%slater epochs made the model worse: its %s was %.4f at step %" PRIu64
                        ", and is %.4f at step %" PRIu64
                        ". Lower train.epochs, or set train.early_stopping to keep the best",
                        head->label == NULL ? "" : head->label, head->label == NULL ? "" : ": ",
                        measure_title(measure), peak.value, peak.step, head->values[measure], step);
            return;
        }
    }
}

void peaks_warn_of_decline(const struct peaks *peaks, const struct evaluation *last)
{
    for (size_t i = 0; i < last->head_count; i++) {
        warn_of_head(peaks->heads[i], &last->heads[i], last->step);
    }
}
