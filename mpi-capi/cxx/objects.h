// The classes of MPI 2.2's C++ bindings, as binaries built for MPICH know them: a pointer to the
// virtual functions, then the C handle. The order of virtual functions is part of the ABI. What is
// not virtual and is inline in MPICH's header is in the program already, and is left out.

#include <mpi.h>

#define IN const void *in, int in_count, const Datatype &in_type
#define IN_ in, in_count, in_type
#define OUT void *out, int out_count, const Datatype &out_type
#define OUT_ out, out_count, out_type

// The body of a function that returns what the C call puts in `result`.
#define GIVES(Type, ...) { Type result{}; check(__VA_ARGS__); return result; }
#define MAKES(Class, ...) { Class result; check(__VA_ARGS__); return result; }
#define DOES(...) { check(__VA_ARGS__); }

// A function with a status as its last argument, and the one without.
#define LIST(...) __VA_ARGS__
#define WITH_STATUS(name, parameters, qualifier, call, arguments) \
    virtual void name(LIST parameters, Status &status) qualifier DOES(call(LIST arguments, status)) \
    virtual void name(LIST parameters) qualifier DOES(call(LIST arguments, MPI_STATUS_IGNORE))

#define HANDLE(Class, Handle, null) \
  public: \
    Class(Handle given = null) : handle(given) {} \
    virtual ~Class() {} \
    operator Handle() const { return handle; } \
    Handle handle;

