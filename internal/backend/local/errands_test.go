package local

import "testing"

func TestFinishedErrandsNeedNoPatience(t *testing.T) {
	var e errands
	<-e.do(func() {})
	for range 100 {
		if !e.finish(0) {
			t.Fatal("an errand that is done counts as hanging")
		}
	}
}
