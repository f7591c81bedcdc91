//go:build cgo

package gpu

import (
	"errors"
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/dl"
	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

const mib = 1 << 20

// driver reads the cards through NVML. It never shuts NVML down: the process
// ends instead.
type driver struct {
	lib     nvml.Interface
	version string
	links   [][]int64
}

func (d *driver) sample(links bool) (Sample, error) {
	if d.lib == nil {
		if err := d.open(); err != nil {
			return Sample{}, err
		}
	}
	count, ret := d.lib.DeviceGetCount()
	if ret != nvml.SUCCESS {
		return Sample{}, driverError(ret)
	}
	if count == 0 {
		return Sample{}, fmt.Errorf("%w: version %s is loaded, but finds no GPU", ErrNoDriver, d.version)
	}
	if links && len(d.links) != count {
		d.links = d.readLinks(count)
	}
	sample := Sample{Driver: d.version}
	for index := range count {
		sample.Cards = append(sample.Cards, d.readCard(index)...)
	}
	return sample, nil
}

func (d *driver) open() error {
	// Load it here first, because Init drops the loader's reason for failing.
	path := libraryName
	if err := dl.New(path, dl.RTLD_LAZY).Open(); err != nil {
		path = findLibrary(usualDirs)
		if path == "" || dl.New(path, dl.RTLD_LAZY).Open() != nil {
			return fmt.Errorf("%w: %w", ErrNoDriver, err)
		}
	}
	lib := nvml.New(nvml.WithLibraryPath(path))
	if ret := lib.Init(); ret != nvml.SUCCESS {
		return driverError(ret)
	}
	d.lib = lib
	d.version, _ = lib.SystemGetDriverVersion()
	return nil
}

// has guards every call that is newer than the Kepler drivers: calling a
// function that the library lacks kills the process.
func (d *driver) has(symbol string) bool { return d.lib.Extensions().LookupSymbol(symbol) == nil }

func driverError(ret nvml.Return) error {
	switch ret {
	case nvml.ERROR_DRIVER_NOT_LOADED, nvml.ERROR_LIBRARY_NOT_FOUND:
		return fmt.Errorf("%w: its library is installed, but the driver is not loaded", ErrNoDriver)
	case nvml.ERROR_LIB_RM_VERSION_MISMATCH:
		return errors.New(mismatchAdvice)
	case nvml.ERROR_NO_PERMISSION, nvml.ERROR_OPERATING_SYSTEM:
		return errors.New("no permission to use the NVIDIA driver; check your access to /dev/nvidiactl")
	}
	return fmt.Errorf("the NVIDIA driver failed with error %d (%s); see whether nvidia-smi works", int(ret), ret.String())
}

// readCard gives one row for a whole card, or one for each MIG instance.
func (d *driver) readCard(index int) []Card {
	card := unknownCard(index)
	if index < len(d.links) {
		card.Links = d.links[index]
	}
	device, ret := d.lib.DeviceGetHandleByIndex(index)
	if !card.require(ret) || !card.identify(device) {
		return []Card{card}
	}
	if mode, ret := device.GetComputeMode(); card.expect(ret) {
		card.Exclusive = mode == nvml.COMPUTEMODE_EXCLUSIVE_PROCESS || mode == nvml.COMPUTEMODE_EXCLUSIVE_THREAD
		if mode == nvml.COMPUTEMODE_PROHIBITED {
			card.fail(faultProhibited)
		}
	}
	d.readHealth(device, &card)
	if d.has("nvmlDeviceGetDriverModel") {
		model, _, ret := device.GetDriverModel()
		card.Windows = ret == nvml.SUCCESS && model == nvml.DRIVER_WDDM
	}
	if mode, ret := device.GetPersistenceMode(); ret == nvml.SUCCESS {
		card.Persistent = mode == nvml.FEATURE_ENABLED
	}
	if d.has("nvmlDeviceGetMigMode") {
		if mode, _, ret := device.GetMigMode(); card.expect(ret) && mode == nvml.DEVICE_MIG_ENABLE {
			return d.readInstances(device, card)
		}
	}
	if rates, ret := device.GetUtilizationRates(); ret == nvml.SUCCESS {
		card.Utilization = int64(rates.Gpu)
	}
	if d.has("nvmlDeviceGetTotalEnergyConsumption") {
		if energy, ret := device.GetTotalEnergyConsumption(); ret == nvml.SUCCESS {
			card.EnergyMJ = max(int64(energy), Unknown)
		}
	}
	d.readUse(device, &card)
	return []Card{card}
}

func (d *driver) readInstances(device nvml.Device, card Card) []Card {
	slots, ret := device.GetMaxMigDeviceCount()
	card.require(ret)
	var rows []Card
	for number := range slots {
		instance, ret := device.GetMigDeviceHandleByIndex(number)
		if ret == nvml.ERROR_NOT_FOUND {
			continue
		}
		row := card.instance(number)
		if row.require(ret) && row.identify(instance) {
			d.readUse(instance, &row)
			if d.has("nvmlDeviceGetGpuInstanceId") {
				if id, ret := instance.GetGpuInstanceId(); ret == nvml.SUCCESS {
					row.Memory = 1 + id
				}
			}
		}
		rows = append(rows, row)
	}
	if len(rows) == 0 {
		card.fail(faultNoInstances)
		return []Card{card}
	}
	return rows
}

func (d *driver) readUse(device nvml.Device, card *Card) {
	d.readMemory(device, card)
	if list, ret := device.GetComputeRunningProcesses(); card.expect(ret) {
		card.addProcesses(list, false)
	}
	// The other two lists can fail safely: the MPS server is a compute
	// process, and memory that nothing explains counts as use.
	if d.has("nvmlDeviceGetMPSComputeRunningProcesses") || d.has("nvmlDeviceGetMPSComputeRunningProcesses_v3") {
		list, _ := device.GetMPSComputeRunningProcesses()
		card.addProcesses(list, false)
	}
	list, _ := device.GetGraphicsRunningProcesses()
	card.addProcesses(list, true)
}

func (d *driver) readMemory(device nvml.Device, card *Card) {
	if d.has("nvmlDeviceGetMemoryInfo_v2") {
		if memory, ret := device.GetMemoryInfo_v2(); ret == nvml.SUCCESS {
			card.setMemory(memory.Total, memory.Reserved, memory.Free)
			return
		}
	}
	if memory, ret := device.GetMemoryInfo(); card.expect(ret) {
		card.setMemory(memory.Total, 0, memory.Free)
	}
}

// setMemory derives what is used from what is free, because nvml.h says both
// that its own figure includes the reservation and that it does not.
func (c *Card) setMemory(total, reserved, free uint64) {
	if total == 0 {
		return
	}
	usable := total - min(reserved, total)
	c.TotalMiB, c.UsableMiB = int64(total/mib), int64(usable/mib)
	c.UsedMiB = int64((usable - min(free, usable)) / mib)
}

func (c *Card) addProcesses(list []nvml.ProcessInfo, graphics bool) {
	const implausible = 1 << 50 // "not available" is all ones, and some 535 drivers garble entries
	for _, info := range list {
		p := Process{PID: int(info.Pid), MiB: Unknown, Graphics: graphics, draws: graphics}
		if info.UsedGpuMemory < implausible {
			p.MiB = int64(info.UsedGpuMemory / mib)
		}
		c.addProcess(p)
	}
}

func (c *Card) identify(device nvml.Device) bool {
	uuid, ret := device.GetUUID()
	if !c.require(ret) {
		return false
	}
	c.UUID = uuid
	if name, ret := device.GetName(); ret == nvml.SUCCESS {
		c.Name = name
	}
	return true
}

// expect is require for a call that a healthy card may not support.
func (c *Card) expect(ret nvml.Return) bool {
	return ret != nvml.ERROR_NOT_SUPPORTED && ret != nvml.ERROR_FUNCTION_NOT_FOUND && c.require(ret)
}

// require reports whether a call succeeded, and marks the card faulty if not.
func (c *Card) require(ret nvml.Return) bool {
	switch ret {
	case nvml.SUCCESS:
		return true
	case nvml.ERROR_GPU_IS_LOST:
		c.fail(faultLost)
	case nvml.ERROR_RESET_REQUIRED:
		c.fail(faultReset)
	case nvml.ERROR_NO_PERMISSION, nvml.ERROR_OPERATING_SYSTEM:
		c.fail(faultPermission)
	default:
		c.fail(fmt.Sprintf("the driver reports error %d (%s)", int(ret), ret.String()))
	}
	return false
}
