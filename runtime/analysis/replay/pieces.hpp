// A replay splits the run's time into pieces, and each of its scenarios scales them.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <unordered_map>
#include <vector>

#include "runtime/analysis/replay/path.hpp"
#include "runtime/analysis/report.hpp"

namespace rankscope::analysis {

// All the time that one rank spends on one thing in one phase, less any waiting.
struct Piece {
  enum class Use : std::uint8_t {
    kHostWork,
    kGpuWork,
    kTransfer,    // in MPI or a communication kernel
    kStartup,     // up to MPI_Init's return, and from MPI_Finalize
    kLatency,     // between one thing and the next that it lets start
    kUnrecorded,  // outside the windows
  };

  std::int32_t rank = kNone, phase = kNone, name = kNone;
  Use use = Use::kHostWork;

  bool operator==(const Piece&) const = default;
  [[nodiscard]] bool is_work() const { return use == Use::kHostWork || use == Use::kGpuWork; }
  [[nodiscard]] bool is_fixed() const { return use == Use::kLatency || use == Use::kUnrecorded; }
};

// A changed run.
struct Scenario {
  std::function<double(const Piece&)> factor;
  bool shares_work = false;  // ranks reach each collective together, at the mean of their times
};

// Scenarios are replayed side by side. Lane 0 is the run as it was.
constexpr std::size_t kLanes = 8;
using Lanes = std::array<double, kLanes>;

// It takes a copy, so that the compiler may use vector instructions.
inline void raise(Lanes& lanes, Lanes others) {
  for (std::size_t lane = 0; lane < kLanes; ++lane)
    lanes[lane] = lanes[lane] < others[lane] ? others[lane] : lanes[lane];
}

// A moment of one thread or stream.
struct Moment {
  std::int64_t time_ns = 0;
  Lanes lanes_ns{};  // when it comes in each scenario
  Path path;

  static Moment at(std::int64_t time_ns);
  // Becomes the first moment at which both have come.
  void join(const Moment& other);
};

class Pieces {
 public:
  struct Total : Piece {
    std::int64_t time_ns = 0, entries = 0;
    std::size_t factors = 0;
  };

  Pieces(std::span<const Scenario> scenarios, PathBuilder paths);

  [[gnu::always_inline]] std::int32_t find(const Piece& piece) {
    std::int32_t& id = recent_[Hash()(piece) >> (64 - kRecentBits)];
    if (piece != totals_[id]) id = add(piece);
    return id;
  }
  Total& operator[](std::int32_t id) { return totals_[id]; }
  // Moves the moment on. Clock error can move it back.
  void spend(Moment& moment, std::int32_t id, std::int64_t until_ns);

  [[nodiscard]] const std::vector<Total>& totals() const { return totals_; }

 private:
  struct Hash {
    std::size_t operator()(const Piece& piece) const noexcept {
      constexpr std::uint64_t kOdd = 0x9E3779B97F4A7C15;
      const std::uint64_t who = pair_key(static_cast<int>(piece.use), piece.rank);
      return (pair_key(piece.phase, piece.name) * kOdd + who) * kOdd;
    }
  };
  static constexpr int kRecentBits = 14;

  std::int32_t add(Piece piece);

  std::span<const Scenario> scenarios_;
  PathBuilder paths_;
  std::vector<Total> totals_;
  std::vector<Lanes> factors_;
  std::unordered_map<Piece, std::int32_t, Hash> ids_;
  std::vector<std::int32_t> recent_;  // by hash
};

}  // namespace rankscope::analysis
