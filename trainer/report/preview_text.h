/* preview_text.h: shows how a row has been read, on stdout. */
#pragma once

#include "trainer/data/infer/preview.h"

MUST_USE enum status report_preview_row(bool json, const struct preview_row *row,
                                        const struct features *features, struct error *err);
