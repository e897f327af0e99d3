#include "trainer/data/infer/late_columns.h"

#include "common/base/log.h"
#include "common/base/name_index.h"
#include "trainer/data/input/paths.h"
#include "trainer/data/input/source.h"
#include "trainer/data/parse/header.h"

enum {
    WARNED_NAMES_BYTES = 200
};

struct last_file {
    size_t count;
    struct buffer path;
};

static void add_quoted(struct buffer *names, const char *name)
{
    if (names->size < WARNED_NAMES_BYTES) {
        buffer_printf(names, "%s'%.200s'", names->size > 0 ? ", " : "", name);
    } else if (names->data[names->size - 1] != '.') {
        buffer_printf(names, ", ...");
    }
}

static enum status note_last_file(void *context, const char *path, struct error *err)
{
    struct last_file *last = context;
    last->count++;
    last->path.size = 0;
    buffer_printf(&last->path, "%s", path);
    return last->path.failed ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

static bool find_last_file(const struct job *job, struct last_file *last)
{
    struct error ignored;
    for (size_t i = 0; i < job->data.train.count; i++) {
        if (paths_visit(job->data.train.items[i], note_last_file, last, &ignored) != STATUS_OK) {
            return false;
        }
    }
    return last->count > 1 && source_is_file(buffer_text(&last->path));
}

static struct bytes bare_name(const struct survey_column *column)
{
    return header_bare_name(text_bytes(column->name));
}

/* Lists in `added` the inputs that `survey` does not have at all. */
static void take_over(struct survey *survey, const struct survey *later,
                      struct survey_filter inputs, struct buffer *added)
{
    struct error ignored;
    struct name_index names;
    if (name_index_init(&names, &value_loose_names, survey->count, &ignored) != STATUS_OK) {
        return;
    }
    for (size_t i = 0; i < survey->count; i++) {
        name_index_add(&names, bare_name(&survey->columns[i]), i);
    }
    for (size_t i = 0; i < later->count; i++) {
        struct survey_column seen = later->columns[i];
        struct name_entry found = name_index_find(&names, bare_name(&seen));
        if (found.count == 0 && inputs.takes(inputs.context, &seen)) {
            add_quoted(added, seen.name);
        } else if (found.count == 1 && seen.values > 0 &&
                   survey_lacks(&survey->columns[found.first], inputs)) {
            seen.name = survey->columns[found.first].name;
            seen.has_namesake = false;
            seen.first_text = NULL;
            survey->columns[found.first] = seen;
        }
    }
    name_index_fini(&names);
}

void late_columns_survey(struct survey *survey, const struct survey_request *request, bool warns)
{
    bool lacks_values = false;
    for (size_t i = 0; i < survey->count; i++) {
        lacks_values |= survey_lacks(&survey->columns[i], request->inputs);
    }
    struct job job = *request->job;
    struct last_file last = {0};
    if ((lacks_values || warns) && survey_may_read_on(&job) && find_last_file(&job, &last)) {
        const char *path = buffer_text(&last.path);
        job.data.train = (struct conf_strings){&path, 1};
        struct survey_request again = {&job, lacks_values ? request->rows_max : 1, request->inputs,
                                       .reads_on = lacks_values};
        struct survey later = {0};
        struct buffer added = {0};
        struct error ignored;
        if (survey_read(&later, &again, &ignored) == STATUS_OK) {
            take_over(survey, &later, request->inputs, &added);
        }
        if (warns && added.size > 0) {
            log_warning("the model leaves out %s, which %s has and the first file lacks; to use "
                        "such columns, list all inputs in data.dense and data.sparse",
                        buffer_text(&added), path);
        }
        buffer_fini(&added);
        survey_fini(&later);
    }
    buffer_fini(&last.path);
}

void late_columns_warn_of_empty(const struct survey *survey, struct survey_filter inputs)
{
    struct buffer names = {0};
    for (size_t i = 0; i < survey->count; i++) {
        if (survey_lacks(&survey->columns[i], inputs)) {
            add_quoted(&names, survey->columns[i].name);
        }
    }
    if (names.size > 0) {
        log_warning("no value was found in %s, so any later values are read as categories; for "
                    "numbers, list all inputs in data.dense and data.sparse, and for lists, set "
                    "data.lists",
                    buffer_text(&names));
    }
    buffer_fini(&names);
}
