// JSON as rankscope prints it. Only files that build JSON include this, since it is slow to
// compile.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "runtime/analysis/report.hpp"

// Converts the members to JSON, each under its own name and in this order. Use it in the namespace
// of the type. nlohmann's own macro would sort the keys.
#define RANKSCOPE_TO_JSON(Type, ...)                                         \
  void to_json(report::Json& nlohmann_json_j, const Type& nlohmann_json_t) { \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, __VA_ARGS__)) \
  }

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
