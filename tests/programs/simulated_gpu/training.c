// MPI and simulated kernels on every rank, with ranges and payloads shaped like NCCL's. The NCCL
// communicator numbers the ranks backwards. Usage: simulated_training STEPS
#include <cuda_runtime_api.h>
#include <mpi.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <stdlib.h>

enum { kSetUp = NVTX_PAYLOAD_SCHEMA_ID_STATIC_START, kCollective, kSend };
static const uint64_t kComm = 0xfeedfacecafebeef;
static nvtxDomainHandle_t nccl;

struct SetUp {
  uint64_t comm;
  int size, rank;
};

struct Transfer {
  uint64_t comm;
  size_t bytes;
  int peer;
};

static void register_schema(uint64_t id, const nvtxPayloadSchemaEntry_t* entries, size_t count) {
  const nvtxPayloadSchemaAttr_t schema = {.fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE |
                                                       NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
                                                       NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES |
                                                       NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID,
                                          .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC,
                                          .entries = entries,
                                          .numEntries = count,
                                          .schemaId = id};
  nvtxPayloadSchemaRegister(nccl, &schema);
}

static void push(const char* name, uint64_t schema, const struct Transfer* transfer) {
  nvtxEventAttributes_t event = {.version = NVTX_VERSION,
                                 .size = sizeof(event),
                                 .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                 .message.ascii = name};
  nvtxPayloadData_t payload = {schema, sizeof(*transfer), transfer};
  if (transfer != NULL) {
    event.payloadType = NVTX_PAYLOAD_TYPE_EXT;
    event.reserved0 = 1;
    event.payload.ullValue = (uintptr_t)&payload;
  }
  nvtxDomainRangePushEx(nccl, &event);
}

static void set_up_nccl(int size, int rank) {
  const nvtxPayloadSchemaEntry_t set_up[] = {
      {0, NVTX_PAYLOAD_ENTRY_TYPE_UINT64, "NCCL communicator ID"},
      {0, NVTX_PAYLOAD_ENTRY_TYPE_INT, "No. of ranks"},
      {0, NVTX_PAYLOAD_ENTRY_TYPE_INT, "Rank"}};
  const nvtxPayloadSchemaEntry_t transfer[] = {
      set_up[0],
      {0, NVTX_PAYLOAD_ENTRY_TYPE_SIZE, "Message size [bytes]"},
      {0, NVTX_PAYLOAD_ENTRY_TYPE_INT, "Peer rank"}};
  nccl = nvtxDomainCreateA("NCCL");
  register_schema(kSetUp, set_up, 3);
  register_schema(kCollective, transfer, 2);
  register_schema(kSend, transfer, 3);
  push("ncclCommInitRank", 0, NULL);
  const struct SetUp comm = {kComm, size, rank};
  nvtxRangePopPayload(nccl, &(nvtxPayloadData_t){kSetUp, sizeof(comm), &comm}, 1);
}

static void launch(const char* name, uint64_t ns) {
  const dim3 one = {1, 1, 1};
  cudaLaunchKernel(name, one, one, (void*[]){&ns}, 0, NULL);
}

int main(int argc, char** argv) {
  if (MPI_Init(&argc, &argv) != MPI_SUCCESS || argc != 2) return 2;
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  cudaSetDevice(rank % 2);
  set_up_nccl(size, size - 1 - rank);
  for (int step = 0; step < atoi(argv[1]); ++step) {
    nvtxRangePushA("forward");
    for (int layer = 0; layer < 10; ++layer) launch("_Z5layerv", 20000);
    nvtxRangePop();
    push("ncclAllReduce", kCollective, &(struct Transfer){kComm, 4096});
    launch("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 50000);
    nvtxDomainRangePop(nccl);
    push("ncclSend", kSend, &(struct Transfer){kComm, 64, 0});
    nvtxDomainRangePop(nccl);
    cudaDeviceSynchronize();
    MPI_Allreduce(MPI_IN_PLACE, &(double){1}, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }
  return MPI_Finalize();
}
