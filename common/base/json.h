/* json.h: builds jansson's values from ours, and writes them. For the programs only: libsherd does
 * not link jansson.
 *
 * NULL stands for a lack of memory. Each function takes over the values that it is given, and a
 * container that is given NULL becomes NULL, so that no part of a value is ever written alone. */
#pragma once

#include "common/base/memory.h"

#include <jansson.h>

/* In these and in keys, bytes that are not UTF-8 become U+FFFD. */
json_t *json_text(const char *text);
json_t *json_bytes(struct bytes text);
/* Exact below 2^63, where jansson's integers end. */
json_t *json_count(uint64_t value);
/* null if it is not finite. It is written with nine digits, which bring any float back exactly. */
json_t *json_number(double value);

struct json_member {
    const char *key;
    json_t *value;
};

/* An object: `JSON_MEMBERS({"event", json_text("done")}, {"rows", json_count(rows)})`. */
#define JSON_MEMBERS(...) json_members((struct json_member[]){__VA_ARGS__, {NULL, NULL}})
json_t *json_members(const struct json_member *members);
void json_put(json_t **object, const char *key, json_t *value);
/* Puts all the members of `more`. */
void json_merge(json_t **object, json_t *more);
void json_push(json_t **array, json_t *value);

/* Appends the value as one line of text, as buffer_printf would, with no line break. */
void json_write(json_t *value, struct buffer *out);
/* Writes it as a line of stdout, and flushes. */
void json_print(json_t *value);
