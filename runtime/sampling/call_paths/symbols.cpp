#include "runtime/sampling/call_paths/symbols.hpp"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <span>

#include "runtime/spool/archive.hpp"

namespace rankscope::sampling {
namespace {

constexpr Dwfl_Callbacks kCallbacks{.find_debuginfo = dwfl_standard_find_debuginfo};

// Of several names for one function, the one that users call: `write` and not `__write`.
auto plainness(std::string_view name) {
  return std::tuple(name.find_first_not_of('_'), name.size(), name);
}

// Nothing is freed here, since the process is about to end.
std::string demangled(const char* symbol) {
  std::string name(symbol, std::strcspn(symbol, "@"));
  // The copies and pieces that GCC makes of a function are that function.
  for (const char* suffix : {".constprop.", ".isra.", ".part.", ".lto_priv.", ".cold"})
    name.resize(std::min(name.size(), name.find(suffix)));
  const char* plain = name.starts_with("_Z")
                          ? abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr)
                          : nullptr;
  return plain != nullptr ? plain : name;
}

const char* text_of(Dwarf_Die& entry, unsigned name) {
  Dwarf_Attribute attribute;
  return dwarf_formstring(dwarf_attr_integrate(&entry, name, &attribute));
}

Dwarf_Word number_of(Dwarf_Die& entry, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  dwarf_formudata(dwarf_attr(&entry, name, &attribute), &number);
  return number;
}

std::optional<Dwarf_Addr> address_of(Dwarf_Die& entry, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Addr address = 0;
  if (dwarf_formaddr(dwarf_attr(&entry, name, &attribute), &address) != 0) return std::nullopt;
  return address;
}

std::string function_of(Dwarf_Die& entry) {
  const char* name = text_of(entry, DW_AT_linkage_name);
  if (name == nullptr || !std::string_view(name).starts_with("_Z"))
    name = text_of(entry, DW_AT_name);
  return name != nullptr ? demangled(name) : "";
}

class Searcher {
 public:
  Searcher(Dwfl_Module* module, std::span<const CodePoint> points)
      : module_(module), points_(points), tail_calls_(points.size()) {
    found_.frames.assign(points.size(), {SourceFrame()});
  }

  Symbols& found() { return found_; }

  // libdw's own look-up would read the whole table for each address.
  void find_functions() {
    std::vector<const char*> names(points_.size());
    for (int index = dwfl_module_getsymtab(module_) - 1; index > 0; --index) {
      GElf_Sym symbol;
      GElf_Addr start = 0;
      GElf_Word section = SHN_UNDEF;
      const char* name =
          dwfl_module_getsym_info(module_, index, &symbol, &start, &section, nullptr, nullptr);
      if (name == nullptr || section == SHN_UNDEF || GELF_ST_TYPE(symbol.st_info) != STT_FUNC)
        continue;
      for_each_point(start, start + symbol.st_size, [&](std::size_t point) {
        if (names[point] == nullptr || plainness(name) < plainness(names[point]))
          names[point] = name;
      });
    }
    for (std::size_t point = 0; point < names.size(); ++point) {
      if (names[point] != nullptr) found_.frames[point][0].function = demangled(names[point]);
    }
  }

  // Units are tried in turn, since Clang writes no index of their addresses.
  void find_lines() {
    Dwarf_Addr bias = 0;
    Dwarf* debug = dwfl_module_getdwarf(module_, &bias);
    if (debug == nullptr || bias != 0) return;
    Dwarf_Die split;
    std::uint8_t type = 0;
    for (Dwarf_CU* next = nullptr;
         dwarf_get_units(debug, next, &next, nullptr, &type, &unit_, &split) == 0;) {
      const std::vector<std::size_t> inside = points_in(unit_);
      if (inside.empty()) continue;
      if (dwarf_getsrcfiles(&unit_, &files_, nullptr) != 0) files_ = nullptr;
      visit_children(type == DW_UT_skeleton && split.addr != nullptr ? split : unit_, {}, 0);
      for (const std::size_t point : inside) set_line(point);
    }
  }

 private:
  void for_each_point(std::uint64_t start, std::uint64_t end, auto visit) const {
    for (auto point = std::lower_bound(points_.begin(), points_.end(), CodePoint{start});
         point != points_.end() && point->address < end; ++point) {
      visit(point - points_.begin());
    }
  }

  std::vector<std::size_t> points_in(Dwarf_Die& entry) const {
    std::vector<std::size_t> inside;
    Dwarf_Addr base = 0;
    Dwarf_Addr start = 0;
    Dwarf_Addr end = 0;
    for (std::ptrdiff_t at = 0; (at = dwarf_ranges(&entry, at, &base, &start, &end)) > 0;) {
      // The linker moves the entries of the functions that it discards to the start of the file.
      if (start > 1)
        for_each_point(start, end, [&](std::size_t point) { inside.push_back(point); });
    }
    return inside;
  }

  std::string full_path(const char* file) {
    if (file == nullptr) return "";
    const char* folder = text_of(unit_, DW_AT_comp_dir);
    const bool is_joined = folder == nullptr || std::string_view(file).starts_with(folder);
    return (std::filesystem::path(is_joined ? "" : folder) / file).lexically_normal();
  }

