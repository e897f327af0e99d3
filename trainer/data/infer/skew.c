#include "trainer/data/infer/skew.h"

#include "common/base/hash.h"
#include "common/base/text.h"
#include "trainer/data/parse/slot_routes.h"

#include <iconv.h>
#include <math.h>
#include <string.h>

#define UNSEEN_SHARE_MAX 0.9
/* An input counts as absent once so many empty rows would come by chance less often than this. */
#define CHANCE_MAX 0.01

enum {
    WARNINGS_MAX = 10,
    EXAMPLES_SHOWN = 3,
    EXAMPLE_BYTES_SHOWN = 48,
    ABSENT_ROWS_MIN = 100 /* Where no training row shows how often the field has a value. */
};

struct explaining {
    const struct skew *skew;
    const struct features *features;
    skew_lookup lookup;
    const void *context;
    struct value_sample training; /* Taken when it is first needed. */
    struct buffer *warnings;
    size_t warning_count;
    uint64_t subjects;
};

/* A field's sampled values, by whether the model has seen them. */
struct examples {
    struct sampled_values seen[TEXT_KIND_COUNT], unseen[TEXT_KIND_COUNT];
};

enum status skew_init(struct skew *skew, const struct job *job, const struct features *features,
                      const struct dataset *dataset, struct error *err)
{
    *skew = (struct skew){.job = job};
    TRY(unseen_init(&skew->unseen, features, err));
    return value_sample_take(&skew->sample, dataset, features, err);
}

void skew_fini(struct skew *skew)
{
    value_sample_fini(&skew->sample);
    unseen_fini(&skew->unseen);
}

void skew_report_fini(struct skew_report *report)
{
    buffer_fini(&report->shares);
    buffer_fini(&report->warnings);
}

static enum status need_training(struct explaining *explaining, struct error *err)
{
    if (explaining->training.features != NULL) {
        return STATUS_OK;
    }
    return value_sample_take_training(&explaining->training, explaining->skew->job,
                                      explaining->features, err);
}

/* `unknown` is the state of the ids that the lookup cannot tell. */
static enum status sort_examples(const struct explaining *explaining,
                                 const struct value_sample *sample, size_t field,
                                 enum id_state unknown, struct examples *examples,
                                 struct error *err)
{
    *examples = (struct examples){0};
    for (enum text_kind kind = 0; kind < TEXT_KIND_COUNT; kind++) {
        const struct sampled_values *values = &sample->fields[field].kinds[kind];
        uint8_t states[SAMPLED_VALUES_MAX];
        if (values->count > 0) {
            TRY(explaining->lookup(explaining->context, field, values->ids, values->count, states,
                                   err));
        }
        for (size_t i = 0; i < values->count; i++) {
            enum id_state state = states[i] == ID_UNKNOWN ? unknown : states[i];
            struct sampled_values *side = state == ID_SEEN ? examples->seen : examples->unseen;
            side[kind].texts[side[kind].count++] = values->texts[i];
        }
    }
    return STATUS_OK;
}

/* The files may have changed since the training, so only values that the model has will do. */
static enum status find_trained(struct explaining *explaining, size_t field,
                                struct examples *trained, struct error *err)
{
    TRY(need_training(explaining, err));
    return sort_examples(explaining, &explaining->training, field, ID_SEEN, trained, err);
}

static size_t count_examples(const struct sampled_values kinds[TEXT_KIND_COUNT])
{
    return kinds[TEXT_ASCII].count + kinds[TEXT_UTF8].count + kinds[TEXT_NOT_UTF8].count;
}

/* Whether it is UTF-8 that was once read as Windows-1252, which makes two letters of one. */
static bool is_decoded_twice(const char *text)
{
    iconv_t encoder = iconv_open("WINDOWS-1252", "UTF-8");
    if ((intptr_t)encoder == -1) {
        return false;
    }
    char bytes[256] = "";
    char *in = (char *)text;
    char *out = bytes;
    size_t in_size = strlen(text);
    size_t out_size = sizeof bytes - 1;
    bool is_encoded = iconv(encoder, &in, &in_size, &out, &out_size) == 0;
    iconv_close(encoder);
    return is_encoded && text_kind_of(bytes) == TEXT_UTF8;
}

static bool is_misread(const struct sampled_values kinds[TEXT_KIND_COUNT])
{
    for (size_t i = 0; i < kinds[TEXT_UTF8].count; i++) {
        if (is_decoded_twice(kinds[TEXT_UTF8].texts[i])) {
            return true;
        }
    }
    return kinds[TEXT_NOT_UTF8].count > 0;
}

