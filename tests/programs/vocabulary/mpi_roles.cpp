// Prints, for each name, the role that readers give it and whether it leaves a request.
#include <cstdio>

#include "hdf5io/vocabulary/mpi_calls.hpp"

int main(int count, char** names) {
  for (int index = 1; index < count; ++index) {
    const rankscope::MpiCall call = rankscope::classify_mpi(names[index]);
    std::printf("%s %d\n", call.role.text().c_str(), call.leaves_request ? 1 : 0);
  }
}
