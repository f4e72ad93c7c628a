// What exports and the page call processes, tracks and series of metrics.
#pragma once

#include "hdf5io/model/profile.hpp"

namespace rankscope::exporting {

using namespace model;

// What one series of /metrics measures, and where.
struct Series {
  std::int32_t node, rank, name, cpu, gpu;

  static Series of(const MetricRow& row) {
    return {row.node, row.rank, row.name, row.cpu, row.gpu};
  }
  auto operator<=>(const Series&) const = default;  // NOLINT(modernize-use-nullptr)
};

std::string process_label(const Profile& profile, std::int32_t row);
std::string track_label(const Profile& profile, std::int32_t row);
// "CPU 3", "GPU 1", "eth0", or nothing.
std::string device_label(const Profile& profile, const Series& series);
std::string series_label(const Profile& profile, const Series& series);

}  // namespace rankscope::exporting
