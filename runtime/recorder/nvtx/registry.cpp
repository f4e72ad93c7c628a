#include "runtime/recorder/nvtx/registry.hpp"

#include <bit>
#include <new>

#include "runtime/wire/nvtx_records.hpp"

namespace rankscope::recorder::nvtx {

struct Definition {
  const Definition* older;
  const String* name;
  std::uint32_t domain, category;
  wire::NvtxKind kind;
};

constinit std::atomic<const Definition*> newest_definition = nullptr;

namespace {

constexpr std::size_t kStringBuckets = 16384;
constinit std::atomic<const String*> strings[kStringBuckets] = {};
constinit std::atomic<const String*> domains[wire::kMaxNvtxDomains] = {};

std::size_t hash(std::string_view text) {
  std::uint64_t value = 0xcbf29ce484222325;
  for (const char byte : text) value = (value ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return value ^ value >> 32;
}

const Definition* latest(const Definition* from, const Definition& like) {
  while (from != nullptr && (from->kind != like.kind || from->domain != like.domain ||
                             from->category != like.category)) {
    from = from->older;
  }
  return from;
}

void define(const Definition& wanted) {
  const Definition* newest = newest_definition.load(std::memory_order_acquire);
  const Definition* present = latest(newest, wanted);
  if (present != nullptr && present->name == wanted.name) return;
  void* memory = allocate(sizeof(Definition));
  if (memory == nullptr) return;
  auto* added = new (memory) Definition(wanted);
  do {
    added->older = newest;
  } while (!newest_definition.compare_exchange_weak(newest, added, std::memory_order_acq_rel));
}

}  // namespace

Narrowed::Narrowed(const wchar_t* text) {
  for (; text != nullptr && *text != 0 && length_ + 4 <= kMaxTextBytes; ++text) {
    auto point = std::bit_cast<std::uint32_t>(*text);
    if (point > 0x10ffff || (point >= 0xd800 && point < 0xe000)) point = 0xfffd;
    constexpr std::uint8_t kLeads[] = {0, 0xc0, 0xe0, 0xf0};
    int trailing = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    bytes_[length_++] = static_cast<char>(kLeads[trailing] | point >> (6 * trailing));
    while (trailing-- > 0) {
      bytes_[length_++] = static_cast<char>(0x80 | (point >> (6 * trailing) & 0x3f));
    }
  }
}

const String* register_string(std::string_view text) {
  std::atomic<const String*>& bucket = strings[hash(text) % kStringBuckets];
  const String* first = bucket.load(std::memory_order_acquire);
  while (true) {
    for (const String* string = first; string != nullptr; string = string->next) {
      if (text_of(string) == text) return string;
    }
    void* memory = allocate(sizeof(String) + text.size());
    if (memory == nullptr) return nullptr;
    auto* added = new (memory) String{first, text.size()};
    if (!text.empty()) std::memcpy(added + 1, text.data(), text.size());
    if (bucket.compare_exchange_strong(first, added, std::memory_order_acq_rel)) return added;
    std::free(memory);
  }
}

Domain register_domain(std::string_view name) {
  const String* wanted = register_string(name);
  if (name.empty() || wanted == nullptr) return 0;
  std::uint32_t domain = 1;
  for (; domain < wire::kMaxNvtxDomains - 1; ++domain) {
    const String* present = nullptr;
    if (domains[domain].compare_exchange_strong(present, wanted) || present == wanted) break;
  }
  if (domain == wire::kMaxNvtxDomains - 1) {
    wanted = register_string("(other domains)");
    note("nvtx-domains-capped",
         "a process made more than 126 NVTX domains: the rest appear as \"(other domains)\"");
  }
  define({.name = wanted, .domain = domain, .kind = wire::kNvtxDomain});
  return domain;
}

std::string_view domain_name(Domain domain) {
  return domain < wire::kMaxNvtxDomains ? text_of(domains[domain].load()) : std::string_view();
}

void name_category(Domain domain, std::uint32_t category, std::string_view name) {
  define({.name = register_string(name),
          .domain = static_cast<std::uint32_t>(domain % wire::kMaxNvtxDomains),
          .category = category,
          .kind = wire::kNvtxCategory});
}

void SentDefinitions::send(Thread& thread) {
  const Definition* sent = generation_ == fork_generation ? newest_ : nullptr;
  newest_ = newest_definition.load(std::memory_order_acquire);
  generation_ = fork_generation;
  for (const Definition* each = newest_; each != sent; each = each->older) {
    if (latest(newest_, *each) != each) continue;  // It was renamed since.
    const wire::RecordHeader header{
        .kind = each->kind, .value = each->domain, .ticks = now_ticks()};
    thread.append(wire::NvtxDefinition{header, each->category}, text_of(each->name));
  }
}

}  // namespace rankscope::recorder::nvtx
