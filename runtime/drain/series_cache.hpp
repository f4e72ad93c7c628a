#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "runtime/drain/allowance.hpp"
#include "runtime/drain/process.hpp"

namespace rankscope::drain {

// What a decoder has worked out for the records that it meets again and again. `Known` has a
// `series`. A program can make up tags or names without end, so a full cache starts afresh. Entries
// never move, and a forgotten one's series loses its id, which is how a SeriesRef can tell.
template <typename Known>
class SeriesCache {
 public:
  explicit SeriesCache(const Process& process) : process_(process) {}

  // Call it before each run of records.
  void refresh() {
    if (epoch_ != process_.series_epoch()) [[unlikely]] {
      clear();
    }
  }

  // Only the hash's high bits are used.
  template <typename Matches>
  [[gnu::always_inline]] Known* find(std::uint64_t hash, Matches matches) const {
    Entry* entry = buckets_[hash >> shift_];
    while (entry != nullptr && !matches(entry->known)) entry = entry->next;
    return entry != nullptr ? &entry->known : nullptr;
  }

  // True once that hash has been asked about a few times. What never repeats is not worth adding.
  [[nodiscard]] bool has_met(std::uint64_t hash) {
    const auto mark = static_cast<std::uint16_t>(hash >> 32);
    std::uint16_t& known = met_[(hash >> 48) % met_.size()];
    if (known == mark) return true;
    // Only half of the time, or two that share a place would push each other out for ever.
    coin_ = coin_ * 1664525 + 1013904223;
    if (coin_ >> 31 != 0) known = mark;
    return false;
  }

  // The caller fills it in, over whatever was there.
  [[gnu::noinline]] Known& add(std::uint64_t hash) {
    if (used_ == entries_.size()) make_room();
    Entry& entry = *entries_[used_++];
    entry.hash = hash;
    link(entry);
    return entry.known;
  }

  // A place for what is used once. find() never gives it.
  Known& spare() { return spare_; }

  [[gnu::noinline]] void clear() {
    for (; used_ > 0; --used_) {
      Entry& entry = *entries_[used_ - 1];
      buckets_[entry.hash >> shift_] = nullptr;
      entry.known.series.id = 0;
    }
    spare_.series.id = 0;
    epoch_ = process_.series_epoch();
  }

 private:
  struct Entry {
    Entry* next = nullptr;
    Known known;
    std::uint64_t hash = 0;
  };
  static constexpr std::size_t kAlwaysAllowed = 32, kMaxEntries = 2048, kBucketsPerEntry = 4;
  static constexpr int kFirstBits = 4;

  void link(Entry& entry) { entry.next = std::exchange(buckets_[entry.hash >> shift_], &entry); }

  void make_room() {
    if (used_ >= kMaxEntries || (used_ >= kAlwaysAllowed && !allowance_.take(sizeof(Entry))))
      return clear();
    entries_.push_back(std::make_unique<Entry>());
    if (entries_.size() * kBucketsPerEntry <= buckets_.size()) return;
    buckets_.assign(2 * buckets_.size(), nullptr);
    --shift_;
    for (std::size_t index = 0; index < used_; ++index) link(*entries_[index]);
  }

  std::vector<Entry*> buckets_ = std::vector<Entry*>(1 << kFirstBits);
  int shift_ = 64 - kFirstBits;
  const Process& process_;
  std::uint64_t epoch_ = 0;
  std::vector<std::unique_ptr<Entry>> entries_;
  std::size_t used_ = 0;
  Known spare_;
  std::array<std::uint16_t, kMaxEntries> met_{};
  std::uint32_t coin_ = 0;
  Allowance<Known, 16UL << 20> allowance_;
};

// Held by an event that is emitted later, by when the cache may have forgotten its series.
class SeriesRef {
 public:
  SeriesRef() = default;
  explicit SeriesRef(const Series& series) : series_(&series), id_(series.id) {}

  [[nodiscard]] const Series* get() const {
    return id_ != 0 && series_->id == id_ ? series_ : nullptr;
  }

 private:
  const Series* series_ = nullptr;
  std::uint64_t id_ = 0;
};

}  // namespace rankscope::drain
