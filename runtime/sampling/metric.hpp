#pragma once

#include <string>
#include <string_view>

#include "runtime/spool/catalog.hpp"

namespace rankscope::sampling {

// share/docs/metrics.md lists every one.
struct MetricType {
  std::string_view text, unit, kind;

  // `part` tells apart the NUMA nodes, interfaces, ports or energy zones of one node.
  [[nodiscard]] NameRow name(std::string_view part = {}) const {
    return {.text = std::string(text),
            .category = Category("metric").text(),
            .domain = std::string(part),
            .unit = std::string(unit),
            .metric_kind = std::string(kind)};
  }
};

constexpr MetricType gauge(std::string_view text, std::string_view unit) {
  return {text, unit, "gauge"};
}

constexpr MetricType counter(std::string_view text, std::string_view unit) {
  return {text, unit, "counter"};
}

}  // namespace rankscope::sampling
