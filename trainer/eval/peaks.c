#include "trainer/eval/peaks.h"

#include "common/base/log.h"

#include <inttypes.h>
#include <math.h>

/* Lesser changes are the noise of any training. */
#define AUC_FALL_MIN 0.002
#define LOSS_RISE_SHARE_MIN 0.01

static const enum measure watched[] = {MEASURE_AUC, MEASURE_GROUP_AUC, MEASURE_LOGLOSS,
                                       MEASURE_RMSE};

static double decline(enum measure measure, double before, double after)
{
    return measure_is_loss(measure) ? after - before : before - after;
}

void peaks_add(struct peaks *peaks, const struct evaluation *evaluation)
{
    for (size_t i = 0; i < COUNT_OF(watched); i++) {
        enum measure measure = watched[i];
        double value = evaluation->values[measure];
        if (evaluation->has[measure] && !isnan(value) &&
            (peaks->steps[measure] == 0 || decline(measure, peaks->values[measure], value) < 0)) {
            peaks->steps[measure] = evaluation->step;
            peaks->values[measure] = value;
        }
    }
}

void peaks_warn_of_decline(const struct peaks *peaks, const struct evaluation *last)
{
    for (size_t i = 0; i < COUNT_OF(watched); i++) {
        enum measure measure = watched[i];
        double peak = peaks->values[measure];
        double noise = measure_is_loss(measure) ? peak * LOSS_RISE_SHARE_MIN : AUC_FALL_MIN;
        if (peaks->steps[measure] > 0 && peaks->steps[measure] < last->step &&
            decline(measure, peak, last->values[measure]) > noise) {
            log_warning("later epochs made the model worse: its %s was %.4f at step %" PRIu64
                        ", and is %.4f at step %" PRIu64
                        ". Lower train.epochs, or set train.early_stopping to keep the best",
                        measure_title(measure), peak, peaks->steps[measure], last->values[measure],
                        last->step);
            return;
        }
    }
}
