/* libkeelaudit.so: gives a process Keel wherever it asks for an MPI library, in that library's ABI.
 *
 * The loader asks an auditor before it follows an RPATH or a path given to `dlopen`, so this works
 * for whatever a script starts or Python imports: see rtld-audit(7). The loader's lock is held
 * throughout. `xtask/src/library_names.rs` compiles this, and defines NAMES. */

#define _GNU_SOURCE
#include <link.h>

#include "system.h"

#include "static_tls.h"

/* The versioned names that Keel answers to. Of those with one stem, the first is the default. */
typedef struct {
    const char *name;
    /* Where it is in `lib`. */
    const char *path;
    /* The name of the C library of its ABI. */
    const char *abi;
} Name;
static const Name names[] = {NAMES{NULL, NULL, NULL}};

/* How the names of other MPIs' C libraries start. A wheel adds `-HASH` to one that it bundles. */
static const char *const other_mpis[] = {
    "libmpi.so",   "libmpi-",    "libmpich.so",  "libmpich-",   "libmpi_abi.so", "libmpi_ibm.so",
    "libmpi_cray", "libmpi_gnu", "libmpi_intel", "libpcmpi.so", NULL,
};

/* Keel's `lib`, with its last slash. */
static Text folder;
static bool has_started;
/* The first MPI that was loaded, and its ABI if it is Keel. */
static Text first_mpi;
static const char *first_abi;

/* Keel's name for a file such as `libmpi.so.12` or `libmpi.so.12.5.2`. */
static const Name *versioned(const char *file) {
    for (const Name *it = names; it->name; it++) {
        const char *rest = after(file, it->name);
        if (rest && (!*rest || *rest == '.')) return it;
    }
    return NULL;
}

/* Keel's next name that is `file`, such as `libmpi.so`, with a version. */
static const Name *with_version(const char *file, const Name *from) {
    for (; from->name; from++)
        if (after(from->name, file) && *after(from->name, file) == '.') return from;
    return NULL;
}

/* Keel's name for what an existing file without a version stands for. */
static const Name *behind(const char *path) {
    static Text link, target;
    long file = open_file(path, O_PATH);
    put(&link, 0, "/proc/self/fd/", 0);
    append_number(&link, file);
    const char *real = file_name(read_link(link.text, &target));
    close_file(file);
    if (after_last(real, ".so.")) return versioned(real);

    /* A wheel has no links, so the library lies beside a linker script. */
    put(&target, 0, path, 0);
    size_t folder_length = file_name(target.text) - target.text;
    for (const Name *it = names; (it = with_version(file_name(path), it)); it++)
        if (exists(put(&target, folder_length, it->name, 0))) return it;
    return NULL;
}

/* For a bare name without a version, the MPI on the user's own LD_LIBRARY_PATH picks the ABI. */
static const Name *on_library_path(const char *file) {
    static Text path;
    const char *list = variable("LD_LIBRARY_PATH=");
    for (const char *at = list; *at; at++) {
        if (at != list && at[-1] != ':') continue;
        put(&path, 0, at, ':');
        bool is_launchers = equal(append(&path, "/"), folder.text) && at == list;
        if (!is_launchers && exists(append(&path, file)) && behind(path.text))
            return behind(path.text);
    }
    return with_version(file, names);
}

static const Name *answer(const char *request) {
    const char *file = file_name(request);
    bool is_path = file != request;
    if (!after_last(file, ".so")) return NULL;
    if (!versioned(file) && !with_version(file, names)) return NULL;
    /* mpi4py tries one path after another, and takes the ABI of the first that is there. */
    if (is_path && !exists(request)) return NULL;
    if (versioned(file)) return versioned(file);
    if (first_abi && equal(file, "libmpi.so")) return versioned(first_abi);
    return is_path ? behind(request) : on_library_path(file);
}

static bool is_other_mpi(const char *path) {
    for (const char *const *it = other_mpis; *it; it++)
        if (after(file_name(path), *it)) return true;
    return false;
}

/* `keel` takes the place of the process, and tells the launcher. */
static void refuse(char *second) {
    static Text keel;
    put(&keel, 0, folder.text, 0);
    append(&keel, "../bin/keel");
    char *words[] = {"keel", "two-mpis", "--", first_mpi.text, second, NULL};
    execute(keel.text, words, environment);
    static const char last_resort[] = "keel: this process has loaded two MPI libraries\n";
    system_call(SYS_write, 2, (long)last_resort, sizeof last_resort - 1, 0);
    system_call(SYS_exit_group, 1, 0, 0, 0);
}

/* Declines, with 0, if LD_AUDIT does not say where Keel is. */
unsigned la_version(unsigned version) {
    const char *list = variable("LD_AUDIT="), *end = after_last(list, "/libkeelaudit.so");
    if (!end) return 0;
    while (end > list && end[-1] != ':') end--;
    put(&folder, 0, end, ':');
    put(&folder, file_name(folder.text) - folder.text, "", 0);
    return version < LAV_CURRENT ? version : LAV_CURRENT;
}

char *la_objsearch(const char *request, uintptr_t *cookie, unsigned step) {
    static Text path;
    (void)cookie;
    const Name *name = step == LA_SER_ORIG ? answer(request) : NULL;
    if (!name) return (char *)request;
    /* Open MPI's launcher and tools need the real ones of its helper libraries. */
    bool is_helper = !equal(name->name, name->path);
    if (is_helper && !(first_abi && equal(first_abi, name->abi))) return (char *)request;
    put(&path, 0, folder.text, 0);
    return (char *)append(&path, name->path);
}

unsigned la_objopen(struct link_map *library, Lmid_t namespace, uintptr_t *cookie) {
    (void)cookie;
    if (namespace != LM_ID_BASE) return 0;
    if (!has_started) make_room_for(library);

    const char *file = after(library->l_name, folder.text);
    const char *abi = file && versioned(file) ? versioned(file)->abi : NULL;
    if (!abi && !is_other_mpi(library->l_name)) return 0;
    if (!first_mpi.length) {
        put(&first_mpi, 0, library->l_name, 0);
        first_abi = abi;
    } else if (abi && first_abi ? !equal(abi, first_abi) : abi || first_abi) {
        refuse(library->l_name);
    }
    return 0;
}

void la_activity(uintptr_t *cookie, unsigned activity) {
    (void)cookie;
    has_started |= activity == LA_ACT_CONSISTENT;
}
