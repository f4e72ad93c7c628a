#pragma once

#include <deque>
#include <functional>

#include "runtime/agent/agent_config.hpp"
#include "runtime/drain/session.hpp"
#include "runtime/spool/writer.hpp"

namespace rankscope::agent {

// Writes the node's part as if the step had ended now. A forked copy of the collector does that, so
// the recording goes on untouched, and a slow file system holds up only the copy.
class Snapshots {
 public:
  struct Request {
    ipc::Query query;
    ipc::Answer answer;
  };

  // `checkpoint` brings the catalog up to date, and writes it.
  Snapshots(const AgentConfig& config, spool::Writer& writer, std::function<void()> checkpoint)
      : config_(config), writer_(writer), checkpoint_(std::move(checkpoint)) {}

  void add(Request request);
  // Right after a pass. Gives the time at which it wants the next.
  std::int64_t poll(drain::Session& session, drain::Recording& recording, bool is_progressing);

 private:
  bool has_names(drain::Session& session, bool is_progressing, std::int64_t now_ns);
  void write(const Request& request, const spool::Writer::Held& held, drain::Session& session,
             drain::Recording& recording);

  const AgentConfig& config_;
  spool::Writer& writer_;
  std::function<void()> checkpoint_;
  std::deque<Request> requests_;
  std::vector<pid_t> children_;
  std::optional<std::int64_t> naming_since_ns_;
  std::int64_t names_paid_until_ns_ = 0;
};

}  // namespace rankscope::agent
