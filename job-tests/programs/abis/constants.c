/* Checks another MPI's header against what the test has written in constants.h. */
#define OMPI_OMIT_MPI1_COMPAT_DECLS 0
#include "../interface/check.h"

#include <stddef.h>
#include <stdint.h>

int main(void) {
  MPI_Status status = {0};
  int version, subversion;
  MPI_Init(NULL, NULL);
  MPI_Get_version(&version, &subversion);
  CHECK(version == MPI_VERSION && subversion == MPI_SUBVERSION);
#include "constants.h"
  CHECK(sizeof status == sizeof(int) * MPI_F_STATUS_SIZE);
  CHECK(offsetof(MPI_Status, MPI_SOURCE) == sizeof(int) * MPI_F_SOURCE);
  CHECK(offsetof(MPI_Status, MPI_TAG) == sizeof(int) * MPI_F_TAG);
  CHECK(offsetof(MPI_Status, MPI_ERROR) == sizeof(int) * MPI_F_ERROR);
#ifdef OPEN_MPI
  MPI_Status_set_elements_x(&status, MPI_BYTE, 5L << 32);
  MPI_Status_set_cancelled(&status, 1);
  CHECK(status._ucount == 5L << 32 && status._cancelled == 1);
#endif
  return finish();
}
