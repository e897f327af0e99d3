#include "trainer/model/arrow_source.h"

#include "trainer/data/input/record_reader.h"
#include "trainer/data/parse/packed_row.h"

enum status arrow_source_open(struct arrow_source *source, const struct setup *setup,
                              const char *layer, struct ArrowArrayStream *stream, struct error *err)
{
    if (recipe_of(setup->features)->format != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "this model reads libsvm, libffm, slot or vw lines, which have no columns; "
                    "give it lines of text");
    }
    if (layer != NULL) {
        TRY(named_output_init(&source->output, setup, layer, err));
    }
    source->job = *setup->job;
    source->job.data.unread = source->output.unread;
    struct layout_request request = {
        .job = &source->job, .features = setup->features, .is_for_feed = true};
    if ((source->layout = layout_create(&request)) == NULL) {
        return FAIL_NO_MEMORY(err);
    }
    source->layout->split = packed_row_split;
    struct ArrowSchema schema;
    if (stream->get_schema(stream, &schema) != 0) {
        return FAIL(err, STATUS_INVALID, "the stream gives no schema");
    }
    enum status status = strcmp(schema.format, "+s") == 0
                             ? arrow_rows_place(&request, &schema, source->layout, err)
                             : FAIL(err, STATUS_INVALID, "the stream's rows have no columns");
    ARROW_RELEASE(&schema);
    TRY(status);
    TRY(names_check_inputs(source->layout, err));
    TRY(arrow_rows_plan(&request, source->layout, err));
    return arrow_rows_start(&source->rows, &source->job, source->layout, stream, err);
}

void arrow_source_close(struct arrow_source *source)
{
    arrow_rows_fini(&source->rows);
    layout_destroy(source->layout);
    named_output_fini(&source->output);
}

static enum status next_row(void *context, const struct layout **layout, struct bytes *record,
                            struct error *err)
{
    struct arrow_source *source = context;
    *layout = source->layout;
    enum status status = arrow_rows_next(&source->rows, RECORD_BYTES_MAX, record, err);
    if (status == STATUS_INVALID) {
        /* The reader cannot go on, so this is no row to skip. */
        return FAIL_WRAP(err, STATUS_CORRUPT, "rows[%zu]", source->rows_given);
    }
    source->rows_given++;
    return status;
}

struct row_source arrow_source_rows(struct arrow_source *source)
{
    return (struct row_source){source, next_row};
}
