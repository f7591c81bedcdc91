//go:build cgo

package gpu

import "github.com/NVIDIA/go-nvml/pkg/nvml"

// readLinks rates the path between every two cards.
func (d *driver) readLinks(count int) [][]int64 {
	links := make([][]int64, count)
	devices := make([]nvml.Device, count)
	for i := range count {
		links[i] = make([]int64, count)
		device, ret := d.lib.DeviceGetHandleByIndex(i)
		if ret != nvml.SUCCESS {
			continue
		}
		devices[i] = device
		for j, peer := range devices[:i] {
			if peer != nil {
				links[i][j] = d.readLink(device, peer)
				links[j][i] = links[i][j]
			}
		}
	}
	return links
}

func (d *driver) readLink(a, b nvml.Device) int64 {
	// Asking about the pair also covers NVSwitch, where no link ends at a GPU.
	if d.has("nvmlDeviceGetP2PStatus") {
		if status, ret := a.GetP2PStatus(b, nvml.P2P_CAPS_INDEX_NVLINK); ret == nvml.SUCCESS && status == nvml.P2P_STATUS_OK {
			return linkNVLink
		}
	}
	if !d.has("nvmlDeviceGetTopologyCommonAncestor") {
		return 0
	}
	level, ret := a.GetTopologyCommonAncestor(b)
	if ret != nvml.SUCCESS {
		return 0
	}
	return map[nvml.GpuTopologyLevel]int64{
		nvml.TOPOLOGY_INTERNAL: linkBoard, nvml.TOPOLOGY_SINGLE: linkSwitch, nvml.TOPOLOGY_MULTIPLE: linkSwitches,
		nvml.TOPOLOGY_HOSTBRIDGE: linkBridge, nvml.TOPOLOGY_NODE: linkNode, nvml.TOPOLOGY_SYSTEM: linkSystem,
	}[level]
}
