package private

import "testing"

// With another name, nobody's stored jobs would be found after an upgrade.
func TestStoreKeepsItsName(t *testing.T) {
	if got := storeName("gpubox.example.com", "0123456789abcdef0123456789abcdef", "/tmp/gpurun"); got != "gpubox-34shiyopeuy6n" {
		t.Errorf("got %s", got)
	}
}
