#include "runtime/tally/sums.hpp"

#include <algorithm>
#include <tuple>

#include "runtime/tally/hash.hpp"

namespace rankscope::tally {

std::size_t Sums::Hash::operator()(const Key& key) const noexcept {
  return hash_of(key.track, key.name, key.cause, static_cast<int>(key.kind));
}

void Sums::Sum::add(const Sum& more) {
  calls += more.calls;
  total_ns += more.total_ns;
  between_ns += more.between_ns;
  if (more.max_ns <= max_ns) return;
  max_ns = more.max_ns;
  max_start_ns = more.max_start_ns;
}

void Sums::add(const Key& key, const Sum& more) {
  sums_[key].add(more);
  if (sums_.size() > most_rows_) fold_cheapest();
}

void Sums::fold_cheapest() {
  std::vector<std::pair<Key, Sum>> named(sums_.begin(), sums_.end());
  std::erase_if(named, [](const auto& row) { return row.first.cause == kAny; });
  const auto middle = named.begin() + std::ssize(named) / 2;
  std::ranges::nth_element(named, middle, {}, [](const auto& row) {
    return row.second.total_ns + row.second.between_ns;
  });
  named.erase(middle, named.end());
  for (auto& [key, sum] : named) {
    sums_.erase(key);
    key.cause = kAny;
    sums_[key].add(sum);
  }
  // Tracks and calls are always told apart, so there must be room for them and for some causes.
  most_rows_ = std::max(most_rows_, 2 * (sums_.size() - named.size()));
}

std::vector<WaitRow> Sums::rows() const {
  std::vector<WaitRow> rows;
  rows.reserve(sums_.size());
  for (const auto& [key, sum] : sums_) {
    rows.push_back({kNone, key.track, key.name, to_string(key.kind), key.cause, sum.calls,
                    sum.total_ns, sum.max_ns, sum.max_start_ns, sum.between_ns});
  }
  std::ranges::sort(rows, {}, [](const WaitRow& row) {
    return std::tie(row.track, row.name, row.cause, row.kind);
  });
  return rows;
}

}  // namespace rankscope::tally
