// A rank that waits for itself, in a method of a template.
#include <mpi.h>

namespace mesh {
template <class T> struct Halo {
    void swap(T *value) { MPI_Recv(value, sizeof(T), MPI_BYTE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE); }
};
}

int main() {
    double value;
    MPI_Init(nullptr, nullptr);
    mesh::Halo<double>().swap(&value);
    MPI_Finalize();
}
