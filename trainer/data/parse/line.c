#include "trainer/data/parse/line.h"

#include "trainer/data/parse/format_libffm.h"
#include "trainer/data/parse/format_libsvm.h"
#include "trainer/data/parse/format_multislot.h"
#include "trainer/data/parse/format_slot.h"
#include "trainer/data/parse/format_vw.h"

#include <strings.h>

static const struct line_format *const formats[] = {
    [FORMAT_LIBSVM] = &libsvm_format, [FORMAT_LIBFM] = &libsvm_format,
    [FORMAT_LIBFFM] = &libffm_format, [FORMAT_MULTISLOT] = &multislot_format,
    [FORMAT_SLOT] = &slot_format,     [FORMAT_SLOT_REVERSED] = &slot_reversed_format,
    [FORMAT_VW] = &vw_format,
};

const struct line_format *line_format_of(uint64_t data_format)
{
    ASSERT(data_format < COUNT_OF(formats));
    return formats[data_format];
}

static bool drop_ending(struct bytes *name, const char *ending)
{
    size_t size = strlen(ending);
    bool found = name->size >= size &&
                 strncasecmp((const char *)name->data + name->size - size, ending, size) == 0;
    name->size -= found ? size : 0;
    return found;
}

bool path_has_extension(const char *path, const char *extension)
{
    struct bytes name = text_bytes(path);
    if (!drop_ending(&name, ".gz")) {
        drop_ending(&name, ".zst");
    }
    return drop_ending(&name, extension);
}

uint64_t line_format_by_name(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        for (size_t j = 0; formats[i] != NULL && j < COUNT_OF(formats[i]->extensions); j++) {
            const char *extension = formats[i]->extensions[j];
            if (extension != NULL && path_has_extension(path, extension)) {
                return i;
            }
        }
    }
    return FORMAT_AUTO;
}

enum status line_split(struct line *line, const struct job_data *data, struct bytes text,
                       struct error *err)
{
    struct bytes none = {"", 0};
    line->label = line->weight = line->tag = none;
    line->count = 0;
    buffer_clear(&line->storage);
    enum status status = line_format_of(data->format)->split(data, text, line, err);
    line->items = (const void *)line->storage.data;
    return status;
}

struct bytes line_find(const struct line *line, const char *name)
{
    for (size_t i = 0; i < line->count; i++) {
        if (bytes_equal(line->items[i].slot, text_bytes(name))) {
            return line->items[i].text;
        }
    }
    return strcmp(name, "tag") == 0 || strcmp(name, "qid") == 0 ? line->tag : text_bytes("");
}

void line_fini(struct line *line)
{
    buffer_fini(&line->storage);
    buffer_fini(&line->places);
}
