#include "trainer/run/workers/checksum_relay.h"

enum {
    STOP_POLL_MS = 50
};

/* A `wait_ms` sends it to the first server alone. */
static struct message request(uint64_t kind, struct bytes list)
{
    return (struct message){.type = MESSAGE_STATE, .kind = kind, .wait_ms = 1, .list = list};
}

enum status checksum_relay_exchange(struct session *session, const struct dataset *dataset,
                                    struct error *err)
{
    struct buffer list = {0};
    checksums_list(dataset, &list);
    struct message exchange = request(STATE_EXCHANGE_CHECKSUMS, buffer_bytes(&list));
    enum status status = list.failed ? FAIL_NO_MEMORY(err) : session_call(session, &exchange, err);
    if (status == STATUS_OK) {
        checksums_merge(dataset, session->call->replies[0]->list);
    }
    buffer_fini(&list);
    return status;
}

enum status checksum_relay_report(void *call, struct bytes list, const _Atomic bool *stop,
                                  struct error *err)
{
    struct message report = request(STATE_REPORT_CHECKSUMS, list);
    call_start(call, &report, NULL);
    enum status status = STATUS_AGAIN;
    while (status == STATUS_AGAIN) {
        status = *stop ? FAIL(err, STATUS_CANCELLED, "reading was cancelled")
                       : call_wait(call, STOP_POLL_MS, err);
    }
    return status;
}
