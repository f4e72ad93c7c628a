// The part of NVTX's binary interface that a tool sees. It is frozen, since programs carry their
// own copy of NVTX, and declaring it here lets a build without the CUDA Toolkit record NVTX.
// tests/unit/gpu holds it against the toolkit's headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rankscope::recorder::nvtx::abi {

enum MessageType : std::int32_t { kAscii = 1, kWide, kRegistered };

enum PayloadType : std::uint32_t {
  kUint64 = 1,
  kInt64,
  kDouble,
  kUint32,
  kInt32,
  kFloat,
  kExtended = 0xDFBD0009,
};

struct Payload {
  std::uint64_t schema;
  std::size_t bytes;
  const void* data;
};

struct EventAttributes {
  std::uint16_t version, size;
  std::uint32_t category;
  std::uint32_t color_type, color;
  std::uint32_t payload_type;
  std::int32_t payload_count;  // of kExtended
  union {
    std::uint64_t as_uint64;
    std::int64_t as_int64;
    double as_double;
    std::uint32_t as_uint32;
    std::int32_t as_int32;
    float as_float;
    const Payload* extended;
  } payload;
  std::int32_t message_type;
  const void* message;
};

constexpr std::int32_t kNativeThreadResource = 0x10003;
constexpr std::int32_t kPosixThreadResource = 0x10004;

struct ResourceAttributes {
  std::uint16_t version, size;
  std::int32_t type;
  std::uint64_t identifier;
  std::int32_t message_type;
  const void* message;
};

using Function = void (*)();
using GetExportTable = const void* (*)(std::uint32_t table);
constexpr std::uint32_t kCallbackTable = 1;

enum Module : int { kCore = 1, kDomainCore = 5 };

struct CallbackTable {
  std::size_t size;
  int (*get_slots)(Module module, Function*** slots, unsigned* count);
};

struct ExtensionSegment {
  std::size_t id, slot_count;
  Function* slots;
};

constexpr std::uint16_t kPayloadExtension = 2;

struct Extension {
  std::uint16_t nvtx_version, size, module, compatibility;
  std::size_t segment_count;
  ExtensionSegment* segments;
};

enum EntryFlag : std::uint64_t {
  kPointer = 1 << 1,
  kRelativeAddress = 3 << 2,
  kFixedArray = 1 << 4,
  kZeroTerminatedArray = 2 << 4,
  kAnyArray = 7 << 4,
  kHidden = 1 << 9,
  kEventMessage = 1 << 10,
  kAnyRole = 3 << 10,
};

enum EntryType : std::uint64_t {
  kCategoryEntry = 68,
  kStringEntry = 75,
  kUtf8Entry = 76,
  kRegisteredStringEntry = 80,
};

struct SchemaEntry {
  std::uint64_t flags, type;
  const char* name;
  const char* description;
  std::uint64_t length, offset;
  const void* unused[2];
};

enum SchemaField : std::uint64_t {
  kHasEntries = 1 << 4,
  kHasPacking = 1 << 7,
  kHasSchemaId = 1 << 8,
};
constexpr std::uint64_t kFirstUnionSchemaType = 3;
constexpr std::uint64_t kFirstDynamicId = 1ULL << 32;

struct SchemaAttributes {
  std::uint64_t fields;
  const char* name;
  std::uint64_t type, flags;
  const SchemaEntry* entries;
  std::size_t entry_count, static_bytes, packing;
  std::uint64_t id;
};

constexpr std::uint64_t kEnumHasId = 1 << 5;

struct EnumAttributes {
  std::uint64_t fields;
  const char* name;
  const void* entries;
  std::size_t entry_count, bytes;
  std::uint64_t id;
};

}  // namespace rankscope::recorder::nvtx::abi
