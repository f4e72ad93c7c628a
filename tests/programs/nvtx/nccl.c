// Calls the real NCCL, which opens its NVTX range before it looks at its arguments. No communicator
// can be made without a GPU, so it gets memory filled with one number: NCCL reports that number as
// the communicator's id, and then refuses the call.
#include <nccl.h>
#include <stdint.h>

static uint64_t memory[2][1 << 20];

int main(void) {
  for (size_t index = 0; index < sizeof(memory[0]) / sizeof(uint64_t); ++index) {
    memory[0][index] = 0x0101010101010101;
    memory[1][index] = 0x0202020202020202;
  }
  ncclComm_t first = (ncclComm_t)memory[0];
  ncclComm_t second = (ncclComm_t)memory[1];
  ncclGroupStart();
  ncclGroupEnd();
  ncclAllReduce(NULL, NULL, 1000, ncclFloat, ncclSum, first, NULL);
  ncclAllGather(NULL, NULL, 200, ncclDouble, second, NULL);
  ncclSend(NULL, 30, ncclChar, 1, first, NULL);
  ncclBroadcast(NULL, NULL, 4, ncclInt, 0, first, NULL);
  ncclReduceScatter(NULL, NULL, 5, ncclHalf, ncclSum, NULL, NULL);
  return 0;
}
