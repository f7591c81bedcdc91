// A stand-in for libnvidia-ml.so.1 that answers from the scenario file, reread
// on every call. With -DOLD_DRIVER it lacks the newer symbols, as old drivers do.
// It serves one thread at a time.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <fcntl.h>
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "scenario.h"

#define MIB (1ULL << 20)
#define CONTEXT_MIB 100
#define FOREIGN 5000000 // past the kernel's greatest pid, so that it is nobody's

// QUERY starts a call about one device, which it names d.
#define QUERY(handle)                          \
	struct device *d = device_of(handle);  \
	nvmlReturn_t failure = check(d);       \
	if (failure)                           \
		return failure

extern void nvmlFunctionOfANewerDriver(void); // defined nowhere
static int initialised;

// enter rereads the scenario, and hangs or crashes if it says so for this stage.
static int enter(const char *stage)
{
	int found;
	while ((found = load()) && strcmp(now.hang, stage) == 0)
		usleep(10000);
	if (strcmp(now.crash, stage) == 0)
		*(volatile int *)0 = 0;
	if (strcmp(now.crash, "symbol") == 0)
		nvmlFunctionOfANewerDriver();
	return found;
}

static struct device *device_of(nvmlDevice_t handle) { return (struct device *)handle.handle; }
static int index_of(struct device *d) { return (d - now.device[0]) / (1 + MAX_INSTANCES); }
static int slot_of(struct device *d) { return d - now.device[index_of(d)]; }

static nvmlReturn_t check(struct device *d)
{
	if (!initialised)
		return NVML_ERROR_UNINITIALIZED;
	enter("query");
	if (index_of(d) >= now.cards || !d->exists)
		return NVML_ERROR_GPU_IS_LOST;
	return d->error;
}

// check_use adds the failures of calls about memory and processes.
static nvmlReturn_t check_use(struct device *d) { return d->mig ? NVML_ERROR_NO_PERMISSION : d->query_error; }

