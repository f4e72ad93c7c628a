#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

namespace rankscope::drain {

// Remembers what was worked out from a text, such as its row in the catalog. A program can make up
// names without end, so a full cache starts afresh.
template <typename Value>
class NameCache {
 public:
  // `scope` tells equal texts apart. `make` is given a copy of the text, which cannot change.
  template <typename Make>
  Value get(std::uint64_t scope, std::string_view text, const Make& make) {
    const auto found = values_.find(View{scope, text});
    if (found != values_.end()) [[likely]] {
      return found->second;
    }
    bytes_ += text.size() + kBytesPerEntry;
    if (bytes_ > kMaxBytes) clear();
    Key key{scope, std::string(text)};
    const Value value = make(key.text);
    values_.emplace(std::move(key), value);
    return value;
  }

  void clear() {
    values_ = {};
    bytes_ = 0;
  }

 private:
  static constexpr std::size_t kMaxBytes = 4 << 20;
  static constexpr std::size_t kBytesPerEntry = 96;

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
      return std::hash<std::string_view>()(view.text) + view.scope * 0x9e3779b97f4a7c15;
    }
  };
  struct Equal {
    using is_transparent = void;
    bool operator()(View left, View right) const {
      return left.scope == right.scope && left.text == right.text;
    }
  };

  std::unordered_map<Key, Value, Hash, Equal> values_;
  std::size_t bytes_ = 0;
};

}  // namespace rankscope::drain
