// How a client finds a running step and asks it. All of it goes through the user's own private
// folders, so the file system keeps other users out, and no agent ever waits for a client.
//
//   ~/.local/state/rankscope/running/KEY   where the step's rendezvous is
//   OUTPUT.parts/KEY/ask-TOKEN/query       the client makes this folder, and removes it
//                              part-N      node N's part of the run so far
//                              answer-N    it is whole, or why not
#pragma once

#include "runtime/step/rendezvous.hpp"

namespace rankscope::step {

inline std::filesystem::path running_steps_folder(const std::filesystem::path& home) {
  return home / ".local/state/rankscope/running";
}

class QueryFolder {
 public:
  static constexpr std::string_view kPrefix = "ask-";
  static constexpr const char* kQueryFile = "query";

  QueryFolder(const Rendezvous& rendezvous, const ipc::Query& query)
      : path_(rendezvous.folder() / query.name) {}

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::filesystem::path part(int node) const {
    return path_ / ("part-" + std::to_string(node));
  }
  [[nodiscard]] std::filesystem::path answer(int node) const {
    return path_ / ("answer-" + std::to_string(node));
  }

 private:
  std::filesystem::path path_;
};

// The exit status of `rankscope status --stalled-for`, which an agent runs to judge a pause.
enum StallVerdict {
  kNoStall = 0,
  kComputing = 3,  // The awaited rank goes from function to function.
  kStalled,        // It stays in one, or in one call on a file.
  kHung,           // No awaited rank is at work.
};

}  // namespace rankscope::step
