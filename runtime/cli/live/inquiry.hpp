#pragma once

#include "runtime/cli/live/jobs.hpp"
#include "runtime/step/queries.hpp"

namespace rankscope::cli {

// One query to a running step, and the parts that its nodes answer with. They last as long as this.
class Inquiry {
 public:
  // Waits for the answers. Throws if there is none.
  Inquiry(const Job& job, ipc::Query query);

  // Merges the parts, and gives the writer's closing lines.
  [[nodiscard]] std::vector<std::string> write(const std::filesystem::path& output) const;

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_.path(); }
  // A sentence for the nodes that gave no part, or nothing.
  [[nodiscard]] std::string absences() const;

 private:
  struct OwnedFolder : step::QueryFolder {
    OwnedFolder(const step::Rendezvous& rendezvous, const ipc::Query& query);
    OwnedFolder(const OwnedFolder&) = delete;
    ~OwnedFolder();

    bool has_made_rendezvous;
  };

  void wait_for_answers();
  void take(const ipc::Answer& answer);

  OwnedFolder folder_;
  std::map<int, ipc::Answer> answers_;
  std::map<int, std::string> hosts_;  // of every node that is known to be there; empty if unnamed
};

// Makes Ctrl-C and its like an exception, so that a query's folder is removed.
void catch_interruptions();
void pause_for(std::int64_t ns);

struct Interrupted {
  int signal;
};

}  // namespace rankscope::cli
