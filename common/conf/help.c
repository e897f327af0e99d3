#include "common/conf/help.h"

#include <stdio.h>
#include <string.h>

enum {
    PAGE_COLUMNS = 79,
    TERM_COLUMNS = 23
};

/* Fills lines with the words of `text`, from column `indent`, at which the output now stands. */
static void print_wrapped(const char *text, int indent)
{
    int column = indent;
    while (*text != '\0') {
        int size = (int)strcspn(text, " \n");
        if (column > indent && column + 1 + size > PAGE_COLUMNS) {
            printf("\n%*s", indent, "");
            column = indent;
        }
        column += printf("%s%.*s", column > indent ? " " : "", size, text);
        text += size;
        if (*text == '\n') {
            printf("\n\n%*s", indent, "");
            column = indent;
        }
        text += *text != '\0';
    }
    putchar('\n');
}

static void print_lines(const char *text, const char *first_prefix, const char *later_prefix)
{
    for (const char *prefix = first_prefix; *text != '\0'; prefix = later_prefix) {
        int size = (int)strcspn(text, "\n");
        printf("%s%.*s\n", prefix, size, text);
        text += size + (text[size] != '\0');
    }
}

static void print_term(const char *name, const char *value, const char *meaning)
{
    int used = printf("  %s%s%s", name, value != NULL ? " " : "", value != NULL ? value : "");
    if (used + 2 > TERM_COLUMNS) {
        putchar('\n');
        used = 0;
    }
    printf("%*s", TERM_COLUMNS - used, "");
    print_wrapped(meaning, TERM_COLUMNS);
}

static void print_usage(const struct usage *usage)
{
    print_lines(usage->synopsis, "usage: ", "       ");
    putchar('\n');
    print_wrapped(usage->description, 0);
    puts("\nOptions:");
    for (const struct flag *flag = usage->flags; flag->name != NULL; flag++) {
        print_term(flag->name, flag->value, flag->help);
    }
    puts("\nExamples:");
    print_lines(usage->examples, "  ", "  ");
}

static void print_commands(const char *program, const struct usage *usages)
{
    puts("\nCommands:");
    for (const struct usage *usage = usages; usage->name != NULL; usage++) {
        print_term(usage->name, NULL, usage->summary);
    }
    printf("\nRun '%s COMMAND --help' for a command's options and examples, and\n"
           "'%s --version' for the version.\n",
           program, program);
}

const struct usage *usage_find(const struct usage *usages, const char *name)
{
    for (const struct usage *usage = usages; usage->name != NULL; usage++) {
        if (strcmp(usage->name, name) == 0) {
            return usage;
        }
    }
    return NULL;
}

bool help_answer(int argc, char **argv, const char *program, const struct usage *usages)
{
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            const struct usage *named = usage_find(usages, argv[1]);
            print_usage(named != NULL ? named : usages);
            if (named == NULL) {
                print_commands(program, usages);
            }
            return true;
        }
        if (strcmp(argv[i], "--version") == 0) {
            printf("%s (sherd) " SHERD_VERSION "\n", program);
            return true;
        }
    }
    return false;
}
