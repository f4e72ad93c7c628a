#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace rankscope::ipc {

// Named values, as every part of a running step sends them to another. A name may repeat, and a
// value may hold any bytes. Names that a reader does not know are ignored.
class Fields {
 public:
  Fields() = default;
  explicit Fields(std::string_view kind) { add("kind", kind); }

  Fields& add(std::string_view name, std::string_view value);
  Fields& add(std::string_view name, std::int64_t value) {
    return add(name, std::to_string(value));
  }
  Fields& add_all(std::string_view name, const std::vector<std::string>& values);

  [[nodiscard]] std::string kind() const { return text("kind"); }
  [[nodiscard]] bool has(std::string_view name) const;
  [[nodiscard]] std::string text(std::string_view name) const;     // the last; "" if there is none
  [[nodiscard]] std::int64_t number(std::string_view name) const;  // 0 if it is not one
  [[nodiscard]] std::vector<std::string> all(std::string_view name) const;

  // Each name and value as LENGTH:BYTES, then a full stop. Whatever follows that is ignored.
  [[nodiscard]] std::string encode() const;
  static std::optional<Fields> decode(std::string_view encoded);

 private:
  std::vector<std::pair<std::string, std::string>> entries_;
};

// For a struct whose `each_field(self, visit)` calls `visit(name, member)` for every member.
template <typename Message>
Fields to_fields(const Message& message) {
  Fields fields(Message::kKind);
  Message::each_field(message, [&](std::string_view name, const auto& member) {
    if constexpr (std::is_same_v<decltype(member), const std::vector<std::string>&>) {
      fields.add_all(name, member);
    } else {
      fields.add(name, member);
    }
  });
  return fields;
}

// What a sender of another release leaves out keeps its default.
template <typename Message>
Message from_fields(const Fields& fields) {
  Message message;
  Message::each_field(message, [&]<typename Member>(std::string_view name, Member& member) {
    if (!fields.has(name)) return;
    if constexpr (std::is_integral_v<Member>) {
      member = static_cast<Member>(fields.number(name));
    } else if constexpr (std::is_same_v<Member, std::string>) {
      member = fields.text(name);
    } else {
      member = fields.all(name);
    }
  });
  return message;
}

}  // namespace rankscope::ipc
