// The collector's half of an agent, with a real spool, around simulated ranks.
#pragma once

#include <sched.h>

#include <cstdlib>
#include <deque>
#include <vector>

#include "runtime/drain/session.hpp"
#include "runtime/spool/writer.hpp"
#include "tests/support/simulated_rank.hpp"

namespace rankscope::drain {

class TemporaryFolder {
 public:
  explicit TemporaryFolder(const std::filesystem::path& parent) {
    std::string name = parent / "rankscope-node-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) os::throw_errno("cannot make " + name);
    path_ = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { os::remove_tree(path_); }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

struct SimulatedNode {
  // The collector's `cpu_count` CPUs and the ranks are spread over this machine's CPUs.
  SimulatedNode(int rank_count, int cpu_count) {
    cpu_set_t mask{};
    sched_getaffinity(0, sizeof mask, &mask);
    std::vector<int> real;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &mask)) real.push_back(cpu);
    }
    real.resize(std::min<std::size_t>(real.size(), rank_count));  // None is to be spare.
    std::vector<int> cpus(cpu_count);
    for (std::size_t at = 0; at < cpus.size(); ++at)
      cpus[at] = real[at * real.size() / cpus.size()];
    session.set_cpus(cpus);
    recording.set_locator([this](const Process& /*process*/, std::uint64_t address) {
      return recording.stack_at(kNone, static_cast<int>(address % 65'536));
    });
    for (int rank = 0; rank < rank_count; ++rank)
      ranks.emplace_back(folder, rank, rank_count, real[rank * real.size() / rank_count]);
  }

  // Ends the run, and fills in the catalog and the part.
  void finish() {
    session.finish();
    session.publish(std::vector<std::int64_t>(recording.catalog().processes.size()));
    writer.checkpoint(recording.catalog());
  }

  TemporaryFolder rings{"/dev/shm"}, part{std::filesystem::temp_directory_path()};
  options::Settings settings;
  SessionFolder folder{rings.path(), settings};
  spool::Writer writer{part.path()};
  Recording recording{writer};
  Session session{folder, recording, settings};
  std::deque<SimulatedRank> ranks;
};

}  // namespace rankscope::drain
