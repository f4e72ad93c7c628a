#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "runtime/spool/catalog.hpp"
#include "runtime/spool/event.hpp"
#include "runtime/spool/file.hpp"

namespace rankscope::spool {

// What a part may take on disk. Past it, the middle of the timeline goes, but for excerpts.
struct Budget {
  std::int64_t bytes = std::int64_t{1} << 60;
  bool keeps_start = true;  // It must not change, and must be false if forget_before() is used.
  std::string cause;        // completes "the spool on HOST ..."
};

// Writes one node's part. Only the constructor throws: after a failed write, rows are dropped and
// counted, and space set aside at the start still lets the catalog be replaced. While several
// threads fill lanes, they may also append metrics and samples, but may call nothing else.
class Writer final : public Sink {
 public:
  explicit Writer(std::filesystem::path folder);  // The folder exists already.
  ~Writer() override;  // Rows still buffered are dropped: end with a checkpoint.

  void append(const Event& event) override;
  void append(const Metric& metric) override;
  void append(const Sample& sample) override;
  Lane* lane(std::size_t number) override;  // below kMaxLanes

  // Writes the buffered rows. That can raise lost_events(), so it comes before the last count.
  void flush();
  // Flushes, then replaces the catalog atomically. Nothing is synced.
  void checkpoint(const Catalog& catalog);
  // Deletes events and samples that ended earlier, a segment at a time. Called regularly, it leaves
  // at most about twice as much as came later.
  void forget_before(std::int64_t time_ns);

  // The segments so far, open so that they can be read even if the budget deletes them.
  using Held = std::map<std::filesystem::path, File>;
  Held hold();
  // For a forked copy, which must leave this part alone: it copies to that folder the blocks that
  // end after `since_ns`, and writes only there from now on. Gives the time from which the copy is
  // whole, which is later if the events would have taken more than about `bytes`.
  std::int64_t go_on_in(const std::filesystem::path& folder, const Held& held,
                        std::int64_t since_ns, std::int64_t bytes);

  // Is shown the frames of each block of events that is stored from now on, by one thread at a
  // time.
  using Tap = std::function<void(std::string_view frames, std::int64_t events)>;
  void set_tap(Tap tap);
  // How much more the timeline can take before any of it may later be thinned.
  [[nodiscard]] std::int64_t safe_bytes_left() const;

  void set_budget(Budget budget);
  // All events that ended by this time have been appended.
  void set_drained(std::int64_t time_ns);
  // Call it after set_drained(). The node gives the run's start, and the clock that all share.
  void take_excerpts(const Node& node);
  // Call it between flush() and checkpoint().
  void describe_gap(Node& node) const;

  [[nodiscard]] std::int64_t metric_bytes() const;
  // On disk now, less the space set aside.
  [[nodiscard]] std::int64_t bytes() const;
  // Empty, or why a write failed.
  [[nodiscard]] const std::string& failure() const;
  // The track's events and samples that could not be written.
  [[nodiscard]] std::int64_t lost_events(int track) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rankscope::spool
