#include "common/conf/tree.h"

#include "common/conf/conf.h"

#include <string.h>
#include <strings.h>
#include <yaml.h>

struct open_node {
    struct node *node, *last_child;
    const char *anchor;
};

struct builder {
    struct arena *arena;
    struct open_node open[CONF_DEPTH_MAX + 1]; /* [0] stands for the stream. */
    size_t depth;
    struct open_node anchors[CONF_ANCHORS_MAX];
    size_t anchor_count;
};

static enum status add_anchor(struct builder *builder, struct open_node done, struct error *err)
{
    if (done.anchor == NULL) {
        return STATUS_OK;
    }
    if (builder->anchor_count == CONF_ANCHORS_MAX) {
        return FAIL(err, STATUS_INVALID, "more than %d anchors", CONF_ANCHORS_MAX);
    }
    builder->anchors[builder->anchor_count++] = done;
    return STATUS_OK;
}

static enum status fill_alias(const struct builder *builder, const char *name, struct node *node,
                              struct error *err)
{
    for (size_t i = builder->anchor_count; i-- > 0;) {
        if (strcmp(builder->anchors[i].anchor, name) == 0) {
            const struct node *target = builder->anchors[i].node;
            *node =
                (struct node){target->kind, node->line, target->text, target->first_child, NULL};
            return STATUS_OK;
        }
    }
    return FAIL(err, STATUS_INVALID,
                "alias '*%.64s' names no anchor that ends before it; quote a value that starts "
                "with '*'",
                name);
}

/* What the character at the start of `text` is called, if it looks like a space and is none to
 * YAML; else NULL. Web pages and chat programs put these into what is copied from them. */
static const char *false_space_at(const char *text, size_t size, size_t *length)
{
    static const char *const spaces[][2] = {
        {"\xc2\xa0", "a no-break space (U+00A0)"},
        {"\xe2\x80\x82", "an en space (U+2002)"},
        {"\xe2\x80\x83", "an em space (U+2003)"},
        {"\xe2\x80\x87", "a figure space (U+2007)"},
        {"\xe2\x80\x89", "a thin space (U+2009)"},
        {"\xe2\x80\x8b", "a zero-width space (U+200B)"},
        {"\xe2\x80\xaf", "a narrow no-break space (U+202F)"},
        {"\xe3\x80\x80", "an ideographic space (U+3000)"},
    };
    for (size_t i = 0; i < COUNT_OF(spaces); i++) {
        *length = strlen(spaces[i][0]);
        if (*length <= size && memcmp(text, spaces[i][0], *length) == 0) {
            return spaces[i][1];
        }
    }
    return NULL;
}

/* Fails at the first false space that stands where YAML's syntax has a space: not within a word or
 * a comment. Only then does it add the lines before it to `*line`. */
static enum status check_spaces(const char *text, size_t size, size_t *line, struct error *err)
{
    size_t lines = 0;
    bool in_comment = false;
    for (size_t at = 0; at < size; at++) {
        bool starts_word = at == 0 || strchr(" \t\n:,-[{", text[at - 1]) != NULL;
        in_comment = text[at] != '\n' && (in_comment || (text[at] == '#' && starts_word));
        lines += text[at] == '\n';
        size_t length;
        const char *name = in_comment ? NULL : false_space_at(text + at, size - at, &length);
        if (name != NULL &&
            (starts_word || at + length == size || strchr("\r\n#", text[at + length]) != NULL)) {
            *line += lines;
            return FAIL(err, STATUS_INVALID,
                        "there is %s here, which YAML does not take for a space; type a plain "
                        "space, or quote a value that is to hold it",
                        name);
        }
    }
    return STATUS_OK;
}

/* The offset after so many lines. */
static size_t line_start(struct bytes yaml, size_t lines)
{
    size_t at = 0;
    while (lines > 0 && at < yaml.size) {
        lines -= ((const char *)yaml.data)[at++] == '\n';
    }
    return at;
}

static enum status check_scalar_spaces(const yaml_event_t *event, struct bytes yaml, size_t *line,
                                       struct error *err)
{
    if (event->type != YAML_SCALAR_EVENT || event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE ||
        check_spaces((const char *)event->data.scalar.value, event->data.scalar.length, line,
                     err) == STATUS_OK) {
        return STATUS_OK;
    }
    /* The value may have run on over several lines, which only the source shows. */
    size_t start = line_start(yaml, event->start_mark.line);
    TRY(check_spaces((const char *)yaml.data + start, yaml.size - start, line, err));
    return STATUS_INVALID;
}

static enum status fill_scalar(struct builder *builder, const yaml_event_t *event,
                               struct node *node, struct error *err)
{
    const char *text = (const char *)event->data.scalar.value;
    if (strlen(text) != event->data.scalar.length) {
        return FAIL(err, STATUS_INVALID, "a value holds a NUL byte");
    }
    bool is_null = event->data.scalar.plain_implicit &&
                   (text[0] == '\0' || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0);
    node->kind = is_null ? NODE_NULL : NODE_SCALAR;
    node->text = arena_printf(builder->arena, "%s", text);
    return node->text == NULL ? FAIL_NO_MEMORY(err) : STATUS_OK;
}

