// Communicators: see `objects.h`.

#define SEND(name, call) \
    virtual void name(IN, int to, int tag) const DOES(call(IN_, to, tag, handle))
#define STARTS_SEND(Class, name, call) \
    virtual Class name(IN, int to, int tag) const \
        MAKES(Class, call(IN_, to, tag, handle, &result.handle))
#define CLONES(Class) \
    Class &Clone() const override { \
        MPI_Comm copy = MPI_COMM_NULL; \
        check(MPI_Comm_dup(handle, &copy)); \
        return *new Class(copy); \
    }

namespace MPI {

class Intercomm;
class Intracomm;
class Cartcomm;
class Graphcomm;

class Comm {
    HANDLE(Comm, MPI_Comm, MPI_COMM_NULL)
    CHECKS_BY_OWN_HANDLER
    virtual Group Get_group() const MAKES(Group, MPI_Comm_group(handle, &result.handle))
    virtual int Get_rank() const GIVES(int, MPI_Comm_rank(handle, &result))
    STARTS_SEND(Prequest, Bsend_init, MPI_Bsend_init)
    STARTS_SEND(Prequest, Ssend_init, MPI_Ssend_init)
    virtual bool Is_inter() const GIVES(int, MPI_Comm_test_inter(handle, &result))
    STARTS_SEND(Prequest, Rsend_init, MPI_Rsend_init)
    STARTS_SEND(Request, Ibsend, MPI_Ibsend)
    virtual void Abort(int code) const DOES(MPI_Abort(handle, code))
    virtual void Free() DOES(MPI_Comm_free(&handle))
    STARTS_SEND(Prequest, Send_init, MPI_Send_init)
    WITH_STATUS(Recv, (OUT, int from, int tag), const, MPI_Recv, (OUT_, from, tag, handle))
    WITH_STATUS(Sendrecv, (IN, int to, int in_tag, OUT, int from, int out_tag), const,
                MPI_Sendrecv, (IN_, to, in_tag, OUT_, from, out_tag, handle))
    WITH_STATUS(Sendrecv_replace, (OUT, int to, int in_tag, int from, int out_tag), const,
                MPI_Sendrecv_replace, (OUT_, to, in_tag, from, out_tag, handle))
    virtual int Get_topology() const GIVES(int, MPI_Topo_test(handle, &result))
    STARTS_SEND(Request, Isend, MPI_Isend)
    WITH_STATUS(Probe, (int from, int tag), const, MPI_Probe, (from, tag, handle))
    virtual int Get_size() const GIVES(int, MPI_Comm_size(handle, &result))
    STARTS_SEND(Request, Issend, MPI_Issend)
    virtual void Set_errhandler(const Errhandler &it) DOES(MPI_Comm_set_errhandler(handle, it))
    SEND(Send, MPI_Send)
    STARTS_SEND(Request, Irsend, MPI_Irsend)
    SEND(Ssend, MPI_Ssend)
    virtual Prequest Recv_init(OUT, int from, int tag) const
        MAKES(Prequest, MPI_Recv_init(OUT_, from, tag, handle, &result.handle))
    virtual bool Iprobe(int from, int tag, Status &status) const
        GIVES(int, MPI_Iprobe(from, tag, handle, &result, status))
    virtual bool Iprobe(int from, int tag) const
        GIVES(int, MPI_Iprobe(from, tag, handle, &result, MPI_STATUS_IGNORE))
    SEND(Bsend, MPI_Bsend)
    virtual Request Irecv(OUT, int from, int tag) const
        MAKES(Request, MPI_Irecv(OUT_, from, tag, handle, &result.handle))
    virtual Errhandler Get_errhandler() const
        MAKES(Errhandler, MPI_Comm_get_errhandler(handle, &result.handle))
    SEND(Rsend, MPI_Rsend)
    virtual void Gatherv(IN, void *out, const int *counts, const int *places, const Datatype &type,
                         int root) const
        DOES(MPI_Gatherv(IN_, out, counts, places, type, root, handle))
    virtual void Disconnect() DOES(MPI_Comm_disconnect(&handle))
    virtual void Allreduce(const void *in, OUT, const Op &op) const
        DOES(MPI_Allreduce(in, OUT_, op, handle))
    virtual void Alltoallw(const void *in, const int *in_counts, const int *in_places,
                           const Datatype *in_types, void *out, const int *out_counts,
                           const int *out_places, const Datatype *out_types) const {
        int peers = 0;
        check((Is_inter() ? MPI_Comm_remote_size : MPI_Comm_size)(handle, &peers));
        Array<MPI_Datatype> sent(in == MPI_IN_PLACE ? nullptr : in_types, peers);
        Array<MPI_Datatype> received(out_types, peers);
        check(MPI_Alltoallw(in, in_counts, in_places, sent, out, out_counts, out_places, received,
                            handle));
    }
    virtual void Alltoall(IN, OUT) const DOES(MPI_Alltoall(IN_, OUT_, handle))
    virtual bool Get_attr(int key, void *value) const
        GIVES(int, MPI_Comm_get_attr(handle, key, value, &result))
    virtual void Barrier() const DOES(MPI_Barrier(handle))
    virtual void Bcast(OUT, int root) const DOES(MPI_Bcast(OUT_, root, handle))
    virtual void Set_attr(int key, const void *value)
        DOES(MPI_Comm_set_attr(handle, key, const_cast<void *>(value)))
    virtual void Set_name(const char *name) DOES(MPI_Comm_set_name(handle, name))
    virtual void Alltoallv(const void *in, const int *in_counts, const int *in_places,
                           const Datatype &in_type, void *out, const int *out_counts,
                           const int *out_places, const Datatype &out_type) const
        DOES(MPI_Alltoallv(in, in_counts, in_places, in_type, out, out_counts, out_places,
                           out_type, handle))
    virtual void Reduce_scatter(const void *in, void *out, const int *counts, const Datatype &type,
                                const Op &op) const
        DOES(MPI_Reduce_scatter(in, out, counts, type, op, handle))
    virtual void Scatter(IN, OUT, int root) const DOES(MPI_Scatter(IN_, OUT_, root, handle))
    virtual void Gather(IN, OUT, int root) const DOES(MPI_Gather(IN_, OUT_, root, handle))
    virtual void Reduce(const void *in, OUT, const Op &op, int root) const
        DOES(MPI_Reduce(in, OUT_, op, root, handle))
    virtual void Allgather(IN, OUT) const DOES(MPI_Allgather(IN_, OUT_, handle))
    virtual void Delete_attr(int key) DOES(MPI_Comm_delete_attr(handle, key))
    virtual void Scatterv(const void *in, const int *counts, const int *places,
                          const Datatype &type, OUT, int root) const
        DOES(MPI_Scatterv(in, counts, places, type, OUT_, root, handle))
    virtual void Get_name(char *name, int &length) const
        DOES(MPI_Comm_get_name(handle, name, &length))
    virtual void Allgatherv(IN, void *out, const int *counts, const int *places,
                            const Datatype &type) const
        DOES(MPI_Allgatherv(IN_, out, counts, places, type, handle))
    virtual Comm &Clone() const = 0;
    virtual void Call_errhandler(int code) const;
    virtual void Reduce_scatter_block(const void *in, OUT, const Op &op) const
        DOES(MPI_Reduce_scatter_block(in, OUT_, op, handle))

