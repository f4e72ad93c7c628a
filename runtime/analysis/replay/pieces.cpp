#include "runtime/analysis/replay/pieces.hpp"

namespace rankscope::analysis {
namespace {

constexpr std::size_t kMaxPieces = std::size_t{1} << 19;  // past it, only ranks are told apart

}  // namespace

Moment Moment::at(std::int64_t time_ns) {
  Moment moment{time_ns};
  moment.lanes_ns.fill(static_cast<double>(time_ns));
  return moment;
}

void Moment::join(const Moment& other) {
  raise(lanes_ns, other.lanes_ns);
  if (other.time_ns <= time_ns) return;
  time_ns = other.time_ns;
  path = other.path;
}

Pieces::Pieces(std::span<const Scenario> scenarios, PathBuilder paths)
    : scenarios_(scenarios),
      paths_(std::move(paths)),
      factors_{Moment::at(1).lanes_ns},
      recent_(std::size_t{1} << kRecentBits) {
  add({.use = Piece::Use::kLatency});
}

std::int32_t Pieces::add(Piece piece) {
  if (totals_.size() >= kMaxPieces && !ids_.contains(piece)) piece.phase = piece.name = kNone;
  const auto [entry, is_new] = ids_.try_emplace(piece, totals_.size());
  if (!is_new) return entry->second;
  Lanes factors = factors_.front();
  for (std::size_t index = 0; index < scenarios_.size() && !piece.is_fixed(); ++index)
    factors[index + 1] = scenarios_[index].factor(piece);
  const bool is_scaled = factors != factors_.front();
  if (is_scaled && factors != factors_.back()) factors_.push_back(factors);
  totals_.push_back({piece, 0, 0, is_scaled ? factors_.size() - 1 : 0});
  return entry->second;
}

void Pieces::spend(Moment& moment, std::int32_t id, std::int64_t until_ns) {
  const std::int64_t length_ns = until_ns - moment.time_ns;
  if (length_ns == 0) return;
  Total& total = totals_[id];
  __builtin_add_overflow(total.time_ns, length_ns, &total.time_ns);
  if (total.factors == 0 || length_ns < 0) {
    for (double& lane_ns : moment.lanes_ns) lane_ns += static_cast<double>(length_ns);
  } else {
    for (std::size_t lane = 0; lane < kLanes; ++lane)
      moment.lanes_ns[lane] += factors_[total.factors][lane] * static_cast<double>(length_ns);
  }
  moment.time_ns = until_ns;
  if (paths_.keeps_any()) paths_.extend(moment.path, id, length_ns, until_ns);
}

}  // namespace rankscope::analysis
