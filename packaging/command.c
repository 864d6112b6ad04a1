/* In a wheel, which holds no links: `mpiexec`, `mpicc` and their kin. It becomes the `keel` beside
 * it, which goes by the name that it was given. A script would change the job's variables. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    static char path[PATH_MAX + sizeof "keel"];
    if (readlink("/proc/self/exe", path, PATH_MAX) < 0) {
        perror("keel: cannot read /proc/self/exe");
        return 1;
    }
    strcpy(strrchr(path, '/') + 1, "keel");
    execv(path, argv);
    fprintf(stderr, "keel: cannot run %s: %m\n", path);
    return 1;
}
