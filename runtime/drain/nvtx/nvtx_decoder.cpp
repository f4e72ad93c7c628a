#include "runtime/drain/decoder.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "runtime/drain/nvtx/counters.hpp"
#include "runtime/drain/nvtx/known_ranges.hpp"
#include "runtime/drain/nvtx/name_cache.hpp"
#include "runtime/drain/nvtx/nccl.hpp"
#include "runtime/drain/process.hpp"
#include "runtime/wire/nvtx_records.hpp"

namespace rankscope::drain {
namespace {

// A program that opens ranges and never closes them must not exhaust the agent.
constexpr std::size_t kMaxStartedRanges = 65'536;
constexpr std::size_t kMaxCategories = 4096;

// An event's record, taken apart.
struct Call {
  std::int64_t time_ns = 0;
  std::uint32_t domain = 0;
  std::uint16_t level = 0;
  std::uint64_t range_id = 0;
  bool has_details = false;
  wire::NvtxDetails details;
  std::string_view message;
};

template <typename Fields>
bool take(std::string_view& rest, Fields& fields) {
  if (rest.size() < sizeof(Fields)) return false;
  std::memcpy(&fields, rest.data(), sizeof(Fields));
  rest.remove_prefix(sizeof(Fields));
  return true;
}

bool parse(const RingRecord& record, Call& call) {
  const wire::RecordHeader& header = record.header;
  call.time_ns = record.time_ns;
  call.domain = wire::nvtx_domain(header.value);
  call.level = wire::nvtx_level(header.value);
  call.has_details = (header.flags & wire::kNvtxHasDetails) != 0;
  std::string_view rest = record.tail<wire::RecordHeader>();
  const bool has_id = header.kind == wire::kNvtxStart || header.kind == wire::kNvtxEnd;
  if (has_id && !take(rest, call.range_id)) return false;
  if (call.has_details && !take(rest, call.details)) return false;
  call.message = rest.substr(0, rest.find('\0'));
  return call.domain < wire::kMaxNvtxDomains;
}

class NvtxDecoder final : public Decoder {
 public:
  explicit NvtxDecoder(Process& process) : process_(process), nccl_(process), known_(process) {}

  void decode_run(Track& thread, RecordRun& run, std::uint8_t /*first_kind*/) override {
    RangeStack& stack = stack_of(thread);
    for (RingRecord record{}; known_.decode(thread, stack, run, record);)
      run.refused += decode(thread, record) ? 0 : 1;
  }

  bool decode(Track& thread, const RingRecord& record) override {
    switch (record.header.kind) {
      case wire::kNvtxDomain:
      case wire::kNvtxCategory:
        return define(record);
      case wire::kNvtxThreadName:
        return name_thread(record);
      default:
        return decode_event(thread, record);
    }
  }

  void thread_ended(Track& thread, std::span<const std::byte> /*unfinished_calls*/,
                    std::int64_t end_ns) override {
    RangeStack& stack = stack_of(thread);
    while (!stack.empty()) abandon(thread, stack, stack.size() - 1, end_ns);
    stacks_.erase(thread.index());
    last_thread_ = nullptr;
  }

  void process_ended(std::int64_t end_ns) override {
    for (auto& [id, range] : started_) {
      flag_unfinished(range);
      close(range, end_ns, Nesting::kApart);
    }
    started_.clear();
    nccl_.finish();
  }

 private:
  bool decode_event(Track& thread, const RingRecord& record) {
    Call call;
    if (!parse(record, call)) return false;
    switch (record.header.kind) {
      case wire::kNvtxPush:
        push(thread, call, record);
        return true;
      case wire::kNvtxPop:
        pop(thread, call);
        return true;
      case wire::kNvtxMark: {
        NvtxRange mark;
        process_.emit(describe(mark, thread, call).event);
        return true;
      }
      case wire::kNvtxStart:
        return start(thread, call);
      case wire::kNvtxEnd:
        end(call);
        return true;
      default:
        return false;
    }
  }

