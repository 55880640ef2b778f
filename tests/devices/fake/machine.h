/* The simulated machine, which the fake driver and the fake NVML both see. */
#include <stdio.h>
#include <stdlib.h>

#define MAX_GPUS 16

static inline int setting(const char *name, int otherwise) {
  const char *value = getenv(name);
  return value ? atoi(value) : otherwise;
}

static inline int gpus(void) { return setting("FAKE_GPUS", 4); }

/* GPUs 0 and 1 share the prefix "GPU-a0", 2 and 3 share "GPU-a1", and so on. */
static inline void gpu_uuid(int gpu, char *text) {
  sprintf(text, "GPU-a%x%xf00d5-0000-4000-8000-0123456789ab", gpu / 2, gpu);
}
