#include "trainer/data/parse/label_weights.h"

#include "trainer/data/parse/label_evidence.h"
#include "trainer/data/parse/line.h"

#include <inttypes.h>

enum {
    ROWS_MAX = 500,
    /* If so many rows all start with one index, it is a feature that every row has. */
    ALIKE_ROWS_MIN = 20
};

enum status label_weights_find(const struct layout_request *request, struct record first,
                               struct records *records, struct layout *layout, struct error *err)
{
    const struct job *job = request->job;
    if (!line_format_of(job->data.format)->has_label_weights || job->data.labels.count != 1) {
        return STATUS_OK;
    }
    struct label_evidence evidence = {0};
    struct record record = first;
    enum status status = STATUS_OK;
    while (status == STATUS_OK) {
        label_evidence_add(&evidence, job, (struct bytes){record.text, record.size});
        bool is_enough = evidence.has_non_label || evidence.rows == ROWS_MAX;
        status = is_enough ? STATUS_END : records_next(records, &record, err);
    }
    if (status != STATUS_END) {
        return status;
    }
    if (request->with_labels) {
        /* A later row that is wrong is reported in its turn. */
        layout->has_label_weights = evidence.rows > 0;
        return STATUS_OK;
    }
    layout->has_label_weights = label_evidence_is_proof(&evidence);
    /* Where any number is a label, every row could start with one, so it takes a further sign. */
    struct job_label label = job_label(job, 0);
    bool is_telling =
        (!label.is_regression && !label_is_mapped(&label)) || label_evidence_stands_out(&evidence);
    if (job->data.ids == IDS_CANONICAL && is_telling && evidence.has_weight &&
        !evidence.has_non_label && !evidence.has_non_feature &&
        (evidence.has_two_labels || evidence.rows < ALIKE_ROWS_MIN)) {
        return FAIL(err, STATUS_INVALID,
                    "%s:%" PRIu64 ": cannot tell whether the rows start with label:weight or with "
                    "a feature; start each with a plain label, such as 0, which is not read",
                    records->name.path, first.line);
    }
    return STATUS_OK;
}
