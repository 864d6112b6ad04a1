// What takes a function of the program's. C calls a proxy, which turns handles into objects.

namespace MPI {
namespace {

// Calls `use` with the object of a handle. A communicator's class depends on what it is.
template <class Object> struct Wrapped {
    template <class Use> static int in(decltype(Object::handle) handle, Use use) {
        Object object(handle);
        return use(object);
    }
};
template <> struct Wrapped<Comm> {
    template <class Use> static int in(MPI_Comm handle, Use use) {
        int is_inter = 0, topology = MPI_UNDEFINED;
        if (handle != MPI_COMM_NULL) {
            PMPI_Comm_test_inter(handle, &is_inter);
            PMPI_Topo_test(handle, &topology);
        }
        if (is_inter) return Wrapped<Intercomm>::in(handle, use);
        if (topology == MPI_CART) return Wrapped<Cartcomm>::in(handle, use);
        if (topology == MPI_GRAPH) return Wrapped<Graphcomm>::in(handle, use);
        return Wrapped<Intracomm>::in(handle, use);
    }
};

// C gives operations and error handlers no state, so each different function has its own proxy.
template <class Kind, int count = Kind::most> struct Proxies {
    static typename Kind::Function *function;
    static typename Kind::Proxy *of(typename Kind::Function *wanted) {
        typename Kind::Function *held = nullptr;
        __atomic_compare_exchange_n(&function, &held, wanted, false, __ATOMIC_SEQ_CST,
                                    __ATOMIC_SEQ_CST);
        if (held && held != wanted) return Proxies<Kind, count - 1>::of(wanted);
        return Kind::template proxy<&function>;
    }
};
template <class Kind, int count> typename Kind::Function *Proxies<Kind, count>::function;
template <class Kind> struct Proxies<Kind, 0> {
    // C's call refuses it.
    static typename Kind::Proxy *of(typename Kind::Function *) { return nullptr; }
};
template <class Kind> typename Kind::Proxy *proxy_of(typename Kind::Function *function) {
    return function ? Proxies<Kind>::of(function) : nullptr;
}

struct Reduction {
    enum { most = 128 };
    typedef void Function(const void *, void *, int, const Datatype &);
    typedef MPI_User_function Proxy;
    template <Function **function>
    static void proxy(void *in, void *out, int *count, MPI_Datatype *type) {
        (*function)(in, out, *count, *type);
    }
};

template <class Object> struct Handler {
    enum { most = 16 };
    typedef decltype(Object::handle) Handle;
    typedef void Function(Object &, int *, ...);
    typedef void Proxy(Handle *, int *, ...);
    static void call(Function *function, Handle handle, int *code) {
        Wrapped<Object>::in(handle, [=](Object &object) { return function(object, code), 0; });
    }
    template <Function **function> static void proxy(Handle *handle, int *code, ...) {
        call(*function, *handle, code);
    }
};

// It is never freed, since C does not say when a key's last attribute has gone.
template <class Object> struct Key {
    int (*copy)(const Object &, int, void *, void *, void *, bool &);
    int (*remove)(Object &, int, void *, void *);
    void *state;

    static int on_copy(int handle, int key, void *self, void *in, void *out, int *flag) {
        const Key &it = *static_cast<Key *>(self);
        bool is_copied = false;
        auto use = [&](Object &old) { return it.copy(old, key, it.state, in, out, is_copied); };
        int code = it.copy ? Wrapped<Object>::in(handle, use) : MPI_SUCCESS;
        *flag = is_copied;
        return code;
    }
    static int on_remove(int handle, int key, void *value, void *self) {
        const Key &it = *static_cast<Key *>(self);
        auto use = [&](Object &object) { return it.remove(object, key, value, it.state); };
        return it.remove ? Wrapped<Object>::in(handle, use) : MPI_SUCCESS;
    }
};

struct Generalised {
    int (*query)(void *, Status &);
    int (*free)(void *);
    int (*cancel)(void *, bool);
    void *state;

