// NVTX's C interface: nvtx_c SCENE [COUNT]. It fails if a call gives what NVTX does not document.
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void expect(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "wrong: %s\n", what);
  exit(1);
}

static nvtxEventAttributes_t named(const char* message) {
  return (nvtxEventAttributes_t){.version = NVTX_VERSION,
                                 .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                 .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                 .message.ascii = message};
}

static nvtxEventAttributes_t registered(nvtxStringHandle_t string) {
  nvtxEventAttributes_t event = named(NULL);
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = string;
  return event;
}

static void push_in(nvtxDomainHandle_t domain, const char* message) {
  const nvtxEventAttributes_t event = named(message);
  nvtxDomainRangePushEx(domain, &event);
}

static void on_thread(void* (*function)(void*), void* argument) {
  pthread_t thread;
  pthread_create(&thread, NULL, function, argument);
  pthread_join(thread, NULL);
}

static void strings(int count) {
  (void)count;
  static char very_long[100000];
  memset(very_long, 'x', sizeof(very_long) - 1);
  nvtxMarkA("ascii");
  nvtxMarkA("exactly8");
  nvtxMarkW(L"wide \u00e9\u4e16\U0001F680");
  nvtxMarkW(L"bad wide \xd800");
  nvtxMarkA("bad \xff\xfe bytes");
  nvtxMarkA(NULL);
  nvtxMarkEx(NULL);
  nvtxMarkA(very_long);
  nvtxRangePushW(L"wide push");
  nvtxRangePop();
  nvtxRangeEnd(nvtxRangeStartW(L"wide start"));

  nvtxDomainHandle_t domain = nvtxDomainCreateW(L"dom\u00e4ne");
  expect(domain == nvtxDomainCreateA("dom\xc3\xa4ne"), "one domain per name");
  nvtxEventAttributes_t event = registered(nvtxDomainRegisterStringA(domain, "registered"));
  nvtxDomainMarkEx(domain, &event);
  event = registered(nvtxDomainRegisterStringW(domain, L"registered wide"));
  nvtxDomainRangeEnd(domain, nvtxDomainRangeStartEx(domain, &event));
  event.messageType = NVTX_MESSAGE_TYPE_UNICODE;
  event.message.unicode = L"wide attribute";
  nvtxRangeEnd(nvtxRangeStartEx(&event));

  nvtxNameCategoryA(1, "first name");
  nvtxNameCategoryW(1, L"io");
  nvtxDomainNameCategoryA(domain, 1, "network");
  event = named("categorised");
  event.category = 1;
  nvtxMarkEx(&event);
  nvtxDomainMarkEx(domain, &event);
  event.category = 9;
  nvtxMarkEx(&event);
  nvtxDomainDestroy(domain);
}

static void numbers(int count) {
  (void)count;
  const nvtxEventAttributes_t values[] = {
      {.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64, .payload.ullValue = 1ULL << 63},
      {.payloadType = NVTX_PAYLOAD_TYPE_INT64, .payload.llValue = -2},
      {.payloadType = NVTX_PAYLOAD_TYPE_DOUBLE, .payload.dValue = 0.3},
      {.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT32, .payload.uiValue = 4000000000},
      {.payloadType = NVTX_PAYLOAD_TYPE_INT32, .payload.iValue = -5},
      {.payloadType = NVTX_PAYLOAD_TYPE_FLOAT, .payload.fValue = 6.5F},
      {.payloadType = NVTX_PAYLOAD_UNKNOWN}};
  for (size_t index = 0; index < sizeof(values) / sizeof(values[0]); ++index) {
    nvtxEventAttributes_t event = named("number");
    event.payloadType = values[index].payloadType;
    event.payload = values[index].payload;
    nvtxRangePushEx(&event);
    nvtxRangePop();
  }
}

