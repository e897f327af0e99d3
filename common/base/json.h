/* json.h: writes one JSON object a line. One thread for each object. */
#pragma once

#include "common/base/memory.h"

/* Starts as {0}, with the outer object open. `key` is NULL for an item of an array. */
struct json {
    struct buffer text;
};

/* Bytes that are not UTF-8 become U+FFFD. */
void json_text(struct json *json, const char *key, const char *text);
void json_integer(struct json *json, const char *key, uint64_t value);
/* null if it is not finite. */
void json_number(struct json *json, const char *key, double value);
void json_bool(struct json *json, const char *key, bool value);
/* `bracket` is '{' or '[' to open, and '}' or ']' to close. */
void json_open(struct json *json, const char *key, char bracket);
void json_close(struct json *json, char bracket);

/* Writes the line to stdout, flushes, and releases the object. */
void json_print(struct json *json);
