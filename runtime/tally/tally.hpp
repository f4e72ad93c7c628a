// Adds up a node's waits while the job runs, so that they outlast the events that a budget thins.
//
// It reads the spool's blocks as they are stored. Those up to a cut form a batch, which has every
// thread's events up to one moment. Work comes in short steps, whenever the agent can afford one.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/matching/nccl_launches.hpp"
#include "runtime/spool/catalog.hpp"
#include "runtime/tally/track_calls.hpp"

namespace rankscope::tally {

class Tally {
 public:
  // Every event that ends after `from_ns` must be given to it. The catalog may go on growing.
  Tally(const spool::Catalog& catalog, bool has_parent, std::int64_t from_ns);

  // These three only queue work. Events that do not fit in the queue are counted as missed, and so
  // are the members of a parcel, by their own nodes.
  void add_block(std::string_view frames, std::int64_t events);
  void cut();
  void add_parcel(int link, std::string packed);
  [[nodiscard]] std::int64_t bytes_since_cut() const { return bytes_since_cut_; }

  [[nodiscard]] bool has_work() const { return !queue_.empty() || !unsettled_.empty(); }
  void step();  // It must have work.
  // Packed, with their links.
  std::vector<std::pair<int, std::string>> take_parcels();

  // Fills in `waits` and the node's figures on them.
  void publish(spool::Catalog& catalog) const;

 private:
  struct Work {
    enum class Kind : std::uint8_t { kBlock, kCut, kParcel };

    Kind kind;
    std::string bytes;
    std::int64_t events = 0;
    int link = 0;
  };
  // What the events of one name are to it.
  struct Name {
    enum class Use : std::uint8_t { kNone, kMpi, kRange, kNcclCall, kLaunch, kCommunicationKernel };

    Use use = Use::kNone;
    MpiCall mpi;
    Flow flow = Flow::kNone;
    std::uint16_t traits = 0;
    NcclRole nccl = "other";
  };

  static Name describe(const NameRow& row);
  bool queue(Work work);
  void learn_catalog();
  [[nodiscard]] bool is_wanted(const spool::Event& event) const;
  void read_block(const Work& block);
  void add_mpi_event(const spool::Event& event, const Name& name);
  void add_message(const spool::Event& event, const Name& name);
  void add_collective(const spool::Event& event, const Name& name);
  void add_gpu_events();
  void add_kernel(const spool::Event& kernel);
  void join(Member member, const Arrivals& arrival, bool stays);
  void join_collective(const Member& member, std::int32_t row, std::int32_t sequence);
  TrackCalls& track(std::int32_t row);
  [[nodiscard]] std::int32_t rank_of(std::int32_t track) const;
  [[nodiscard]] std::int64_t offset_ns() const;

  const spool::Catalog& catalog_;
  bool has_parent_;
  std::int64_t from_ns_, missed_ = 0;

  std::deque<Work> queue_;
  std::int64_t queued_bytes_ = 0, bytes_since_cut_ = 0, bytes_to_skip_ = 0, pause_bytes_ = 0;
  std::vector<std::int32_t> unsettled_;  // tracks, whose batch has just been cut
  bool has_cut_ = false;                 // since parcels last went up

  std::vector<Name> names_;
  // Of all names so far. They spare a program the work for calls that it never makes.
  bool knows_nccl_ = false;
  std::uint16_t known_traits_ = 0;
  std::vector<std::int32_t> ranks_here_;   // ascending
  std::vector<std::size_t> told_members_;  // by communicator
  std::vector<spool::Event> block_, gpu_events_;
  matching::NcclLaunches launches_;
  std::vector<std::unique_ptr<TrackCalls>> tracks_;
  std::size_t busy_tracks_ = 0;  // at the last cut
  Rounds rounds_;
  Sums sums_;
};

}  // namespace rankscope::tally
