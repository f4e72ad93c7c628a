// Holds the recorder's own declarations of NVTX against the toolkit's. It only has to compile.
#include <nvtx3/nvToolsExtPayload.h>

#include "runtime/recorder/nvtx/abi.hpp"

namespace ours = rankscope::recorder::nvtx::abi;

#define SAME_FIELD(Ours, our_field, Theirs, their_field)                           \
  static_assert(offsetof(ours::Ours, our_field) == offsetof(Theirs, their_field)); \
  static_assert(sizeof(ours::Ours::our_field) == sizeof(Theirs::their_field))
#define SAME_VALUE(name, theirs) \
  static_assert(static_cast<std::uint32_t>(ours::name) == static_cast<std::uint32_t>(theirs))

// NOLINTBEGIN(bugprone-sizeof-expression)
SAME_FIELD(EventAttributes, category, nvtxEventAttributes_t, category);
SAME_FIELD(EventAttributes, payload_type, nvtxEventAttributes_t, payloadType);
SAME_FIELD(EventAttributes, payload_count, nvtxEventAttributes_t, reserved0);
SAME_FIELD(EventAttributes, payload, nvtxEventAttributes_t, payload);
SAME_FIELD(EventAttributes, message_type, nvtxEventAttributes_t, messageType);
SAME_FIELD(EventAttributes, message, nvtxEventAttributes_t, message);
SAME_FIELD(ResourceAttributes, type, nvtxResourceAttributes_t, identifierType);
SAME_FIELD(ResourceAttributes, identifier, nvtxResourceAttributes_t, identifier);
SAME_FIELD(ResourceAttributes, message, nvtxResourceAttributes_t, message);
SAME_FIELD(Extension, compatibility, nvtxExtModuleInfo_t, compatId);
SAME_FIELD(Extension, segments, nvtxExtModuleInfo_t, segments);
SAME_FIELD(SchemaEntry, length, nvtxPayloadSchemaEntry_t, arrayOrUnionDetail);
SAME_FIELD(SchemaEntry, offset, nvtxPayloadSchemaEntry_t, offset);
SAME_FIELD(SchemaAttributes, entry_count, nvtxPayloadSchemaAttr_t, numEntries);
SAME_FIELD(SchemaAttributes, packing, nvtxPayloadSchemaAttr_t, packAlign);
SAME_FIELD(SchemaAttributes, id, nvtxPayloadSchemaAttr_t, schemaId);
SAME_FIELD(EnumAttributes, bytes, nvtxPayloadEnumAttr_t, sizeOfEnum);
SAME_FIELD(EnumAttributes, id, nvtxPayloadEnumAttr_t, schemaId);
// NOLINTEND(bugprone-sizeof-expression)
static_assert(sizeof(ours::SchemaEntry) == sizeof(nvtxPayloadSchemaEntry_t));
static_assert(sizeof(ours::Payload) == sizeof(nvtxPayloadData_t));

SAME_VALUE(kExtended, NVTX_PAYLOAD_TYPE_EXT);
SAME_VALUE(kNativeThreadResource, NVTX_RESOURCE_TYPE_GENERIC_THREAD_NATIVE);
SAME_VALUE(kPosixThreadResource, NVTX_RESOURCE_TYPE_GENERIC_THREAD_POSIX);
SAME_VALUE(kPointer, NVTX_PAYLOAD_ENTRY_FLAG_POINTER);
SAME_VALUE(kFixedArray, NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_FIXED_SIZE);
SAME_VALUE(kZeroTerminatedArray, NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_ZERO_TERMINATED);
SAME_VALUE(kHidden, NVTX_PAYLOAD_ENTRY_FLAG_HIDE);
SAME_VALUE(kEventMessage, NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE);
SAME_VALUE(kCategoryEntry, NVTX_PAYLOAD_ENTRY_TYPE_CATEGORY);
SAME_VALUE(kUtf8Entry, NVTX_PAYLOAD_ENTRY_TYPE_CSTRING_UTF8);
SAME_VALUE(kRegisteredStringEntry, NVTX_PAYLOAD_ENTRY_TYPE_NVTX_REGISTERED_STRING_HANDLE);
SAME_VALUE(kHasEntries, NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES);
SAME_VALUE(kHasPacking, NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ALIGNMENT);
SAME_VALUE(kHasSchemaId, NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID);
SAME_VALUE(kEnumHasId, NVTX_PAYLOAD_ENUM_ATTR_FIELD_SCHEMA_ID);
SAME_VALUE(kFirstUnionSchemaType, NVTX_PAYLOAD_SCHEMA_TYPE_UNION);
