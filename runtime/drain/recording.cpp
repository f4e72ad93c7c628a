#include "runtime/drain/recording.hpp"

#include <algorithm>

#include "runtime/os/format.hpp"
#include "runtime/os/log.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::drain {
namespace {

constexpr std::size_t kMaxNameBytes = 16UL << 20;
constexpr const char* kOtherNames = "(other names)";
constexpr std::size_t kMaxNotes = 4096;

int last_row(const auto& table) { return static_cast<int>(table.size()) - 1; }

}  // namespace

std::size_t Recording::NameHash::operator()(const NameRow& name) const {
  const std::hash<std::string> hash;
  return hash(name.text) * 31 + hash(name.domain);
}

int Recording::name(const NameRow& name) {
  if (const auto found = names_.find(name); found != names_.end()) return found->second;
  const std::size_t bytes = name.text.size() + name.domain.size() + name.nvtx_category.size();
  NameUsage& usage = name_usage_[name.category];
  const bool fits = usage.names < kMaxNames && usage.bytes < kMaxNameBytes;
  if (!fits && name.text != kOtherNames) note_cap(name.category + " names", usage.names);
  const NameRow key = fits ? name : NameRow{kOtherNames, name.category};
  const auto [entry, is_new] = names_.emplace(key, last_row(catalog_.names) + 1);
  if (is_new) {
    usage = {usage.names + 1, usage.bytes + bytes};
    catalog_.names.push_back({os::valid_utf8(key.text), key.category, os::valid_utf8(key.domain),
                              key.unit, os::valid_utf8(key.nvtx_category), key.metric_kind});
    if (key.category == Category("kernel") && holds_any<std::string>(key.text, comm_kernels_))
      catalog_.names.back().domain = kCommunicationDomain;
  }
  return entry->second;
}

int Recording::name_of_total(int name) {
  const NameRow& row = catalog_.names[name];
  if (describe_category(row.category).has_fixed_names || row.text == kOtherNames) return name;
  if (has_own_totals_.size() <= static_cast<std::size_t>(name)) has_own_totals_.resize(name + 1);
  // Once a name has been refused, the count can only stay too high.
  if (!has_own_totals_[name] && (names_with_totals_.size() + 1) * ranks_ <= kMaxTotals) {
    has_own_totals_[name] = true;
    names_with_totals_.push_back(name);
  }
  if (has_own_totals_[name] && sizes_.totals < 2 * kMaxTotals) return name;
  note_cap("totals of a name on a rank", kMaxTotals);
  return this->name({kOtherNames, row.category});
}

bool Recording::set_rank_count(std::size_t ranks) {
  ranks_ = ranks;
  const std::size_t before = names_with_totals_.size();
  for (; names_with_totals_.size() * ranks > kMaxTotals; names_with_totals_.pop_back())
    has_own_totals_[names_with_totals_.back()] = false;
  return names_with_totals_.size() < before;
}

template <typename Node>
int Recording::tree_node(std::vector<Node>& tree, TreeIndex& index, std::size_t cap,
                         std::uint32_t label, const Node& node) {
  const std::uint64_t key = static_cast<std::uint64_t>(node.parent + 1) << 32 | label;
  if (const auto found = index.find(key); found != index.end()) return found->second;
  if (tree.size() >= cap) {
    note_cap(&index == &phases_ ? "phases" : "call paths", cap);
    return node.parent == kNone ? last_row(tree) : node.parent;
  }
  tree.push_back(node);
  return index[key] = last_row(tree);
}

int Recording::phase(int parent, int name) {
  return tree_node(catalog_.phases, phases_, kMaxPhases, name, {name, parent});
}

int Recording::stack(int parent, int name) {
  return tree_node(catalog_.stacks, stacks_, kMaxStacks, name, {{name, parent}});
}

int Recording::stack_at(int parent, int place) {
  return tree_node(catalog_.stacks, stacks_, kMaxStacks, ~place, {{kNone, parent}, place});
}

int Recording::kernel_config(const spool::KernelConfig& config) {
  if (const auto found = kernel_configs_.find(config); found != kernel_configs_.end()) {
    return found->second;
  }
  if (kernel_configs_.size() >= kMaxKernelConfigs) {
    note_cap("kernel launch configurations", kMaxKernelConfigs);
    return kNone;
  }
  catalog_.kernel_configs.push_back(config);
  return kernel_configs_[config] = last_row(catalog_.kernel_configs);
}

int Recording::comm(std::uint64_t id, std::string_view label, int member_count) {
  if (const auto found = comms_.find(id); found != comms_.end()) return found->second;
  if (comms_.size() >= kMaxComms || sizes_.comm_members >= kMaxCommMembers) {
    note_cap("communicators", comms_.size());
    return kNone;
  }
  catalog_.comms.push_back({id, os::valid_utf8(label), member_count});
  return comms_[id] = last_row(catalog_.comms);
}

int Recording::gpu(const GpuRow& gpu) {
  auto& gpus = catalog_.node.gpus;
  auto known = std::ranges::find_if(
      gpus, [&](const GpuRow& row) { return !gpu.uuid.empty() && row.uuid == gpu.uuid; });
  const auto at_address = std::ranges::find_if(
      gpus, [&](const GpuRow& row) { return !gpu.pci.empty() && row.pci == gpu.pci; });
  const bool has_address = at_address != gpus.end();
  // Two UUIDs at one address are MIG instances.
  if (known == gpus.end() && has_address && (gpu.uuid.empty() || at_address->uuid.empty())) {
    known = at_address;
  }
  const int numa = gpu.numa == kNone && has_address ? at_address->numa : gpu.numa;
  if (known == gpus.end()) known = gpus.emplace(gpus.end());
  if (known->uuid.empty()) known->uuid = os::valid_utf8(gpu.uuid);
  if (known->pci.empty()) known->pci = os::valid_utf8(gpu.pci);
  if (!gpu.model.empty()) known->model = os::valid_utf8(gpu.model);
  if (known->numa == kNone) known->numa = numa;
  return static_cast<int>(known - gpus.begin());
}

void Recording::set_version(const std::string& component, std::string_view version) {
  auto& versions = catalog_.node.versions;
  std::erase_if(versions, [&](const auto& entry) { return entry.first == component; });
  versions.emplace_back(component, os::valid_utf8(version));
}

void Recording::note(NoteCode code, std::string_view text, int process) {
  if (notes_.size() >= kMaxNotes && process != kNone) return note_cap("notes", kMaxNotes);
  if (notes_.emplace(code, process, os::valid_utf8(text)).second)
    os::log("note " + code.text() + ": " + std::string(text));
}

void Recording::note_cap(std::string_view what, std::size_t cap) {
  if (capped_.contains(what)) return;
  capped_.emplace(what);
  note("table-cap", "a node keeps " + os::format_count(static_cast<std::int64_t>(cap)) +
                        " distinct " + std::string(what) +
                        "; later ones are not told apart, but their events are kept");
}

std::vector<NoteRow> Recording::notes() const {
  std::set<std::tuple<NoteCode, int, std::string>> by_rank;
  for (const auto& [code, process, text] : notes_)
    by_rank.emplace(code, process < 0 ? kNone : catalog_.processes[process].rank, text);
  std::vector<NoteRow> notes;
  notes.reserve(by_rank.size());
  for (const auto& [code, rank, text] : by_rank)
    notes.push_back(spool::make_note(code, text, rank));
  return notes;
}

}  // namespace rankscope::drain
