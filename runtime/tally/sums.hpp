#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "hdf5io/vocabulary/waits.hpp"
#include "rankscope/schema.hpp"

namespace rankscope::tally {

// Waits, added up by who waited, in what and for whom.
class Sums {
 public:
  struct Key {
    std::int32_t track, name, cause;
    WaitKind kind;
    bool operator==(const Key&) const = default;
  };

  // As in /waits.
  struct Sum {
    std::int64_t calls = 0, total_ns = 0, max_ns = 0, max_start_ns = 0, between_ns = 0;
    void add(const Sum& more);
  };

  // Past `most_rows`, the causes that have cost least share rows.
  explicit Sums(std::size_t most_rows) : most_rows_(most_rows) {}

  void add(const Key& key, const Sum& more);
  // Their `rank` is left open.
  [[nodiscard]] std::vector<WaitRow> rows() const;

 private:
  struct Hash {
    std::size_t operator()(const Key& key) const noexcept;
  };

  void fold_cheapest();

  std::size_t most_rows_;
  std::unordered_map<Key, Sum, Hash> sums_;
};

}  // namespace rankscope::tally
