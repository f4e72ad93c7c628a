#include "runtime/merge/parts.hpp"

#include <algorithm>
#include <map>
#include <stdexcept>

#include "runtime/spool/format.hpp"

namespace rankscope::merge {
namespace {

namespace fs = std::filesystem;

// Enough to find OUTPUT.parts/KEY/NODE from the folder above, and no walk through a home folder.
constexpr int kDeepest = 3;

bool belongs_to_part(const std::string& name) {
  return name == spool::kCatalogFile ||
         std::ranges::any_of(spool::kSegmentPrefixes, [&](std::string_view prefix) {
           return name.starts_with(prefix) &&
                  name.find_first_not_of("0123456789", prefix.size()) == std::string::npos;
         });
}

int search(const fs::path& folder, int depth, std::map<fs::path, FoundPart>& found) {
  std::error_code error;
  fs::directory_iterator entries(folder, error);
  if (error) throw std::system_error(error, "cannot read " + folder.string());
  std::int64_t bytes = 0;
  std::vector<fs::path> below;
  for (const auto& entry : entries) {
    if (entry.is_directory(error)) {
      // A client that died may have left the parts that it had asked for.
      if (!entry.path().filename().string().starts_with("ask-")) below.push_back(entry.path());
    } else if (entry.is_regular_file(error) && belongs_to_part(entry.path().filename())) {
      bytes += 1 + static_cast<std::int64_t>(entry.file_size());
    }
  }
  if (bytes > 0) {
    found.try_emplace(fs::canonical(folder), FoundPart{fs::absolute(folder), bytes});
    return 1;
  }
  int count = 0;
  for (const fs::path& next : below) count += depth < kDeepest ? search(next, depth + 1, found) : 0;
  return count;
}

}  // namespace

std::vector<FoundPart> find_parts(const std::vector<std::string>& places) {
  std::map<fs::path, FoundPart> found;
  for (const std::string& place : places) {
    if (search(place, 0, found) == 0) {
      throw std::runtime_error(place + " holds no saved parts: they are in a folder named " +
                               "OUTPUT.parts, or where the run's last message said");
    }
  }
  std::vector<FoundPart> parts;
  parts.reserve(found.size());
  for (auto& [path, part] : found) parts.push_back(std::move(part));
  return parts;
}

Partition equal_partition(const fs::path& folder, int index, int count) {
  return {fs::absolute(folder), Partition::kWhole * index / count,
          Partition::kWhole * (index + 1) / count};
}

std::vector<Partition> partitions_of(const std::vector<FoundPart>& parts, int writer, int writers) {
  double total = 0;
  for (const FoundPart& part : parts) total += static_cast<double>(part.bytes);
  std::vector<Partition> partitions;
  double before = 0;
  for (const FoundPart& part : parts) {
    const auto bytes = static_cast<double>(part.bytes);
    const auto edge = [&](int of) {
      const double fraction = of == writers ? 1 : (total * of / writers - before) / bytes;
      return static_cast<std::uint64_t>(std::clamp(fraction, 0.0, 1.0) * Partition::kWhole);
    };
    const Partition partition{part.folder, edge(writer), edge(writer + 1)};
    if (partition.from < partition.to) partitions.push_back(partition);
    before += bytes;
  }
  return partitions;
}

}  // namespace rankscope::merge
