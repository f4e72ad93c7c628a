#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "runtime/os/text.hpp"

// Makes a struct a message, whose members travel under their own names.
#define RANKSCOPE_MESSAGE(kind, ...)                                               \
  static constexpr const char* kKind = kind;                                       \
  void each_field(auto visit) {                                                    \
    ::rankscope::ipc::visit_named(visit, #__VA_ARGS__ __VA_OPT__(, ) __VA_ARGS__); \
  }

namespace rankscope::ipc {

void visit_named([[maybe_unused]] auto visit, [[maybe_unused]] std::string_view list,
                 auto&... members) {
  const std::vector<std::string_view> names = os::split(list, ',');
  [[maybe_unused]] auto name = names.begin();
  (visit(os::trimmed(*name++), members), ...);
}

template <typename Type>
concept Message = requires {
  Type::kKind;
};

// A message as named values. A name may repeat, and a value may hold any bytes.
class Fields {
 public:
  Fields() = default;
  template <Message Sent>
  Fields(Sent message) {
    put("kind", std::string(Sent::kKind));
    message.each_field([this](std::string_view name, const auto& member) { put(name, member); });
  }

  // Nothing if it is of another kind. A sender of another release may add names, which are
  // ignored, or leave some out, which keep their defaults.
  template <Message Wanted>
  [[nodiscard]] std::optional<Wanted> as() const {
    if (!is(Wanted::kKind)) return std::nullopt;
    Wanted message;
    message.each_field([this](std::string_view name, auto& member) {
      for (const auto& [key, text] : entries_) {
        if (key == name) take(text, member);
      }
    });
    return message;
  }

  // Each name and value as LENGTH:BYTES, then a full stop. Whatever follows that is ignored.
  [[nodiscard]] std::string encode() const;
  // What is cut short or damaged is of no kind.
  static Fields decode(std::string_view encoded);

 private:
  [[nodiscard]] bool is(std::string_view kind) const;

  template <typename Member>
  void put(std::string_view name, const Member& member) {
    if constexpr (std::is_same_v<Member, std::string>) {
      entries_.emplace_back(name, member);
    } else if constexpr (std::is_integral_v<Member>) {
      put(name, std::to_string(member));
    } else if constexpr (Message<Member> || std::is_same_v<Member, Fields>) {
      put(name, Fields(member).encode());
    } else if constexpr (requires { member->key; }) {
      put(name, member.text());
    } else {
      for (const auto& item : member) put(name, item);
    }
  }

  template <typename Member>
  static void take(const std::string& text, Member& member) {
    if constexpr (std::is_same_v<Member, std::string>) {
      member = text;
    } else if constexpr (std::is_integral_v<Member>) {
      member = static_cast<Member>(os::to_integer(text).value_or(0));
    } else if constexpr (std::is_same_v<Member, Fields>) {
      member = decode(text);
    } else if constexpr (Message<Member>) {
      member = decode(text).as<Member>().value_or(member);
    } else if constexpr (requires { member->key; }) {
      member = Member::parse(text).value_or(member);
    } else {
      take(text, member.emplace_back());
    }
  }

  std::vector<std::pair<std::string, std::string>> entries_;
};

}  // namespace rankscope::ipc
