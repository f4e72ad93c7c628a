#include <fmt/format.h>

#include <bit>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "runtime/import/readers.hpp"

namespace rankscope::importing {
namespace {

constexpr std::size_t kMaxPickleBytes = 128 << 20;

// Values refer to each other by number, so one that is used many times is stored once.
class Unpickler {
 public:
  explicit Unpickler(std::string bytes) : bytes_(std::move(bytes)) {}

  nlohmann::json load() {
    for (char code = take(1)[0]; code != '.'; code = take(1)[0]) {
      if (!read_scalar(code) && !read_container(code) && !read_bookkeeping(code)) {
        throw OtherKind(
            fmt::format("it is a pickle that holds code or objects (opcode {:#04x}), not a "
                        "flight-recorder dump",
                        static_cast<unsigned char>(code)));
      }
    }
    return expand(pop(), 0);
  }

 private:
  struct Value {
    nlohmann::json scalar;           // or an empty array or object
    std::vector<std::size_t> items;  // an object's are its keys and values in turn
  };

  [[noreturn]] static void refuse() { throw std::runtime_error("it is a damaged pickle"); }

  std::string_view take(std::uint64_t count) {
    if (count > bytes_.size() - place_) throw std::runtime_error("it is cut short");
    return std::string_view(bytes_).substr(std::exchange(place_, place_ + count), count);
  }
  std::uint64_t number(std::size_t bytes) {
    std::uint64_t value = 0;
    take(bytes).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  std::int64_t signed_number(std::size_t bytes) {
    const int unused_bits = 64 - 8 * static_cast<int>(std::clamp<std::size_t>(bytes, 1, 8));
    return static_cast<std::int64_t>(number(bytes) << unused_bits) >> unused_bits;
  }

  bool push(nlohmann::json scalar, std::vector<std::size_t> items = {}) {
    if (values_.size() == 2 * kMaxDumpValues)
      throw std::runtime_error("it has too many values for a dump");
    stack_.push_back(values_.size());
    values_.push_back({std::move(scalar), std::move(items)});
    return true;
  }
  std::vector<std::size_t> pop_items(std::size_t count) {
    if (count > stack_.size()) refuse();
    std::vector<std::size_t> items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }
  std::size_t pop() { return pop_items(1)[0]; }
  std::size_t top() const { return stack_.empty() ? (refuse(), 0) : stack_.back(); }
  std::vector<std::size_t> pop_marked() {
    if (marks_.empty()) refuse();
    const std::size_t mark = marks_.back();
    marks_.pop_back();
    return pop_items(stack_.size() - mark);
  }
  bool extend(const std::vector<std::size_t>& items) {
    std::vector<std::size_t>& into = values_[top()].items;
    into.insert(into.end(), items.begin(), items.end());
    return true;
  }

  bool read_scalar(char code) {
    switch (code) {
      case 'N':
        return push(nullptr);
      case '\x88':
        return push(true);
      case '\x89':
        return push(false);
      case 'K':
        return push(number(1));
      case 'M':
        return push(number(2));
      case 'J':
        return push(signed_number(4));
      case '\x8a':
        return push(signed_number(number(1)));
      case 'G':
        return push(std::bit_cast<double>(__builtin_bswap64(number(8))));
      case '\x8c':
      case 'C':
        return push(take(number(1)));
      case 'X':
      case 'B':
        return push(take(number(4)));
      default:
        return false;
    }
  }

  bool read_container(char code) {
    switch (code) {
      case '}':
        return push(nlohmann::json::object());
      case ']':
      case ')':
        return push(nlohmann::json::array());
      case 't':
        return push(nlohmann::json::array(), pop_marked());
      case '\x85':
      case '\x86':
      case '\x87':
        return push(nlohmann::json::array(), pop_items(code - '\x84'));
      case 'a':
        return extend(pop_items(1));
      case 's':
        return extend(pop_items(2));
      case 'e':
      case 'u':
        return extend(pop_marked());
      default:
        return false;
    }
  }

  bool read_bookkeeping(char code) {
    if (stack_.size() + marks_.size() + memo_.size() > 4 * kMaxDumpValues) refuse();
    if (code == '\x80' || code == '\x95') {  // the protocol, or a frame's length
      take(code == '\x80' ? 1 : 8);
    } else if (code == '(') {
      marks_.push_back(stack_.size());
    } else if (code == 'q' || code == 'r' || code == '\x94') {
      const std::uint64_t slot = code == '\x94' ? memo_.size() : number(code == 'q' ? 1 : 4);
      memo_[slot] = top();
    } else if (code == 'h' || code == 'j') {
      const auto known = memo_.find(number(code == 'h' ? 1 : 4));
      if (known == memo_.end()) refuse();
      stack_.push_back(known->second);
    } else {
      return false;
    }
    return true;
  }

  nlohmann::json expand(std::size_t index, std::size_t depth) {
    constexpr std::size_t kBytesPerValue = 64;
    const auto& [scalar, items] = values_[index];
    expanded_ +=
        1 + (scalar.is_string() ? scalar.get_ref<const std::string&>().size() / kBytesPerValue : 0);
    if (expanded_ > kMaxDumpValues || depth > kDeepestValue)
      throw std::runtime_error("it has too many values for a dump, or holds itself");
    nlohmann::json result = scalar;
    for (std::size_t item = 0; result.is_array() && item < items.size(); ++item)
      result.push_back(expand(items[item], depth + 1));
    for (std::size_t item = 0; result.is_object() && item + 1 < items.size(); item += 2) {
      const nlohmann::json key = expand(items[item], depth + 1);
      const std::string text = key.is_string()   ? key.get<std::string>()
                               : key.is_number() ? key.dump()
                                                 : "";
      if (!is_unread_member(text)) result[text] = expand(items[item + 1], depth + 1);
    }
    return result;
  }

  std::string bytes_;
  std::size_t place_ = 0, expanded_ = 0;
  std::vector<Value> values_;
  std::vector<std::size_t> stack_, marks_;
  std::unordered_map<std::uint64_t, std::size_t> memo_;
};

}  // namespace

nlohmann::json read_pickle(Input& input) {
  std::string bytes;
  std::string block(64 << 10, '\0');
  while (const std::size_t count = input.read(block.data(), block.size())) {
    if (bytes.size() + count > kMaxPickleBytes)
      throw OtherKind("it is a pickle of over 128 MiB, too large for a flight-recorder dump");
    bytes.append(block, 0, count);
  }
  return Unpickler(std::move(bytes)).load();
}

}  // namespace rankscope::importing
