#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <unordered_map>

namespace rankscope::drain {

// Remembers what was worked out from a text, such as its row in the catalog. A program can make up
// names without end, so a full cache starts afresh.
template <typename Value>
class NameCache {
 public:
  NameCache() { ++count(); }
  NameCache(const NameCache&) = delete;
  NameCache& operator=(const NameCache&) = delete;
  ~NameCache() { --count(); }

  // `scope` tells equal texts apart. `make` is given a copy of the text, which cannot change.
  template <typename Make>
  Value get(std::uint64_t scope, std::string_view text, const Make& make) {
    const View wanted{scope, text};
    const Entry*& recent = recent_[glance(wanted)];
    if (recent != nullptr && Equal()(recent->first, wanted)) [[likely]] {
      return recent->second;
    }
    auto found = values_.find(wanted);
    if (found == values_.end()) {
      bytes_ += text.size() + kBytesPerEntry;
      if (bytes_ > std::min(kMaxBytes, kNodeBytes / count())) clear();
      Key key{scope, std::string(text)};
      const Value value = make(key.text);
      found = values_.emplace(std::move(key), value).first;
    }
    recent = &*found;
    return found->second;
  }

  void clear() {
    values_.clear();
    recent_.fill(nullptr);
    bytes_ = 0;
  }

 private:
  static constexpr std::size_t kMaxBytes = 4 << 20;
  static constexpr std::size_t kNodeBytes = 24 << 20;
  static constexpr std::size_t kBytesPerEntry = 96;
  static constexpr std::uint64_t kMixer = 0x9e3779b97f4a7c15;

  static std::atomic<std::size_t>& count() {
    static std::atomic<std::size_t> caches = 0;
    return caches;
  }

  struct View {
    std::uint64_t scope;
    std::string_view text;
  };
  struct Key {
    std::uint64_t scope;
    std::string text;
    operator View() const { return {scope, text}; }
  };
  struct Hash {
    using is_transparent = void;
    std::size_t operator()(View view) const {
      return std::hash<std::string_view>()(view.text) + view.scope * kMixer;
    }
  };
  struct Equal {
    using is_transparent = void;
    bool operator()(View left, View right) const {
      return left.scope == right.scope && left.text == right.text;
    }
  };

  using Entry = std::pair<const Key, Value>;
  static constexpr int kRecentBits = 10;

  // A place in recent_, from the two ends of the text alone.
  static std::size_t glance(View view) {
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    if (view.text.size() >= sizeof(first)) {
      std::memcpy(&first, view.text.data(), sizeof(first));
      std::memcpy(&last, view.text.data() + view.text.size() - sizeof(last), sizeof(last));
    } else {
      for (const char byte : view.text) first = first << 8 | static_cast<unsigned char>(byte);
    }
    const std::uint64_t ends = first * kMixer + std::rotl(last, 24) + view.text.size();
    return (ends + view.scope) * kMixer >> (64 - kRecentBits);
  }

  std::unordered_map<Key, Value, Hash, Equal> values_;
  std::array<const Entry*, 1 << kRecentBits> recent_{};
  std::size_t bytes_ = 0;
};

}  // namespace rankscope::drain
