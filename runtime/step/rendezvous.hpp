// The run's folder beside the output, OUTPUT.parts/KEY. Agents meet there, srun learns the outcome
// there, and spools are saved there if the merge cannot finish.
//
//   status      made by srun, rewritten in place by the first node, so that a full disk is no bar
//   ended       srun has seen every task end
//   waiting     some agent has not met its parent
//   address-N   node N's UCX address and token
//   exit-N      node N's final status, once it has saved its spool
//   node-N-HOST a saved spool
//   ask-TOKEN   a client's query: see queries.hpp
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "runtime/ipc/messages.hpp"

namespace rankscope::step {

class Rendezvous {
 public:
  explicit Rendezvous(std::filesystem::path folder) : folder_(std::move(folder)) {}

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

  void make() const;  // Throws.
  void remove() const;

  // Each makes the folder again if it has vanished, and gives false on failure.
  bool write_status(const ipc::NodeStatus& status) const;
  bool post(const std::string& name, const ipc::Fields& fields = {}) const;

  [[nodiscard]] bool has(const std::string& name) const;
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] ipc::Fields read(const std::string& name) const;

  struct Listing {
    std::vector<std::string> exit_messages;
    int saved_nodes = 0;
    std::uintmax_t activity = 0;  // changes while spools are being copied to the folder
  };
  [[nodiscard]] Listing list() const;
  [[nodiscard]] bool has_saved_parts() const;
  [[nodiscard]] std::string merge_advice() const;

 private:
  [[nodiscard]] bool try_to_make() const;

  std::filesystem::path folder_;
};

// The earliest possible time if the file is missing.
std::filesystem::file_time_type written_at(const std::filesystem::path& file);

// srun's wait, after the tasks have ended. Gives the lines for the user.
struct Wait {
  std::string shown_output, output, spool_pattern;
  std::filesystem::file_time_type earlier_output;  // written_at(output), before the step
  int node_count = 1;
  std::int64_t timeout_ns = 0;
};
std::vector<std::string> wait_for_outcome(const Rendezvous& rendezvous, const Wait& wait);

}  // namespace rankscope::step
