//go:build cgo

package gpu

import (
	"encoding/binary"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// readHealth takes a question that the driver cannot answer as no complaint.
func (d *driver) readHealth(device nvml.Device, card *Card) {
	// A card that needs a reset gives its memory and its modes as usual.
	if d.has("nvmlDeviceGetPerformanceState") {
		if _, ret := device.GetPerformanceState(); ret == nvml.ERROR_RESET_REQUIRED {
			card.fail(faultReset)
		}
	}
	if d.has("nvmlDeviceGetFieldValues") {
		fields := []nvml.FieldValue{{FieldId: nvml.FI_DEV_GET_GPU_RECOVERY_ACTION}}
		ret := device.GetFieldValues(fields)
		if ret == nvml.SUCCESS && nvml.Return(fields[0].NvmlReturn) == nvml.SUCCESS {
			card.heedRecovery(int(binary.NativeEndian.Uint32(fields[0].Value[:])))
		}
	}
	state, status := d.readFabric(device)
	card.heedFabric(int(state), status != nvml.SUCCESS && status != nvml.ERROR_NOT_SUPPORTED)
}

func (d *driver) readFabric(device nvml.Device) (state uint8, status nvml.Return) {
	if d.has("nvmlDeviceGetGpuFabricInfoV") {
		if info, ret := device.GetGpuFabricInfoV().V2(); ret == nvml.SUCCESS {
			return info.State, nvml.Return(info.Status)
		}
	}
	if d.has("nvmlDeviceGetGpuFabricInfo") {
		if info, ret := device.GetGpuFabricInfo(); ret == nvml.SUCCESS {
			return info.State, nvml.Return(info.Status)
		}
	}
	return 0, nvml.SUCCESS
}
