#include "runtime/import/import.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "runtime/import/readers.hpp"
#include "runtime/os/console.hpp"
#include "runtime/os/file.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::importing {
namespace {

namespace fs = std::filesystem;

constexpr double kReadingShare = 0.8;
constexpr int kMaxImportedRanks = 1 << 20;

struct Listed {
  fs::path path;
  bool is_in_folder;
};

// In the order of `ls -v`, so that files without a rank are numbered as people would.
std::vector<Listed> list_files(const std::vector<std::string>& inputs) {
  std::vector<Listed> files;
  for (const std::string& input : inputs) {
    std::error_code error;
    if (!fs::is_directory(input, error)) {
      files.push_back({input, false});
      continue;
    }
    const auto first = std::ssize(files);
    for (fs::recursive_directory_iterator entry(input, error); !error && entry != end(entry);
         entry.increment(error)) {
      if (entry->path().filename().string().starts_with('.')) {
        entry.disable_recursion_pending();
      } else if (std::error_code broken; entry->is_regular_file(broken)) {
        files.push_back({entry->path(), true});
      }
    }
    if (error) throw std::system_error(error, "cannot import " + input);
    std::sort(files.begin() + first, files.end(), [](const Listed& a, const Listed& b) {
      return strverscmp(a.path.c_str(), b.path.c_str()) < 0;
    });
  }
  return files;
}

// SQLite reads only from a file.
void read_database(Input& input, const fs::path& scratch, Traces& traces,
                   const os::Progress& progress) {
  if (!input.path.empty()) return read_nsight(input.name, input.path, traces, progress);
  const fs::path copy = scratch / "export.sqlite";
  const os::UniqueFd file = os::open_file(copy, O_WRONLY | O_CREAT | O_TRUNC);
  std::string block(1 << 20, '\0');
  while (const std::size_t count = input.read(block.data(), block.size())) {
    if (!os::write_all(file.get(), std::string_view(block).substr(0, count)))
      os::throw_errno("it cannot be unpacked in " + scratch.parent_path().string());
  }
  read_nsight(input.name, copy, traces, progress);
  os::remove_tree(copy);
}

void read_input(Input& input, const fs::path& scratch, Traces& traces,
                const os::Progress& progress) {
  const std::string& start = input.start;
  const std::size_t first = start.find_first_not_of("\xEF\xBB\xBF \t\r\n");
  if (start.starts_with("SQLite format 3")) return read_database(input, scratch, traces, progress);
  if (first != std::string::npos && (start[first] == '{' || start[first] == '['))
    return read_json(input, traces);
  if (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) {
    const nlohmann::json dump = read_pickle(input);
    if (!is_flight_record(dump)) throw OtherKind("it is a pickle, but not a flight-recorder dump");
    return add_flight_record(dump, input.name, kNone, traces);
  }
  if (start.empty()) throw OtherKind("it is empty");
  if (start.starts_with("\x89HDF"))
    throw OtherKind("it is an HDF5 file; a profile needs no import");
  if (input.name.ends_with(".nsys-rep") || input.name.ends_with(".qdrep"))
    throw OtherKind("export it first, with `nsys export --type sqlite`");
  throw OtherKind(
      "it is not a PyTorch trace, a flight-recorder dump or an Nsight Systems SQLite export");
}

void read_files(const Request& request, Traces& traces, const os::Progress& progress) {
  const std::vector<Listed> files = list_files(request.inputs);
  double all_bytes = 1;
  for (const Listed& file : files) {
    if (std::error_code error; fs::is_regular_file(file.path, error))
      all_bytes += static_cast<double>(fs::file_size(file.path));
  }
  double read_bytes = 0;
  const os::Progress advance = [&](double bytes) {
    progress(kReadingShare * std::min((read_bytes += bytes) / all_bytes, 1.0));
  };
  for (const Listed& file : files) {
    const auto use = [&](Input& input) {
      try {
        read_input(input, request.scratch, traces, advance);
      } catch (const OtherKind& why) {
        if (!file.is_in_folder && !input.is_member) throw;
        traces.abandon();
        os::print_message(os::printable(fmt::format("left out {}: {}", input.name, why.what())));
      }
    };
    for_each_input(file.path, use, advance);
  }
  if (traces.all().empty())
    throw std::runtime_error("there is no trace to import in " + os::joined(request.inputs, ", "));
}

// Gives how many ranks the job had.
int number_ranks(Traces& traces) {
  std::map<int, const Trace*> taken;
  int count = 0;
  for (const Trace& trace : traces.all()) {
    count = std::max(count, trace.world_size);
    for (const TracedProcess& process : trace.processes) {
      if (std::max(process.rank, count - 1) >= kMaxImportedRanks) {
        throw std::runtime_error(fmt::format("cannot import {}: it is of a job of over {} ranks",
                                             trace.name, os::format_count(kMaxImportedRanks)));
      }
      if (process.rank == kNone || taken.try_emplace(process.rank, &trace).second) continue;
      throw std::runtime_error(fmt::format(
          "cannot import {}: it is of rank {}, and so is {}; give one file for each rank",
          trace.name, process.rank, taken[process.rank]->name));
    }
  }
  int next = 0;
  std::int64_t unnumbered = 0;
  for (Trace& trace : traces.all()) {
    std::vector<std::tuple<int, int, TracedProcess*>> by_gpu;
    for (TracedProcess& process : trace.processes) {
      if (process.is_rank && process.rank == kNone)
        by_gpu.emplace_back(process.gpus.empty() ? 0 : process.gpus.begin()->first, process.pid,
                            &process);
    }
    std::ranges::sort(by_gpu);
    for (const auto& [gpu, pid, process] : by_gpu) {
      while (!taken.try_emplace(next, &trace).second) ++next;
      process->rank = next;
      ++unnumbered;
    }
  }
  if (unnumbered > 0 && taken.size() > 1) {
    traces.tables().note(
        "import-inferred",
        "the files do not give the ranks of " + os::format_count(unnumbered) +
            " of the processes, so those are numbered in the order of their files and GPUs");
  }
  return std::max(count, taken.rbegin()->first + 1);
}

}  // namespace

void make_parts(const Request& request, const os::Progress& progress) {
  Traces traces(request.scratch, request.comm_kernels);
  read_files(request, traces, progress);
  std::vector<std::string> words = {"rankscope", "import"};
  for (const std::string& input : request.inputs) words.push_back(os::shell_quoted(input));
  const fs::path first = fs::absolute(request.inputs[0]).lexically_normal();
  const spool::Run run{
      .key = "import",
      .output = request.output,
      .name =
          os::valid_utf8((first.has_filename() ? first : first.parent_path()).filename().string()),
      .command = os::shortened(os::valid_utf8(os::joined(words, " ")), 4096),
      .task_count = number_ranks(traces)};
  align_clocks(traces.all());
  write_parts(traces, run, request.scratch / "parts",
              [&](double share) { progress(kReadingShare + (1 - kReadingShare) * share); });
}

}  // namespace rankscope::importing