  bool define(const RingRecord& record) {
    wire::NvtxDefinition definition{};
    const std::uint32_t domain = record.header.value;
    if (!record.read(definition) || domain >= wire::kMaxNvtxDomains) return false;
    const std::string_view text = record.text<wire::NvtxDefinition>();
    std::string* name = &domains_[domain];
    if (record.header.kind == wire::kNvtxCategory) {
      const std::uint64_t key = scope(domain, static_cast<std::uint32_t>(definition.category));
      if (categories_.size() >= kMaxCategories && !categories_.contains(key)) return true;
      name = &categories_[key];
    }
    if (*name != text) {
      *name = text;
      names_.clear();
      known_.clear();
    }
    return true;
  }

  bool name_thread(const RingRecord& record) {
    if (record.header.value == 0 || record.header.value > INT32_MAX) return false;
    process_.set_label(process_.thread(record.header.value), record.text<wire::RecordHeader>());
    return true;
  }

  static std::uint64_t scope(std::uint32_t domain, std::uint32_t category) {
    return std::uint64_t{domain} << 32 | category;
  }

  [[nodiscard]] bool is_nccl(std::uint32_t domain) const {
    return std::string_view(domains_[domain]) == "NCCL";
  }

  int name(std::uint32_t domain, std::uint32_t category, std::string_view message) {
    return names_.get(scope(domain, category), message, [&](const std::string& text) {
      NameRow name = spool::make_name(is_nccl(domain) ? Category("nccl") : Category("nvtx"),
                                      text.empty() ? "(unnamed)" : text, domains_[domain]);
      if (category != 0) {
        const auto named = categories_.find(scope(domain, category));
        name.nvtx_category = named != categories_.end() ? named->second : std::to_string(category);
      }
      return process_.recording().name(name);
    });
  }

  void add_details(NvtxRange& range, const wire::NvtxDetails& details) {
    if (!std::isnan(details.payload)) range.event.payload = details.payload;
    if (is_nccl(range.domain)) nccl_.describe(details, range.event);
  }

  NvtxRange& describe(NvtxRange& range, const Track& thread, const Call& call) {
    range.domain = call.domain;
    range.category = call.details.category;
    range.level = call.level;
    range.event.start_ns = call.time_ns;
    range.event.track = thread.index();
    range.event.phase = thread.nvtx_phase();
    range.event.name = range.opened_as =
        name(call.domain, range.category, without_counters(call.message, range.event.payload));
    if (call.has_details) add_details(range, call.details);
    return range;
  }

  // The payload extension lets the closing call add to a range.
  void amend(NvtxRange& range, const Call& call) {
    if (!call.has_details) return;
    if (call.details.category != 0) range.category = call.details.category;
    if (!call.message.empty()) range.event.name = name(range.domain, range.category, call.message);
    add_details(range, call.details);
  }

  void open(NvtxRange& range) {
    range.is_captured = process_.window().range_opened(
        process_.recording().catalog().names[range.opened_as], range.event.start_ns);
  }

  void close(NvtxRange& range, std::int64_t end_ns, Nesting nesting) {
    spool::Event& event = range.event;
    end_ns = std::max(end_ns, event.start_ns);
    event.duration_ns = end_ns - event.start_ns;
    process_.emit(event, range.borrows_phase ? Nesting::kApart : nesting);
    if (is_nccl(range.domain)) nccl_.returned(event);
    if (range.is_captured) process_.window().range_closed(end_ns);
  }

  void flag_unfinished(NvtxRange& range) {
    range.event.flags |= spool::kUnfinished;
    if (is_nccl(range.domain)) {
      process_.add_pending(
          {.name = range.event.name, .comm = range.event.comm, .posted_ns = range.event.start_ns});
    }
  }

  RangeStack& stack_of(const Track& thread) {
    if (&thread != last_thread_) {
      last_thread_ = &thread;
      last_stack_ = &stacks_[thread.index()];
    }
    return *last_stack_;
  }

