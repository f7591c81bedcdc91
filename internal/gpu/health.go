package gpu

// The driver's own verdict on a card, as NVML numbers it. It clears itself.
const (
	recoveryReset         = 1
	recoveryReboot        = 2
	recoveryDrainAndReset = 4 // 3 asks only that traffic between cards end, and is no reason to refuse a job
)

// The state of a card's registration with the fabric manager, as NVML numbers it. 0 is no fabric.
const (
	fabricNotStarted = 1
	fabricInProgress = 2
	fabricCompleted  = 3
)

const (
	faultReboot         = "the driver asks for a reboot"
	faultFabricStarting = "its NVLink fabric is not ready; see nvidia-fabricmanager"
	faultFabric         = "it could not join its NVLink fabric; see nvidia-fabricmanager"
)

func (c *Card) heedRecovery(action int) {
	switch action {
	case recoveryReset, recoveryDrainAndReset:
		c.fail(faultReset)
	case recoveryReboot:
		c.fail(faultReboot)
	}
}

// heedFabric keeps jobs off a card behind an NVSwitch until it has joined the fabric, since CUDA cannot start before.
func (c *Card) heedFabric(state int, failed bool) {
	switch {
	case state == fabricNotStarted, state == fabricInProgress:
		c.fail(faultFabricStarting)
	case state == fabricCompleted && failed:
		c.fail(faultFabric)
	}
}

// Starting reports whether the card's fault is one that every boot has, for a while.
func (c *Card) Starting() bool { return c.Fault == faultFabricStarting }
