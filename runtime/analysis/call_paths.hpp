// Reads call paths as a user would: which frame is their own code, and what it had called.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "hdf5io/vocabulary/frames.hpp"
#include "runtime/analysis/report.hpp"

namespace rankscope::analysis {

// Time by pair_key(row of /stacks, state). In a difference between ranks, it can be negative.
using PathTimes = std::map<std::uint64_t, double>;

class CallPaths {
 public:
  struct Frame {
    // A frame is the program's own if it has a source line outside the system's and Python's
    // libraries.
    enum class Owner : std::uint8_t { kSystem, kLibrary, kProgram };

    Owner owner = Owner::kSystem;
    std::int32_t depth = 0;
    std::int32_t chief = kNone;  // the innermost frame down to here with the highest `owner`
    bool is_in_mpi = false;      // or in gloo
    bool is_in_region = false;
    bool waits_in_openmp = false;
    bool is_python = false;  // it, or a caller
    bool is_collecting = false;
    bool is_fetching = false;  // for a DataLoader
  };

  struct Located {
    Spot spot;
    std::int32_t function = kNone;  // a row of /names
    std::string caller, inner;      // `inner` is a function of a library's in which the time is
  };

  explicit CallPaths(const Profile& profile);

  const Frame& operator[](std::int32_t row) const { return frames_[row]; }

  // The innermost function of the program's that holds most of the time, if there is one.
  [[nodiscard]] Located locate(const PathTimes& times) const;
  // The time in a function and its callees.
  [[nodiscard]] double time_in(const PathTimes& times, std::int32_t function) const;
  // What the path's chief frame had called.
  [[nodiscard]] Spot spot_of(std::int32_t row, ThreadState state) const;
  [[nodiscard]] Spot spot_at(std::int32_t frame) const;

 private:
  void for_each_function(
      std::int32_t leaf,
      const std::function<void(std::int32_t frame, std::int32_t callee)>& visit) const;

  const Profile& profile_;
  Rows<Frame> frames_;
};

// "solver.c:42"; empty without a file.
std::string line_text(const Spot& spot);
// "solve (solver.c:42)"
std::string place_text(const Spot& spot);
// "asleep in usleep", or "blocked in I/O on /scratch/out.dat"
std::string doing_text(const Spot& spot);
// The line of a row of `site`, outside any inlined header of the system's, or else its function.
Spot site_of(const Profile& profile, std::int32_t site);

}  // namespace rankscope::analysis
