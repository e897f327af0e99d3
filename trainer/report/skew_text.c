#include "trainer/report/skew_text.h"

#include "common/base/log.h"

#include <string.h>

enum {
    FIELDS_SHOWN = 10
};

struct field_share {
    const char *name;
    double share;
};

json_t *report_unseen_json(const struct skew_report *skew)
{
    struct bytes list = buffer_bytes(&skew->shares);
    json_t *shares = json_object();
    for (struct field_share field; unseen_list_next(&list, &field.name, &field.share);) {
        json_put(&shares, field.name, json_number(field.share));
    }
    return shares;
}

void report_unseen(const struct skew_report *skew)
{
    struct field_share highest[FIELDS_SHOWN + 1];
    size_t count = 0;
    struct bytes list = buffer_bytes(&skew->shares);
    for (struct field_share field; unseen_list_next(&list, &field.name, &field.share);) {
        if (field.share > 0) {
            size_t at = MIN_OF(count, FIELDS_SHOWN);
            for (; at > 0 && highest[at - 1].share < field.share; at--) {
                highest[at] = highest[at - 1];
            }
            highest[at] = field;
            count++;
        }
    }
    struct buffer text = {0};
    for (size_t i = 0; i < MIN_OF(count, FIELDS_SHOWN); i++) {
        buffer_printf(&text, "%s%.64s %.3g%%", i > 0 ? ", " : "", highest[i].name,
                      100 * highest[i].share);
    }
    if (count > FIELDS_SHOWN) {
        buffer_printf(&text, ", and %zu more fields", count - FIELDS_SHOWN);
    }
    if (count > 0) {
        log_info("unseen values: %s", buffer_text(&text));
    }
    buffer_fini(&text);
}

void report_skew_warnings(const struct skew_report *skew)
{
    for (const char *line = buffer_text(&skew->warnings); *line != '\0';) {
        size_t size = strcspn(line, "\n");
        log_warning("%.*s", (int)size, line);
        line += size + (line[size] != '\0');
    }
}
