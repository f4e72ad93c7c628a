#include "runtime/export/labels.hpp"

#include <fmt/format.h>

namespace rankscope::exporting {

std::string process_label(const Profile& profile, std::int32_t row) {
  if (row < 0) return "(unknown process)";
  const ProcessRow& process = profile.processes[row];
  const std::string program = process.command.substr(0, process.command.find(' '));
  // Viewers sort by name.
  const std::size_t digits = std::to_string(std::ssize(profile.ranks) - 1).size();
  return fmt::format(
      "{} ({} on {})",
      process.rank < 0 ? "launcher" : fmt::format("rank {:0{}}", process.rank, digits),
      program.substr(program.rfind('/') + 1), profile.nodes[process.node].hostname);
}

std::string track_label(const Profile& profile, std::int32_t row) {
  if (row < 0) return "(unknown thread)";
  const Track& track = profile.tracks[row];
  std::string label = track.label;
  if (label.empty()) label = fmt::format("{} {}", track.is_stream ? "stream" : "thread", track.id);
  if (!track.is_stream || track.gpu < 0 || label.starts_with("GPU")) return label;
  return fmt::format("GPU {} {}", profile.gpus[track.gpu].number, label);
}

std::string device_label(const Profile& profile, const Series& series) {
  if (series.cpu >= 0) return fmt::format("CPU {}", profile.cpus[series.cpu].os_index);
  return series.gpu >= 0 ? fmt::format("GPU {}", profile.gpus[series.gpu].number)
                         : profile.names[series.name].domain;
}

std::string series_label(const Profile& profile, const Series& series) {
  const std::string device = device_label(profile, series);
  return profile.names[series.name].text + (device.empty() ? "" : ", " + device);
}

}  // namespace rankscope::exporting
