/* Asks the auditor for seeded nonsense, under nonsense variables. Built with AddressSanitizer. */
#define NAMES \
    {"libmpi.so.12", "libmpi.so.12", "libmpi.so.12"}, \
    {"libmpi.so.40", "libmpi.so.40", "libmpi.so.40"}, \
    {"libopen-pal.so.40", "keel/libopen-pal.so.40", "libmpi.so.40"},
#include "../../../mpi-cli/audit/audit.c"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *nonsense(const char *start) {
    static const char *const pieces[] = {"libmpi", ".so", ".12", ".40", ".", "/", ":", "0", "\xff",
                                         "libmpi.so", "/libkeelaudit.so", TUNABLE};
    int count = rand() % 50 ? rand() % 6 : 3000;
    char *text = malloc(strlen(start) + count * sizeof TUNABLE + 1), *end = stpcpy(text, start);
    while (count--) end = stpcpy(end, pieces[rand() % (sizeof pieces / sizeof *pieces)]);
    return realloc(text, end - text + 1);
}

int main(void) {
    int answered = 0;
    srand(1);
    for (int round = 0; round < 5000; round++) {
        char *words[] = {nonsense(""), nonsense("LD_AUDIT="), nonsense("LD_LIBRARY_PATH="),
                         nonsense("GLIBC_TUNABLES="), NULL};
        environment = words + 1;
        la_version(1);
        room();
        const char *given = la_objsearch(words[0], NULL, LA_SER_ORIG);
        if (given != words[0]) {
            assert(after(file_name(words[0]), "libmpi") && after(given, folder.text));
            answered++;
        }
        for (char **word = words; *word; word++) free(*word);
    }
    assert(answered > 20);
    puts("ok");
}
