// JSON as rankscope prints it. Only files that build JSON include this, since it is slow to
// compile.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "runtime/analysis/report.hpp"

namespace rankscope::report {

using Json = nlohmann::ordered_json;

// ASCII only, so that no name can reach a terminal as a control sequence.
inline std::string dump(const Json& value) {
  return value.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

// The object in one of /run's attributes, or an empty one. Deep nesting would overflow the stack.
inline Json object_from(const std::string& text) {
  constexpr int kMaxDepth = 16;
  const auto shallow = [](int depth, Json::parse_event_t, Json&) { return depth < kMaxDepth; };
  Json value = Json::parse(text, shallow, false);
  return value.is_object() ? value : Json::object();
}

Json json_of(const analysis::Report& report, std::size_t top);

}  // namespace rankscope::report