/* NULL unless an encoding is the likely reason for the unseen values. */
static const char *advise_on_encoding(const struct examples *given, const struct examples *trained)
{
    if (given->unseen[TEXT_NOT_UTF8].count > 0) {
        return "These rows are not UTF-8: name their encoding in data.encoding, such as "
               "windows-1252";
    }
    if (is_misread(given->unseen)) {
        return "These rows look like UTF-8 read as another encoding: check data.encoding";
    }
    if (given->unseen[TEXT_UTF8].count > 0 && is_misread(trained->seen)) {
        return "The training rows were read in a wrong encoding: train again with theirs in "
               "data.encoding";
    }
    return NULL;
}

/* Bytes that a terminal cannot show are written as \xfc. */
static void append_quoted(struct buffer *out, const char *text)
{
    buffer_printf(out, "'");
    const char *at = text;
    while (*at != '\0' && at < text + EXAMPLE_BYTES_SHOWN) {
        int length = text_printable_length(at);
        if (length == 0) {
            buffer_printf(out, "\\x%02x", (unsigned char)*at);
        } else {
            buffer_printf(out, "%.*s", length, at);
        }
        at += MAX_OF(length, 1);
    }
    buffer_printf(out, "%s'", *at != '\0' ? "..." : "");
}

/* Those that are not ASCII come first, as they show an encoding. */
static void append_examples(struct buffer *out, const char *lead,
                            const struct sampled_values kinds[TEXT_KIND_COUNT])
{
    size_t shown = 0;
    for (size_t kind = TEXT_KIND_COUNT; kind-- > 0;) {
        for (size_t i = 0; i < kinds[kind].count && shown < EXAMPLES_SHOWN; i++) {
            buffer_printf(out, "%s", shown++ == 0 ? lead : ", ");
            append_quoted(out, kinds[kind].texts[i]);
        }
    }
}

static void append_trained(struct buffer *out, const struct examples *given,
                           const struct examples *trained)
{
    const struct sampled_values *seen =
        count_examples(trained->seen) > 0 ? trained->seen : given->seen;
    append_examples(out, "; training had ", seen);
    if (count_examples(seen) == 0) {
        buffer_printf(out, "; data.train has no trained value at hand to compare");
    }
}

/* False if there are too many to show. */
static bool start_warning(struct explaining *explaining, const char *role, const char *name)
{
    explaining->subjects = hash_draw(explaining->subjects, hash_name(name));
    if (explaining->warning_count++ >= WARNINGS_MAX) {
        return false;
    }
    buffer_printf(explaining->warnings, "%s ", role);
    append_quoted(explaining->warnings, name);
    return true;
}

static bool is_absence_odd(const struct explaining *explaining, size_t trained_filled_rows)
{
    double empty_rate = 1 - (double)trained_filled_rows / (double)explaining->training.rows;
    return trained_filled_rows > 0 &&
           pow(empty_rate, (double)explaining->skew->unseen.rows) < CHANCE_MAX;
}

/* A header would refuse a wrong name, but a slot that no row has is just empty. */
static bool may_be_misnamed(const struct explaining *explaining, const char *name,
                            size_t trained_filled_rows)
{
    return recipe_of(explaining->features)->format != NULL && trained_filled_rows == 0 &&
           explaining->skew->unseen.rows >= ABSENT_ROWS_MIN &&
           routes_slot_of(name).size == strlen(name);
}

static enum status explain_dense(struct explaining *explaining, size_t column, struct error *err)
{
    if (explaining->skew->unseen.dense_is_filled[column]) {
        return STATUS_OK;
    }
    TRY(need_training(explaining, err));
    size_t filled_rows = explaining->training.dense_filled_rows[column];
    const char *name = explaining->features->dense_names[column];
    bool warns =
        is_absence_odd(explaining, filled_rows) || may_be_misnamed(explaining, name, filled_rows);
    if (!warns || !start_warning(explaining, "dense column", name)) {
        return STATUS_OK;
    }
    buffer_printf(explaining->warnings, " is absent, empty or 0 in every row");
    if (filled_rows == 0) {
        buffer_printf(explaining->warnings, ". Check its name in data.dense\n");
    } else {
        buffer_printf(explaining->warnings,
                      ", but has another number in %zu of the first %zu training rows\n",
                      filled_rows, explaining->training.rows);
    }
    return STATUS_OK;
}

