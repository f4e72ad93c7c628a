// Finding CUPTI at run time. A release's records only ever grew at their ends from CUDA 12 on, so
// the structs of 12.0 read them all.
#pragma once

#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_result.h>
#include <cupti_version.h>
#include <dlfcn.h>

#include <cstdint>

#include "runtime/recorder/mpi/lookup.hpp"

namespace rankscope::recorder::cupti {

// Numbers that cuptiGetVersion gives.
constexpr std::uint32_t kCuda12_0 = 18;
constexpr std::uint32_t kCuda12_4 = 22;
constexpr std::uint32_t kCuda13_0_1 = 130001;
constexpr std::uint32_t kCuda13_3 = 130300;

struct Library {
  decltype(&cuptiGetVersion) get_version;
  decltype(&cuptiGetResultString) get_result_string;
  decltype(&cuptiGetCallbackName) get_callback_name;
  decltype(&cuptiGetTimestamp) get_timestamp;
  decltype(&cuptiSubscribe) subscribe;
  decltype(&cuptiUnsubscribe) unsubscribe;
  decltype(&cuptiEnableCallback) enable_callback;
  decltype(&cuptiSetThreadIdType) set_thread_id_type;
  decltype(&cuptiActivityRegisterCallbacks) register_callbacks;
  decltype(&cuptiActivityEnable) enable;
  decltype(&cuptiActivityFlushAll) flush_all;
  decltype(&cuptiActivityGetNextRecord) get_next_record;
  decltype(&cuptiActivityGetNumDroppedRecords) get_dropped_records;
  // These may be null, as the later ones are in the first releases of CUDA 12.
  decltype(&cuptiActivityDisable) disable;
  CUptiResult (*enable_poll_records)(std::uint8_t);
  CUptiResult (*enable_runtime_call)(CUpti_CallbackId, std::uint8_t);
  CUptiResult (*enable_driver_call)(CUpti_CallbackId, std::uint8_t);
  std::uint32_t version;
  CUpti_SubscriberHandle subscriber;
};

// Filled in by subscribe(), and constant afterwards.
extern Library library;

// Loads CUPTI and becomes its one subscriber. If it cannot, a note says why.
bool subscribe(CUpti_CallbackFunc callback);

const char* describe(CUptiResult result);

// The time on the clock of CUPTI's records.
std::int64_t timestamp_ns();

template <typename Function>
bool find_function(void* handle, const char* name, Function& function) {
  function = reinterpret_cast<Function>(mpi::find_symbol(handle, name));
  return function != nullptr;
}

}  // namespace rankscope::recorder::cupti
