/* The little that the auditor needs of a C library. A real one would be loaded a second time into
 * every process, where debuggers and sanitizers mistake it for the program's. */

#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/syscall.h>

static char **arguments, **environment;

/* glibc passes these to every constructor. */
__attribute__((constructor)) static void remember(int count, char **argv, char **envp) {
    (void)count;
    arguments = argv;
    environment = envp;
}

/* Returns a negative number if the call fails. */
static long system_call(long number, long a, long b, long c, long d) {
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10)
                     : "rcx", "r11", "memory");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
#endif
}

static long open_file(const char *path, int flags) {
    return system_call(SYS_openat, AT_FDCWD, (long)path, flags | O_CLOEXEC, 0);
}

static void close_file(long file) { system_call(SYS_close, file, 0, 0, 0); }

static bool exists(const char *path) {
    return system_call(SYS_faccessat, AT_FDCWD, (long)path, 0, 0) == 0;
}

static void execute(const char *path, char *const *argv, char *const *envp) {
    system_call(SYS_execve, (long)path, (long)argv, (long)envp, 0);
}

/* What follows `prefix` in `text`, or null if that starts otherwise. */
static const char *after(const char *text, const char *prefix) {
    while (*prefix)
        if (*text++ != *prefix++) return NULL;
    return text;
}

/* What follows the last `part` in `text`, or null if there is none. */
static const char *after_last(const char *text, const char *part) {
    const char *found = NULL;
    for (; *text; text++)
        if (after(text, part)) found = after(text, part);
    return found;
}

static bool equal(const char *a, const char *b) { return (a = after(a, b)) && !*a; }

static const char *file_name(const char *path) { return after_last(path, "/") ?: path; }

/* A variable's value as the process started, or "". `name` ends with its `=`. */
static const char *variable(const char *name) {
    for (char **entry = environment; *entry; entry++)
        if (after(*entry, name)) return after(*entry, name);
    return "";
}

/* A string that is cut off where it would outgrow a path. */
typedef struct {
    size_t length;
    char text[PATH_MAX];
} Text;

/* Keeps the first `kept` bytes, and adds `more` up to its end or to `stop`. */
static const char *put(Text *to, size_t kept, const char *more, char stop) {
    for (to->length = kept; *more && *more != stop && to->length < PATH_MAX - 1;)
        to->text[to->length++] = *more++;
    to->text[to->length] = 0;
    return to->text;
}

static const char *append(Text *to, const char *more) { return put(to, to->length, more, 0); }

static void append_number(Text *to, unsigned long number) {
    char digits[24], *first = &digits[23];
    *first = 0;
    do *--first = '0' + number % 10;
    while (number /= 10);
    append(to, first);
}

/* Gives "" if `link` cannot be read. */
static const char *read_link(const char *link, Text *to) {
    long length = system_call(SYS_readlinkat, AT_FDCWD, (long)link, (long)to->text, PATH_MAX - 1);
    return put(to, length < 0 ? 0 : length, "", 0);
}
