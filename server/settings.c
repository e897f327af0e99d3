#include "server/settings.h"

#include "common/base/budget.h"
#include "common/base/cpu.h"
#include "common/wire/endpoint.h"
#include "server/usage.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define KEY(member, kind)                                                                          \
    .path = #member, .type = (kind), .offset = offsetof(struct server_settings, member)

static const struct conf_key keys[] = {
    {KEY(listen, CONF_STRING), .fallback = DEFAULT_ENDPOINT},
    {KEY(root, CONF_PATH)},
    {KEY(threads, CONF_INTEGER), .min = 1, .max = 1024},
    {KEY(max_message, CONF_SIZE), .fallback = "1GiB", .min = 1 << 20, .max = UINT64_C(1) << 40},
    {KEY(max_connections, CONF_INTEGER), .fallback = "16384", .min = 1, .max = 1 << 20},
    {KEY(stop_timeout, CONF_DURATION), .fallback = "30m"},
    {KEY(insecure, CONF_BOOL), .fallback = "false"},
    {KEY(exit_when_done, CONF_BOOL), .fallback = "false"},
    {KEY(secret_file, CONF_PATH)},
    {KEY(memory, CONF_SIZE), .min = BUDGET_BYTES_MIN, .max = UINT64_C(1) << 60},
    {KEY(metrics, CONF_STRING)},
};

/* With `of_file`, applies --conf alone; without, all the others. */
static enum status apply_flags(struct conf *conf, int argc, char **argv, bool of_file,
                               struct error *err)
{
    const struct flag *flags = usage_find(pserver_usages, "run")->flags;
    struct arguments arguments = {argv, argc};
    struct argument argument;
    enum status status;
    while ((status = arguments_next(&arguments, flags, &argument, err)) == STATUS_OK) {
        if (argument.flag == NULL) {
            return FAIL(err, STATUS_INVALID, "unknown command '%s'; see pserver --help",
                        argument.value);
        }
        if (argument.flag == &flags[0] && of_file) {
            TRY(conf_load_file(conf, argument.value, err));
        } else if (argument.flag != &flags[0] && !of_file) {
            char key[32] = "";
            for (const char *letter = argument.flag->name + 2; *letter != '\0'; letter++) {
                key[strlen(key)] = (char)(*letter == '-' ? '_' : *letter);
            }
            TRY(conf_set_flag(conf, key, argument.flag->name,
                              argument.value != NULL ? argument.value : "true", err));
        }
    }
    return status == STATUS_END ? STATUS_OK : status;
}

enum status settings_load(struct server_settings *settings, int argc, char **argv,
                          struct error *err)
{
    *settings = (struct server_settings){0};
    TRY(conf_create(keys, COUNT_OF(keys), settings, &settings->conf, err));
    TRY(apply_flags(settings->conf, argc, argv, true, err));
    TRY(apply_flags(settings->conf, argc, argv, false, err));

    if (settings->insecure && settings->secret_file.local != NULL) {
        return FAIL(err, STATUS_INVALID, "pass either --secret-file or --insecure, and not both");
    }
    settings->threads = settings->threads != 0 ? settings->threads : cpu_count();
    const char *root = settings->root.local != NULL ? settings->root.local : ".";
    struct stat info;
    if (realpath(root, settings->resolved_root) == NULL || stat(root, &info) != 0) {
        return FAIL_ERRNO(err, STATUS_INVALID, "cannot use '%s' as the root; create it first",
                          root);
    }
    if (!S_ISDIR(info.st_mode)) {
        return FAIL(err, STATUS_INVALID, "the root '%s' is not a folder", root);
    }
    return STATUS_OK;
}

void settings_fini(struct server_settings *settings)
{
    conf_destroy(settings->conf);
}