namespace MPI {

typedef MPI_Aint Aint;
typedef MPI_Offset Offset;
class Comm;

void MPIR_Call_world_errhand(int code);

// For calls on objects that have no error handler.
static inline void check(int code) {
    if (code != MPI_SUCCESS) MPIR_Call_world_errhand(code);
}

// An array for the length of a call.
template <class Element> struct Array {
    explicit Array(int length) : start(new Element[length > 0 ? length : 1]()) {}
    template <class From> Array(const From *from, int length) : Array(from ? length : 0) {
        for (int at = 0; from && at < length; at++) start[at] = from[at];
    }
    Array(const Array &) = delete;
    ~Array() { delete[] start; }
    operator Element *() const { return start; }
    Element *start;
};

class Exception {
  public:
    Exception(int given) : code(given) {}
    virtual ~Exception() {}
    int code;
    char text[MPI_MAX_ERROR_STRING] = {};
};

class Datatype {
    HANDLE(Datatype, MPI_Datatype, MPI_DATATYPE_NULL)
    virtual void Commit() DOES(MPI_Type_commit(&handle))
    virtual void Free() DOES(MPI_Type_free(&handle))
    virtual Datatype Create_indexed(int count, const int *lengths, const int *places) const
        MAKES(Datatype, MPI_Type_indexed(count, lengths, places, handle, &result.handle))
    virtual Datatype Create_contiguous(int count) const
        MAKES(Datatype, MPI_Type_contiguous(count, handle, &result.handle))
    virtual Datatype Create_vector(int count, int length, int stride) const
        MAKES(Datatype, MPI_Type_vector(count, length, stride, handle, &result.handle))
    virtual int Pack_size(int count, const Comm &comm) const;
    virtual void Pack(const void *in, int count, void *out, int size, int &at, const Comm &) const;
    virtual int Get_size() const GIVES(int, MPI_Type_size(handle, &result))
    virtual void Get_envelope(int &integers, int &addresses, int &types, int &combiner) const
        DOES(MPI_Type_get_envelope(handle, &integers, &addresses, &types, &combiner))
    virtual Datatype Create_hvector(int count, int length, Aint stride) const
        MAKES(Datatype, MPI_Type_create_hvector(count, length, stride, handle, &result.handle))
    virtual Datatype Create_resized(Aint lower, Aint extent) const
        MAKES(Datatype, MPI_Type_create_resized(handle, lower, extent, &result.handle))
    virtual Datatype Create_indexed_block(int count, int length, const int *at) const
        MAKES(Datatype, MPI_Type_create_indexed_block(count, length, at, handle, &result.handle))
    virtual Aint Pack_external_size(const char *form, int count) const
        GIVES(Aint, MPI_Pack_external_size(form, count, handle, &result))
    virtual Datatype Create_hindexed(int count, const int *lengths, const Aint *at) const
        MAKES(Datatype, MPI_Type_create_hindexed(count, lengths, at, handle, &result.handle))
    virtual bool Get_attr(int key, void *value) const
        GIVES(int, MPI_Type_get_attr(handle, key, value, &result))
    virtual void Get_true_extent(Aint &lower, Aint &extent) const
        DOES(MPI_Type_get_true_extent(handle, &lower, &extent))
    virtual Datatype Create_darray(int size, int rank, int dimensions, const int *sizes,
                                   const int *ways, const int *blocks, const int *grid,
                                   int order) const
        MAKES(Datatype, MPI_Type_create_darray(size, rank, dimensions, sizes, ways, blocks, grid,
                                               order, handle, &result.handle))
    virtual void Get_contents(int most_integers, int most_addresses, int most_types, int *integers,
                              Aint *addresses, Datatype *types) const {
        Array<MPI_Datatype> handles(types, most_types);
        check(MPI_Type_get_contents(handle, most_integers, most_addresses, most_types, integers,
                                    addresses, handles));
        for (int at = 0; types && at < most_types; at++) types[at].handle = handles[at];
    }
    virtual void Set_attr(int key, const void *value)
        DOES(MPI_Type_set_attr(handle, key, const_cast<void *>(value)))
    virtual void Set_name(const char *name) DOES(MPI_Type_set_name(handle, name))
    virtual Datatype Create_subarray(int dimensions, const int *sizes, const int *parts,
                                     const int *starts, int order) const
        MAKES(Datatype, MPI_Type_create_subarray(dimensions, sizes, parts, starts, order, handle,
                                                 &result.handle))
    virtual void Unpack_external(const char *form, const void *in, Aint size, Aint &at, void *out,
                                 int count) const
        DOES(MPI_Unpack_external(form, in, size, &at, out, count, handle))
    virtual void Pack_external(const char *form, const void *in, int count, void *out, Aint size,
                               Aint &at) const
        DOES(MPI_Pack_external(form, in, count, handle, out, size, &at))
    virtual void Get_extent(Aint &lower, Aint &extent) const
        DOES(MPI_Type_get_extent(handle, &lower, &extent))
    virtual void Delete_attr(int key) DOES(MPI_Type_delete_attr(handle, key))
    virtual void Get_name(char *name, int &length) const
        DOES(MPI_Type_get_name(handle, name, &length))

