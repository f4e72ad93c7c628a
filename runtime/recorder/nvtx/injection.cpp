// NVTX's entry points, and the functions that they put in each client's tables.
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <initializer_list>

#include "runtime/recorder/nvtx/abi.hpp"
#include "runtime/recorder/nvtx/payloads.hpp"
#include "runtime/recorder/nvtx/registry.hpp"
#include "runtime/recorder/recorder.hpp"
#include "runtime/wire/nvtx_records.hpp"

namespace rankscope::recorder::nvtx {
namespace {

struct ThreadState {
  SentDefinitions definitions;
  std::uint16_t depths[wire::kMaxNvtxDomains] = {};
};
constinit thread_local ThreadState state __attribute__((tls_model("initial-exec")));

constinit std::atomic<std::uint64_t> next_range_id = 1;

// What a call says about its event.
struct Content {
  std::string_view message;
  const wire::NvtxDetails* details = nullptr;
};

template <typename Fields>
[[gnu::always_inline]] inline void append(Fields fields, const Content& content) {
  Thread* thread = this_thread();
  if (thread == nullptr) return;
  state.definitions.bring_up_to_date(*thread);
  fields.header.ticks = now_ticks();
  if (content.details == nullptr) [[likely]] {
    thread->append(fields, content.message);
    return;
  }
  struct Detailed {
    Fields fields;
    wire::NvtxDetails details;
  };
  fields.header.flags = wire::kNvtxHasDetails;
  thread->append(Detailed{fields, *content.details}, content.message);
}

struct Event {
  wire::RecordHeader header;
};

struct RangeEdge {
  wire::RecordHeader header;
  std::uint64_t id;
};

std::uint32_t number(Domain domain) { return domain % wire::kMaxNvtxDomains; }

[[gnu::always_inline]] inline void tell_of_range(const Content& content) {
  if (const auto listener = gpu_listener.range_opened.load(std::memory_order_relaxed))
      [[unlikely]] {
    listener(content.message);
  }
}

[[gnu::always_inline]] inline int push(Domain domain, const Content& content) {
  const std::uint16_t level = state.depths[number(domain)]++;
  append(Event{{.kind = wire::kNvtxPush, .value = wire::nvtx_place(number(domain), level)}},
         content);
  tell_of_range(content);
  return level;
}

[[gnu::cold]] int refuse_pop() {
  static constinit std::atomic<bool> noted = false;
  if (!noted.exchange(true)) {
    note("nvtx-unmatched-pop",
         "an NVTX range was popped on a thread, or in a domain, that had none open");
  }
  return -1;
}

[[gnu::always_inline]] inline int pop(Domain domain, const Content& content) {
  std::uint16_t& depth = state.depths[number(domain)];
  if (depth == 0) return refuse_pop();
  const std::uint16_t level = --depth;
  append(Event{{.kind = wire::kNvtxPop, .value = wire::nvtx_place(number(domain), level)}},
         content);
  return level;
}

void mark(Domain domain, const Content& content) {
  append(Event{{.kind = wire::kNvtxMark, .value = wire::nvtx_place(number(domain))}}, content);
}

std::uint64_t start(Domain domain, const Content& content) {
  const std::uint64_t id = next_range_id.fetch_add(1, std::memory_order_relaxed);
  append(RangeEdge{{.kind = wire::kNvtxStart, .value = wire::nvtx_place(number(domain))}, id},
         content);
  tell_of_range(content);
  return id;
}

void end(std::uint64_t id, const Content& content) {
  append(RangeEdge{{.kind = wire::kNvtxEnd}, id}, content);
}

std::string_view narrow_message(std::int32_t type, const void* message) {
  if (type == abi::kRegistered) return text_of(static_cast<const String*>(message));
  return type == abi::kAscii ? text_of(static_cast<const char*>(message)) : std::string_view();
}

void read_payload(Domain domain, const abi::EventAttributes& attributes, wire::NvtxDetails& details,
                  std::string_view& message) {
  const auto& payload = attributes.payload;
  switch (attributes.payload_type) {
    case abi::kUint64:
      details.payload = static_cast<double>(payload.as_uint64);
      break;
    case abi::kInt64:
      details.payload = static_cast<double>(payload.as_int64);
      break;
    case abi::kDouble:
      details.payload = payload.as_double;
      break;
    case abi::kUint32:
      details.payload = payload.as_uint32;
      break;
    case abi::kInt32:
      details.payload = payload.as_int32;
      break;
    case abi::kFloat:
      details.payload = payload.as_float;
      break;
    case abi::kExtended:
      if (attributes.payload_count <= 0) break;
      read_payloads(domain, payload.extended, attributes.payload_count, details, message);
      break;
    default:
      break;
  }
}

// The forms in which NVTX offers each action. Those with a large frame stay out of line.

template <auto kAction>
auto from_ascii(const char* message) {
  return kAction(0, {text_of(message)});
}

template <auto kAction>
auto from_wide(const wchar_t* message) {
  return kAction(0, {Narrowed(message).text()});
}

template <auto kAction>
[[gnu::noinline]] auto from_rich_attributes(Domain domain, const abi::EventAttributes& attributes) {
  const bool is_wide = attributes.message_type == abi::kWide;
  const Narrowed wide(is_wide ? static_cast<const wchar_t*>(attributes.message) : nullptr);
  std::string_view message =
      is_wide ? wide.text() : narrow_message(attributes.message_type, attributes.message);
  wire::NvtxDetails details{.category = attributes.category};
  read_payload(domain, attributes, details, message);
  return kAction(domain, {message, &details});
}

template <auto kAction>
auto from_attributes(Domain domain, const abi::EventAttributes* attributes) {
  static constexpr abi::EventAttributes kEmpty{};
  if (attributes == nullptr) attributes = &kEmpty;
  if (attributes->category != 0 || attributes->payload_type != 0 ||
      attributes->message_type == abi::kWide) {
    return from_rich_attributes<kAction>(domain, *attributes);
  }
  return kAction(domain, {narrow_message(attributes->message_type, attributes->message)});
}

template <auto kAction>
auto from_default_attributes(const abi::EventAttributes* attributes) {
  return from_attributes<kAction>(0, attributes);
}

template <auto kAction>
auto from_payloads(Domain domain, const abi::Payload* payloads, std::size_t count) {
  wire::NvtxDetails details;
  std::string_view message;
  read_payloads(domain, payloads, count, details, message);
  return kAction(domain, {message, &details});
}

void end_with_payloads(Domain domain, std::uint64_t id, const abi::Payload* payloads,
                       std::size_t count) {
  wire::NvtxDetails details;
  std::string_view message;
  read_payloads(domain, payloads, count, details, message);
  end(id, {message, &details});
}

// Many programs pass pthread_self() where NVTX asks for the kernel's id of the thread.
void name_thread(std::uint32_t id, std::string_view name) {
  const int saved_errno = errno;
  if (id == static_cast<std::uint32_t>(pthread_self())) id = syscall(SYS_gettid);
  const bool exists = syscall(SYS_tgkill, getpid(), id, 0) == 0;
  errno = saved_errno;
  if (exists) append(Event{{.kind = wire::kNvtxThreadName, .value = id}}, {name});
}

const void* name_resource(Domain /*domain*/, const abi::ResourceAttributes* resource) {
  if (resource == nullptr) return nullptr;
  if (resource->type == abi::kNativeThreadResource || resource->type == abi::kPosixThreadResource) {
    const auto id = static_cast<std::uint32_t>(resource->identifier);
    if (resource->message_type == abi::kWide) {
      name_thread(id, Narrowed(static_cast<const wchar_t*>(resource->message)).text());
    } else {
      name_thread(id, narrow_message(resource->message_type, resource->message));
    }
  }
  return nullptr;
}

void refuse_deferred_events() {
  static constinit std::atomic<bool> noted = false;
  if (!noted.exchange(true)) {
    note("nvtx-deferred-events",
         "events given to nvtxEventSubmit or nvtxEventBatchSubmit are not recorded");
  }
}

struct Handler {
  template <typename Callable>
  Handler(std::size_t slot, Callable callable)
      : slot(slot), function(reinterpret_cast<abi::Function>(+callable)) {}