    static int on_query(void *self, MPI_Status *status) {
        const Generalised &it = *static_cast<Generalised *>(self);
        Status wrapped;
        wrapped.status = *status;
        int code = it.query(it.state, wrapped);
        *status = wrapped.status;
        return code;
    }
    static int on_free(void *self) {
        Generalised it = *static_cast<Generalised *>(self);
        delete static_cast<Generalised *>(self);
        return it.free(it.state);
    }
    static int on_cancel(void *self, int is_complete) {
        const Generalised &it = *static_cast<Generalised *>(self);
        return it.cancel(it.state, is_complete);
    }
};

// `Place` is MPI::Offset, which is `long` in some builds of MPICH and `long long` in others.
template <class Place> struct Representation {
    typedef int Conversion(void *, Datatype &, int, void *, Place, void *);
    Conversion *read, *write;
    int (*extent)(const Datatype &, Aint &, void *);
    void *state;

    template <Conversion *Representation::*way>
    static int convert(void *memory, MPI_Datatype type, int count, void *file, Offset at,
                       void *self) {
        const Representation &it = *static_cast<Representation *>(self);
        Datatype wrapped(type);
        return (it.*way)(memory, wrapped, count, file, at, it.state);
    }
    static int on_extent(MPI_Datatype type, Aint *extent, void *self) {
        const Representation &it = *static_cast<Representation *>(self);
        return it.extent(type, *extent, it.state);
    }
    void add(const char *name) {
        FILE_NULL.check(MPI_Register_datarep(name, read ? convert<&Representation::read> : nullptr,
                                             write ? convert<&Representation::write> : nullptr,
                                             extent ? on_extent : nullptr, this));
    }
};

}

void Op::Init(Reduction::Function *function, bool commutes)
    DOES(MPI_Op_create(proxy_of<Reduction>(function), commutes, &handle))

#define CREATES_ERRHANDLER(Class, call) \
    Errhandler Class::Create_errhandler(Handler<Class>::Function *function) { \
        Errhandler result; \
        MPI::check(call(proxy_of<Handler<Class>>(function), &result.handle)); \
        return result; \
    }
CREATES_ERRHANDLER(Comm, MPI_Comm_create_errhandler)
CREATES_ERRHANDLER(File, MPI_File_create_errhandler)
CREATES_ERRHANDLER(Win, MPI_Win_create_errhandler)

#define CREATES_KEYVAL(Class, call) \
    int Class::Create_keyval(int (*copy)(const Class &, int, void *, void *, void *, bool &), \
                             int (*remove)(Class &, int, void *, void *), void *state) { \
        int key = MPI_KEYVAL_INVALID; \
        auto *functions = new Key<Class>{copy, remove, state}; \
        MPI::check(call(Key<Class>::on_copy, Key<Class>::on_remove, &key, functions)); \
        return key; \
    }
CREATES_KEYVAL(Comm, MPI_Comm_create_keyval)
CREATES_KEYVAL(Datatype, MPI_Type_create_keyval)
CREATES_KEYVAL(Win, MPI_Win_create_keyval)

Grequest Grequest::Start(int (*query)(void *, Status &), int (*free)(void *),
                         int (*cancel)(void *, bool), void *state)
    MAKES(Grequest, MPI_Grequest_start(Generalised::on_query, Generalised::on_free,
                                       Generalised::on_cancel,
                                       new Generalised{query, free, cancel, state}, &result.handle))

#define REGISTERS(Place) \
    void Register_datarep(const char *name, int (*read)(void *, Datatype &, int, void *, Place, void *), \
                          int (*write)(void *, Datatype &, int, void *, Place, void *), \
                          int (*extent)(const Datatype &, Aint &, void *), void *state) { \
        (new Representation<Place>{read, write, extent, state})->add(name); \
    }
REGISTERS(long)
REGISTERS(long long)

}
