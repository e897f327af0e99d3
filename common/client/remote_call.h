/* remote_call.h: the calls of a remote link, as link.h describes them. */
#pragma once

#include "common/client/remote_state.h"

struct call *remote_call_create(struct link *link, bool interruptible);
void remote_call_destroy(struct call *base);
void remote_call_start(struct call *base, const struct message *request, const struct rows *rows);
enum status remote_call_wait(struct call *base, uint64_t timeout_ms, struct error *err);
/* The I/O thread: the exchange has its reply. */
void remote_call_answer(struct remote *remote, struct exchange *exchange);
