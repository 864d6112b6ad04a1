/* Datatypes, packing and operations through the C interface, and their wrong arguments. */
#include "check.h"

static int data[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

static int has_bounds(MPI_Datatype type, MPI_Aint lower_bound, MPI_Aint extent) {
  MPI_Aint bounds[2];
  MPI_Type_get_extent(type, &bounds[0], &bounds[1]);
  return bounds[0] == lower_bound && bounds[1] == extent;
}

static void bounds(void) {
  MPI_Datatype type, fields[] = {MPI_DOUBLE, MPI_CHAR}, marked[] = {MPI_LB, MPI_INT, MPI_UB};
  int ones[] = {1, 1, 1}, size;
  MPI_Count large;
  MPI_Type_create_struct(2, ones, (MPI_Aint[]){0, 8}, fields, &type);
  CHECK(has_bounds(type, 0, 16));
  MPI_Type_create_struct(3, ones, (MPI_Aint[]){-3, 0, 6}, marked, &type);
  CHECK(has_bounds(type, -3, 9));
  MPI_Type_create_struct(1, ones, (MPI_Aint[]){10}, marked, &type);
  CHECK(has_bounds(type, 10, -10));
  MPI_Type_contiguous_c(1L << 40, MPI_INT, &type);
  MPI_Type_size(type, &size);
  MPI_Type_size_c(type, &large);
  CHECK(size == MPI_UNDEFINED && large == 1L << 42);
}

static void contents_outlive_the_handles_they_were_made_from(void) {
  MPI_Datatype inner, outer, got;
  MPI_Aint stride;
  MPI_Count lengths[4], counts[3];
  int integers[3], n[3], combiner;
  MPI_Type_vector_c(2, 3, 4, MPI_SHORT, &inner);
  MPI_Type_create_hvector(5, 1, 100, inner, &outer);
  MPI_Type_free(&inner);
  MPI_Type_get_envelope(outer, &n[0], &n[1], &n[2], &combiner);
  CHECK(combiner == MPI_COMBINER_HVECTOR && n[0] == 2 && n[1] == 1 && n[2] == 1);
  FAILS(MPI_ERR_ARG, "max_integers is 1", MPI_Type_get_contents(outer, 1, 1, 1, integers, &stride, &got));
  MPI_Type_get_contents(outer, 2, 1, 1, integers, &stride, &inner);
  CHECK(integers[0] == 5 && integers[1] == 1 && stride == 100);
  FAILS(MPI_ERR_TYPE, "_c form", MPI_Type_get_envelope(inner, &n[0], &n[1], &n[2], &combiner));
  MPI_Type_get_envelope_c(inner, &lengths[0], &lengths[1], &lengths[2], &lengths[3], &combiner);
  CHECK(combiner == MPI_COMBINER_VECTOR && lengths[0] == 0 && lengths[2] == 3);
  MPI_Type_get_contents_c(inner, 0, 0, 3, 1, NULL, NULL, counts, &got);
  CHECK(counts[0] == 2 && counts[1] == 3 && counts[2] == 4 && got == MPI_SHORT);
  CHECK(MPI_Type_free(&inner) == MPI_SUCCESS && MPI_Type_free(&outer) == MPI_SUCCESS);
}

static void packing(void) {
  MPI_Datatype absolute;
  MPI_Aint places[2], at = 0;
  int packed[3], position = 4;
  long negative = -2, back;
  unsigned char bytes[4];
  MPI_Get_address(&data[9], &places[0]);
  MPI_Get_address(&data[2], &places[1]);
  MPI_Type_create_hindexed_block(2, 1, places, MPI_INT, &absolute);
  MPI_Type_commit(&absolute);
  MPI_Pack(MPI_BOTTOM, 1, absolute, packed, sizeof packed, &position, WORLD);
  CHECK(position == 12 && packed[1] == 9 && packed[2] == 2);
  FAILS(MPI_ERR_TRUNCATE, "position 12", MPI_Pack(data, 1, MPI_INT, packed, 12, &position, WORLD));
  FAILS(MPI_ERR_TRUNCATE, "position 12", MPI_Unpack(packed, 12, &position, data, 1, MPI_INT, WORLD));

  MPI_Pack_external("external32", &negative, 1, MPI_LONG, bytes, 4, &at);
  CHECK(at == 4 && !memcmp(bytes, "\xff\xff\xff\xfe", 4));
  at = 0;
  MPI_Unpack_external("external32", bytes, 4, &at, &back, 1, MPI_LONG);
  CHECK(back == -2);
  FAILS(MPI_ERR_UNSUPPORTED_DATAREP, "native", MPI_Pack_external_size("native", 1, MPI_INT, &at));
}

static void precisions(void) {
  MPI_Datatype type, again;
  MPI_Type_create_f90_real(10, MPI_UNDEFINED, &type);
  MPI_Type_create_f90_real(10, MPI_UNDEFINED, &again);
  CHECK(type == again && has_bounds(type, 0, 8));
  FAILS(MPI_ERR_TYPE, "predefined", MPI_Type_free(&type));
  FAILS(MPI_ERR_ARG, "99", MPI_Type_create_f90_integer(99, &type));
  MPI_Type_match_size(MPI_TYPECLASS_COMPLEX, 16, &type);
  CHECK(type == MPI_COMPLEX16);
  CHECK(has_bounds(MPI_INTEGER16, 0, 16));
}

static void operations(void) {
  struct { double value; int index; } left[] = {{1, 7}, {5, 1}}, right[] = {{1, 3}, {4, 0}};
  float reals[2] = {0};
  long double wide[] = {0.1L, 3};
  unsigned short halves[] = {0x3c00, 0x4000}, brains[] = {0x3f80, 0x4000}; /* 1 and 2 */
  MPI_Op op = MPI_SUM;
  MPI_Reduce_local(&halves[0], &halves[1], 1, MPI_FLOAT16_T, MPI_SUM);
  MPI_Reduce_local(&brains[0], &brains[1], 1, MPI_BFLOAT16_T, MPI_SUM);
  CHECK(halves[1] == 0x4200 && brains[1] == 0x4040);
  MPI_Reduce_local(left, right, 2, MPI_DOUBLE_INT, MPI_MAXLOC);
  CHECK(right[0].index == 3 && right[1].value == 5 && right[1].index == 1);
  MPI_Reduce_local(&wide[0], &wide[1], 1, MPI_LONG_DOUBLE, MPI_PROD);
  CHECK(wide[1] == 0.1L * 3);
  FAILS(MPI_ERR_OP, "MPI_BAND is not defined for MPI_FLOAT", MPI_Reduce_local(reals, reals + 1, 1, MPI_FLOAT, MPI_BAND));
  FAILS(MPI_ERR_OP, "MPI_OP_NULL", MPI_Reduce_local(data, data + 1, 1, MPI_INT, MPI_OP_NULL));
  FAILS(MPI_ERR_OP, "MPI_SUM is predefined", MPI_Op_free(&op));
  FAILS(MPI_ERR_ARG, "null", MPI_Op_create(NULL, 1, &op));
}

static void keep(void *in, void *inout, int *count, MPI_Datatype *type) {}

static void a_users_operation_refuses_an_element_that_spans_the_address_space(void) {
  MPI_Datatype scattered;
  MPI_Op op;
  MPI_Aint addresses[2];
  int on_stack = 0;
  MPI_Get_address(data, &addresses[0]);
  MPI_Get_address(&on_stack, &addresses[1]);
  MPI_Type_create_hindexed_block(2, 1, addresses, MPI_INT, &scattered);
  MPI_Type_commit(&scattered);
  MPI_Op_create(keep, 1, &op);
  FAILS(MPI_ERR_NO_MEM, "gaps included", MPI_Allreduce(MPI_IN_PLACE, MPI_BOTTOM, 1, scattered, op, WORLD));
}

static void wrong_constructors(void) {
  MPI_Datatype type = MPI_INT;
  int four[] = {4}, three[] = {3}, negative[] = {-1}, depth = 0;
  FAILS(MPI_ERR_TYPE, "predefined", MPI_Type_free(&type));
  FAILS(MPI_ERR_COUNT, "-1", MPI_Type_contiguous(-1, MPI_INT, &type));
  FAILS(MPI_ERR_COUNT, "do not fit", MPI_Type_contiguous_c(1L << 62, MPI_INT, &type));
  FAILS(MPI_ERR_TYPE, "MPI_DATATYPE_NULL", MPI_Type_vector(1, 1, 1, MPI_DATATYPE_NULL, &type));
  FAILS(MPI_ERR_ARG, "block length -1", MPI_Type_indexed(1, negative, four, MPI_INT, &type));
  FAILS(MPI_ERR_ARG, "array_of_displacements", MPI_Type_indexed(1, four, NULL, MPI_INT, &type));
  FAILS(MPI_ERR_ARG, "do not fit dimension 0", MPI_Type_create_subarray(1, four, three, three, MPI_ORDER_C, MPI_INT, &type));
  FAILS(MPI_ERR_ARG, "order", MPI_Type_create_subarray(1, four, three, data, 0, MPI_INT, &type));
  while (depth++ < 256) CHECK(MPI_Type_contiguous(1, type, &type) == MPI_SUCCESS);
  FAILS(MPI_ERR_TYPE, "256 deep", MPI_Type_contiguous(1, type, &type));
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  bounds();
  contents_outlive_the_handles_they_were_made_from();
  packing();
  precisions();
  operations();
  a_users_operation_refuses_an_element_that_spans_the_address_space();
  wrong_constructors();
  return finish();
}
