/* Sums over the job, and says which MPI ran it and which MPI libraries the process has mapped. */
#include <gnu/libc-version.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int work(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING], line[8192];
    int one = 1, sum, length;
    MPI_Init(NULL, NULL);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Get_library_version(version, &length);
    printf("%d ranks on %.4s with glibc %s\n", sum, version, gnu_get_libc_version());
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "/libmpi") && strstr(line, " r-xp ")) printf("has %s", strchr(line, '/'));
    fclose(maps);
    return MPI_Finalize();
}

int main(void) { return work(); }
