/* A libnvidia-ml.so.1 for the simulated machine. Like the real one, it ignores CUDA_VISIBLE_DEVICES.
 *
 * FAKE_NVML_ERROR     what nvmlInit returns
 * FAKE_KERNEL_MODULE  the kernel module's release (that of the fake driver's file)
 * FAKE_MIG            1 if the GPUs are partitioned
 * FAKE_FABRIC_STATE   0 no NVSwitch, 1 not started, 2 in progress, 3 completed
 */
#include <string.h>

#include "machine.h"

int nvmlInit_v2(void) { return setting("FAKE_NVML_ERROR", 0); }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = gpus(); return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, size_t *gpu) { *gpu = index + 1; return 0; }

int nvmlDeviceGetUUID(size_t gpu, char *uuid, unsigned size) {
  if (size < 41) return 7;
  gpu_uuid(gpu - 1, uuid);
  return 0;
}

int nvmlSystemGetDriverVersion(char *release, unsigned size) {
  snprintf(release, size, "%s", getenv("FAKE_KERNEL_MODULE") ? getenv("FAKE_KERNEL_MODULE") : "570.86.15");
  return 0;
}

int nvmlDeviceGetMigMode(size_t gpu, unsigned *current, unsigned *pending) {
  (void)gpu;
  *current = *pending = setting("FAKE_MIG", 0);
  return 0;
}

typedef struct { unsigned char cluster[16]; int status; unsigned clique; unsigned char state; } FabricInfo;

int nvmlDeviceGetGpuFabricInfo(size_t gpu, FabricInfo *info) {
  (void)gpu;
  memset(info, 0, sizeof *info);
  info->state = setting("FAKE_FABRIC_STATE", 0);
  return 0;
}