    void Unpack(const void *in, int size, void *out, int count, int &at, const Comm &) const;
    static int Create_keyval(int (*copy)(const Datatype &, int, void *, void *, void *, bool &),
                             int (*remove)(Datatype &, int, void *, void *), void *state);
};

class Info {
    HANDLE(Info, MPI_Info, MPI_INFO_NULL)
    virtual void Delete(const char *key) DOES(MPI_Info_delete(handle, key))
    virtual void Get_nthkey(int n, char *key) const DOES(MPI_Info_get_nthkey(handle, n, key))
    virtual void Free() DOES(MPI_Info_free(&handle))
    virtual void Set(const char *key, const char *value) DOES(MPI_Info_set(handle, key, value))
    virtual bool Get_valuelen(const char *key, int &length) const
        GIVES(int, MPI_Info_get_valuelen(handle, key, &length, &result))
    virtual bool Get(const char *key, int length, char *value) const
        GIVES(int, MPI_Info_get(handle, key, length, value, &result))
    virtual int Get_nkeys() const GIVES(int, MPI_Info_get_nkeys(handle, &result))
};

class Status {
  public:
    virtual ~Status() {}
    operator MPI_Status *() { return &status; }
    virtual bool Is_cancelled() const GIVES(int, MPI_Test_cancelled(&status, &result))
    virtual int Get_elements(const Datatype &type) const
        GIVES(int, MPI_Get_elements(&status, type, &result))
    virtual int Get_count(const Datatype &type) const
        GIVES(int, MPI_Get_count(&status, type, &result))
    virtual void Set_cancelled(bool flag) DOES(MPI_Status_set_cancelled(&status, flag))
    virtual void Set_elements(const Datatype &type, int count)
        DOES(MPI_Status_set_elements(&status, type, count))
    MPI_Status status;
};

class Group {
    HANDLE(Group, MPI_Group, MPI_GROUP_NULL)
    typedef int Range[3];
    virtual Group Excl(int n, const int *ranks) const
        MAKES(Group, MPI_Group_excl(handle, n, ranks, &result.handle))
    virtual int Get_rank() const GIVES(int, MPI_Group_rank(handle, &result))
    virtual void Free() DOES(MPI_Group_free(&handle))
    virtual Group Range_excl(int n, const Range *ranges) const
        MAKES(Group, MPI_Group_range_excl(handle, n, const_cast<Range *>(ranges), &result.handle))
    virtual Group Range_incl(int n, const Range *ranges) const
        MAKES(Group, MPI_Group_range_incl(handle, n, const_cast<Range *>(ranges), &result.handle))
    virtual Group Incl(int n, const int *ranks) const
        MAKES(Group, MPI_Group_incl(handle, n, ranks, &result.handle))
    virtual int Get_size() const GIVES(int, MPI_Group_size(handle, &result))
};

class Op {
    HANDLE(Op, MPI_Op, MPI_OP_NULL)
    virtual void Free() DOES(MPI_Op_free(&handle))
    virtual bool Is_commutative() const GIVES(int, MPI_Op_commutative(handle, &result))
    virtual void Reduce_local(const void *in, void *out, int count, const Datatype &type) const
        DOES(MPI_Reduce_local(in, out, count, type, handle))

    void Init(void (*function)(const void *, void *, int, const Datatype &), bool commutes);
};

class Errhandler {
    HANDLE(Errhandler, MPI_Errhandler, MPI_ERRHANDLER_NULL)
    virtual void Free() DOES(MPI_Errhandler_free(&handle))
};

class Request {
    HANDLE(Request, MPI_Request, MPI_REQUEST_NULL)
    virtual void Free() DOES(MPI_Request_free(&handle))
    virtual void Wait(Status &status) DOES(MPI_Wait(&handle, status))
    virtual void Wait() DOES(MPI_Wait(&handle, MPI_STATUS_IGNORE))
    virtual bool Test(Status &status) GIVES(int, MPI_Test(&handle, &result, status))
    virtual bool Test() GIVES(int, MPI_Test(&handle, &result, MPI_STATUS_IGNORE))
    virtual void Cancel() const DOES(MPI_Cancel(const_cast<MPI_Request *>(&handle)))
    virtual bool Get_status(Status &status) const
        GIVES(int, MPI_Request_get_status(handle, &result, status))
    virtual bool Get_status() const
        GIVES(int, MPI_Request_get_status(handle, &result, MPI_STATUS_IGNORE))
};

class Prequest : public Request {
  public:
    virtual void Start() DOES(MPI_Start(&handle))
};

class Grequest : public Request {
  public:
    virtual void Complete() DOES(MPI_Grequest_complete(handle))

    Grequest Start(int (*query)(void *, Status &), int (*free)(void *),
                   int (*cancel)(void *, bool), void *state);
};

// Inside a class that has an error handler, this `check` hides the other.
#define CHECKS_BY_OWN_HANDLER \
    void check(int code) const { \
        if (code != MPI_SUCCESS) Call_errhandler(code); \
    }

}
