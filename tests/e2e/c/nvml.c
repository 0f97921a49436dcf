/* Stands in for NVIDIA's management library, with two GPUs. */
#include <stdio.h>

static unsigned indices[] = {0, 1};

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = 2;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, unsigned **device) {
    *device = &indices[index];
    return 0;
}

int nvmlDeviceGetMinorNumber(unsigned *device, unsigned *minor) {
    *minor = 1 - *device;
    return 0;
}

int nvmlDeviceGetMemoryInfo(unsigned *device, unsigned long long memory[3]) {
    memory[0] = memory[1] = (*device + 1ULL) << 30;
    memory[2] = 0;
    return 0;
}

int nvmlDeviceGetName(unsigned *device, char *name, unsigned size) {
    (void)device;
    return snprintf(name, size, "Stand-in") < 0;
}

int nvmlDeviceGetUUID(unsigned *device, char *uuid, unsigned size) {
    return snprintf(uuid, size, "GPU-%u", *device) < 0;
}
