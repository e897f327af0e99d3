#include "common/http/prometheus.h"

#include "common/base/text.h"

#include <stdio.h>

void prometheus_label(struct prometheus_page *page, const char *key, const char *value)
{
    struct buffer *out = &page->labels;
    buffer_printf(out, "%s%s=\"", out->size > 0 ? "," : "", key);
    while (*value != '\0') {
        int length = *value == '%' ? 0 : text_printable_length(value);
        if (length == 0) {
            buffer_printf(out, "%%%02X", (unsigned char)*value++);
        } else {
            buffer_printf(out, "%s%.*s", *value == '"' || *value == '\\' ? "\\" : "", length,
                          value);
            value += length;
        }
    }
    buffer_printf(out, "\"");
}

static void add_part(struct prometheus_page *page, size_t metric, const char *suffix, double value)
{
    ASSERT(metric < page->count && page->count <= PROMETHEUS_METRICS_MAX);
    bool has_labels = page->labels.size > 0;
    buffer_printf(&page->samples[metric], "%s%s%s%.*s%s %.16g\n", page->metrics[metric].name,
                  suffix, has_labels ? "{" : "", (int)page->labels.size, buffer_text(&page->labels),
                  has_labels ? "}" : "", value);
}

void prometheus_add(struct prometheus_page *page, size_t metric, double value)
{
    add_part(page, metric, "", value);
}

void prometheus_add_histogram(struct prometheus_page *page, size_t metric, const double *bounds,
                              size_t bound_count, const _Atomic uint64_t *buckets, double sum)
{
    size_t label_size = page->labels.size;
    uint64_t count = 0;
    for (size_t i = 0; i <= bound_count; i++) {
        char bound[32] = "+Inf";
        if (i < bound_count) {
            snprintf(bound, sizeof bound, "%g", bounds[i]);
        }
        prometheus_label(page, "le", bound);
        count += buckets[i];
        add_part(page, metric, "_bucket", (double)count);
        page->labels.size = label_size;
    }
    add_part(page, metric, "_sum", sum);
    add_part(page, metric, "_count", (double)count);
}

void prometheus_finish(struct prometheus_page *page, struct buffer *out)
{
    out->failed |= page->labels.failed;
    for (size_t i = 0; i < page->count; i++) {
        const struct prometheus_metric *metric = &page->metrics[i];
        buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help, metric->name,
                      metric->type);
        buffer_append(out, page->samples[i].data, page->samples[i].size);
        out->failed |= page->samples[i].failed;
        buffer_fini(&page->samples[i]);
    }
    buffer_fini(&page->labels);
}
