#include "trainer/data/probe.h"

enum status probe_open(struct probe *probe, const struct layout_request *request, const char *path,
                       uint64_t size, struct error *err)
{
    probe->layout = layout_create(request);
    if (probe->layout == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    struct source_name name = {.job = request->job, .path = path, .size = size};
    return row_file_examine(&probe->file, &name, request, probe->layout, err);
}

enum status probe_next(struct probe *probe, struct error *err)
{
    struct record record;
    enum status status =
        probe->blocks_begun == 0 ? STATUS_END : row_file_next(&probe->file, &record, err);
    while (status == STATUS_END && probe->layout->has_rows &&
           probe->blocks_begun < probe->layout->block_count) {
        TRY(row_file_seek(&probe->file, probe->blocks_begun++, err));
        status = row_file_next(&probe->file, &record, err);
    }
    TRY(status);
    probe->line = record.line;
    return cells_copy_padded(&probe->row, (struct bytes){record.text, record.size}, err);
}

void probe_fini(struct probe *probe)
{
    row_file_fini(&probe->file);
    layout_destroy(probe->layout);
    buffer_fini(&probe->row);
    cells_fini(&probe->cells);
    *probe = (struct probe){0};
}
