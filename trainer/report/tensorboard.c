#include "trainer/report/tensorboard.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/protobuf.h"
#include "common/checkpoint/folder.h"

#include <fcntl.h>
#include <inttypes.h>
#include <isa-l/crc.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

/* Field numbers of TensorFlow's Event, Summary and Summary.Value. */
enum {
    EVENT_TIME = 1,
    EVENT_STEP = 2,
    EVENT_VERSION = 3,
    EVENT_SUMMARY = 5
};
enum {
    SUMMARY_VALUE = 1,
    VALUE_TAG = 1,
    VALUE_NUMBER = 2
};

/* CRC-32C, rotated and offset as the record format asks. */
static uint32_t masked_crc(void *data, size_t size)
{
    uint32_t crc = ~crc32_iscsi(data, (int)size, UINT32_MAX);
    return (crc >> 15 | crc << 17) + 0xa282ead8;
}

/* Releases `event`. */
static void write_event(struct tensorboard *log, struct buffer *event)
{
    protobuf_double(event, EVENT_TIME, (double)clock_wall_us() / 1e6);
    uint64_t size = event->size;
    struct buffer record = {.failed = event->failed};
    buffer_append(&record, &size, sizeof size);
    buffer_append(&record, &(uint32_t){masked_crc(&size, sizeof size)}, sizeof(uint32_t));
    buffer_append(&record, event->data, size);
    buffer_append(&record, &(uint32_t){masked_crc(event->data, size)}, sizeof(uint32_t));
    if (record.failed || !file_write_all(log->fd, record.data, record.size)) {
        struct error err;
        error_set_errno(&err, "cannot write to train.log_dir, so the log ends here");
        log_warning("%s", err.message);
        tensorboard_close(log);
    }
    buffer_fini(&record);
    buffer_fini(event);
}

enum status tensorboard_open(struct tensorboard *log, const char *folder, struct error *err)
{
    char name[96];
    snprintf(name, sizeof name, "events.out.tfevents.%" PRIu64 ".%016" PRIu64 ".sherd",
             clock_wall_us() / 1000000, clock_wall_us());
    struct folder opened;
    enum status status = folder_open(&opened, NULL, folder, true, err);
    if (status == STATUS_OK) {
        status = folder_open_file(&opened, name, O_WRONLY | O_CREAT | O_EXCL, &log->fd, err);
    }
    folder_close(&opened);
    if (status != STATUS_OK) {
        return FAIL_WRAP(err, STATUS_INVALID, "train.log_dir");
    }
    log->is_open = true;
    struct buffer event = {0};
    protobuf_text(&event, EVENT_VERSION, "brain.Event:2");
    write_event(log, &event);
    return STATUS_OK;
}

void tensorboard_close(struct tensorboard *log)
{
    if (log->is_open) {
        close(log->fd);
        log->is_open = false;
    }
}

void tensorboard_add(struct tensorboard *log, const char *tag, uint64_t step, double value)
{
    if (!log->is_open || !isfinite(value)) {
        return;
    }
    struct buffer scalar = {0};
    struct buffer summary = {0};
    struct buffer event = {0};
    protobuf_text(&scalar, VALUE_TAG, tag);
    protobuf_float(&scalar, VALUE_NUMBER, (float)value);
    protobuf_message(&summary, SUMMARY_VALUE, &scalar);
    protobuf_integer(&event, EVENT_STEP, step);
    protobuf_message(&event, EVENT_SUMMARY, &summary);
    write_event(log, &event);
}
