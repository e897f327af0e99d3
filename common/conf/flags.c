#include "common/conf/flags.h"

#include <string.h>

static const char *take(struct arguments *arguments)
{
    arguments->left--;
    return *arguments->next++;
}

enum status arguments_next(struct arguments *arguments, const struct flag *flags,
                           struct argument *argument, struct error *err)
{
    if (arguments->left <= 0) {
        return STATUS_END;
    }
    const char *word = take(arguments);
    *argument = (struct argument){NULL, word};
    if (word[0] != '-' || word[1] == '\0') {
        return STATUS_OK;
    }
    size_t size = strcspn(word, "=");
    const struct flag *flag = flags;
    while (flag->name && (strlen(flag->name) != size || strncmp(flag->name, word, size) != 0)) {
        flag++;
    }
    if (flag->name == NULL) {
        return FAIL(err, STATUS_INVALID, "this command has no flag %.*s; see --help", (int)size,
                    word);
    }
    argument->flag = flag;
    argument->value = word[size] == '=' ? word + size + 1 : NULL;
    bool has_value = flag->value != NULL;
    if (has_value && argument->value == NULL && arguments->left > 0) {
        argument->value = take(arguments);
    }
    if (has_value != (argument->value != NULL)) {
        return FAIL(err, STATUS_INVALID, "%s %s value", flag->name,
                    has_value ? "needs a" : "takes no");
    }
    return STATUS_OK;
}
