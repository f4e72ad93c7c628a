// One process's gloo groups and collectives. They become events like MPI's: a call that waits, or
// else one that posts and a later one that waits for it.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "runtime/drain/process.hpp"
#include "runtime/wire/pytorch_records.hpp"

namespace rankscope::drain {

class GlooCalls {
 public:
  explicit GlooCalls(Process& process) : process_(process) {}

  bool define(const wire::pytorch::GroupRecord& group, std::string_view text);
  bool post(const Track& thread, const wire::pytorch::PostRecord& record, std::int64_t time_ns);
  void begin_wait(const Track& thread, std::uint64_t work, std::int64_t time_ns);
  void end_wait(const Track& thread, std::int64_t time_ns);

  void begin_backward() { backward_ = Backward(); }
  void note_node(bool begins, std::int64_t time_ns);
  void end_backward(std::int64_t time_ns, bool has_failed);

  // The thread has gone on to something else.
  void interrupt(const Track& thread, std::int64_t time_ns);
  void finish(std::int64_t end_ns);

 private:
  struct Group {
    int comm = kNone;
    std::int32_t sequence = 0;
  };
  struct Posted {
    spool::Event event;
    std::uint32_t call = 0;
    std::uint64_t work = 0;
    bool is_of_backward = false;
  };
  struct Caller {
    std::optional<Posted> held;  // until it is known whether the thread waits for it at once
    std::optional<Posted> wait;
  };
  // DDP waits for its gradients' collectives after the last node, by no call that can be seen.
  struct Backward {
    const Track* poster = nullptr;
    std::int64_t busy_until_ns = 0;
    bool is_in_node = false;
  };

  int name(std::uint32_t call, bool is_async);
  int phase_of(const Track& thread) const;
  spool::Event wait_event(const Track& thread, std::int64_t start_ns);
  void release(Caller& caller);
  void abandon(spool::Event event, std::int64_t end_ns);
  [[nodiscard]] bool backward_waits() const;

  Process& process_;
  std::unordered_map<std::uint64_t, Group> groups_;
  std::map<std::string, int, std::less<>>
      generations_;                // by name, which a new group may take again
  std::map<int, Caller> callers_;  // by track
  std::deque<Posted> outstanding_;
  std::optional<Backward> backward_;
  std::map<std::pair<std::uint32_t, bool>, int> names_;
};

}  // namespace rankscope::drain
