/* Stands in for another MPI's library, which must never be loaded. */
#include <stdio.h>
#include <unistd.h>

__attribute__((constructor)) static void refuse(void) {
    fputs("the other MPI was loaded\n", stderr);
    _exit(9);
}
