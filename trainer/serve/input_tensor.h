/* input_tensor.h: one input of the Open Inference Protocol, read a row at a time. Its data are
 * JSON, or Triton's binary extension, whose values mean what they do in Parquet. One thread at a
 * time. */
#pragma once

#include "trainer/data/arrow/arrow_schema.h"
#include "trainer/data/format/json_scan.h"

/* Starts as {0}. It borrows from the request's body. */
struct input_tensor {
    struct buffer name;
    uint64_t rows, width; /* Its shape is [rows], or [rows, width]. */
    bool is_binary;

    struct json_cursor data;
    bool is_nested;
    struct arrow_column column;
    struct buffer values, offsets; /* As Arrow has them. */
    uint64_t row;
    struct buffer cell;
};

/* Reads the object at `cursor`. If it has binary data, it takes them from the start of `binary`. */
MUST_USE enum status input_tensor_read(struct input_tensor *tensor, struct json_cursor *cursor,
                                       struct bytes *binary, struct error *err);
void input_tensor_fini(struct input_tensor *tensor);

/* The next row's value, valid until the next call. With a width other than 1, it is a list. Data
 * that do not fit the shape are STATUS_INVALID, at the last row if they are too many. */
MUST_USE enum status input_tensor_next(struct input_tensor *tensor, struct json_entry *value,
                                       struct error *err);
