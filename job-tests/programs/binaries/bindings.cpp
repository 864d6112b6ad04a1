// Uses each kind of thing that MPICH's C++ library holds: objects, virtual functions, callbacks and
// exceptions. What it prints must be what it prints on MPICH.
#include <mpi.h>

#include <cstdio>

static void multiply(const void *in, void *out, int count, const MPI::Datatype &type) {
    for (int at = 0; type == MPI::INT && at < count; at++) ((int *)out)[at] *= ((int *)in)[at];
}

static int copy(const MPI::Comm &old, int, void *state, void *in, void *out, bool &flag) {
    *(int *)state += dynamic_cast<const MPI::Cartcomm *>(&old) ? 10 : 1;
    *(void **)out = in;
    flag = true;
    return MPI::SUCCESS;
}

static int handled;
static void handler(MPI::Comm &comm, int *code, ...) { handled = *code + comm.Get_size(); }

// Through a reference, so that calls go by the library's tables.
static void work(MPI::Intracomm &world) {
    int rank = world.Get_rank(), size = world.Get_size(), mine = rank + 2, got = 0;
    MPI::Status status;
    world.Sendrecv(&mine, 1, MPI::INT, (rank + 1) % size, 4, &got, 1, MPI::INT, MPI::ANY_SOURCE,
                   MPI::ANY_TAG, status);
    printf("%d: got %d, %d of tag %d\n", rank, got, status.Get_count(MPI::INT), status.Get_tag());

    MPI::Op op;
    op.Init(multiply, true);
    world.Allreduce(MPI::IN_PLACE, &mine, 1, MPI::INT, op);
    op.Free();

    bool periodic = true;
    int copies = 0, key = MPI::Comm::Create_keyval(copy, MPI::Comm::NULL_DELETE_FN, &copies);
    MPI::Cartcomm ring = world.Create_cart(1, &size, &periodic, false);
    ring.Set_attr(key, &size);
    MPI::Comm &clone = ring.Clone();
    void *value = 0;
    bool has = clone.Get_attr(key, &value) && value == &size;
    printf("%d: product %d, copies %d, attribute %d\n", rank, mine, copies, has);

    MPI::Errhandler own = MPI::Comm::Create_errhandler(handler);
    clone.Set_errhandler(own);
    clone.Call_errhandler(MPI::ERR_OTHER);
    clone.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    try {
        clone.Send(&mine, 1, MPI::INT, size, 0);
    } catch (MPI::Exception &error) {
        printf("%d: handled %d, caught %d\n", rank, handled, error.Get_error_class());
    }
    own.Free(), clone.Free(), ring.Free(), MPI::Comm::Free_keyval(key);
    delete &clone;

    int *cell = (int *)MPI::Alloc_mem(sizeof got, MPI::INFO_NULL);
    *cell = got;
    MPI::Win window = MPI::Win::Create(cell, sizeof got, 1, MPI::INFO_NULL, world);
    window.Fence(0);
    window.Accumulate(&mine, 1, MPI::INT, 0, 0, 1, MPI::INT, MPI::SUM);
    window.Fence(0);
    window.Free();
    got = *cell;
    MPI::Free_mem(cell);

    int mode = MPI::MODE_CREATE | MPI::MODE_RDWR | MPI::MODE_DELETE_ON_CLOSE, first = 0;
    MPI::File file = MPI::File::Open(world, "numbers", mode, MPI::INFO_NULL);
    file.Write_at_all(rank * sizeof got, &got, 1, MPI::INT);
    file.Sync(), world.Barrier(), file.Sync();
    file.Read_at(0, &first, 1, MPI::INT);
    printf("%d: read %d of %d bytes\n", rank, first, (int)file.Get_size());
    file.Close();
}

int main(int argc, char **argv) {
    MPI::Init(argc, argv);
    void (*volatile opaque)(MPI::Intracomm &) = work;
    opaque(MPI::COMM_WORLD);
    MPI::Finalize();
}
