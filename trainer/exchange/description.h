/* description.h: what every export says of how raw values become inputs. */
#pragma once

#include "trainer/model/model_reader.h"

/* Appends what a server needs besides the weights, as one line of JSON. */
void export_describe(const struct model_reader *reader, struct buffer *out);
/* The lowest version whose readers would score this model rightly. */
const char *export_version(const struct model_reader *reader);
