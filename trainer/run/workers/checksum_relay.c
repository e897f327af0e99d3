#include "trainer/run/workers/checksum_relay.h"

enum {
    STOP_POLL_MS = 50
};

enum status checksum_relay_exchange(struct session *session, const struct dataset *dataset,
                                    struct error *err)
{
    struct buffer list = {0};
    checksums_list(dataset, &list);
    struct message exchange = {.type = MESSAGE_CHECKSUMS,
                               .checksums = {buffer_bytes(&list), .wants_all = true}};
    enum status status = list.failed ? FAIL_NO_MEMORY(err) : session_call(session, &exchange, err);
    if (status == STATUS_OK) {
        checksums_merge(dataset, session->call->replies[0]->checksums_reply.list);
    }
    buffer_fini(&list);
    return status;
}

enum status checksum_relay_report(void *call, struct bytes list, const _Atomic bool *stop,
                                  struct error *err)
{
    struct message report = {.type = MESSAGE_CHECKSUMS, .checksums.list = list};
    call_start(call, &report, NULL);
    enum status status = STATUS_AGAIN;
    while (status == STATUS_AGAIN) {
        status = *stop ? FAIL(err, STATUS_CANCELLED, "reading was cancelled")
                       : call_wait(call, STOP_POLL_MS, err);
    }
    return status;
}
