#include "runtime/analysis/replay/path.hpp"

#include <algorithm>

namespace rankscope::analysis {

std::vector<Stretch> Path::stretches() const {
  std::vector<Stretch> all;
  for (const Link* link = last_; link != nullptr; link = link->before) all.push_back(link->stretch);
  std::ranges::reverse(all);
  return all;
}

void PathBuilder::extend(Path& path, std::int32_t piece, std::int64_t length_ns,
                         std::int64_t end_ns) {
  constexpr std::uint32_t kFewLinks = 64;
  Path::Link* last = path.last_;
  const bool joins =
      last != nullptr && (last->stretch.piece == piece ||
                          (keep_ == Keep::kOrder && last->stretch.length_ns <= shortest_ns_));
  if (joins) {
    if (last->stretch.length_ns > length_ns) piece = last->stretch.piece;
    length_ns += last->stretch.length_ns;
    if (last->users == 1) {
      last->stretch = {piece, length_ns, end_ns};
      return;
    }
    --last->users;
    last = last->before;
    if (last != nullptr) ++last->users;
  }
  const std::uint32_t left = last != nullptr ? last->links_until_summing - 1 : kFewLinks;
  path.last_ = new Path::Link{last, {piece, length_ns, end_ns}, 1, left};
  if (left > 0) return;
  path.last_->links_until_summing = kFewLinks + (keep_ == Keep::kSums ? add_up(path.last_) : 0);
}

// Within each run of links that no other path branches from. Gives how many links are left.
std::uint32_t PathBuilder::add_up(Path::Link* last) {
  std::uint32_t links = 0;
  ++run_;
  for (Path::Link** place = &last; *place != nullptr;) {
    Path::Link* link = *place;
    if (link->users > 1) ++run_;
    const auto piece = static_cast<std::size_t>(link->stretch.piece);
    if (piece >= sums_.size()) sums_.resize(2 * piece + 1);
    if (Sum& sum = sums_[piece]; sum.run == run_) {
      sum.link->stretch.length_ns += link->stretch.length_ns;
      *place = link->before;
      delete link;
    } else {
      sum = {run_, link};
      place = &link->before;
      ++links;
    }
  }
  return links;
}

}  // namespace rankscope::analysis
