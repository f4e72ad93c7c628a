#include "runtime/ipc/fields.hpp"

#include <algorithm>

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

Fields& Fields::add(std::string_view name, std::string_view value) {
  entries_.emplace_back(name, value);
  return *this;
}

Fields& Fields::add_all(std::string_view name, const std::vector<std::string>& values) {
  for (const std::string& value : values) add(name, value);
  return *this;
}

bool Fields::has(std::string_view name) const {
  return std::ranges::any_of(entries_, [&](const auto& entry) { return entry.first == name; });
}

std::string Fields::text(std::string_view name) const {
  const auto entry = std::find_if(entries_.rbegin(), entries_.rend(),
                                  [&](const auto& candidate) { return candidate.first == name; });
  return entry == entries_.rend() ? "" : entry->second;
}

std::int64_t Fields::number(std::string_view name) const {
  return os::to_integer(text(name)).value_or(0);
}

std::vector<std::string> Fields::all(std::string_view name) const {
  std::vector<std::string> values;
  for (const auto& [key, value] : entries_) {
    if (key == name) values.push_back(value);
  }
  return values;
}

std::string Fields::encode() const {
  std::string encoded;
  for (const auto& [name, value] : entries_) {
    encoded.append(std::to_string(name.size())).append(":").append(name);
    encoded.append(std::to_string(value.size())).append(":").append(value);
  }
  return encoded + ".";
}

std::optional<Fields> Fields::decode(std::string_view encoded) {
  Fields fields;
  while (!encoded.starts_with('.')) {
    const auto name = take_piece(encoded);
    const auto value = name ? take_piece(encoded) : std::nullopt;
    if (!value) return std::nullopt;
    fields.add(*name, *value);
  }
  return fields;
}

}  // namespace rankscope::ipc
