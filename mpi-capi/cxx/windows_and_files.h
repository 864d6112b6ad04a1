// Windows and files: see `objects.h`.

#define TARGET int rank, Aint place, int count, const Datatype &type
#define TARGET_ rank, place, count, type

#define READS(name, call) WITH_STATUS(name, (OUT), , call, (handle, OUT_))
#define WRITES(name, call) WITH_STATUS(name, (IN), , call, (handle, IN_))
#define READS_AT(name, call) WITH_STATUS(name, (Offset at, OUT), , call, (handle, at, OUT_))
#define WRITES_AT(name, call) WITH_STATUS(name, (Offset at, IN), , call, (handle, at, IN_))
#define ENDS_READ(name, call) WITH_STATUS(name, (void *out), , call, (handle, out))
#define ENDS_WRITE(name, call) WITH_STATUS(name, (const void *in), , call, (handle, in))

namespace MPI {

class Win {
    HANDLE(Win, MPI_Win, MPI_WIN_NULL)
    CHECKS_BY_OWN_HANDLER
    virtual Group Get_group() const MAKES(Group, MPI_Win_get_group(handle, &result.handle))
    virtual void Fence(int mode) const DOES(MPI_Win_fence(mode, handle))
    virtual void Start(const Group &group, int mode) const DOES(MPI_Win_start(group, mode, handle))
    virtual void Free() DOES(MPI_Win_free(&handle))
    virtual void Put(IN, TARGET) const DOES(MPI_Put(IN_, TARGET_, handle))
    virtual void Wait() const DOES(MPI_Win_wait(handle))
    virtual bool Test() const GIVES(int, MPI_Win_test(handle, &result))
    virtual void Get(OUT, TARGET) const DOES(MPI_Get(OUT_, TARGET_, handle))
    virtual bool Get_attr(int key, void *value) const
        GIVES(int, MPI_Win_get_attr(handle, key, value, &result))
    virtual void Set_attr(int key, const void *value)
        DOES(MPI_Win_set_attr(handle, key, const_cast<void *>(value)))
    virtual void Complete() const DOES(MPI_Win_complete(handle))
    virtual void Set_errhandler(const Errhandler &it) DOES(MPI_Win_set_errhandler(handle, it))
    virtual void Set_name(const char *name) DOES(MPI_Win_set_name(handle, name))
    virtual void Accumulate(IN, TARGET, const Op &op) const
        DOES(MPI_Accumulate(IN_, TARGET_, op, handle))
    virtual void Post(const Group &group, int mode) const DOES(MPI_Win_post(group, mode, handle))
    virtual void Unlock(int rank) const DOES(MPI_Win_unlock(rank, handle))
    virtual void Delete_attr(int key) DOES(MPI_Win_delete_attr(handle, key))
    virtual void Lock(int kind, int rank, int mode) const
        DOES(MPI_Win_lock(kind, rank, mode, handle))
    virtual Errhandler Get_errhandler() const
        MAKES(Errhandler, MPI_Win_get_errhandler(handle, &result.handle))
    virtual void Get_name(char *name, int &length) const
        DOES(MPI_Win_get_name(handle, name, &length))
    virtual void Call_errhandler(int code) const;