  // A function can lie inside another's entry without lying in its code, as OpenMP's regions do.
  // `callers` are the points that stand for a tail call of the function at hand.
  void visit_children(Dwarf_Die parent, const std::vector<std::size_t>& callers, int depth) {
    constexpr int kMaxDepth = 512;
    Dwarf_Die entry;
    for (int end = dwarf_child(&parent, &entry); end == 0 && depth < kMaxDepth;
         end = dwarf_siblingof(&entry, &entry)) {
      const int tag = dwarf_tag(&entry);
      if (tag == DW_TAG_subprogram) {
        visit_children(entry, enter_function(entry), depth + 1);
      } else if (tag == DW_TAG_call_site || tag == DW_TAG_GNU_call_site) {
        for (const std::size_t point : callers) note_tail_call(entry, point);
      } else {
        if (tag == DW_TAG_inlined_subroutine) enter_inlined(entry);
        visit_children(entry, callers, depth + 1);
      }
    }
  }

  std::vector<std::size_t> enter_function(Dwarf_Die& entry) {
    std::vector<std::size_t> callers;
    for (const std::size_t point : points_in(entry)) {
      std::vector<SourceFrame>& frames = found_.frames[point];
      // Each unit that uses an inline function can describe the one copy that was kept.
      frames.resize(1);
      if (frames[0].function.empty()) frames[0].function = function_of(entry);
      if (!points_[point].is_tail_call) continue;
      callers.push_back(point);
      tail_calls_[point].clear();
      frames[0].file = full_path(dwarf_decl_file(&entry));
    }
    return callers;
  }

  void enter_inlined(Dwarf_Die& entry) {
    for (const std::size_t point : points_in(entry)) {
      if (points_[point].is_tail_call) continue;
      std::vector<SourceFrame>& frames = found_.frames[point];
      frames.back().file =
          full_path(dwarf_filesrc(files_, number_of(entry, DW_AT_call_file), nullptr, nullptr));
      frames.back().line = static_cast<std::int32_t>(number_of(entry, DW_AT_call_line));
      frames.push_back({function_of(entry)});
    }
  }

  void note_tail_call(Dwarf_Die& entry, std::size_t point) {
    if (dwarf_hasattr(&entry, DW_AT_call_tail_call) == 0 &&
        dwarf_hasattr(&entry, DW_AT_GNU_tail_call) == 0) {
      return;
    }
    const Dwarf_Addr after = address_of(entry, DW_AT_call_return_pc)
                                 .value_or(address_of(entry, DW_AT_low_pc).value_or(1));
    tail_calls_[point].push_back(address_of(entry, DW_AT_call_pc).value_or(after - 1));
  }

  void set_line(std::size_t point) {
    const bool is_tail_call = points_[point].is_tail_call;
    // Of several tail calls, nothing says which was made.
    if (is_tail_call && tail_calls_[point].size() != 1) return;
    Dwarf_Line* line =
        dwarf_getsrc_die(&unit_, is_tail_call ? tail_calls_[point][0] : points_[point].address);
    if (line == nullptr) return;
    SourceFrame& frame = found_.frames[point].back();
    frame.file = full_path(dwarf_linesrc(line, nullptr, nullptr));
    dwarf_lineno(line, &frame.line);
  }

  Dwfl_Module* module_;
  std::span<const CodePoint> points_;
  std::vector<std::vector<Dwarf_Addr>> tail_calls_;  // by point
  Dwarf_Die unit_{};
  Dwarf_Files* files_ = nullptr;
  Symbols found_;
};

void search(int descriptor, std::span<const CodePoint> points, bool wants_lines, int answer) {
  // Debug files are sought beside the file and under /usr/lib/debug, but on no server.
  unsetenv("DEBUGINFOD_URLS");
  std::error_code unnamed;
  const std::string path =
      std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), unnamed);
  Dwfl* session = dwfl_begin(&kCallbacks);
  Dwfl_Module* module = dwfl_report_elf(session, "object", path.c_str(), descriptor, 0, true);
  if (module == nullptr || dwfl_report_end(session, nullptr, nullptr) != 0) return;
  Searcher searcher(module, points);
  const auto tell = [&] {
    lseek(answer, 0, SEEK_SET);
    os::write_all(answer, spool::pack(searcher.found()));
  };
  searcher.find_functions();
  tell();
  if (wants_lines) searcher.find_lines();
  searcher.found().is_whole = true;
  tell();
}

}  // namespace

SymbolSearch::SymbolSearch(int descriptor, const std::vector<CodePoint>& points, bool wants_lines)
    : answer_(memfd_create("symbols", MFD_CLOEXEC)) {
  std::array<int, 2> ends{};
  if (!answer_ || pipe2(ends.data(), O_CLOEXEC) != 0) os::throw_errno("looking for symbols");
  lifeline_.reset(ends[0]);
  const os::UniqueFd childs_end(ends[1]);
  if ((child_ = fork()) < 0) os::throw_errno("looking for symbols");
  if (child_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // UCX has handlers for these, which would stop to print a backtrace.
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) std::signal(signal, SIG_DFL);
  os::write_all(os::open_file("/proc/self/oom_score_adj", O_WRONLY).get(), "1000");
  try {
    search(descriptor, points, wants_lines, answer_.get());
  } catch (const std::exception&) {
    _exit(1);
  }
  _exit(0);
}

SymbolSearch::~SymbolSearch() { stop(); }

void SymbolSearch::stop() {
  if (child_ <= 0) return;
  kill(child_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(child_, nullptr, 0));
  child_ = 0;
}

bool SymbolSearch::wait(std::int64_t timeout_ns) {
  pollfd end{.fd = lifeline_.get(), .events = POLLIN};
  return poll(&end, 1, static_cast<int>(std::max<std::int64_t>(timeout_ns / 1'000'000, 0))) > 0;
}

Symbols SymbolSearch::take() {
  stop();
  lseek(answer_.get(), 0, SEEK_SET);
  try {
    return spool::unpack<Symbols>(os::read_all(answer_.get()));
  } catch (const spool::Damaged&) {
    return {};
  }
}

}  // namespace rankscope::sampling
