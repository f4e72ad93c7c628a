// The second stage, by one process: small tables, and all text, which parallel HDF5 cannot write.
#pragma once

#include <string>

#include "hdf5io/h5/h5.hpp"
#include "hdf5io/write/batch.hpp"

namespace rankscope::write {

class SerialFile {
 public:
  explicit SerialFile(std::string path);  // as a ParallelFile left it

  void write(const BatchSet& tables) {
    for (const auto& [name, table] : tables.by_table()) write(table);
  }

  [[nodiscard]] hid_t root() const { return file_; }
  [[nodiscard]] hid_t run() const { return run_; }

  // Adds the tables that nothing was written to, describes every
  // column, and marks the file as a profile.
  void close();

 private:
  void write(const Batch& table);
  void complete(const schema::Table& table);

  std::string path_;
  h5::Handle file_, run_;
};

}  // namespace rankscope::write
