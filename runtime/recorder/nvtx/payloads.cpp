#include "runtime/recorder/nvtx/payloads.hpp"

#include <algorithm>
#include <iterator>
#include <new>

namespace rankscope::recorder::nvtx {
namespace {

enum class Meaning : std::uint8_t {
  kNothing,
  kMessage,
  kCategory,
  kNumber,
  kComm,
  kBytes,
  kPeer,
  kRoot,
  kCommRank,
  kCommSize,
  kLocalDevices,
  kSplitKey,
  kCount,
};

enum class Form : std::uint8_t {
  kOpaque,
  kSigned,
  kUnsigned,
  kReal,
  kText,
  kTextPointer,
  kRegisteredText,
};

struct Shape {
  Form form = Form::kOpaque;
  std::size_t bytes = 0;  // 0 where it is unknown or varies
  std::size_t alignment = 1;
};

struct Field {
  Shape shape;  // kOpaque where the schema has no such entry
  std::size_t offset = 0;
};

struct Schema {
  const Schema* next = nullptr;
  Domain domain = 0;
  std::uint64_t id = 0;
  std::size_t enum_bytes = 0;
  Field fields[static_cast<std::size_t>(Meaning::kCount)];
};

constexpr std::size_t kSchemaBuckets = 64;
constinit std::atomic<const Schema*> schemas[kSchemaBuckets] = {};
constinit std::atomic<std::uint64_t> next_dynamic_id = abi::kFirstDynamicId;

const Schema* find_schema(Domain domain, std::uint64_t id) {
  const Schema* schema = schemas[id % kSchemaBuckets].load(std::memory_order_acquire);
  while (schema != nullptr && (schema->id != id || schema->domain != domain)) schema = schema->next;
  return schema;
}

std::uint64_t add_schema(Schema schema, bool has_id, std::uint64_t id) {
  schema.id = has_id && id != 0 ? id : next_dynamic_id.fetch_add(1);
  void* memory = allocate(sizeof(Schema));
  if (memory == nullptr) return 0;
  auto* added = new (memory) Schema(schema);
  std::atomic<const Schema*>& bucket = schemas[schema.id % kSchemaBuckets];
  while (!bucket.compare_exchange_weak(added->next, added, std::memory_order_acq_rel)) {
  }
  return schema.id;
}

Shape scalar(Form form, std::size_t bytes) {
  return {form, bytes, std::max<std::size_t>(bytes, 1)};
}

Shape shape_of_type(Domain domain, std::uint64_t type) {
  // Types 1 to 18 are pairs of a signed and an unsigned integer: char to long long, then 8 to 64
  // bits.
  constexpr std::uint8_t kIntegerBytes[] = {1, 2, 4, 8, 8, 1, 2, 4, 8};
  if (type >= 1 && type <= 2 * std::size(kIntegerBytes)) {
    return scalar(type % 2 == 1 ? Form::kSigned : Form::kUnsigned, kIntegerBytes[(type - 1) / 2]);
  }
  struct Other {
    std::uint8_t type;
    Form form;
    std::uint8_t bytes;
  };
  constexpr Other kOthers[] = {
      {19, Form::kReal, 4},      // float
      {20, Form::kReal, 8},      // double
      {22, Form::kUnsigned, 8},  // size_t
      {23, Form::kOpaque, 8},    // an address
      {32, Form::kOpaque, 1},    // a byte
      {43, Form::kReal, 4},      // float32
      {44, Form::kReal, 8},      // float64
      {69, Form::kOpaque, 4},    // a colour
      {abi::kCategoryEntry, Form::kUnsigned, 4},
      {abi::kRegisteredStringEntry, Form::kRegisteredText, 8},
  };
  for (const Other& other : kOthers) {
    if (other.type == type) return scalar(other.form, other.bytes);
  }
  const Schema* nested = find_schema(domain, type);
  return scalar(Form::kOpaque, nested != nullptr ? nested->enum_bytes : 0);
}

Shape shape_of(Domain domain, const abi::SchemaEntry& entry) {
  const bool is_text = entry.type == abi::kStringEntry || entry.type == abi::kUtf8Entry;
  const std::uint64_t array = entry.flags & abi::kAnyArray;
  if ((entry.flags & abi::kRelativeAddress) != 0) return {};
  if ((entry.flags & abi::kPointer) != 0) {
    const bool ends_in_zero = entry.length == 0 && array <= abi::kZeroTerminatedArray;
    return scalar(is_text && ends_in_zero ? Form::kTextPointer : Form::kOpaque, sizeof(void*));
  }
  if (array > abi::kZeroTerminatedArray) return {};
  if (is_text) return {Form::kText, entry.length, 1};
  const Shape element = shape_of_type(domain, entry.type);
  if (array == 0) return element;
  return {Form::kOpaque, array == abi::kFixedArray ? element.bytes * entry.length : 0,
          element.alignment};
}

// NCCL has moved its entries between releases, but has kept their names.
Meaning nccl_meaning(std::string_view name) {
  struct Known {
    std::string_view name;
    Meaning meaning;
  };
  constexpr Known kKnown[] = {
      {"NCCL communicator ID", Meaning::kComm},
      {"Message size [bytes]", Meaning::kBytes},
      {"Bytes", Meaning::kBytes},
      {"Peer rank", Meaning::kPeer},
      {"Root", Meaning::kRoot},
      {"Rank", Meaning::kCommRank},
      {"No. of ranks", Meaning::kCommSize},
      {"No. of devices", Meaning::kLocalDevices},
      {"Key", Meaning::kSplitKey},
  };
  for (const Known& known : kKnown) {
    if (known.name == name) return known.meaning;
  }
  return Meaning::kNothing;
}

Meaning meaning_of(Domain domain, const abi::SchemaEntry& entry, Form form) {
  const std::uint64_t role = entry.flags & abi::kAnyRole;
  if (form >= Form::kText)
    return role == abi::kEventMessage ? Meaning::kMessage : Meaning::kNothing;
  if (entry.type == abi::kCategoryEntry) return Meaning::kCategory;
  if (domain_name(domain) == "NCCL") return nccl_meaning(text_of(entry.name));
  return role == 0 && (entry.flags & abi::kHidden) == 0 ? Meaning::kNumber : Meaning::kNothing;
}

template <typename Value>
Value load(const char* place) {
  Value value;
  std::memcpy(&value, place, sizeof(Value));  // NOLINT(bugprone-sizeof-expression): handles too
  return value;
}

std::int64_t integer_at(const char* place, Shape shape) {
  const bool is_signed = shape.form == Form::kSigned;
  const auto widen = [&]<typename Signed>(Signed value) -> std::int64_t {
    if (is_signed) return value;
    return static_cast<std::make_unsigned_t<Signed>>(value);
  };
  if (shape.bytes == 1) return widen(load<std::int8_t>(place));
  if (shape.bytes == 2) return widen(load<std::int16_t>(place));
  if (shape.bytes == 4) return widen(load<std::int32_t>(place));
  return load<std::int64_t>(place);
}

double number_at(const char* place, Shape shape) {
  if (shape.form == Form::kReal) return shape.bytes == 4 ? load<float>(place) : load<double>(place);
  const std::int64_t value = integer_at(place, shape);
  if (shape.form == Form::kSigned) return static_cast<double>(value);
  return static_cast<double>(static_cast<std::uint64_t>(value));
}

std::string_view text_at(const char* place, Shape shape, std::size_t room) {
  if (shape.form == Form::kTextPointer) return text_of(load<const char*>(place));
  if (shape.form == Form::kRegisteredText) return text_of(load<const String*>(place));
  const std::size_t most = std::min(shape.bytes != 0 ? shape.bytes : room, kMaxTextBytes);
  return {place, strnlen(place, most)};
}

void read_payload(const Schema& schema, const abi::Payload& payload, wire::NvtxDetails& details,
                  std::string_view& message) {
  const auto place_of = [&](const Field& field) -> const char* {
    const bool fits =
        field.offset <= payload.bytes && field.shape.bytes <= payload.bytes - field.offset;
    if (field.shape.form == Form::kOpaque || !fits) return nullptr;
    return static_cast<const char*>(payload.data) + field.offset;
  };
  const auto read = [&]<typename Value>(Meaning meaning, Value& value) {
    const Field& field = schema.fields[static_cast<std::size_t>(meaning)];
    const char* place = place_of(field);
    if (place == nullptr) return;
    if constexpr (std::is_same_v<Value, std::string_view>) {
      value = text_at(place, field.shape, payload.bytes - field.offset);
    } else if constexpr (std::is_same_v<Value, double>) {
      value = number_at(place, field.shape);
    } else {
      value = static_cast<Value>(integer_at(place, field.shape));
    }
  };
  read(Meaning::kMessage, message);
  read(Meaning::kCategory, details.category);
  read(Meaning::kNumber, details.payload);
  read(Meaning::kComm, details.comm);
  read(Meaning::kBytes, details.bytes);
  read(Meaning::kPeer, details.peer);
  read(Meaning::kRoot, details.root);
  read(Meaning::kCommRank, details.comm_rank);
  read(Meaning::kCommSize, details.comm_size);
  read(Meaning::kLocalDevices, details.local_devices);
  read(Meaning::kSplitKey, details.split_key);
}

}  // namespace

std::uint64_t register_schema(Domain domain, const abi::SchemaAttributes* attributes) {
  if (attributes == nullptr) return 0;
  const bool readable = (attributes->fields & abi::kHasEntries) != 0 &&
                        attributes->entries != nullptr &&
                        attributes->type < abi::kFirstUnionSchemaType;
  const std::size_t packing =
      (attributes->fields & abi::kHasPacking) != 0 ? attributes->packing : 0;
  Schema schema{.domain = domain};
  std::size_t end = 0;
  bool end_is_known = true;
  for (std::size_t index = 0; readable && index < attributes->entry_count; ++index) {
    const abi::SchemaEntry& entry = attributes->entries[index];
    Field field{shape_of(domain, entry), entry.offset};
    if (entry.offset == 0) {  // It then follows the entry before, as in a C struct.
      if (!end_is_known) continue;
      const std::size_t step = std::min(field.shape.alignment, packing != 0 ? packing : SIZE_MAX);
      field.offset = (end + step - 1) / step * step;
    }
    end = field.offset + field.shape.bytes;
    end_is_known = field.shape.bytes != 0;
    Field& kept =
        schema.fields[static_cast<std::size_t>(meaning_of(domain, entry, field.shape.form))];
    if (kept.shape.form == Form::kOpaque) kept = field;
  }
  return add_schema(schema, (attributes->fields & abi::kHasSchemaId) != 0, attributes->id);
}

std::uint64_t register_enum(Domain domain, const abi::EnumAttributes* attributes) {
  if (attributes == nullptr) return 0;
  return add_schema({.domain = domain, .enum_bytes = attributes->bytes},
                    (attributes->fields & abi::kEnumHasId) != 0, attributes->id);
}

void read_payloads(Domain domain, const abi::Payload* payloads, std::size_t count,
                   wire::NvtxDetails& details, std::string_view& message) {
  // Backwards, so that the first payload has the last word.
  while (payloads != nullptr && count-- > 0) {
    const Schema* schema = find_schema(domain, payloads[count].schema);
    if (schema != nullptr && payloads[count].data != nullptr) {
      read_payload(*schema, payloads[count], details, message);
    }
  }
}

}  // namespace rankscope::recorder::nvtx
