/* help.h: `--help` and `--version`. packaging/man.sh makes the man pages from what this prints, and
 * packaging/completion.bash reads it too, so a change of its layout concerns both. */
#pragma once

#include "common/conf/flags.h"

/* A list of these ends with a NULL name. The first runs when the command line names none. */
struct usage {
    const char *name;
    const char *summary;     /* For the list of commands. */
    const char *synopsis;    /* A line for each form. */
    const char *description; /* A line for each paragraph; it is wrapped when printed. */
    const struct flag *flags;
    const char *examples; /* A line for each. */
};

/* NULL if there is none of that name. */
const struct usage *usage_find(const struct usage *usages, const char *name);

/* Prints the help or the version if any argument asks for it, and says whether it did. With no
 * command's name, the help is that of the first, followed by the list of all. */
bool help_answer(int argc, char **argv, const char *program, const struct usage *usages);
