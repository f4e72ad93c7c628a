#include "runtime/analysis/catalog.hpp"

#include <fmt/core.h>

#include <cmath>

namespace rankscope::analysis {
namespace {

constexpr int kMaxPathSteps = 12;

Category classify(std::string_view category, std::string_view text) {
  if (category == "mpi") return Category::kMpi;
  if (category == "nvtx") return Category::kRange;
  if (category == "cuda_api" || category == "driver") return Category::kCuda;
  if (category == "memcpy" || category == "memset") return Category::kCopy;
  if (category == "kernel") return text.starts_with("nccl") ? Category::kNccl : Category::kKernel;
  return category == "nccl" ? Category::kNccl : Category::kOther;
}

Role role_of(std::string_view call) {
  if (call == "MPI_Init" || call == "MPI_Init_thread") return Role::kInit;
  if (call == "MPI_Finalize") return Role::kFinalize;
  if (call == "MPI_Abort") return Role::kAbort;
  if (call.starts_with("MPI_Wait")) return Role::kWait;
  if (call == "MPI_Probe" || call == "MPI_Mprobe") return Role::kProbe;
  if (call.starts_with("MPI_Test") || call.ends_with("probe")) return Role::kPoll;
  const bool immediate = (call.starts_with("MPI_I") && !call.starts_with("MPI_Inter")) ||
                         call.starts_with("MPI_File_i") || call.starts_with("MPI_Comm_idup");
  return immediate || call.starts_with("MPI_Start") || call.ends_with("_init") ? Role::kRequest
                                                                               : Role::kOther;
}

// Sorts and joins the windows, and cuts them to the rank's life.
void normalise_windows(Rank& rank) {
  std::sort(rank.windows.begin(), rank.windows.end(),
            [](const Interval& a, const Interval& b) { return a.start_ns < b.start_ns; });
  std::vector<Interval> disjoint;
  for (Interval window : rank.windows) {
    window.start_ns =
        std::max(window.start_ns, disjoint.empty() ? rank.life.start_ns : disjoint.back().end_ns);
    window.end_ns = std::min(window.end_ns, rank.life.end_ns);
    if (window.end_ns > window.start_ns) disjoint.push_back(window);
  }
  rank.windows = std::move(disjoint);
}

}  // namespace

Catalog::Catalog(const Reader& reader) {
  read_names(reader);
  read_machines(reader);
  read_ranks(reader);
  read_comms(reader);
}

void Catalog::read_names(const Reader& reader) {
  const Table table = reader.read("names", {"text", "category", "domain"});
  for (std::size_t row = 0; row < table.rows(); ++row) {
    Name name{table.text("text")[row], table.text("category")[row], table.text("domain")[row]};
    name.kind = classify(name.category, name.text);
    if (name.kind == Category::kMpi) name.role = role_of(name.text);
    names.push_back(std::move(name));
  }
  const Table phases = reader.read("phases");
  for (std::size_t row = 0; row < phases.rows(); ++row) {
    phase_names.push_back(phases.int32("name")[row]);
    phase_parents.push_back(phases.int32("parent")[row]);
    phase_by_parent_and_name_[pair_key(phase_parents[row], phase_names[row])] = row;
  }
}

void Catalog::read_machines(const Reader& reader) {
  const Table nodes = reader.read("nodes", {"hostname", "clock_error_ns"});
  for (std::size_t row = 0; row < nodes.rows(); ++row) {
    hosts.push_back(nodes.text("hostname")[row]);
    clock_error_ns = std::max(clock_error_ns, 2 * nodes.int64("clock_error_ns")[row]);
  }
  const Table gpus = reader.read("topology/gpus", {"node", "pci", "uuid"});
  for (std::size_t row = 0; row < gpus.rows(); ++row) {
    const std::string& pci = gpus.text("pci")[row];
    gpu_labels.push_back(fmt::format("{} on {}", pci.empty() ? gpus.text("uuid")[row] : pci,
                                     host(gpus.int32("node")[row])));
  }
}

void Catalog::read_ranks(const Reader& reader) {
  const Table table = reader.read("ranks", {"node", "traced", "start_ns", "end_ns"});
  const Table windows = reader.read("windows");
  for (std::size_t row = 0; row < table.rows(); ++row) {
    Rank rank{table.int32("node")[row], table.int32("traced")[row] != 0};
    rank.life = {std::max<std::int64_t>(table.int64("start_ns")[row], 0),
                 table.int64("end_ns")[row]};
    if (rank.life.end_ns <= 0) rank.life.end_ns = reader.run().wall_ns;
    rank.life.end_ns = std::max(rank.life.start_ns, rank.life.end_ns);
    if (windows.rows() == 0 && reader.rows("timeline") > 0) rank.windows = {rank.life};
    traced_ranks += rank.traced ? 1 : 0;
    ranks.push_back(std::move(rank));
  }
  for (std::size_t row = 0; row < windows.rows(); ++row) {
    const Interval window{windows.int64("start_ns")[row], windows.int64("end_ns")[row]};
    if (const std::int32_t owner = windows.int32("rank")[row]; owner >= 0) {
      ranks[owner].windows.push_back(window);
    } else {
      for (Rank& rank : ranks) rank.windows.push_back(window);
    }
  }
  for (Rank& rank : ranks) normalise_windows(rank);

  const Table rows = reader.read("tracks", {"rank", "process", "kind", "gpu"});
  for (std::size_t row = 0; row < rows.rows(); ++row) {
    tracks.push_back({rows.int32("rank")[row], rows.int32("process")[row], rows.int32("gpu")[row],
                      rows.text("kind")[row] == "stream"});
  }
}

void Catalog::read_comms(const Reader& reader) {
  const Table table = reader.read("comms", {"label"});
  for (const std::string& label : table.text("label")) comms.push_back({label});
  Cursor cursor = reader.scan("comm_members", {.columns = {"comm", "rank"}});
  while (const Table* batch = cursor.next()) {
    const auto comm = batch->int32("comm");
    const auto rank = batch->int32("rank");
    for (std::size_t row = 0; row < batch->rows(); ++row) {
      if (comm[row] < 0 || rank[row] < 0) continue;
      comms[comm[row]].members.push_back(rank[row]);
      comms[comm[row]].traced_members += ranks[rank[row]].traced ? 1 : 0;
    }
  }
  for (Comm& comm : comms) std::sort(comm.members.begin(), comm.members.end());
}

std::string Catalog::name_text(std::int32_t name) const { return name < 0 ? "" : names[name].text; }

std::string Catalog::host(std::int32_t node) const { return node < 0 ? "" : hosts[node]; }

std::string Catalog::phase_path(std::int32_t phase) const {
  std::string path;
  for (int steps = 0; phase >= 0; phase = phase_parents[phase], ++steps) {
    if (steps == kMaxPathSteps) return ".../" + path;
    path.insert(0, name_text(phase_names[phase]) + (steps > 0 ? "/" : ""));
  }
  return path;
}

std::int32_t Catalog::phase_opened_by(const Event& range) const {
  const auto found = phase_by_parent_and_name_.find(pair_key(range.phase, range.name));
  return found == phase_by_parent_and_name_.end() ? -1 : found->second;
}

std::int64_t Catalog::recorded_ns(std::int32_t rank, Interval interval) const {
  const std::vector<Interval>& windows = ranks[rank].windows;
  auto window = std::partition_point(windows.begin(), windows.end(), [&](const Interval& earlier) {
    return earlier.end_ns <= interval.start_ns;
  });
  std::int64_t total = 0;
  for (; window != windows.end() && window->start_ns < interval.end_ns; ++window) {
    total +=
        std::min(window->end_ns, interval.end_ns) - std::max(window->start_ns, interval.start_ns);
  }
  return std::max<std::int64_t>(total, 0);
}

void SpreadBuilder::add(std::int32_t rank, std::int64_t ns) {
  if (added_ == 0 || ns < spread_.min_ns) spread_.min_ns = ns;
  if (added_ == 0 || ns > spread_.max_ns || (ns == spread_.max_ns && rank < spread_.max_rank)) {
    spread_.max_ns = ns;
    spread_.max_rank = rank;
  }
  sum_ns_ += static_cast<double>(ns);
  ++added_;
}

Spread SpreadBuilder::over(std::size_t ranks) const {
  Spread spread = spread_;
  if (added_ < ranks) spread.min_ns = 0;
  spread.mean_ns = std::llround(sum_ns_ / static_cast<double>(std::max({ranks, added_, 1UL})));
  return spread;
}

std::vector<std::size_t> largest(const std::vector<std::int64_t>& weights, std::size_t most) {
  std::vector<std::size_t> order;
  for (std::size_t index = 0; index < weights.size(); ++index) {
    if (weights[index] > 0) order.push_back(index);
  }
  std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    return weights[a] != weights[b] ? weights[a] > weights[b] : a < b;
  });
  order.resize(std::min(order.size(), most));
  return order;
}

}  // namespace rankscope::analysis