/* Starts a node under the innermost open one. */
static enum status begin_node(struct builder *builder, const yaml_event_t *event,
                              const yaml_char_t *anchor, const yaml_char_t *tag,
                              struct open_node *out, struct error *err)
{
    if (tag != NULL && strstr((const char *)tag, "tag:yaml.org,2002:") == NULL) {
        return FAIL(err, STATUS_INVALID,
                    "the tag '%.64s' means nothing here; quote a value that starts with '!'", tag);
    }
    *out = (struct open_node){.node = arena_alloc(builder->arena, sizeof *out->node)};
    if (anchor != NULL) {
        out->anchor = arena_printf(builder->arena, "%s", anchor);
    }
    if (out->node == NULL || (anchor != NULL && out->anchor == NULL)) {
        return FAIL_NO_MEMORY(err);
    }
    *out->node = (struct node){.line = event->start_mark.line + 1, .text = ""};
    struct open_node *parent = &builder->open[builder->depth];
    ASSERT(parent->node != NULL);
    if (parent->last_child == NULL) {
        parent->node->first_child = out->node;
    } else {
        parent->last_child->next = out->node;
    }
    parent->last_child = out->node;
    return STATUS_OK;
}

static enum status descend(struct builder *builder, struct open_node open, enum node_kind kind,
                           struct error *err)
{
    if (builder->depth == CONF_DEPTH_MAX) {
        return FAIL(err, STATUS_INVALID, "nested more than %d levels deep", CONF_DEPTH_MAX);
    }
    open.node->kind = kind;
    builder->open[++builder->depth] = open;
    return STATUS_OK;
}

static enum status take_event(struct builder *builder, const yaml_event_t *event, struct error *err)
{
    struct open_node open;
    switch (event->type) {
    case YAML_ALIAS_EVENT:
        TRY(begin_node(builder, event, NULL, NULL, &open, err));
        return fill_alias(builder, (const char *)event->data.alias.anchor, open.node, err);
    case YAML_SCALAR_EVENT:
        TRY(begin_node(builder, event, event->data.scalar.anchor, event->data.scalar.tag, &open,
                       err));
        TRY(fill_scalar(builder, event, open.node, err));
        return add_anchor(builder, open, err);
    case YAML_SEQUENCE_START_EVENT:
        TRY(begin_node(builder, event, event->data.sequence_start.anchor,
                       event->data.sequence_start.tag, &open, err));
        return descend(builder, open, NODE_LIST, err);
    case YAML_MAPPING_START_EVENT:
        TRY(begin_node(builder, event, event->data.mapping_start.anchor,
                       event->data.mapping_start.tag, &open, err));
        return descend(builder, open, NODE_MAPPING, err);
    case YAML_SEQUENCE_END_EVENT:
    case YAML_MAPPING_END_EVENT:
        return add_anchor(builder, builder->open[builder->depth--], err);
    case YAML_DOCUMENT_START_EVENT:
        if (builder->open[0].last_child != NULL) {
            return FAIL(err, STATUS_INVALID, "a second YAML document starts here; keep only one");
        }
        return STATUS_OK;
    case YAML_STREAM_END_EVENT:
        return STATUS_END;
    default:
        return STATUS_OK;
    }
}

static enum status explain(const yaml_parser_t *parser, struct bytes yaml, size_t *line,
                           struct error *err)
{
    if (parser->error == YAML_MEMORY_ERROR) {
        return FAIL_NO_MEMORY(err);
    }
    const char *text = yaml.data;
    if (parser->error == YAML_READER_ERROR) {
        /* Encoding errors carry only an offset. */
        *line = 1;
        for (size_t i = 0; i < MIN_OF(parser->problem_offset, yaml.size); i++) {
            *line += text[i] == '\n';
        }
        return FAIL(err, STATUS_INVALID, "not YAML: %s; save it as UTF-8 text", parser->problem);
    }
    /* The parser notices a false space only at what follows it. */
    size_t start = line_start(yaml, *line - 1);
    size_t end = line_start(yaml, parser->problem_mark.line + 1);
    TRY(check_spaces(text + start, end - MIN_OF(start, end), line, err));
    *line = parser->problem_mark.line + 1;
    if (parser->context == NULL) {
        return FAIL(err, STATUS_INVALID, "not valid YAML: %s", parser->problem);
    }
    const char *hint = "";
    if (strstr(parser->context, "alias") != NULL) {
        hint = "; quote a value that starts with '*'";
    } else if (memmem(text, yaml.size, "\n\t", 2) != NULL) {
        hint = "; indent with spaces, not tabs";
    }
    return FAIL(err, STATUS_INVALID, "not valid YAML: %s %s from line %zu%s", parser->problem,
                parser->context, parser->context_mark.line + 1, hint);
}

enum status tree_parse(struct bytes yaml, struct arena *arena, const struct node **root,
                       size_t *line, struct error *err)
{
    static const struct node nothing = {.kind = NODE_NULL, .line = 1, .text = ""};
    struct node stream = {0};
    struct builder builder = {.arena = arena, .open = {{.node = &stream}}};
    yaml_parser_t parser;
    *line = 1;
    if (!yaml_parser_initialize(&parser)) {
        return FAIL_NO_MEMORY(err);
    }
    yaml.data = yaml.size == 0 ? "" : yaml.data;
    yaml_parser_set_input_string(&parser, yaml.data, yaml.size);
    enum status status = STATUS_OK;
    while (status == STATUS_OK) {
        yaml_event_t event;
        if (!yaml_parser_parse(&parser, &event)) {
            status = explain(&parser, yaml, line, err);
            break;
        }
        *line = event.start_mark.line + 1;
        status = check_scalar_spaces(&event, yaml, line, err);
        status = status == STATUS_OK ? take_event(&builder, &event, err) : status;
        yaml_event_delete(&event);
    }
    yaml_parser_delete(&parser);
    *root = stream.first_child == NULL ? &nothing : stream.first_child;
    return status == STATUS_END ? STATUS_OK : status;
}