static int alive(struct process *p)
{
	if (p->ghost)
		return 1;
	char text[512];
	snprintf(text, sizeof text, "/proc/%d/stat", p->pid);
	int fd = open(text, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return 0;
	ssize_t length = read(fd, text, sizeof text - 1);
	close(fd);
	text[length > 0 ? length : 0] = 0;
	char *name_end = strrchr(text, ')');
	return name_end && name_end[2] != 'Z' && name_end[2] != 'X';
}

static unsigned long long allocated(struct device *d)
{
	long long mib = d->used, usable = d->total - d->reserved;
	for (struct process *p = now.process; p < now.process + now.processes; p++)
		if (index_of(p->device) == index_of(d) && p->device->gi == d->gi && alive(p))
			mib += p->mib == NONE ? CONTEXT_MIB : p->mib;
	return (mib < usable ? mib : usable) * MIB;
}

static nvmlReturn_t copy(char *to, unsigned size, const char *text)
{
	return (unsigned)snprintf(to, size, "%s", text) < size ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlInit_v2(void)
{
	load();
	int log = *now.log ? open(now.log, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666) : -1;
	if (log >= 0) {
		dprintf(log, "init %d\n", getpid());
		close(log);
	}
	if (!enter("init"))
		return NVML_ERROR_DRIVER_NOT_LOADED;
	if (now.init_delay)
		usleep(now.init_delay * 1000);
	initialised += !now.init_error;
	return now.init_error;
}

nvmlReturn_t nvmlShutdown(void)
{
	if (!initialised)
		return NVML_ERROR_UNINITIALIZED;
	initialised--;
	return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t code)
{
	switch (code) {
	case NVML_ERROR_NOT_SUPPORTED: return "Not Supported";
	case NVML_ERROR_NO_PERMISSION: return "Insufficient Permissions";
	case NVML_ERROR_DRIVER_NOT_LOADED: return "Driver Not Loaded";
	case NVML_ERROR_GPU_IS_LOST: return "GPU is lost";
	case NVML_ERROR_RESET_REQUIRED: return "GPU requires reset";
	case NVML_ERROR_LIB_RM_VERSION_MISMATCH: return "Driver/library version mismatch";
	default: return "Unknown Error";
	}
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size)
{
	enter("query");
	return copy(version, size, now.driver);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
	enter("query");
	*count = now.cards;
	return initialised ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *handle)
{
	if (index >= MAX_CARDS)
		return NVML_ERROR_INVALID_ARGUMENT;
	handle->handle = (void *)now.device[index];
	return check(now.device[index]);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t handle, char *uuid, unsigned size)
{
	QUERY(handle);
	return copy(uuid, size, d->uuid);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t handle, char *name, unsigned size)
{
	QUERY(handle);
	return copy(name, size, d->name);
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t handle, nvmlComputeMode_t *mode)
{
	QUERY(handle);
	*mode = d->mode;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPersistenceMode(nvmlDevice_t handle, nvmlEnableState_t *mode)
{
	QUERY(handle);
	*mode = d->persistent;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t handle, nvmlUtilization_t *rates)
{
	QUERY(handle);
	if (d->util == NONE || d->reset || d->mig || slot_of(d))
		return NVML_ERROR_NOT_SUPPORTED;
	*rates = (nvmlUtilization_t){.gpu = d->util};
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPerformanceState(nvmlDevice_t handle, nvmlPstates_t *state)
{
	QUERY(handle);
	*state = NVML_PSTATE_0;
	return d->reset ? NVML_ERROR_RESET_REQUIRED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetDriverModel(nvmlDevice_t handle, nvmlDriverModel_t *current, nvmlDriverModel_t *pending)
{
	QUERY(handle);
	*current = *pending = NVML_DRIVER_WDDM;
	return d->wddm ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t handle, nvmlMemory_t *memory)
{
	QUERY(handle);
	if (d->memory == MEMORY_NONE)
		return NVML_ERROR_NOT_SUPPORTED;
	memory->total = d->total * MIB;
	memory->used = d->reserved * MIB + allocated(d);
	memory->free = memory->total - memory->used;
	return check_use(d);
}

nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t handle, nvmlDevice_t peer, nvmlGpuTopologyLevel_t *level)
{
	QUERY(handle);
	int link = now.links[index_of(d)][index_of(device_of(peer))];
	*level = link < 0 ? NVML_TOPOLOGY_SYSTEM : link;
	return NVML_SUCCESS;
}

static nvmlReturn_t list(nvmlDevice_t handle, int which, unsigned *count, void *entries)
{
	QUERY(handle);
	if (check_use(d))
		return check_use(d);
	unsigned room = *count;
	*count = 0;
	for (struct process *p = now.process; p < now.process + now.processes; p++) {
		if (!(p->lists & which) || p->device != d || now.pids == PIDS_HIDDEN || !alive(p) || ++*count > room)
			continue;
		unsigned long long bytes = p->mib == NONE || d->wddm ? ~0ULL : p->mib * MIB;
		unsigned pid = now.pids == PIDS_ONE ? 1 : p->pid + (now.pids == PIDS_FOREIGN) * FOREIGN;
#ifdef OLD_DRIVER
		((nvmlProcessInfo_v1_t *)entries)[*count - 1] = (nvmlProcessInfo_v1_t){pid, bytes};
#else
		((nvmlProcessInfo_t *)entries)[*count - 1] =
			(nvmlProcessInfo_t){pid, bytes, slot_of(d) ? (unsigned)d->gi : ~0U, slot_of(d) ? slot_of(d) - 1U : ~0U};
#endif
	}
	return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

#define LIST(name, entry, which) \
	nvmlReturn_t name(nvmlDevice_t handle, unsigned *count, entry *entries) { return list(handle, which, count, entries); }

#ifdef OLD_DRIVER

LIST(nvmlDeviceGetComputeRunningProcesses, nvmlProcessInfo_v1_t, COMPUTE)
LIST(nvmlDeviceGetGraphicsRunningProcesses, nvmlProcessInfo_v1_t, GRAPHICS)

#else

LIST(nvmlDeviceGetComputeRunningProcesses_v3, nvmlProcessInfo_t, COMPUTE)
LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, nvmlProcessInfo_t, GRAPHICS)
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, nvmlProcessInfo_t, MPS)

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t handle, nvmlMemory_v2_t *memory)
{
	QUERY(handle);
	if (memory->version != nvmlMemory_v2)
		return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
	if (d->memory != MEMORY_V2)
		return d->memory == MEMORY_V1 ? NVML_ERROR_FUNCTION_NOT_FOUND : NVML_ERROR_NOT_SUPPORTED;
	memory->total = d->total * MIB;
	memory->reserved = d->reserved * MIB;
	memory->used = allocated(d);
	memory->free = memory->total - memory->reserved - memory->used;
	return check_use(d);
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t handle, unsigned long long *energy)
{
	QUERY(handle);
	*energy = d->energy;
	return d->energy == NONE ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t handle, int count, nvmlFieldValue_t *fields)
{
	QUERY(handle);
	for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
		int known = field->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION && !slot_of(d);
		field->nvmlReturn = known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
		field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
		field->value.uiVal = d->recovery;
	}
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t handle, nvmlGpuFabricInfo_t *info)
{
	QUERY(handle);
	info->state = d->fabric == FABRIC_FAILED ? NVML_GPU_FABRIC_STATE_COMPLETED : d->fabric;
	info->status = d->fabric == FABRIC_FAILED ? NVML_ERROR_UNKNOWN : NVML_SUCCESS;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t handle, nvmlGpuFabricInfoV_t *info)
{
	nvmlGpuFabricInfo_t first = {0};
	nvmlReturn_t failure = nvmlDeviceGetGpuFabricInfo(handle, &first);
	if (atoi(now.driver) < 550)
		return NVML_ERROR_FUNCTION_NOT_FOUND;
	if (info->version != nvmlGpuFabricInfo_v2)
		return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
	info->state = first.state;
	info->status = first.status;
	return failure;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t handle, unsigned *current, unsigned *pending)
{
	QUERY(handle);
	*current = *pending = d->mig;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t handle, unsigned *count)
{
	QUERY(handle);
	*count = d->mig ? MAX_INSTANCES : 0;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t handle, unsigned number, nvmlDevice_t *instance)
{
	QUERY(handle);
	if (number >= MAX_INSTANCES || slot_of(d))
		return NVML_ERROR_INVALID_ARGUMENT;
	instance->handle = (void *)&d[1 + number];
	return d->mig && d[1 + number].exists ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t handle, unsigned *id)
{
	QUERY(handle);
	*id = d->gi;
	return slot_of(d) ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t handle, nvmlDevice_t peer, nvmlGpuP2PCapsIndex_t kind, nvmlGpuP2PStatus_t *status)
{
	QUERY(handle);
	int joined = kind == NVML_P2P_CAPS_INDEX_NVLINK && now.links[index_of(d)][index_of(device_of(peer))] == NVLINK;
	*status = joined ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED;
	return NVML_SUCCESS;
}

#endif
