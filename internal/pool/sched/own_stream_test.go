package sched_test

import "testing"

func TestAUsersNarrowJobsDoNotStarveTheirWideOneAtTheLimit(t *testing.T) { checkNobodyStarves(t, true) }
