/* Every call on files, in the current folder. A first argument goes before each file's name. */
#include "../interface/check.h"
#include <stdint.h>

#define IGNORE MPI_STATUS_IGNORE
#define OK(call) FAILS(MPI_SUCCESS, "", call)
enum { EACH = 3000, CREATE = MPI_MODE_CREATE | MPI_MODE_RDWR };

static int rank, ranks;
static const char *prefix = "";

static MPI_File open_file(const char *name, int mode, MPI_Info info) {
  char path[64];
  MPI_File file;
  snprintf(path, sizeof path, "%s%s", prefix, name);
  OK(MPI_File_open(WORLD, path, mode, info, &file));
  return file;
}

static MPI_Offset size_of(MPI_File file) {
  MPI_Offset size;
  OK(MPI_File_get_size(file, &size));
  return size;
}

/* The ranks take one element in turn. */
static void interleave(MPI_File file, MPI_Datatype etype, int size, const char *representation) {
  MPI_Datatype filetype;
  MPI_Type_create_resized(etype, 0, ranks * size, &filetype);
  MPI_Type_commit(&filetype);
  OK(MPI_File_set_view(file, rank * size, etype, filetype, representation, MPI_INFO_NULL));
  MPI_Type_free(&filetype);
}

static void every_form_of_access(void) {
  static int out[EACH], in[EACH], whole[EACH];
  MPI_Info info;
  MPI_Request request;
  MPI_Status status;
  MPI_Info_create(&info);
  MPI_Info_set(info, "cb_buffer_size", "8192");
  MPI_File file = open_file("forms", CREATE | MPI_MODE_DELETE_ON_CLOSE, info);
  MPI_Info_free(&info);
  for (int form = 0; form < 11; form++) {
    for (int at = 0; at < EACH; at++) out[at] = form + at * ranks + rank;
    memset(in, 0, sizeof in);
    interleave(file, MPI_INT, sizeof(int), "native");
#define FORM(number, write, read, end_write, end_read)             \
  if (form == number) {                                            \
    OK(write); OK(end_write);                                      \
    CHECK(count_of(&status, MPI_INT) == EACH);                     \
    OK(MPI_File_sync(file)); OK(MPI_File_seek(file, 0, MPI_SEEK_SET)); \
    OK(read); OK(end_read);                                        \
  }
#define BLOCKING(number, write, read, ...) \
  FORM(number, write(__VA_ARGS__, out, EACH, MPI_INT, &status), read(__VA_ARGS__, in, EACH, MPI_INT, &status), 0, 0)
#define STARTED(number, write, read, ...)                                                                          \
  FORM(number, write(__VA_ARGS__, out, EACH, MPI_INT, &request), read(__VA_ARGS__, in, EACH, MPI_INT, &request), \
       MPI_Wait(&request, &status), MPI_Wait(&request, &status))
#define SPLIT(number, write, read, ...)                                                                         \
  FORM(number, write##_begin(__VA_ARGS__, out, EACH, MPI_INT), read##_begin(__VA_ARGS__, in, EACH, MPI_INT), \
       write##_end(file, out, &status), read##_end(file, in, &status))
    BLOCKING(0, MPI_File_write, MPI_File_read, file)
    BLOCKING(1, MPI_File_write_all, MPI_File_read_all, file)
    BLOCKING(2, MPI_File_write_at, MPI_File_read_at, file, 0)
    BLOCKING(3, MPI_File_write_at_all, MPI_File_read_at_all, file, 0)
    BLOCKING(4, MPI_File_write_at_all_c, MPI_File_read_at_all_c, file, 0)
    STARTED(5, MPI_File_iwrite, MPI_File_iread, file)
    STARTED(6, MPI_File_iwrite_all, MPI_File_iread_all, file)
    STARTED(7, MPI_File_iwrite_at, MPI_File_iread_at, file, 0)
    STARTED(8, MPI_File_iwrite_at_all, MPI_File_iread_at_all, file, 0)
    SPLIT(9, MPI_File_write_all, MPI_File_read_all, file)
    SPLIT(10, MPI_File_write_at_all, MPI_File_read_at_all, file, 0)
    CHECK(count_of(&status, MPI_INT) == EACH && !memcmp(in, out, sizeof in));
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    OK(MPI_File_read_at_all(file, rank * EACH, whole, EACH, MPI_INT, IGNORE));
    for (int at = 0; at < EACH; at++) CHECK(whole[at] == form + rank * EACH + at);
  }
  OK(MPI_File_close(&file));
  CHECK(file == MPI_FILE_NULL);
  FAILS(MPI_ERR_NO_SUCH_FILE, "cannot delete forms", MPI_File_delete("forms", MPI_INFO_NULL));
}

static void pointers(void) {
  MPI_Offset at;
  MPI_Request request;
  MPI_Datatype etype, filetype;
  char representation[MPI_MAX_DATAREP_STRING];
  int got, sum;
  MPI_File file = open_file("log", CREATE, MPI_INFO_NULL);
  OK(MPI_File_set_size(file, 0));
  OK(MPI_File_write_ordered(file, &rank, 1, MPI_INT, IGNORE));
  OK(MPI_File_write_ordered_begin(file, &rank, 1, MPI_INT));
  OK(MPI_File_write_ordered_end(file, &rank, IGNORE));
  OK(MPI_File_write_shared(file, &rank, 1, MPI_INT, IGNORE));
  OK(MPI_File_close(&file));

  file = open_file("log", MPI_MODE_RDWR | MPI_MODE_APPEND, MPI_INFO_NULL);
  OK(MPI_File_get_position(file, &at));
  CHECK(at == 12 * ranks);
  OK(MPI_File_iwrite_shared(file, &rank, 1, MPI_INT, &request));
  OK(MPI_Wait(&request, IGNORE));
  OK(MPI_File_sync(file));
  OK(MPI_File_seek_shared(file, -8 * ranks, MPI_SEEK_END));
  OK(MPI_File_read_shared(file, &got, 1, MPI_INT, IGNORE));
  OK(MPI_File_iread_shared(file, &sum, 1, MPI_INT, &request));
  OK(MPI_Wait(&request, IGNORE));
  got += sum;
  MPI_Allreduce(&got, &sum, 1, MPI_INT, MPI_SUM, WORLD);
  OK(MPI_File_get_position_shared(file, &at));
  CHECK(sum == ranks * (ranks - 1) && at == 16 * ranks);
  interleave(file, MPI_INT, sizeof(int), "native");
  OK(MPI_File_seek(file, -1, MPI_SEEK_END));
  OK(MPI_File_get_position(file, &at));
  CHECK(at == 3);
  OK(MPI_File_get_byte_offset(file, at, &at));
  CHECK(at == 12 * ranks + 4 * rank);
  OK(MPI_File_close(&file));

  file = open_file("log", MPI_MODE_RDONLY | MPI_MODE_SEQUENTIAL | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL);
  FAILS(MPI_ERR_UNSUPPORTED_OPERATION, "MPI_MODE_SEQUENTIAL", MPI_File_read(file, &got, 1, MPI_INT, IGNORE));
  OK(MPI_File_read_ordered(file, &got, 1, MPI_INT, IGNORE));
  OK(MPI_File_set_view(file, MPI_DISPLACEMENT_CURRENT, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
  OK(MPI_File_read_ordered_begin(file, &sum, 1, MPI_INT));
  OK(MPI_File_read_ordered_end(file, &sum, IGNORE));
  OK(MPI_File_get_view(file, &at, &etype, &filetype, representation));
  CHECK(got == rank && sum == rank && at == 4 * ranks && etype == MPI_INT && !strcmp(representation, "native"));
  OK(MPI_File_close(&file));
}

static void properties(void) {
  MPI_Info info;
  MPI_Group group;
  char value[32];
  int flag;
  MPI_File file = open_file("sized", CREATE | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL);
  CHECK(MPI_File_f2c(MPI_File_c2f(file)) == file && MPI_File_f2c(MPI_File_c2f(MPI_FILE_NULL)) == MPI_FILE_NULL);
  OK(MPI_File_preallocate(file, 5000));
  OK(MPI_File_preallocate(file, 10));
  CHECK(size_of(file) == 5000);
  OK(MPI_File_set_size(file, 7));
  CHECK(size_of(file) == 7);
  OK(MPI_File_get_amode(file, &flag));
  CHECK(flag == (CREATE | MPI_MODE_DELETE_ON_CLOSE));
  OK(MPI_File_get_group(file, &group));
  MPI_Group_rank(group, &flag);
  CHECK(flag == rank);
  MPI_Group_free(&group);
  OK(MPI_File_set_atomicity(file, 1));
  OK(MPI_File_get_atomicity(file, &flag));
  CHECK(flag);
  OK(MPI_File_write_at(file, rank, "x", 1, MPI_CHAR, IGNORE));
  MPI_Info_create(&info);
  MPI_Info_set(info, "cb_nodes", "1");
  OK(MPI_File_set_info(file, info));
  MPI_Info_free(&info);
  OK(MPI_File_get_info(file, &info));
  MPI_Info_get(info, "cb_nodes", sizeof value - 1, value, &flag);
  CHECK(flag && !strcmp(value, "1"));
  MPI_Info_free(&info);
  OK(MPI_File_close(&file));
}

/* In the file, an int is one byte. */
static int narrow(void *user, MPI_Datatype type, int count, void *file, MPI_Offset at, void *extra) {
  for (int item = 0; item < count; item++) ((char *)file)[item] = ((int *)user)[at + item] + *(int *)extra;
  return ((int *)user)[0] < 0;
}

static int widen(void *user, MPI_Datatype type, int count, void *file, MPI_Offset at, void *extra) {
  for (int item = 0; item < count; item++) ((int *)user)[at + item] = ((char *)file)[item] - *(int *)extra;
  return MPI_SUCCESS;
}

static int one_byte(MPI_Datatype type, MPI_Aint *extent, void *extra) {
  *extent = 1;
  return type != MPI_INT;
}

static void representations(void) {
  static int bias = 10;
  unsigned char raw[4];
  long longs[3] = {-2, 0x01020304 + rank, 5}, back[4] = {0, 0, 0, 9};
  int ints[3] = {rank, 1, 2}, again[4] = {0, 0, 0, 9}, count;
  MPI_Aint extent;
  MPI_Status status;
  MPI_Datatype four;
  MPI_File file = open_file("portable", CREATE | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL);
  interleave(file, MPI_LONG, 4, "external32");
  MPI_Type_contiguous(4, MPI_LONG, &four);
  MPI_Type_commit(&four);
  OK(MPI_File_get_type_extent(file, four, &extent));
  OK(MPI_File_write_all(file, longs, 3, MPI_LONG, IGNORE));
  OK(MPI_File_sync(file));
  OK(MPI_File_read_at_all(file, 0, back, 1, four, &status));
  MPI_Get_elements(&status, four, &count);
  MPI_Type_free(&four);
  CHECK(extent == 16 && count == 3 && !memcmp(back, longs, sizeof longs) && back[3] == 9);
  OK(MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL));
  OK(MPI_File_read_at(file, 4 * (ranks + rank), raw, 4, MPI_BYTE, IGNORE));
  CHECK(raw[0] == 1 && raw[3] == 4 + rank && size_of(file) == 12 * ranks);

  OK(MPI_File_set_size(file, 0));
  OK(MPI_Register_datarep("small", widen, narrow, one_byte, &bias));
  FAILS(MPI_ERR_DUP_DATAREP, "small", MPI_Register_datarep("small", widen, narrow, one_byte, NULL));
  interleave(file, MPI_INT, 1, "small");
  OK(MPI_File_write_all(file, ints, 3, MPI_INT, IGNORE));
  OK(MPI_File_sync(file));
  OK(MPI_File_read_at_all(file, 0, again, 4, MPI_INT, &status));
  CHECK(count_of(&status, MPI_INT) == 3 && !memcmp(again, ints, sizeof ints) && again[3] == 9);
  CHECK(size_of(file) == 3 * ranks);
  ints[0] = -1;
  FAILS(MPI_ERR_CONVERSION, "conversion function", MPI_File_write(file, ints, 1, MPI_INT, IGNORE));
  FAILS(MPI_ERR_CONVERSION, "MPI_LONG", MPI_File_write(file, longs, 1, MPI_LONG, IGNORE));
  OK(MPI_File_close(&file));
}

static MPI_File heard;
static void hear(MPI_File *file, int *code, ...) { heard = *file; }

static void bad_input(void) {
  MPI_File file, other;
  MPI_Errhandler handler;
  MPI_Datatype backwards;
  int data[2] = {0}, places[] = {1, 0};
  FAILS(MPI_ERR_NO_SUCH_FILE, "cannot open none", MPI_File_open(WORLD, "none", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
  FAILS(MPI_ERR_BAD_FILE, "directory", MPI_File_open(WORLD, ".", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
  FAILS(MPI_ERR_AMODE, "just one", MPI_File_open(WORLD, "x", rank ? CREATE : MPI_MODE_CREATE, MPI_INFO_NULL, &file));
  FAILS(MPI_ERR_FILE, "MPI_FILE_NULL", MPI_File_sync(file));
  file = open_file("bad", CREATE | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL);
  FAILS(MPI_ERR_FILE_EXISTS, "exists", MPI_File_open(WORLD, "bad", CREATE | MPI_MODE_EXCL, MPI_INFO_NULL, &other));
  other = open_file("bad", MPI_MODE_RDONLY, MPI_INFO_NULL);
  FAILS(MPI_ERR_READ_ONLY, "only for reading", MPI_File_write(other, data, 1, MPI_INT, IGNORE));
  OK(MPI_File_close(&other));
  if (ranks > 1) FAILS(MPI_ERR_NOT_SAME, "the size", MPI_File_set_size(file, rank));
  FAILS(MPI_ERR_ARG, "negative", MPI_File_read_at(file, -1, data, 1, MPI_INT, IGNORE));
  FAILS(MPI_ERR_ARG, "largest", MPI_File_write_at(file, INT64_MAX, data, 1, MPI_INT, IGNORE));
  FAILS(MPI_ERR_ARG, "before the start", MPI_File_seek(file, -1, MPI_SEEK_CUR));
  FAILS(MPI_ERR_IO, "no split", MPI_File_read_all_end(file, data, IGNORE));
  FAILS(MPI_ERR_UNSUPPORTED_DATAREP, "xdr", MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "xdr", MPI_INFO_NULL));
  MPI_Type_create_indexed_block(2, 1, places, MPI_INT, &backwards);
  MPI_Type_commit(&backwards);
  FAILS(MPI_ERR_IO, "decrease", MPI_File_set_view(file, 0, MPI_INT, rank ? MPI_INT : backwards, "native", MPI_INFO_NULL));
  MPI_Type_free(&backwards);

  OK(MPI_File_get_errhandler(file, &handler));
  CHECK(handler == MPI_ERRORS_RETURN);
  MPI_File_create_errhandler(hear, &handler);
  OK(MPI_File_set_errhandler(file, handler));
  MPI_Errhandler_free(&handler);
  FAILS(MPI_ERR_COUNT, "count", MPI_File_read(file, data, -1, MPI_INT, IGNORE));
  CHECK(heard == file);
  heard = MPI_FILE_NULL;
  OK(MPI_File_call_errhandler(file, MPI_ERR_IO));
  CHECK(heard == file);
  OK(MPI_File_close(&file));
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  if (argc > 1) prefix = argv[1];
  every_form_of_access();
  pointers();
  properties();
  representations();
  bad_input();
  return finish();
}
