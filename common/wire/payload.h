/* payload.h: the rows of several tables in one message. No I/O; any thread.
 *
 * A request's payload is a count for each table, then all ids, then all values, in table order.
 * A prefetch has no values, and its reply has nothing else. Values are floats in memory, and on the
 * wire too unless the request has `bf16`. */
#pragma once

#include "common/table/schema.h"
#include "common/wire/message.h"

bool payload_is_bf16(const struct message *request);
/* Floats in each row that a prefetch or a send moves, either way. Its kind must be valid. */
size_t payload_width(const struct message *request, const struct table_spec *spec);
/* Of all the values that go with these counts. */
size_t payload_value_bytes(const struct message *request, const struct schema *schema,
                           const struct rows *rows);
/* Points each table's `values` into one array. */
void payload_place_values(const struct message *request, const struct schema *schema,
                          struct rows *rows, float *values);

/* Appends a payload of rows[t].count unset rows, and points `rows` at them. The size of
 * `out` must be a multiple of 8. False if out of memory. */
MUST_USE bool payload_reserve(const struct message *request, const struct schema *schema,
                              struct rows *rows, struct buffer *out);
/* Appends a copy of the rows. */
MUST_USE bool payload_append(const struct message *request, const struct schema *schema,
                             const struct rows *rows, struct buffer *out);

/* Turns the last `value_bytes` of a body from floats into bf16. */
void payload_narrow(struct buffer *body, size_t value_bytes);
/* `floats` holds twice the bytes of `values`, which are bf16. */
void payload_widen(struct bytes values, float *floats);

/* Checks the kind and the sizes, and points rows[schema->count] into `payload`. */
MUST_USE enum status payload_parse(const struct message *request, const struct schema *schema,
                                   struct bytes payload, struct rows *rows, struct error *err);
/* The same for a request off the wire, whose values may have to be widened into `floats`. */
MUST_USE enum status payload_receive(const struct message *request, const struct schema *schema,
                                     struct rows *rows, struct buffer *floats, struct error *err);
