/* Process lists, use per process, and sessions. */
#include <string.h>

#include "scenario.h"

enum { Compute = 1, Graphics = 2, MPSCompute = 4 };

static nvmlReturn_t list(Row *card, Row *instance, int kind, unsigned *count, void *out, size_t stride) {
    NEED_PRIVILEGE;
    unsigned room = *count;
    *count = 0;
    EACH_ON(process, PROCESS, card) {
        if (!(process->lists & kind)) continue;
        if (instance && (process->id != instance->id || process->compute_id != instance->compute_id)) continue;
        nvmlProcessInfo_t record = {process->pid, process->memory_mib < 0 ? ~0ULL : process->memory_mib * MIB,
                                    process->id, process->id < 0 ? ~0u : process->compute_id};
        if (++*count <= room && *count * stride <= room * sizeof record)
            memcpy((char *)out + (*count - 1) * stride, &record, sizeof record);
    }
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

#define LIST(kind, suffix, stride) \
    nvmlReturn_t nvmlDeviceGet##kind##RunningProcesses_##suffix(nvmlDevice_t device, unsigned *count, \
                                                                nvmlProcessInfo_t *out) { \
        ON(device); \
        return list(card, instance, kind, count, out, stride); \
    }
LIST(Compute, v2, sizeof *out)
LIST(Graphics, v2, sizeof *out)
LIST(MPSCompute, v2, sizeof *out)

#if BRANCH >= 510
/* These two drivers wrote longer records under the same name. */
static size_t v3_stride(void) {
    int long_records = !strncmp(driver->version, "535.54.", 7) || !strncmp(driver->version, "535.86.", 7);
    return long_records ? 32 : sizeof(nvmlProcessInfo_t);
}
LIST(Compute, v3, v3_stride())
LIST(Graphics, v3, v3_stride())
LIST(MPSCompute, v3, v3_stride())
#endif

/* Sizing answers 100 whatever the load. Nothing to report, or no tick since the cursor, is NOT_FOUND. */
#define FILL_USE(type, out, count, since, less) \
    NEED(card->mig <= 0); \
    number tick = now_us() / TICK_US * TICK_US; \
    unsigned busy = 0; \
    EACH_ON(use, USE, card) busy++; \
    if (!busy || (unsigned long long)tick <= (since)) return NVML_ERROR_NOT_FOUND; \
    if (!(out) || (count) < busy) return (count) = busy > 100 ? busy : 100, NVML_ERROR_INSUFFICIENT_SIZE; \
    (count) = 0; \
    EACH_ON(use, USE, card) \
        (out)[(count)++] = (type){.pid = use->pid, .timeStamp = use->stale ? (since) : tick, \
                                  .smUtil = use->sm ? use->sm - less : 0, .encUtil = use->encoder, .decUtil = use->decoder}; \
    return NVML_SUCCESS

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *out,
                                             unsigned *count, unsigned long long since) {
    ON_CARD(device);
    FILL_USE(nvmlProcessUtilizationSample_t, out, *count, since, 0);
}

#if BRANCH >= 550
nvmlReturn_t nvmlDeviceGetProcessesUtilizationInfo(nvmlDevice_t device, nvmlProcessesUtilizationInfo_t *info) {
    ON_CARD(device);
    if (info->version != nvmlProcessesUtilizationInfo_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    /* A real H100 gives a point less here than by the older call, nine times in ten. */
    FILL_USE(nvmlProcessUtilizationInfo_v1_t, info->procUtilArray, info->processSamplesCount, info->lastSeenTimeStamp, 1);
}
#endif

nvmlReturn_t nvmlDeviceGetEncoderStats(nvmlDevice_t device, unsigned *count, unsigned *fps, unsigned *latency) {
    ON_CARD(device);
    *count = *fps = *latency = 0;
    EACH_ON(session, SESSION, card)
        if (!session->capture) ++*count, *fps += session->fps, *latency += session->latency_us;
    if (*count) *fps /= *count, *latency /= *count;
    return NVML_SUCCESS;
}

#define SESSIONS(name, type, captured, ...) \
    nvmlReturn_t nvmlDeviceGet##name##Sessions(nvmlDevice_t device, unsigned *count, type *out) { \
        ON_CARD(device); \
        unsigned room = *count; \
        *count = 0; \
        EACH_ON(session, SESSION, card) \
            if (session->capture == captured && ++*count <= room) \
                out[*count - 1] = (type){.sessionId = *count, .pid = session->pid, .vgpuInstance = session->vgpu, \
                                         .hResolution = session->width, .vResolution = session->height, \
                                         .averageLatency = session->latency_us, __VA_ARGS__}; \
        return room && *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS; \
    }
SESSIONS(Encoder, nvmlEncoderSessionInfo_t, 0, .codecType = session->codec, .averageFps = session->fps)
SESSIONS(FBC, nvmlFBCSessionInfo_t, 1, .averageFPS = session->fps)