// The entries give no offsets, so the tool must lay them out as the compiler does.
static void extension(int count) {
  (void)count;
  struct Fields {
    char hidden;
    short sizes[3];
    const char* message;
    double value;
  } fields = {'h', {1, 2, 3}, "marked", 1.5};
  const nvtxPayloadSchemaEntry_t entries[] = {
      {NVTX_PAYLOAD_ENTRY_FLAG_HIDE, NVTX_PAYLOAD_ENTRY_TYPE_CHAR},
      {NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_FIXED_SIZE, NVTX_PAYLOAD_ENTRY_TYPE_SHORT, NULL, NULL, 3},
      {NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE | NVTX_PAYLOAD_ENTRY_FLAG_POINTER,
       NVTX_PAYLOAD_ENTRY_TYPE_CSTRING},
      {0, NVTX_PAYLOAD_ENTRY_TYPE_DOUBLE, "value"}};
  const nvtxPayloadSchemaAttr_t schema = {.fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE |
                                                       NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
                                                       NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES,
                                          .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC,
                                          .entries = entries,
                                          .numEntries = 4};
  nvtxDomainHandle_t domain = nvtxDomainCreateA("extended");
  expect(nvtxDomainIsEnabled(domain), "the domain is enabled");
  nvtxPayloadData_t payload = {nvtxPayloadSchemaRegister(domain, &schema), sizeof(fields), &fields};
  nvtxMarkPayload(domain, &payload, 1);
  fields = (struct Fields){.message = "pushed", .value = 2.5};
  expect(nvtxRangePushPayload(domain, &payload, 1) == 0, "the level of a push");
  fields = (struct Fields){.value = 3.5};
  expect(nvtxRangePopPayload(domain, &payload, 1) == 0, "the level of a pop");
  fields = (struct Fields){.message = "started", .value = 4.5};
  const nvtxRangeId_t id = nvtxRangeStartPayload(domain, &payload, 1);
  fields.message = "renamed at its end";
  nvtxRangeEndPayload(domain, id, &payload, 1);
  fields.message = "cut short";
  payload.size = offsetof(struct Fields, value);
  nvtxMarkPayload(domain, &payload, 1);
  payload.schemaId += 1000;
  nvtxMarkPayload(domain, &payload, 1);
}

static void nesting(int count) {
  nvtxDomainHandle_t library = nvtxDomainCreateA("library");
  for (int step = 0; step < count; ++step) {
    expect(nvtxRangePushA("step") == 0 && nvtxRangePushA("solve") == 1, "the levels of pushes");
    push_in(library, "factor");
    nvtxMarkA("pivot");
    nvtxDomainRangePop(library);
    expect(nvtxRangePop() == 1, "the level of a pop");
    nvtxRangePushA("output");
    nvtxRangePop();
    nvtxRangePop();
  }
}

static void overlapping(int count) {
  (void)count;
  nvtxDomainHandle_t library = nvtxDomainCreateA("library");
  nvtxRangePushA("first");
  push_in(library, "second");
  nvtxRangePop();
  nvtxMarkA("inside second alone");
  nvtxDomainRangePop(library);
  expect(nvtxRangePop() < 0, "a pop without a push fails");
}

static void* end_range(void* id) {
  nvtxNameOsThreadA(syscall(SYS_gettid), "finisher");
  nvtxRangeEnd(*(nvtxRangeId_t*)id);
  return NULL;
}

static void* leave_open(void* unused) {
  nvtxNameOsThreadW(pthread_self(), L"leaver");
  nvtxRangePushA("left open");
  return unused;
}

static void threads(int count) {
  (void)count;
  nvtxNameOsThreadA(0x7ffffff0, "no such thread");
  nvtxRangeId_t id = nvtxRangeStartA("crossing");
  nvtxMarkA("in no phase");
  on_thread(end_range, &id);
  on_thread(leave_open, NULL);
}

static void forks(int count) {
  (void)count;
  nvtxDomainHandle_t domain = nvtxDomainCreateA("inherited");
  nvtxDomainNameCategoryA(domain, 2, "kept");
  nvtxEventAttributes_t event = registered(nvtxDomainRegisterStringA(domain, "in both"));
  event.category = 2;
  nvtxRangePushA("around the fork");
  const nvtxRangeId_t id = nvtxRangeStartA("started before the fork");
  const pid_t child = fork();
  nvtxDomainRangePushEx(domain, &event);
  nvtxDomainRangePop(domain);
  nvtxRangeEnd(id);
  nvtxRangePop();
  if (child != 0) wait(NULL);
}

static void killed(int count) {
  (void)count;
  nvtxRangeStartA("started");
  nvtxRangePushA("outer");
  nvtxRangePushA("inner");
  raise(SIGKILL);
}

static void distinct_names(int count) {
  for (int index = 0; index < count; ++index) {
    char name[32];
    snprintf(name, sizeof(name), "batch %d", index);
    nvtxRangePushA(name);
    nvtxRangePop();
  }
}

static void never_pops(int count) {
  for (int index = 0; index < count; ++index) nvtxRangePushA("deeper");
}

int main(int argc, char** argv) {
  const struct {
    const char* name;
    void (*play)(int count);
  } scenes[] = {{"strings", strings},       {"numbers", numbers},
                {"extension", extension},   {"nesting", nesting},
                {"threads", threads},       {"overlapping", overlapping},
                {"forks", forks},           {"killed", killed},
                {"never-pops", never_pops}, {"distinct-names", distinct_names}};
  for (size_t index = 0; argc > 1 && index < sizeof(scenes) / sizeof(scenes[0]); ++index) {
    if (strcmp(scenes[index].name, argv[1]) != 0) continue;
    scenes[index].play(argc > 2 ? atoi(argv[2]) : 1);
    return 0;
  }
  fputs("usage: nvtx_c SCENE [COUNT]\n", stderr);
  return 2;
}
