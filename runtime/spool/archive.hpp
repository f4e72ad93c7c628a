// Structs as bytes. A struct takes part through a function `fields(io, value)` in its namespace,
// which calls `io` with its members. Each struct is stored behind its length, so members may be
// added at the end of that list: old bytes leave them at their defaults, and old code skips them.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "runtime/spool/file.hpp"

namespace rankscope::spool {

template <typename Io, typename First, typename Second>
void fields(Io& io, std::pair<First, Second>& pair) {
  io(pair.first, pair.second);
}

template <typename Io, typename Item, std::size_t Size>
void fields(Io& io, std::array<Item, Size>& items) {
  for (Item& item : items) io(item);
}

class Packer {
 public:
  template <typename... Values>
  void operator()(const Values&... values) {
    (put(values), ...);
  }
  std::string take() { return std::move(bytes_); }

 private:
  void put(const std::string& text) {
    put(static_cast<std::uint32_t>(text.size()));
    bytes_ += text;
  }
  template <typename Item>
  void put(const std::vector<Item>& items) {
    put(static_cast<std::uint32_t>(items.size()));
    for (const Item& item : items) put(item);
  }
  template <typename Value>
  void put(const Value& value) {
    if constexpr (std::is_arithmetic_v<Value>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      put(std::uint32_t{0});
      const std::size_t start = bytes_.size();
      fields(*this, const_cast<Value&>(value));  // One list serves both directions.
      const auto length = static_cast<std::uint32_t>(bytes_.size() - start);
      std::memcpy(&bytes_[start - sizeof length], &length, sizeof length);
    }
  }

  std::string bytes_;
};

class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : bytes_(bytes) {}

  template <typename... Values>
  void operator()(Values&... values) {
    ((bytes_.empty() ? void() : get(values)), ...);
  }

 private:
  std::string_view take(std::size_t count) {
    if (count > bytes_.size()) throw Damaged("a field runs past its record");
    const std::string_view taken = bytes_.substr(0, count);
    bytes_.remove_prefix(count);
    return taken;
  }
  std::uint32_t take_length() {
    std::uint32_t length = 0;
    get(length);
    return length;
  }
  void get(bool& flag) { flag = take(1)[0] != 0; }
  void get(std::string& text) { text = take(take_length()); }
  template <typename Item>
  void get(std::vector<Item>& items) {
    const std::uint32_t count = take_length();
    if (count > bytes_.size() / sizeof count) throw Damaged("a list runs past its record");
    items.resize(count);
    for (Item& item : items) get(item);
  }
  template <typename Value>
  void get(Value& value) {
    if constexpr (std::is_arithmetic_v<Value>) {
      std::memcpy(&value, take(sizeof value).data(), sizeof value);
    } else {
      Unpacker record(take(take_length()));
      fields(record, value);
    }
  }

  std::string_view bytes_;
};

template <typename Value>
std::string pack(const Value& value) {
  Packer packer;
  packer(value);
  return packer.take();
}

// No bytes give the default value.
template <typename Value>
Value unpack(std::string_view bytes) {
  Value value{};
  Unpacker{bytes}(value);
  return value;
}

}  // namespace rankscope::spool
