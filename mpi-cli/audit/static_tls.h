/* With an auditor, glibc sizes static thread-local storage before it has seen the program's
 * libraries. ThreadSanitizer, LeakSanitizer and jemalloc then do not fit. So a process that has
 * such a library starts again, before any of its code has run, with room for it. */

#define TUNABLE "glibc.rtld.optional_static_tls="

enum { DEFAULT_ROOM = 512, LIBC_ROOM = 256, MOST_SEGMENTS = 32 };


static size_t tls_size(const char *path) {
    static ElfW(Ehdr) header;
    static ElfW(Phdr) segments[MOST_SEGMENTS];
    long file = open_file(path, O_RDONLY), read = 0;
    if (file < 0) return 0;
    if (system_call(SYS_pread64, file, (long)&header, sizeof header, 0) == sizeof header)
        read = system_call(SYS_pread64, file, (long)segments, sizeof segments, header.e_phoff);
    close_file(file);
    for (long at = 0; at < header.e_phnum && at < read / (long)sizeof *segments; at++)
        if (segments[at].p_type == PT_TLS) return segments[at].p_memsz + segments[at].p_align;
    return 0;
}

static size_t room(void) {
    const char *digits = after_last(variable("GLIBC_TUNABLES="), TUNABLE);
    if (!digits) return DEFAULT_ROOM;
    size_t bytes = 0;
    while (*digits >= '0' && *digits <= '9') bytes = bytes * 10 + (*digits++ - '0');
    return bytes;
}

static void start_again(size_t bytes) {
    size_t count = 0, kept = 0;
    while (environment[count]) count++;
    /* A loader that was run by name has dropped its own arguments, and Valgrind would let go. */
    for (ElfW(auxv_t) *fact = (void *)&environment[count + 1]; fact->a_type != AT_NULL; fact++)
        if (fact->a_type == AT_BASE && !fact->a_un.a_val) return;
    if (after_last(variable("LD_PRELOAD="), "vgpreload")) return;

    static Text tunables, program;
    put(&tunables, 0, "GLIBC_TUNABLES=", 0);
    append(&tunables, variable("GLIBC_TUNABLES="));
    append(&tunables, *variable("GLIBC_TUNABLES=") ? ":" TUNABLE : TUNABLE);
    append_number(&tunables, bytes);
    if (tunables.length == PATH_MAX - 1) return;
    char *variables[count + 2];
    for (size_t at = 0; at < count; at++)
        if (!after(environment[at], "GLIBC_TUNABLES=")) variables[kept++] = environment[at];
    variables[kept++] = tunables.text;
    variables[kept] = NULL;
    execute(read_link("/proc/self/exe", &program), arguments, variables);
}

/* For each library that the program starts with. Any may need it, since the program itself may name
 * its variables. */
static void make_room_for(const struct link_map *library) {
    static size_t needed;
    needed += tls_size(library->l_name);
    if (needed > room() + LIBC_ROOM) start_again(needed + DEFAULT_ROOM);
}
