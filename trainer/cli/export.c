#include "trainer/exchange/export.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/cli/subcommands.h"
#include "trainer/model/stored_settings.h"

static const struct format {
    const char *name;
    enum status (*write)(struct model_reader *reader, const char *path, struct error *err);
} formats[] = {{"onnx", export_onnx},
               {"safetensors", export_safetensors},
               {"text", export_text},
               {"checkpoint", export_checkpoint}};

static const struct format *find_format(const char *name)
{
    for (size_t i = 0; name != NULL && i < COUNT_OF(formats); i++) {
        if (strcmp(formats[i].name, name) == 0) {
            return &formats[i];
        }
    }
    return NULL;
}

/* The export needs only the checkpoint, but whoever has changed the job expects another model. */
static enum status check_job(const struct job *job, const struct model_reader *reader,
                             struct error *err)
{
    struct buffer settings = {0};
    job_describe(job, &settings);
    enum status status =
        settings.failed
            ? FAIL_NO_MEMORY(err)
            : stored_settings_check_model(&reader->manifest, buffer_bytes(&settings), err);
    buffer_fini(&settings);
    return status;
}

static enum status write_export(void *context, struct model_reader *reader, struct error *err)
{
    const struct invocation *invocation = context;
    uint64_t rows = manifest_lookup_rows(&reader->manifest);
    if (invocation->operand == NULL) {
        TRY(check_job(&invocation->job, reader, err));
    }
    log_info("using %s/step-%" PRIu64, reader->dir, reader->manifest.step);
    if (invocation->layer != NULL) {
        TRY(export_onnx_layer(reader, invocation->layer, invocation->output, err));
    } else {
        TRY(find_format(invocation->format)->write(reader, invocation->output, err));
    }
    log_info("exported %" PRIu64 " rows and the dense layers to %s", rows, invocation->output);
    if (invocation->json) {
        json_print(JSON_MEMBERS({"event", json_text("done")},
                                {"checkpoint", json_count(reader->manifest.step)},
                                {"table_rows", json_count(rows)}));
    }
    return STATUS_OK;
}

enum status command_export(struct invocation *invocation, struct error *err)
{
    if (find_format(invocation->format) == NULL) {
        return FAIL(err, STATUS_INVALID, "--format takes onnx, safetensors, text or checkpoint");
    }
    if (invocation->output == NULL || invocation->output[0] == '\0') {
        return FAIL(err, STATUS_INVALID, "name the export with --output PATH");
    }
    if (invocation->layer != NULL && find_format(invocation->format)->write != export_onnx) {
        return FAIL(err, STATUS_INVALID,
                    "--layer is for --format onnx; `trainer embed` writes a layer's vectors");
    }
    TRY(check_output(invocation, err));
    struct checkpoint_selector selector;
    TRY(flag_selector(invocation, &selector, err));
    struct model_reader reader;
    enum status status = model_reader_use(&reader, &invocation->job, selector, invocation->stop,
                                          write_export, invocation, err);
    model_reader_close(&reader);
    return status;
}
