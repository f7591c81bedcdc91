package keeper

import (
	"time"

	"gpurun/internal/history"
)

func (j *job) notifyStart(time.Duration) {}

func (j *job) notifyEnd(history.Record) {}