  std::size_t slot;
  abi::Function function;
};

void install(const abi::CallbackTable& table, abi::Module module,
             std::initializer_list<Handler> handlers) {
  abi::Function** slots = nullptr;
  unsigned count = 0;
  if (table.get_slots(module, &slots, &count) == 0 || slots == nullptr) return;
  for (const Handler& handler : handlers) {
    if (handler.slot < count && slots[handler.slot] != nullptr) {
      *slots[handler.slot] = handler.function;
    }
  }
}

void install_core(const abi::CallbackTable& table) {
  install(table, abi::kCore,
          {
              {1, &from_default_attributes<mark>},
              {2, &from_ascii<mark>},
              {3, &from_wide<mark>},
              {4, &from_default_attributes<start>},
              {5, &from_ascii<start>},
              {6, &from_wide<start>},
              {7, [](std::uint64_t id) { end(id, {}); }},
              {8, &from_default_attributes<push>},
              {9, &from_ascii<push>},
              {10, &from_wide<push>},
              {11, [] { return pop(0, {}); }},
              {12, [](std::uint32_t id, const char* name) { name_category(0, id, text_of(name)); }},
              {13, [](std::uint32_t id,
                      const wchar_t* name) { name_category(0, id, Narrowed(name).text()); }},
              {14, [](std::uint32_t id, const char* name) { name_thread(id, text_of(name)); }},
              {15, [](std::uint32_t id,
                      const wchar_t* name) { name_thread(id, Narrowed(name).text()); }},
          });
}

void install_domain_core(const abi::CallbackTable& table) {
  install(
      table, abi::kDomainCore,
      {
          {1, &from_attributes<mark>},
          {2, &from_attributes<start>},
          {3, [](Domain, std::uint64_t id) { end(id, {}); }},
          {4, &from_attributes<push>},
          {5, [](Domain domain) { return pop(domain, {}); }},
          {6, &name_resource},
          {8, [](Domain domain, std::uint32_t id,
                 const char* name) { name_category(domain, id, text_of(name)); }},
          {9, [](Domain domain, std::uint32_t id,
                 const wchar_t* name) { name_category(domain, id, Narrowed(name).text()); }},
          {10, [](Domain, const char* text) { return register_string(text_of(text)); }},
          {11, [](Domain, const wchar_t* text) { return register_string(Narrowed(text).text()); }},
          {12, [](const char* name) { return register_domain(text_of(name)); }},
          {13, [](const wchar_t* name) { return register_domain(Narrowed(name).text()); }},
      });
}

void install_payload_extension(const abi::ExtensionSegment& segment) {
  const Handler handlers[] = {
      {0, &register_schema},
      {1, &register_enum},
      {2, &from_payloads<mark>},
      {3, &from_payloads<push>},
      {4, &from_payloads<pop>},
      {5, &from_payloads<start>},
      {6, &end_with_payloads},
      {7, [](Domain) -> std::uint8_t { return 1; }},  // nvtxDomainIsEnabled
      {16, &refuse_deferred_events},
      {17, &refuse_deferred_events},
  };
  for (const Handler& handler : handlers) {
    if (handler.slot < segment.slot_count) segment.slots[handler.slot] = handler.function;
  }
}

}  // namespace

// Every module that embeds NVTX calls these for its own tables. They give 1 even when there is
// nothing to record, since 0 makes NVTX unload this library. Slots left alone do nothing.

RANKSCOPE_EXPORT int InitializeInjectionNvtx2(abi::GetExportTable get_table) {
  if (!tracing(wire::kNvtx)) return 1;
  if (const auto* table = static_cast<const abi::CallbackTable*>(get_table(abi::kCallbackTable))) {
    install_core(*table);
    install_domain_core(*table);
  }
  return 1;
}

RANKSCOPE_EXPORT int InitializeInjectionNvtxExtension(abi::Extension* extension) {
  if (!tracing(wire::kNvtx)) return 1;
  if (extension->module == abi::kPayloadExtension && extension->compatibility >> 8 == 1 &&
      extension->segment_count > 0) {
    install_payload_extension(extension->segments[0]);
  } else {
    note("nvtx-extension",
         "the program uses an NVTX extension that is not recorded, such as counters or memory");
  }
  return 1;
}

}  // namespace rankscope::recorder::nvtx