    static Intercomm Join(int socket);
    static Intercomm Get_parent();
    static Errhandler Create_errhandler(void (*function)(Comm &, int *, ...));
    static int Create_keyval(int (*copy)(const Comm &, int, void *, void *, void *, bool &),
                             int (*remove)(Comm &, int, void *, void *), void *state);
};

class Nullcomm : public Comm {
  public:
    Nullcomm &Clone() const override { return *new Nullcomm; }
};

class Intercomm : public Comm {
  public:
    using Comm::Comm;
    virtual Intracomm Merge(bool is_high) const;
    virtual Group Get_remote_group() const
        MAKES(Group, MPI_Comm_remote_group(handle, &result.handle))
    virtual int Get_remote_size() const GIVES(int, MPI_Comm_remote_size(handle, &result))
    CLONES(Intercomm)
    virtual Intercomm Split(int colour, int key) const
        MAKES(Intercomm, MPI_Comm_split(handle, colour, key, &result.handle))
};

class Intracomm : public Comm {
  public:
    using Comm::Comm;
    virtual Intercomm Create_intercomm(int leader, const Comm &peers, int other, int tag) const
        MAKES(Intercomm, MPI_Intercomm_create(handle, leader, peers, other, tag, &result.handle))
    virtual Intracomm Split(int colour, int key) const
        MAKES(Intracomm, MPI_Comm_split(handle, colour, key, &result.handle))
    virtual Graphcomm Create_graph(int nodes, const int *index, const int *edges, bool) const;
    virtual Cartcomm Create_cart(int dimensions, const int *sizes, const bool *periods, bool) const;
    virtual Intracomm Create(const Group &group) const
        MAKES(Intracomm, MPI_Comm_create(handle, group, &result.handle))
    virtual void Scan(const void *in, OUT, const Op &op) const DOES(MPI_Scan(in, OUT_, op, handle))
    virtual void Exscan(const void *in, OUT, const Op &op) const
        DOES(MPI_Exscan(in, OUT_, op, handle))
    virtual Intercomm Accept(const char *port, const Info &info, int root) const
        MAKES(Intercomm, MPI_Comm_accept(port, info, root, handle, &result.handle))
    virtual Intercomm Connect(const char *port, const Info &info, int root) const
        MAKES(Intercomm, MPI_Comm_connect(port, info, root, handle, &result.handle))
    CLONES(Intracomm)
};

class Graphcomm : public Intracomm {
  public:
    using Intracomm::Intracomm;
    virtual void Get_dims(int *nodes, int *edges) const
        DOES(MPI_Graphdims_get(handle, nodes, edges))
    virtual void Get_topo(int most_nodes, int most_edges, int *index, int *edges) const
        DOES(MPI_Graph_get(handle, most_nodes, most_edges, index, edges))
    virtual int Map(int nodes, const int *index, const int *edges) const
        GIVES(int, MPI_Graph_map(handle, nodes, index, edges, &result))
    virtual void Get_neighbors(int rank, int most, int *neighbours) const
        DOES(MPI_Graph_neighbors(handle, rank, most, neighbours))
    virtual int Get_neighbors_count(int rank) const
        GIVES(int, MPI_Graph_neighbors_count(handle, rank, &result))
    CLONES(Graphcomm)
};

class Cartcomm : public Intracomm {
  public:
    using Intracomm::Intracomm;
    virtual void Get_coords(int rank, int most, int *coordinates) const
        DOES(MPI_Cart_coords(handle, rank, most, coordinates))
    virtual int Get_cart_rank(const int *coordinates) const
        GIVES(int, MPI_Cart_rank(handle, coordinates, &result))
    virtual int Get_dim() const GIVES(int, MPI_Cartdim_get(handle, &result))
    virtual void Get_topo(int most, int *sizes, bool *periods, int *coordinates) const {
        Array<int> flags(most);
        check(MPI_Cart_get(handle, most, sizes, flags, coordinates));
        for (int at = 0; at < most; at++) periods[at] = flags[at];
    }
    virtual int Map(int dimensions, const int *sizes, const bool *periods) const
        GIVES(int, MPI_Cart_map(handle, dimensions, sizes, Array<int>(periods, dimensions), &result))
    virtual Cartcomm Sub(const bool *remain) const
        MAKES(Cartcomm, MPI_Cart_sub(handle, Array<int>(remain, Get_dim()), &result.handle))
    virtual void Shift(int direction, int distance, int &from, int &to) const
        DOES(MPI_Cart_shift(handle, direction, distance, &from, &to))
    CLONES(Cartcomm)
};

}