static enum status explain_absent(struct explaining *explaining, size_t field, struct error *err)
{
    TRY(need_training(explaining, err));
    const struct unseen *unseen = &explaining->skew->unseen;
    const char *name = explaining->features->fields[field].name;
    size_t filled_rows = explaining->training.fields[field].filled_rows;
    bool is_misnamed = may_be_misnamed(explaining, name, filled_rows);
    bool has_no_training = explaining->training.rows == 0 && unseen->fields[field].missing > 0;
    bool warns = is_misnamed || is_absence_odd(explaining, filled_rows) ||
                 unseen->fields[field].missing_unseen > 0 ||
                 (has_no_training && unseen->rows >= ABSENT_ROWS_MIN);
    if (!warns || !start_warning(explaining, "field", name)) {
        return STATUS_OK;
    }
    struct examples trained;
    TRY(find_trained(explaining, field, &trained, err));
    buffer_printf(explaining->warnings, " is absent or empty in every row");
    append_examples(explaining->warnings, "; training had ", trained.seen);
    buffer_printf(explaining->warnings, "%s\n",
                  is_misnamed ? ". Check its name in data.sparse" : "");
    return STATUS_OK;
}

static enum status explain_unseen(struct explaining *explaining, size_t field, struct error *err)
{
    const struct skew *skew = explaining->skew;
    const struct sampled_values *kinds = skew->sample.fields[field].kinds;
    double share = unseen_share(&skew->unseen.fields[field]);
    bool is_mostly_unseen = share >= UNSEEN_SHARE_MAX;
    if (!is_mostly_unseen && !(share > 0 && count_examples(kinds) > kinds[TEXT_ASCII].count)) {
        return STATUS_OK;
    }
    struct examples given;
    TRY(sort_examples(explaining, &skew->sample, field, is_mostly_unseen ? ID_UNSEEN : ID_SEEN,
                      &given, err));
    /* A wrong encoding spares the values that are ASCII, which may be most, and no other. */
    if (!is_mostly_unseen && count_examples(given.seen) > given.seen[TEXT_ASCII].count) {
        return STATUS_OK;
    }
    struct examples trained;
    TRY(find_trained(explaining, field, &trained, err));
    const char *advice = advise_on_encoding(&given, &trained);
    if ((!is_mostly_unseen && advice == NULL) ||
        !start_warning(explaining, "field", explaining->features->fields[field].name)) {
        return STATUS_OK;
    }
    struct buffer *out = explaining->warnings;
    buffer_printf(out, ": %.3g%% of its values are unseen", 100 * share);
    append_examples(out, ", such as ", given.unseen);
    append_trained(out, &given, &trained);
    buffer_printf(out, ". %s\n",
                  advice != NULL ? advice
                                 : "They add nothing to a score: check that they are spelled as in "
                                   "training");
    return STATUS_OK;
}

static enum status explain_inputs(struct explaining *explaining, struct error *err)
{
    const struct features *features = explaining->features;
    const struct job_data *data = &explaining->skew->job->data;
    for (size_t field = 0; field < features->field_count; field++) {
        /* A cross is sparse by nature, and its parts speak for it. */
        if (recipe_of(features)->rules[field].crossed_count > 0 ||
            !job_reads_input(data, features->dense_count + field)) {
            continue;
        }
        if (explaining->skew->unseen.fields[field].values == 0) {
            TRY(explain_absent(explaining, field, err));
        } else {
            TRY(explain_unseen(explaining, field, err));
        }
    }
    for (size_t column = 0; column < features->dense_count; column++) {
        if (job_reads_input(data, column)) {
            TRY(explain_dense(explaining, column, err));
        }
    }
    if (explaining->warning_count > WARNINGS_MAX) {
        buffer_printf(explaining->warnings, "%zu more inputs are unseen or absent\n",
                      explaining->warning_count - WARNINGS_MAX);
    }
    return STATUS_OK;
}

enum status skew_explain(const struct skew *skew, skew_lookup lookup, const void *context,
                         struct skew_report *report, struct error *err)
{
    struct explaining explaining = {.skew = skew,
                                    .features = skew->unseen.features,
                                    .lookup = lookup,
                                    .context = context,
                                    .warnings = &report->warnings};
    unseen_list(&skew->unseen, &report->shares);
    enum status status = skew->unseen.rows == 0 ? STATUS_OK : explain_inputs(&explaining, err);
    report->subjects = explaining.subjects;
    value_sample_fini(&explaining.training);
    bool has_failed = report->shares.failed || report->warnings.failed;
    return status == STATUS_OK && has_failed ? FAIL_NO_MEMORY(err) : status;
}