    static Errhandler Create_errhandler(void (*function)(Win &, int *, ...));
    static int Create_keyval(int (*copy)(const Win &, int, void *, void *, void *, bool &),
                             int (*remove)(Win &, int, void *, void *), void *state);
};

class File {
    HANDLE(File, MPI_File, MPI_FILE_NULL)
    CHECKS_BY_OWN_HANDLER
    virtual Aint Get_type_extent(const Datatype &type) const
        GIVES(Aint, MPI_File_get_type_extent(handle, type, &result))
    ENDS_READ(Read_ordered_end, MPI_File_read_ordered_end)
    virtual void Seek_shared(Offset to, int whence) DOES(MPI_File_seek_shared(handle, to, whence))
    READS(Read_ordered, MPI_File_read_ordered)
    virtual Request Iread_shared(OUT)
        MAKES(Request, MPI_File_iread_shared(handle, OUT_, &result.handle))
    virtual Info Get_info() const MAKES(Info, MPI_File_get_info(handle, &result.handle))
    virtual void Write_ordered_begin(IN) DOES(MPI_File_write_ordered_begin(handle, IN_))
    virtual void Set_info(const Info &info) DOES(MPI_File_set_info(handle, info))
    WRITES(Write_ordered, MPI_File_write_ordered)
    virtual void Sync() DOES(MPI_File_sync(handle))
    READS(Read, MPI_File_read)
    WRITES(Write_all, MPI_File_write_all)
    virtual Offset Get_size() const GIVES(Offset, MPI_File_get_size(handle, &result))
    ENDS_WRITE(Write_all_end, MPI_File_write_all_end)
    virtual void Read_ordered_begin(OUT) DOES(MPI_File_read_ordered_begin(handle, OUT_))
    virtual Request Iread_at(Offset at, OUT)
        MAKES(Request, MPI_File_iread_at(handle, at, OUT_, &result.handle))
    ENDS_WRITE(Write_at_all_end, MPI_File_write_at_all_end)
    virtual Offset Get_position_shared() const
        GIVES(Offset, MPI_File_get_position_shared(handle, &result))
    WRITES(Write_shared, MPI_File_write_shared)
    virtual Request Iwrite_at(Offset at, IN)
        MAKES(Request, MPI_File_iwrite_at(handle, at, IN_, &result.handle))
    virtual void Get_view(Offset &start, Datatype &element, Datatype &layout, char *form) const
        DOES(MPI_File_get_view(handle, &start, &element.handle, &layout.handle, form))
    virtual void Write_all_begin(IN) DOES(MPI_File_write_all_begin(handle, IN_))
    ENDS_READ(Read_all_end, MPI_File_read_all_end)
    virtual Offset Get_byte_offset(Offset at) const
        GIVES(Offset, MPI_File_get_byte_offset(handle, at, &result))
    virtual Request Iread(OUT) MAKES(Request, MPI_File_iread(handle, OUT_, &result.handle))
    ENDS_READ(Read_at_all_end, MPI_File_read_at_all_end)
    WRITES_AT(Write_at, MPI_File_write_at)
    virtual void Write_at_all_begin(Offset at, IN)
        DOES(MPI_File_write_at_all_begin(handle, at, IN_))
    virtual Errhandler Get_errhandler() const
        MAKES(Errhandler, MPI_File_get_errhandler(handle, &result.handle))
    virtual int Get_amode() const GIVES(int, MPI_File_get_amode(handle, &result))
    virtual void Set_atomicity(bool flag) DOES(MPI_File_set_atomicity(handle, flag))
    virtual Group Get_group() const MAKES(Group, MPI_File_get_group(handle, &result.handle))
    virtual Offset Get_position() const GIVES(Offset, MPI_File_get_position(handle, &result))
    virtual void Seek(Offset to, int whence) DOES(MPI_File_seek(handle, to, whence))
    virtual void Read_all_begin(OUT) DOES(MPI_File_read_all_begin(handle, OUT_))
    virtual void Read_at_all_begin(Offset at, OUT)
        DOES(MPI_File_read_at_all_begin(handle, at, OUT_))
    READS(Read_all, MPI_File_read_all)
    virtual void Preallocate(Offset size) DOES(MPI_File_preallocate(handle, size))
    READS_AT(Read_at_all, MPI_File_read_at_all)
    READS(Read_shared, MPI_File_read_shared)
    virtual Request Iwrite(IN) MAKES(Request, MPI_File_iwrite(handle, IN_, &result.handle))
    virtual Request Iwrite_shared(IN)
        MAKES(Request, MPI_File_iwrite_shared(handle, IN_, &result.handle))
    virtual void Set_errhandler(const Errhandler &it) DOES(MPI_File_set_errhandler(handle, it))
    WRITES_AT(Write_at_all, MPI_File_write_at_all)
    virtual void Set_size(Offset size) DOES(MPI_File_set_size(handle, size))
    virtual void Set_view(Offset start, const Datatype &element, Datatype layout, const char *form,
                          const Info &info)
        DOES(MPI_File_set_view(handle, start, element, layout, form, info))
    READS_AT(Read_at, MPI_File_read_at)
    virtual void Close() DOES(MPI_File_close(&handle))
    ENDS_WRITE(Write_ordered_end, MPI_File_write_ordered_end)
    WRITES(Write, MPI_File_write)
    virtual bool Get_atomicity() const GIVES(int, MPI_File_get_atomicity(handle, &result))
    virtual void Call_errhandler(int code) const;

    static Errhandler Create_errhandler(void (*function)(File &, int *, ...));
};

}
