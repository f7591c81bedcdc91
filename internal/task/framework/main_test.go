package framework

import (
	"testing"

	"gpurun/internal/test/confine"
)

func TestMain(m *testing.M) { confine.Main(m) }
