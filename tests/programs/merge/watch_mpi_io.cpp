// Preloaded into writers. Logs the bytes of each MPI-IO write to $WATCH_LOG.RANK, and makes the
// writer $WATCH_FAIL see its collective writes fail, or $WATCH_KILL die in one.
#include <mpi.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <string>

namespace {

std::string my_rank() {
  int rank = 0;
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return std::to_string(rank);
}

bool names_me(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && value == my_rank();
}

void log_write(const char* kind, int count, MPI_Datatype type) {
  const char* path = std::getenv("WATCH_LOG");
  if (path == nullptr) return;
  int size = 0;
  PMPI_Type_size(type, &size);
  std::ofstream(path + ("." + my_rank()), std::ios::app)
      << kind << ' ' << 1L * count * size << '\n';
}

}  // namespace

int MPI_File_write_at(MPI_File file, MPI_Offset offset, const void* bytes, int count,
                      MPI_Datatype type, MPI_Status* status) {
  log_write("independent", count, type);
  return PMPI_File_write_at(file, offset, bytes, count, type, status);
}

int MPI_File_write_at_all(MPI_File file, MPI_Offset offset, const void* bytes, int count,
                          MPI_Datatype type, MPI_Status* status) {
  log_write("collective", count, type);
  if (names_me("WATCH_KILL")) std::raise(SIGKILL);
  const int result = PMPI_File_write_at_all(file, offset, bytes, count, type, status);
  return names_me("WATCH_FAIL") ? MPI_ERR_NO_SPACE : result;
}