  // Ranges of different domains need not nest. Those that outlive the one at `place` move up.
  void remove(Track& thread, RangeStack& stack, std::size_t place, std::int64_t end_ns) {
    const bool nests = place + 1 == stack.size();
    int phase = stack[place].borrows_phase ? kNone : stack[place].event.phase;
    close(stack[place], end_ns, nests ? Nesting::kInsidePhase : Nesting::kApart);
    stack.erase(stack.begin() + static_cast<std::ptrdiff_t>(place));
    for (; place < stack.size(); ++place) {
      stack[place].event.phase = phase;
      phase = stack[place].inner_phase = process_.recording().phase(phase, stack[place].opened_as);
    }
    thread.set_phase(phase, end_ns);
  }

  void abandon(Track& thread, RangeStack& stack, std::size_t place, std::int64_t end_ns) {
    flag_unfinished(stack[place]);
    remove(thread, stack, place, end_ns);
  }

  // Abandons the domain's ranges from `level` up, whose pops were lost. Gives the place of the
  // innermost one that is left, or -1.
  std::ptrdiff_t unwind(Track& thread, RangeStack& stack, const Call& call, int level) {
    std::ptrdiff_t place = std::ssize(stack) - 1;
    for (; place >= 0; --place) {
      if (stack[place].domain != call.domain) continue;
      if (stack[place].level < level) break;
      abandon(thread, stack, place, call.time_ns);
    }
    return place;
  }

  void lose_range() {
    process_.lose(1, "nvtx-too-many-open", "too many NVTX ranges were open at once");
  }

  void push(Track& thread, const Call& call, const RingRecord& record) {
    RangeStack& stack = stack_of(thread);
    unwind(thread, stack, call, call.level);
    if (stack.size() >= kMaxRangeDepth) return lose_range();
    NvtxRange& range = describe(stack.emplace_back(blank_), thread, call);
    // PyTorch reduces gradients from a thread that opens no range of its own.
    if (range.event.phase == kNone && is_nccl(range.domain)) {
      range.event.phase = (thread.phase() != kNone ? thread : process_.main_thread()).phase();
      range.borrows_phase = true;
    }
    range.inner_phase = process_.recording().phase(range.event.phase, range.event.name);
    if (!is_nccl(range.domain)) known_.remember(thread, range, record);
    thread.set_phase(range.inner_phase, call.time_ns);
    open(range);
  }

  void pop(Track& thread, const Call& call) {
    RangeStack& stack = stack_of(thread);
    const std::ptrdiff_t place = unwind(thread, stack, call, call.level + 1);
    // Otherwise its push was counted as lost, or belongs to the parent of a forked child.
    if (place < 0 || stack[place].level != call.level) return;
    amend(stack[place], call);
    remove(thread, stack, place, call.time_ns);
  }

  bool start(const Track& thread, const Call& call) {
    if (started_.size() >= kMaxStartedRanges) {
      lose_range();
      return true;
    }
    const auto [entry, is_new] = started_.try_emplace(call.range_id);
    if (is_new) open(describe(entry->second, thread, call));
    return is_new;
  }

  void end(const Call& call) {
    const auto found = started_.find(call.range_id);
    if (found == started_.end()) return;  // As in pop().
    amend(found->second, call);
    close(found->second, call.time_ns, Nesting::kApart);
    started_.erase(found);
  }

  Process& process_;
  // Copying it is cheaper than the string instruction that zeroes a new one.
  const NvtxRange blank_{};
  NcclCalls nccl_;
  KnownRanges known_;
  NameCache<int> names_;
  std::array<std::string, wire::kMaxNvtxDomains> domains_;
  std::unordered_map<std::uint64_t, std::string> categories_;
  std::unordered_map<int, RangeStack> stacks_;
  const Track* last_thread_ = nullptr;
  RangeStack* last_stack_ = nullptr;
  std::map<std::uint64_t, NvtxRange> started_;
};

}  // namespace

std::unique_ptr<Decoder> make_nvtx_decoder(Process& process) {
  return std::make_unique<NvtxDecoder>(process);
}

}  // namespace rankscope::drain
