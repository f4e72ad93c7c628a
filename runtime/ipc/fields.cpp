#include "runtime/ipc/fields.hpp"

#include "runtime/os/text.hpp"

namespace rankscope::ipc {
namespace {

std::optional<std::string_view> take_piece(std::string_view& rest) {
  const std::size_t colon = rest.find(':');
  if (colon == std::string_view::npos) return std::nullopt;
  const auto length = os::to_integer<std::size_t>(rest.substr(0, colon));
  if (!length || *length > rest.size() - colon - 1) return std::nullopt;
  const std::string_view piece = rest.substr(colon + 1, *length);
  rest.remove_prefix(colon + 1 + *length);
  return piece;
}

}  // namespace

bool Fields::is(std::string_view kind) const {
  return !entries_.empty() && entries_[0].first == "kind" && entries_[0].second == kind;
}

std::string Fields::encode() const {
  std::string encoded;
  for (const auto& [name, value] : entries_) {
    encoded.append(std::to_string(name.size())).append(":").append(name);
    encoded.append(std::to_string(value.size())).append(":").append(value);
  }
  return encoded + ".";
}

Fields Fields::decode(std::string_view encoded) {
  Fields fields;
  while (!encoded.starts_with('.')) {
    const auto name = take_piece(encoded);
    const auto value = name ? take_piece(encoded) : std::nullopt;
    if (!value) return {};
    fields.entries_.emplace_back(*name, *value);
  }
  return fields;
}

}  // namespace rankscope::ipc
