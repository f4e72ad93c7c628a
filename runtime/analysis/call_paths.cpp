#include "runtime/analysis/call_paths.hpp"

#include <fmt/format.h>

#include <set>

#include "runtime/analysis/waits.hpp"

namespace rankscope::analysis {
namespace {

using Owner = CallPaths::Frame::Owner;

bool is_others_source(std::string_view path) {
  constexpr std::string_view kPlaces[] = {
      "/site-packages/",       "/dist-packages/", "/lib/python3",
      "/lib64/python3",        "/usr/include/",   "/usr/lib/",
      "/include/c++/",         "/lib/gcc/",       "/cuda/include/",
      "/usr/local/src/conda/", "/Python-3."};
  // Python's frozen and generated code is named in brackets, as is that of `python -c`.
  return (path.starts_with('<') && path != "<string>" && path != "<stdin>") ||
         std::ranges::any_of(kPlaces, [&](std::string_view place) {
           return path.find(place) != std::string_view::npos;
         });
}

Owner owner_of(const Profile& profile, std::int32_t frame) {
  const Name& name = profile.names[profile.stacks[frame].name];
  const std::int32_t file = profile.lines[frame].file;
  if (name.category == Category("file") || name.domain.empty() ||
      library_of(name.domain) != Library::kOther || name.text.starts_with("MPI_") ||
      name.text.starts_with("PMPI_")) {
    return Owner::kSystem;
  }
  const bool is_interpreter =
      name.category != Category("python") &&
      (name.domain.starts_with("python") || name.domain.starts_with("libpython"));
  // NCCL's builds have source lines, with paths that say nothing of whose they are.
  const bool is_library = is_interpreter || name.domain.starts_with("libnccl");
  return file >= 0 && !is_library && !is_others_source(profile.names[file].text) ? Owner::kProgram
                                                                                 : Owner::kLibrary;
}

// The key with the most time, if that is at least `least`.
template <typename Key>
std::optional<Key> heaviest(const std::map<Key, double>& times, double least) {
  const auto most =
      std::ranges::max_element(times, {}, [](const auto& entry) { return entry.second; });
  return most != times.end() && most->second >= least ? std::optional(most->first) : std::nullopt;
}

}  // namespace

CallPaths::CallPaths(const Profile& profile) : profile_(profile), frames_(profile.stacks.size()) {
  for (std::int32_t row = 0; profile.stacks.has(row); ++row) {
    const Name& name = profile.names[profile.stacks[row].name];
    const Library library = library_of(name.domain);
    Frame& frame = frames_[row] = frames_[profile.stacks[row].parent];
    const bool is_python = name.category == Category("python");
    // A forked worker has its parent's frames beneath it, which say nothing of its work.
    if (is_python && name.domain == "fetch.py" && !std::exchange(frame.is_fetching, true))
      frame.chief = kNone;
    frame.owner = owner_of(profile, row);
    ++frame.depth;
    // An MPI library's plugins have names of their own.
    const bool is_under_call =
        (frame.is_python || frame.is_in_mpi) && !is_python && frame.owner == Owner::kLibrary;
    if (frame.chief < 0 || (frame.owner >= frames_[frame.chief].owner && !is_under_call))
      frame.chief = row;
    frame.is_python = frame.is_python || is_python;
    frame.is_collecting = frame.is_collecting || name.text == kCollectingFrame;
    frame.is_in_mpi = frame.is_in_mpi || library == Library::kMpi ||
                      name.text.starts_with("MPI_") || name.text.starts_with("PMPI_") ||
                      name.text.starts_with("gloo::") ||
                      name.text.starts_with("c10d::Work::wait") ||
                      name.text.starts_with("c10d::Reducer::finalize");
    frame.is_in_region = frame.is_in_region || library == Library::kOpenMp;
    if (library == Library::kOpenMp || frame.owner != Owner::kSystem)
      frame.waits_in_openmp = library == Library::kOpenMp;
  }
}

// A function that recurs counts where it is innermost.
void CallPaths::for_each_function(
    std::int32_t leaf, const std::function<void(std::int32_t, std::int32_t)>& visit) const {
  std::set<std::int32_t> seen;
  for (std::int32_t frame = leaf, callee = kNone;
       frame >= 0 && frames_[frame].is_fetching == frames_[leaf].is_fetching;
       callee = std::exchange(frame, profile_.stacks[frame].parent)) {
    if (seen.insert(profile_.stacks[frame].name).second) visit(frame, callee);
  }
}

double CallPaths::time_in(const PathTimes& times, std::int32_t function) const {
  double sum_ns = 0;
  for (const auto& [key, ns] : times) {
    for_each_function(first_of(key), [&, ns = ns](std::int32_t frame, std::int32_t /*callee*/) {
      if (profile_.stacks[frame].name == function) sum_ns += ns;
    });
  }
  return sum_ns;
}

CallPaths::Located CallPaths::locate(const PathTimes& times) const {
  constexpr double kMost = 0.55, kNotable = 0.4;
  struct Function {
    double ns = 0, positive_ns = 0, depth_ns = 0;
    Owner owner = Owner::kSystem;
    [[nodiscard]] double depth() const { return ratio(depth_ns, positive_ns); }
  };
  std::map<std::int32_t, Function> functions;
  for (const auto& [key, ns] : times) {
    for_each_function(first_of(key), [&, ns = ns](std::int32_t frame, std::int32_t /*callee*/) {
      Function& sums = functions[profile_.stacks[frame].name];
      sums = {sums.ns + ns, sums.positive_ns + std::max(ns, 0.0),
              sums.depth_ns + std::max(ns, 0.0) * frames_[frame].depth,
              std::max(sums.owner, frames_[frame].owner)};
    });
  }
  double most_ns = 0;
  for (const auto& [name, sums] : functions) most_ns = std::max(most_ns, sums.ns);
  // Every caller shares its callee's time, so the most telling function is the deepest.
  const auto deepest = [&](Owner highest) {
    const auto order = [&](const auto& entry) {
      const Function& sums = entry.second;
      return std::tuple(sums.ns >= kMost * most_ns, std::min(sums.owner, highest), sums.depth());
    };
    return std::ranges::max_element(functions, {}, order)->first;
  };
  if (most_ns <= 0) return {};
  Located found{.function = deepest(Owner::kProgram)};
  if (const std::int32_t inner = deepest(Owner::kLibrary); inner != found.function)
    found.inner = profile_.name_text(inner);

  std::map<std::pair<std::int32_t, std::int32_t>, double> lines;
  std::map<std::int32_t, double> states, callers, callees, files;
  for (const auto& [key, ns] : times) {
    const std::int32_t leaf = first_of(key);
    for_each_function(leaf, [&, key = key, ns = ns](std::int32_t frame, std::int32_t callee) {
      if (profile_.stacks[frame].name != found.function) return;
      lines[{profile_.lines[frame].file, profile_.lines[frame].line}] += ns;
      states[second_of(key)] += ns;
      callers[profile_.stacks[profile_.stacks[frame].parent].name] += ns;
      callees[profile_.stacks[callee].name] += ns;
      if (profile_.names[profile_.stacks[leaf].name].category == Category("file"))
        files[profile_.stacks[leaf].name] += ns;
    });
  }
  const double least_ns = kNotable * functions[found.function].ns;
  const auto [file, line] = heaviest(lines, 0).value_or(std::pair(kNone, 0));
  found.spot = {.function = profile_.name_text(found.function),
                .file = profile_.name_text(file),
                .line = lines[{file, line}] >= least_ns ? line : 0,
                .state = thread_state_at(heaviest(states, 0).value_or(0)).text(),
                .call = profile_.name_text(heaviest(callees, least_ns).value_or(kNone)),
                .on = profile_.name_text(heaviest(files, least_ns).value_or(kNone))};
  if (found.inner == found.spot.call) found.inner.clear();
  found.caller = profile_.name_text(heaviest(callers, least_ns).value_or(kNone));
  return found;
}

Spot CallPaths::spot_at(std::int32_t frame) const {
  return {profile_.name_text(profile_.stacks[frame].name),
          profile_.name_text(profile_.lines[frame].file), profile_.lines[frame].line};
}

Spot CallPaths::spot_of(std::int32_t row, ThreadState state) const {
  Spot spot = spot_at(frames_[row].chief);
  spot.state = state.text();
  // The outermost frame in MPI is the call that the program made.
  for (std::int32_t frame = row; frame >= 0 && frame != frames_[row].chief;
       frame = profile_.stacks[frame].parent) {
    const Name& name = profile_.names[profile_.stacks[frame].name];
    if (name.category == Category("file")) {
      spot.on = name.text;
    } else if (!spot.call.starts_with("MPI_") || name.text.starts_with("MPI_")) {
      spot.call = name.text;
    }
  }
  if (frames_[row].is_collecting) spot.call = kCollectingFrame;
  if (frames_[row].waits_in_openmp) spot.call = "OpenMP";
  return spot;
}

std::string line_text(const Spot& spot) {
  return spot.file.substr(spot.file.rfind('/') + 1) +
         (spot.line > 0 ? fmt::format(":{}", spot.line) : "");
}

std::string place_text(const Spot& spot) {
  const std::string function = brief(os::without_parameters(spot.function));
  return spot.file.empty() ? function : fmt::format("{} ({})", function, brief(line_text(spot)));
}

std::string doing_text(const Spot& spot) {
  const ThreadState state = ThreadState::parse(spot.state).value_or(ThreadState("running"));
  if (spot.call == kCollectingFrame) return "collecting garbage";
  std::string text(state->phrase);
  if (!spot.call.empty())
    text +=
        (state == ThreadState("io") ? ", in " : " in ") + brief(os::without_parameters(spot.call));
  return spot.on.empty() ? text : text + " on " + brief(spot.on);
}

Spot site_of(const Profile& profile, std::int32_t site) {
  std::int32_t frame = site;
  while (frame >= 0 && owner_of(profile, frame) != Owner::kProgram)
    frame = profile.stacks[frame].parent;
  if (frame < 0) return {profile.name_text(profile.stacks[site].name)};
  return {profile.name_text(profile.stacks[frame].name),
          profile.name_text(profile.lines[frame].file), profile.lines[frame].line};
}

}  // namespace rankscope::analysis
