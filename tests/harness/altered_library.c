/* The stock library with a fault, for the tests of `mxkeel compare`. The environment chooses it:
 *
 *   ALTER_FROM, ALTER_TO  text of a graph, and what replaces it; they have one length
 *   ALTER_WITH            only in graphs that hold this text too, as a wrong fusion would be
 *   ALTER_WITHOUT         only in graphs that lack this text
 *   ALTER_FORWARD         crash or hang
 *   ALTER_UNLESS          no fault while the variable of this name is set
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *setting(const char *name) {
    const char *unless = getenv("ALTER_UNLESS");
    return unless && getenv(unless) ? NULL : getenv(name);
}

int MXSymbolCreateFromJSON(const char *json, void **out) {
    int (*real)(const char *, void **) = dlsym(RTLD_NEXT, "MXSymbolCreateFromJSON");
    const char *from = setting("ALTER_FROM"), *with = setting("ALTER_WITH"), *without = setting("ALTER_WITHOUT");
    char *text = strdup(json);
    if (from && (!with || strstr(text, with)) && !(without && strstr(text, without)))
        for (char *at = text; (at = strstr(at, from)); at += strlen(from))
            memcpy(at, setting("ALTER_TO"), strlen(from));
    int status = real(text, out);
    free(text);
    return status;
}

int MXExecutorForward(void *executor, int is_training) {
    int (*real)(void *, int) = dlsym(RTLD_NEXT, "MXExecutorForward");
    const char *fault = setting("ALTER_FORWARD");
    if (fault && !strcmp(fault, "crash")) raise(SIGSEGV);
    while (fault) pause();
    return real(executor, is_training);
}
