// The small tables that give meaning to row numbers, with their text made printable.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <tuple>
#include <vector>

#include "rankscope/reader.hpp"

namespace rankscope::exporting {

// The rows of a table, and a stand-in for row -1.
template <typename Row>
class Rows {
 public:
  explicit Rows(Row none = {}) : rows_{std::move(none)} {}
  void add(Row row) { rows_.push_back(std::move(row)); }
  void resize(std::int32_t count) { rows_.resize(count + 1, Row(rows_.front())); }
  [[nodiscard]] std::int32_t size() const { return static_cast<std::int32_t>(rows_.size()) - 1; }
  const Row& operator[](std::int32_t row) const { return rows_[row + 1]; }
  Row& operator[](std::int32_t row) { return rows_[row + 1]; }

 private:
  std::vector<Row> rows_;
};

template <typename Row>
Rows<Row> filled_rows(std::int32_t count, Row value = {}) {
  Rows<Row> rows(std::move(value));
  rows.resize(count);
  return rows;
}

// /phases or /stacks.
class Tree {
 public:
  Tree(const Reader& reader, std::string_view table);
  [[nodiscard]] std::int32_t size() const { return static_cast<std::int32_t>(table_.rows()); }
  [[nodiscard]] std::int32_t name(std::int32_t row) const { return table_.int32("name")[row]; }
  [[nodiscard]] std::int32_t parent(std::int32_t row) const { return table_.int32("parent")[row]; }
  // Rows of /names, from the root down to `row`.
  [[nodiscard]] std::vector<std::int32_t> names_to(std::int32_t row) const;

 private:
  Table table_;
};

// What one series of /metrics measures, and where.
struct Series {
  std::int32_t node, rank, name, cpu, gpu;
  bool operator==(const Series&) const = default;
  bool operator<(const Series& other) const {
    return std::tie(node, rank, name, cpu, gpu) <
           std::tie(other.node, other.rank, other.name, other.cpu, other.gpu);
  }
};

struct MetricSample {
  Series series;
  std::int64_t time_ns;
  double value;
};

// The finite samples of one batch of /metrics.
std::vector<MetricSample> metric_samples(const Table& batch);

struct Catalog {
  struct Name {
    std::string text, category, domain, unit;
    bool is_counter = false;
  };
  struct Track {
    std::int32_t rank = -1, process = -1, gpu = -1;
    std::int64_t id = -1;
    bool is_stream = false;
    std::string label;
  };
  struct Process {
    std::int32_t rank = -1, node = -1, pid = -1;
    std::string command, label;
  };
  struct Rank {
    std::int32_t node = -1, first_process = -1, first_thread = -1;
  };

  explicit Catalog(const Reader& reader);

  [[nodiscard]] std::string path(const Tree& tree, std::int32_t row, char separator) const;
  // "CPU 3", "GPU 1", "eth0", or nothing.
  [[nodiscard]] std::string device_label(const Series& series) const;
  [[nodiscard]] std::string series_label(const Series& series) const;

  Rows<Name> names{{.text = "(unnamed)"}};
  Rows<std::string> hostnames{"(unknown node)"};
  Rows<std::string> comm_labels;
  Rows<std::int32_t> cpu_numbers{-1};
  Rows<std::int32_t> gpu_numbers{-1};  // counted within each node
  Rows<Rank> ranks;
  Rows<Process> processes{{.label = "(unknown process)"}};
  Rows<Track> tracks{{.label = "(unknown thread)"}};
  Tree phases;
};

// Times that no sum can overflow, whatever a damaged file holds.
constexpr std::int64_t kLatestNs = std::numeric_limits<std::int64_t>::max() / 8;
constexpr std::int64_t bounded(std::int64_t ns) {
  return std::clamp<std::int64_t>(ns, 0, kLatestNs);
}
constexpr std::int64_t end_of(std::int64_t start_ns, std::int64_t duration_ns) {
  return bounded(std::clamp(start_ns, -kLatestNs, kLatestNs) + bounded(duration_ns));
}

inline double share_read(const Cursor& cursor) {
  return static_cast<double>(cursor.rows_read()) /
         static_cast<double>(std::max<std::int64_t>(cursor.rows_to_read(), 1));
}

// The selected samples of /metrics, in time order. A choice of ranks keeps their nodes' series.
template <typename Visit>
void each_metric_sample(const Reader& reader, const Catalog& catalog, Selection selection,
                        Visit visit) {
  const char all = selection.ranks.empty() ? 1 : 0;
  Rows<char> ranks = filled_rows(catalog.ranks.size(), all);
  Rows<char> nodes = filled_rows(catalog.hostnames.size(), all);
  for (const std::int32_t rank : selection.ranks) ranks[rank] = nodes[catalog.ranks[rank].node] = 1;
  selection.ranks.clear();
  Cursor cursor = reader.scan("metrics", selection);
  while (const Table* batch = cursor.next()) {
    for (const MetricSample& sample : metric_samples(*batch)) {
      const Series& series = sample.series;
      if (series.rank >= 0 ? ranks[series.rank] : nodes[series.node]) visit(sample);
    }
  }
}

}  // namespace rankscope::exporting
